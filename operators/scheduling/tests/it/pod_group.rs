use k8s_openapi::jiff::SignedDuration;
use scheduling_operator::pod_group::{LABEL, Phase, PodGroup};
use serde_json::json;
use steersman::prelude::*;

use crate::support::{Cluster, Result, one_container, sample};

#[tokio::test]
async fn the_sample_goes_from_pending_to_running() -> Result {
    let cluster = Cluster::new().await?;
    let manager = cluster.start().await?;
    let objects =
        cluster.plane.apply_yaml(&cluster.namespace, &sample("pg1-pause.yaml", "pod-group.yaml")?).await?;
    let (group, deployment) = (objects[0].metadata.name.as_deref().unwrap(), &objects[1].data["spec"]);
    let replica = async |n: u64| {
        let metadata =
            json!({"name": format!("replica-{n}"), "labels": deployment["template"]["metadata"]["labels"]});
        cluster.pod(metadata, deployment["template"]["spec"].clone(), "Pending").await
    };
    assert_eq!(deployment["replicas"], 2);
    let mut pods = vec![replica(0).await?, replica(1).await?];
    cluster.expect::<PodGroup>(group, json!({"phase": "Pending"})).await?;

    pods.push(replica(2).await?);
    cluster.expect::<PodGroup>(group, json!({"phase": "Scheduling"})).await?;

    for pod in &pods {
        cluster.set_phase(pod, "Running").await?;
    }
    cluster.expect::<PodGroup>(group, json!({"phase": "Running", "running": 3})).await?;
    cluster.finish(manager).await
}

#[tokio::test]
async fn finished_and_failed_are_final() -> Result {
    let cluster = Cluster::new().await?;
    let manager = cluster.start().await?;
    let ends = [
        ("good", "Succeeded", json!({"phase": "Finished", "succeeded": 2})),
        ("bad", "Failed", json!({"phase": "Failed", "failed": 2})),
    ];
    for (group, phase, status) in &ends {
        cluster.group(group, 2).await?;
        let pods = [
            cluster.member(&format!("{group}-0"), group, phase).await?,
            cluster.member(&format!("{group}-1"), group, phase).await?,
        ];
        cluster.expect::<PodGroup>(group, status.clone()).await?;
        for pod in &pods {
            cluster.user.delete(pod).await?;
        }
    }
    cluster.finish(manager).await?;
    for (group, _, status) in ends {
        cluster.expect::<PodGroup>(group, status).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_running_group_that_loses_pods_is_pending_again() -> Result {
    let cluster = Cluster::new().await?;
    let manager = cluster.start().await?;
    cluster.group("pair", 2).await?;
    let first = cluster.member("first", "pair", "Running").await?;
    cluster.member("second", "pair", "Running").await?;
    cluster.expect::<PodGroup>("pair", json!({"phase": "Running", "running": 2})).await?;

    cluster.user.delete(&first).await?;
    cluster.expect::<PodGroup>("pair", json!({"phase": "Pending", "running": 1})).await?;
    cluster.finish(manager).await
}

#[tokio::test]
async fn the_first_members_owners_occupy_the_group() -> Result {
    let cluster = Cluster::new().await?;
    let manager = cluster.start().await?;
    let owners = ["new-occupied-2", "new-occupied-1"]
        .map(|name| json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name}));
    let metadata = json!({"name": "only", "labels": {LABEL: "owned"}, "ownerReferences": owners});
    cluster.pod(metadata, one_container(json!({})), "Pending").await?;
    cluster.group("owned", 1).await?;

    let occupied = format!("{0}/new-occupied-1,{0}/new-occupied-2", cluster.namespace);
    cluster.expect::<PodGroup>("owned", json!({"phase": "Scheduling", "occupiedBy": occupied})).await?;
    cluster.finish(manager).await
}

#[tokio::test]
async fn a_relabelled_pod_moves_between_groups_and_other_namespaces_do_not_count() -> Result {
    let (cluster, elsewhere) = (Cluster::new().await?, Cluster::new().await?);
    elsewhere.member("stranger", "old", "Running").await?;
    let manager = cluster.start_on(&[&cluster.namespace, &elsewhere.namespace]).await?;
    cluster.group("old", 1).await?;
    cluster.group("new", 1).await?;
    let pod = cluster.member("mover", "old", "Running").await?;
    cluster.expect::<PodGroup>("old", json!({"phase": "Running", "running": 1})).await?;

    cluster.user.edit(&pod, |pod| pod.metadata.labels = Some([(LABEL.into(), "new".into())].into())).await?;
    cluster.expect::<PodGroup>("old", json!({"phase": "Pending"})).await?;
    cluster.expect::<PodGroup>("new", json!({"phase": "Running", "running": 1})).await?;
    cluster.finish(manager).await
}

#[tokio::test]
async fn odd_groups_are_handled() -> Result {
    let cluster = Cluster::new().await?;
    let too_long_for_a_label = "g".repeat(100);
    cluster.group(&too_long_for_a_label, 1).await?;
    let api = cluster.user.of(kind::<PodGroup>().view::<Dynamic>());
    for (name, phase) in [("blank", ""), ("older", "PreScheduling")] {
        cluster.group(name, 1).await?;
        cluster.member(name, name, "Running").await?;
        cluster.user.edit_status(&api.get(name).await?, |status| *status = json!({"phase": phase})).await?;
    }
    let manager = cluster.start().await?;
    cluster.expect::<PodGroup>(&too_long_for_a_label, json!({"phase": "Pending"})).await?;
    for name in ["blank", "older"] {
        cluster.expect::<PodGroup>(name, json!({"phase": "Running", "running": 1})).await?;
    }
    cluster.finish(manager).await
}

#[tokio::test]
async fn a_group_scheduled_too_late_only_gets_a_warning() -> Result {
    let cluster = Cluster::new().await?;
    for (name, hours) in [("in-time", 48), ("late", 49)] {
        cluster.group(name, 1).await?;
        cluster.member(name, name, "Running").await?;
        let group = cluster.user.get::<PodGroup>(name).await?;
        let mut started = group.metadata.creation_timestamp.clone().unwrap();
        started.0 += SignedDuration::from_hours(hours);
        let begin = (Some(Phase::Pending), Some(started));
        cluster.user.edit_status(&group, |s| (s.phase, s.schedule_start_time) = begin).await?;
    }
    let manager = cluster.start().await?;
    let phase = async |name: &str| {
        anyhow::Ok(cluster.user.get::<PodGroup>(name).await?.status.clone().unwrap().phase)
    };
    steersman_test::eventually("a running group", async || {
        phase("in-time").await.map(|p| p == Some(Phase::Running))
    })
    .await?;
    cluster.expect_events(&["Warning Timeout late"]).await?;
    manager.stop().await?;
    assert_eq!(phase("late").await?, Some(Phase::Pending));
    Ok(())
}
