use std::net::TcpListener;

use k8s_openapi::{
    api::{
        authentication::v1::TokenRequest,
        core::v1::{Namespace, PodTemplateSpec, ServiceAccount},
        events::v1 as events,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::json;
use steersman::{Flags, Patch, Reason};
use steersman_test::eventually;

use super::*;
use crate::support::Notes;

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "install.example.com", version = "v1", kind = "Fleet", namespaced)]
struct FleetSpec {
    /// Runs once.
    leader: PodTemplateSpec,
    worker: PodTemplateSpec,
}

#[tokio::test]
async fn a_big_crd_fits_a_plain_apply_and_a_check() -> Result {
    let plane = ControlPlane::shared().await?;
    assert!(serde_json::to_vec(&Crd::of::<Fleet>().build()?)?.len() > 256 * 1024);
    let manifests = Operator::new("fleets").crd::<Fleet>().manifests([""; 0])?;
    assert!(object(&manifests, "CustomResourceDefinition").to_string().contains("Runs once."));
    kubectl_apply(plane, &manifests).await?;
    let folder = tempfile::tempdir()?;
    manifests.write(&folder)?;
    Ok(manifests.check(folder.path().join("install.yaml"))?)
}

#[tokio::test]
async fn the_pod_meets_the_restricted_level() -> Result {
    let plane = ControlPlane::shared().await?;
    let (admin, namespace) = (Client::new(plane.config())?, plane.namespace("restricted").await?);
    let enforce = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    admin.of(kind::<Namespace>()).patch(&*namespace, Patch::Merge(enforce)).await?;
    let create = async |spec: &Value| {
        let pod = json!({"metadata": {"name": "operator", "namespace": namespace}, "spec": spec});
        admin.dry_run().create(serde_json::from_value::<Pod>(pod).unwrap()).await.map(drop)
    };
    let lax = json!({"containers": [{"name": "a", "image": "a"}]});
    let refused = async || create(&lax).await.is_err_and(|error| error.to_string().contains("PodSecurity"));
    eventually("the level to be enforced", refused).await?;
    for args in [&[][..], &["--cert-manager", "--single-namespace"]] {
        create(pod(&shops().manifests(args)?)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_operator_with_webhooks_and_a_lease_needs_only_what_it_prints() -> Result {
    // A server of its own, for the plugin that guards `blockOwnerDeletion`.
    let enforcing = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
    let plane = ControlPlane::builder().apiserver_arg(enforcing).start().await?;
    let (admin, home) = (Client::new(plane.config())?.namespaced("default"), "shops-system");
    let usual = shops().manifests([""; 0])?;
    kubectl_apply(&plane, &usual).await?;
    let crd = admin.get::<CustomResourceDefinition>("shops.install.example.com").await?;
    let stored = json!(crd.spec.versions[0].schema);
    assert_eq!(stored, object(&usual, "CustomResourceDefinition")["spec"]["versions"][0]["schema"]);
    assert!(stored.to_string().contains(&json!(AWKWARD).to_string()));

    // No network carries a Service here, so the server is given a URL. The roles are the same.
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let manifests = shops().manifests([format!("--webhook-url=https://127.0.0.1:{port}")])?;
    let roles = |all: &Manifests| {
        all.objects().iter().map(|o| o["rules"].clone()).filter(Value::is_array).collect::<Vec<_>>()
    };
    assert_eq!(roles(&manifests), roles(&usual));
    kubectl_apply(&plane, &manifests).await?;

    let accounts = kube::Api::<ServiceAccount>::namespaced(admin.kube(), home);
    let issued =
        accounts.create_token_request("shops", &Default::default(), &TokenRequest::default()).await?;
    let mut config = plane.config();
    let token = json!(issued)["status"]["token"].as_str().unwrap().to_owned();
    config.auth_info = kube::config::AuthInfo { token: Some(token.into()), ..Default::default() };
    config.default_namespace = home.to_owned();
    let (logs, _guard) = Notes::of_logs();
    let start = async |port: u16| {
        let local = format!(
            "--webhook-host=127.0.0.1 --webhook-port={port} --webhook-shutdown-delay=0 \
             --health-probe-bind-address=127.0.0.1:0 --metrics-bind-address=127.0.0.1:0"
        );
        let flags =
            Flags::from_args(pod_args(&manifests).into_iter().chain(local.split(' ').map(String::from)))?;
        anyhow::Ok(shops().configure(Client::new(config.clone())?, &flags)?.start().await?)
    };
    let leader = start(port).await?;
    eventually("leadership", async || leader.is_leader()).await?;
    let standby = start(0).await?;

    let shop = |motto: &str| v1::Shop::new("corner", v1::ShopSpec { motto: motto.into(), mode: None });
    let made = eventually("the webhooks to be trusted", async || admin.create(shop("hello")).await.map(Some))
        .await?;
    assert_eq!(made.spec.mode.as_deref(), Some("on"));
    let refusal = admin.dry_run().create(shop("")).await.unwrap_err();
    assert!(refusal.to_string().contains("must say something"), "{refusal}");
    assert_eq!(
        eventually("a conversion", async || admin.get_opt::<v2::Shop>("corner").await).await?.spec.slogan,
        "hello"
    );
    let is_open =
        async || anyhow::Ok(admin.get::<v1::Shop>("corner").await?.status.clone().and_then(|s| s.open));
    eventually("a closed shop", async || is_open().await.map(|open| open == Some(false))).await?;
    admin.create(serde_json::from_value::<Secret>(json!({"metadata": {"name": "key"}}))?).await?;
    eventually("an open shop", async || is_open().await.map(|open| open == Some(true))).await?;
    assert_eq!(admin.get::<ConfigMap>("corner-sign").await?.data, pairs([("motto", "hello")]));
    let has_event = async || {
        admin
            .list::<events::Event>(Query::all())
            .await
            .map(|all| all.iter().any(|e| e.reason.as_deref() == Some("Seen")))
    };
    eventually("an event", has_event).await?;

    // It reviews a scraper's token and rights, and it is no metrics reader itself.
    let mut scraper = kube::Config::new(format!("https://{}", leader.address("metrics").unwrap()).parse()?);
    (scraper.accept_invalid_certs, scraper.auth_info) = (true, config.auth_info.clone());
    let scraper = kube::Client::try_from(scraper)?;
    assert_eq!(scraper.send(http::Request::get("/metrics").body(Vec::new().into())?).await?.status(), 403);

    // An upgrade leaves the injected bundle alone.
    kubectl_apply(&plane, &manifests).await?;
    admin.delete(&made).await?;
    eventually("the finalizer", async || {
        admin.get_opt::<v1::Shop>("corner").await.map(|shop| shop.is_none())
    })
    .await?;
    assert!(admin.get_opt::<ConfigMap>("corner-sign").await?.is_none());
    leader.stop().await?;
    eventually("the standby to lead", async || standby.is_leader()).await?;
    standby.stop().await?;
    let refused: Vec<_> = logs.all().into_iter().filter(|line| line.contains("forbidden")).collect();
    assert!(refused.is_empty(), "{refused:#?}");

    let other = Client::new(config)?.get::<Secret>(Key::new(home, "other")).await;
    assert_eq!(other.unwrap_err().reason(), Reason::Forbidden);
    Ok(())
}
