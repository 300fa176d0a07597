use std::fs;

use anyhow::Result;
use k8s_openapi::{
    api::{
        authentication::v1::{SelfSubjectReview, TokenReview},
        core::v1::{ConfigMap, ServiceAccount},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client};
use serde_json::json;

use crate::setup;

fn widgets(group: &str) -> String {
    include_str!("widgets.yaml").replace("example.com", group)
}

#[tokio::test]
async fn a_user_has_every_group_and_no_rights() -> Result<()> {
    let (plane, _, namespace) = setup("user").await?;
    let client = Client::try_from(plane.user("ada", &["a", "b", "c"])?)?;
    let review = Api::all(client.clone()).create(&Default::default(), &SelfSubjectReview::default()).await?;
    let user = review.status.unwrap().user_info.unwrap();
    assert_eq!(user.username.unwrap(), "ada");
    assert_eq!(user.groups.unwrap(), ["a", "b", "c", "system:authenticated"]);
    let refusal = Api::<ConfigMap>::namespaced(client, &namespace).get("any").await;
    assert!(matches!(refusal, Err(kube::Error::Api(status)) if status.is_forbidden()));
    Ok(())
}

#[tokio::test]
async fn service_account_tokens_are_issued_reviewed_and_saved_for_kubectl() -> Result<()> {
    let (plane, client, namespace) = setup("token").await?;
    plane.apply_yaml(&namespace, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}").await?;
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), &namespace);
    let issued = accounts.create_token_request("robot", &Default::default(), &Default::default()).await?;
    let token = serde_json::to_value(issued)?["status"]["token"].as_str().unwrap().to_owned();
    let robot = format!("system:serviceaccount:{namespace}:robot");

    let review: TokenReview = serde_json::from_value(json!({"spec": {"token": token}}))?;
    let review = Api::all(client).create(&Default::default(), &review).await?;
    assert_eq!(review.status.unwrap().user.unwrap().username.unwrap(), robot);

    let mut config = plane.config();
    config.auth_info = kube::config::AuthInfo { token: Some(token.into()), ..Default::default() };
    let home = tempfile::tempdir()?;
    let file = home.path().join("kubeconfig");
    plane.write_kubeconfig(&config, &file)?;
    for (file, user) in [(&*file, &*robot), (plane.kubeconfig(), "admin")] {
        let mut kubectl = tokio::process::Command::new(plane.program("kubectl")?);
        kubectl.args(["auth", "whoami", "-o=jsonpath={.status.userInfo.username}"]);
        let output = kubectl.env("KUBECONFIG", file).env("HOME", home.path()).output().await?;
        assert_eq!(output.stdout, user.as_bytes(), "{output:?}");
    }
    Ok(())
}

#[tokio::test]
async fn crds_install_in_parallel_and_update() -> Result<()> {
    let (plane, client, _) = setup("crds").await?;
    let mut crd: CustomResourceDefinition = serde_saphyr::from_str(&widgets("parallel.test"))?;
    futures::future::try_join_all([(); 6].map(|()| plane.install_crds([crd.clone()]))).await?;

    let mut next = crd.spec.versions[0].clone();
    (next.name, next.storage) = ("v2".into(), false);
    crd.spec.versions.push(next);
    plane.install_crds([crd]).await?;
    assert_eq!(client.list_api_group_resources("parallel.test/v2").await?.resources[0].name, "widgets");
    Ok(())
}

#[tokio::test]
async fn crd_folders_may_hold_other_files_but_need_a_crd() -> Result<()> {
    let (plane, client, _) = setup("files").await?;
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("kustomization.yaml"), "resources: [widgets.yml]")?;
    let error = plane.install_crd_files(&folder).await.unwrap_err();
    assert!(error.to_string().ends_with("holds no CustomResourceDefinition"), "{error}");

    let exported =
        widgets("files.test").replace("metadata:", "metadata:\n  uid: abc\n  resourceVersion: '7'");
    fs::write(folder.path().join("widgets.yml"), exported)?;
    plane.install_crd_files(&folder).await?;
    assert_eq!(client.list_api_group_resources("files.test/v1").await?.resources[0].kind, "Widget");
    Ok(())
}

#[tokio::test]
async fn manifests_can_use_the_crd_before_them() -> Result<()> {
    let (plane, _, namespace) = setup("apply").await?;
    let widget = "{apiVersion: apply.test/v1, kind: Widget, metadata: {generateName: w-}}";
    let applied = plane.apply_yaml(&namespace, &format!("{}---\n{widget}", widgets("apply.test"))).await?;
    assert_eq!(applied[1].metadata.namespace.as_ref(), Some(&namespace));
    assert_eq!(applied[1].data["size"], 3);

    let error = plane.apply_yaml(&namespace, "metadata: {name: x}").await.unwrap_err();
    assert_eq!(error.to_string(), "object 1: needs an apiVersion and a kind");
    let error = plane.apply_yaml(&namespace, &widget.replace("Widget", "Gadget")).await.unwrap_err();
    assert!(error.to_string().starts_with("cannot apply Gadget w- (apply.test/v1)"), "{error}");
    Ok(())
}

#[tokio::test]
async fn other_projects_crds_install() -> Result<()> {
    let Some(upstream) = std::env::var_os("STEERSMAN_UPSTREAM") else {
        eprintln!("skipped: STEERSMAN_UPSTREAM is not set");
        return Ok(());
    };
    let (plane, client, _) = setup("upstream").await?;
    plane.install_crd_files(std::path::Path::new(&upstream).join("scheduler-plugins/crds")).await?;
    let served = client.list_api_group_resources("scheduling.x-k8s.io/v1alpha1").await?.resources;
    assert!(["podgroups", "elasticquotas"].iter().all(|name| served.iter().any(|r| r.name == *name)));
    Ok(())
}
