use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use steersman::{Reason, prelude::*};

use crate::support::{Cluster, Result, manifests};

#[tokio::test]
async fn its_roles_have_no_wildcard_and_no_write_on_pods() -> Result {
    let printed = scheduling_operator::operator(1).manifests([""; 0])?;
    assert_eq!(manifests(&["manifests"]).await?, printed.files()["install.yaml"]);
    let rules: Vec<_> =
        printed.objects().iter().filter_map(|object| object["rules"].as_array()).flatten().collect();
    assert!(!json!(rules).to_string().contains('*'));
    let on_pods: Vec<_> = rules.iter().filter(|rule| rule["apiGroups"][0] == "").collect();
    assert_eq!(
        json!(on_pods),
        json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}])
    );

    let cluster = Cluster::new().await?;
    let pod = cluster.member("safe", "none", "Running").await?;
    let operator = Client::new(cluster.proxy.config())?;
    assert_eq!(operator.of(kind::<Pod>()).delete(pod.key()).await.unwrap_err().reason(), Reason::Forbidden);
    Ok(())
}

#[tokio::test]
async fn its_own_flags_reach_the_deployment_from_either_side() -> Result {
    let after =
        manifests(&["manifests", "--workers", "4", "--image", "r/s:1", "-enableLeaderElection=false"])
            .await?;
    let before = manifests(&["--workers=4", "--leader-elect=false", "manifests", "--image=r/s:1"]).await?;
    assert_eq!(after, before);
    assert!(
        after.contains("--workers=4") && after.contains("--leader-elect=false") && !after.contains("leases")
    );
    let refusal = manifests(&["manifests", "--workers=0"]).await.unwrap_err().to_string();
    assert!(refusal.contains("invalid value '0'"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn a_check_fails_once_the_files_are_stale() -> Result {
    let folder = tempfile::tempdir()?;
    let path = folder.path().to_str().unwrap();
    assert_eq!(manifests(&["manifests", "--format=kustomize", "--out", path]).await?, "");
    manifests(&["manifests", "--format=kustomize", "--check", path]).await?;
    let stale = manifests(&["manifests", "--format=kustomize", "--check", path, "--workers=2"]).await;
    assert!(stale.unwrap_err().to_string().contains("manager/deployment.yaml is stale"));
    Ok(())
}
