use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use scheduling_operator::{elastic_quota::ElasticQuota, pod_group::PodGroup};
use serde_json::json;
use tokio::{
    process::{Child, Command},
    time::timeout,
};

use crate::{
    elastic_quota::quota,
    support::{Cluster, HOME, Result},
};

fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_scheduling-operator"));
    command.env_clear().kill_on_drop(true).arg("--health-probe-bind-address=127.0.0.1:0");
    command
}

async fn terminate(mut child: Child) -> Result {
    assert!(Command::new("kill").args(["-TERM", &child.id().unwrap().to_string()]).status().await?.success());
    assert_eq!(timeout(Duration::from_secs(30), child.wait()).await??.code(), Some(0));
    Ok(())
}

#[tokio::test]
async fn the_binary_takes_upstreams_flags_and_stops_on_sigterm() -> Result {
    let (cluster, folder) = (Cluster::new().await?, tempfile::tempdir()?);
    let kubeconfig = folder.path().join("kubeconfig");
    cluster.plane.write_kubeconfig(&cluster.proxy.config(), &kubeconfig)?;
    let flags = ["--workers=2", "--namespace", &cluster.namespace, "--zap-log-level=warn", "--kubeconfig"];
    let election = ["--enableLeaderElection", "--leader-election-namespace", HOME];
    let child = command().args(election).args(flags).arg(&kubeconfig).spawn()?;

    cluster.group("solo", 1).await?;
    cluster.member("only", "solo", "Running").await?;
    quota(&cluster, json!({"cpu": 1})).await?;
    cluster.expect::<PodGroup>("solo", json!({"phase": "Running", "running": 1})).await?;
    cluster.expect::<ElasticQuota>("quota", json!({"used": {"cpu": "0"}})).await?;
    assert_eq!(cluster.proxy.open_watches("pods").len(), 1);
    let holder = async || {
        let lease = cluster.user.namespaced(HOME).get::<Lease>("sched-plugins-controllers").await?;
        anyhow::Ok(lease.spec.clone().and_then(|spec| spec.holder_identity).unwrap_or_default())
    };
    assert_ne!(holder().await?, "");

    terminate(child).await?;
    assert_eq!(holder().await?, "");
    cluster.expect_events(&["Normal Synced quota"]).await
}

#[tokio::test]
async fn no_workers_is_refused() -> Result {
    let output = command().arg("--workers=0").output().await?;
    assert!(!output.status.success());
    assert!(String::from_utf8(output.stderr)?.contains("invalid value '0' for '--workers"));
    Ok(())
}
