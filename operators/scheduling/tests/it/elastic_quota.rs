use scheduling_operator::elastic_quota::ElasticQuota;
use serde_json::{Value, json};
use steersman::prelude::*;

use crate::support::{Cluster, Result, container, one_container, sample};

pub async fn quota(cluster: &Cluster, max: Value) -> Result {
    let (version, metadata) = ("scheduling.x-k8s.io/v1alpha1", json!({"name": "quota"}));
    cluster.apply(json!({"apiVersion": version, "kind": "ElasticQuota", "metadata": metadata, "spec": {"max": max}})).await
}

#[tokio::test]
async fn the_sample_uses_nothing() -> Result {
    let mut cluster = Cluster::new().await?;
    // Upstream's sample names its namespace.
    cluster.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "test"}})).await?;
    cluster.namespace = "test".to_owned();
    cluster.user = cluster.user.namespaced("test");
    let manager = cluster.start().await?;

    let objects =
        cluster.plane.apply_yaml("test", &sample("elasticquota-example.yaml", "elastic-quota.yaml")?).await?;
    let name = objects[0].metadata.name.as_deref().unwrap();
    cluster
        .expect::<ElasticQuota>(name, json!({"used": {"cpu": "0", "memory": "0", "nvidia.com/gpu": "0"}}))
        .await?;
    cluster.expect_events(&[&format!("Normal Synced {name}")]).await?;
    cluster.finish(manager).await
}

#[tokio::test]
async fn usage_adds_up_the_running_pods_of_the_namespace() -> Result {
    let (cluster, elsewhere) = (Cluster::new().await?, Cluster::new().await?);
    let manager = cluster.start_on(&[&cluster.namespace, &elsewhere.namespace]).await?;
    quota(&cluster, json!({"cpu": 1})).await?;
    let sized = |name, cpu: u8, memory: u8| {
        container(name, json!({"cpu": cpu.to_string(), "memory": format!("{memory}Gi")}))
    };
    let a = json!({"containers": [sized("one", 1, 2), sized("two", 1, 2)]});
    let b = json!({
        "initContainers": [sized("first", 2, 1), sized("second", 2, 3)],
        "containers": [sized("one", 2, 1), sized("two", 1, 1)],
    });
    elsewhere.pod(json!({"name": "stranger"}), a.clone(), "Running").await?;
    cluster.pod(json!({"name": "waiting"}), a.clone(), "Pending").await?;
    let a = cluster.pod(json!({"name": "a"}), a, "Running").await?;
    let b = cluster.pod(json!({"name": "b"}), b, "Running").await?;
    cluster.expect::<ElasticQuota>("quota", json!({"used": {"cpu": "5", "memory": "7Gi"}})).await?;

    // A resource that the quota does not name goes with the last Pod that requests it.
    cluster.set_phase(&a, "Succeeded").await?;
    cluster.user.delete(&b).await?;
    cluster.expect::<ElasticQuota>("quota", json!({"used": {"cpu": "0"}})).await?;
    cluster.finish(manager).await
}

#[tokio::test]
async fn a_runtime_class_adds_its_overhead() -> Result {
    let cluster = Cluster::new().await?;
    let manager = cluster.start().await?;
    let class = json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandbox"},
        "handler": "sandbox", "overhead": {"podFixed": {"cpu": "250m"}},
    });
    cluster.apply(class).await?;
    quota(&cluster, json!({"cpu": 2})).await?;
    let mut spec = one_container(json!({"cpu": "1"}));
    spec["runtimeClassName"] = "sandbox".into();
    cluster.pod(json!({"name": "sandboxed"}), spec, "Running").await?;
    cluster.expect::<ElasticQuota>("quota", json!({"used": {"cpu": "1250m"}})).await?;
    cluster.finish(manager).await
}

#[tokio::test]
async fn an_equal_amount_in_another_notation_is_not_rewritten() -> Result {
    let cluster = Cluster::new().await?;
    quota(&cluster, json!({"cpu": 2})).await?;
    cluster.pod(json!({"name": "a"}), one_container(json!({"cpu": "1", "memory": "1Ki"})), "Running").await?;
    let status = json!({"used": {"cpu": 1, "memory": "1024"}});
    let stored = cluster.user.of(kind::<ElasticQuota>().view::<Dynamic>()).get("quota").await?;
    cluster.user.edit_status(&stored, |stored| *stored = status.clone()).await?;

    cluster.finish(cluster.start().await?).await?;
    cluster.expect::<ElasticQuota>("quota", status).await?;
    cluster.expect_events(&[]).await
}
