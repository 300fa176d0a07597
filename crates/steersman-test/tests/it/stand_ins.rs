//! The real server validates what the stand-ins write.

use anyhow::Result;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use steersman::Operator;
use steersman_test::{DeploymentState, JobState, PodState, TestCluster, condition, on_both};

on_both!(pods_and_jobs_are_brought_to_a_state, deployments_are_kept_in_one);

const SPEC: &str = "{restartPolicy: Never, containers: [{name: app, image: app}]}";

async fn pods_and_jobs_are_brought_to_a_state(cluster: TestCluster) -> Result<()> {
    let run = cluster.start(Operator::new("idle")).await?;
    for (name, last, phase) in [("a", PodState::Succeeded, "Succeeded"), ("b", PodState::Failed, "Failed")] {
        run.apply_yaml(&format!("{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {SPEC}}}"))
            .await?;
        for state in [PodState::Running, PodState::Crashing, PodState::Ready] {
            let pod = run.bring(name, state).await?;
            let ready =
                if state == PodState::Ready { condition("Ready") } else { condition("Ready").is_false() };
            run.wait_for(&pod, ready).await?;
        }
        run.bring(name, last).await?;
        assert_eq!(run.get::<Pod>(name).await?.status.as_ref().unwrap().phase.as_deref(), Some(phase));
    }
    for (name, last, ending) in [("a", JobState::Complete, "Complete"), ("b", JobState::Failed, "Failed")] {
        let job = format!(
            "{{apiVersion: batch/v1, kind: Job, metadata: {{name: {name}}}, spec: {{template: {{spec: {SPEC}}}}}}}"
        );
        run.apply_yaml(&job).await?;
        assert_eq!(run.bring(name, JobState::Active).await?.status.as_ref().unwrap().active, Some(1));
        let job = run.wait_for(&run.bring(name, last).await?, condition(ending)).await?;
        assert_eq!(job.status.as_ref().unwrap().active, None);
    }
    Ok(())
}

async fn deployments_are_kept_in_one(cluster: TestCluster) -> Result<()> {
    let run = cluster.start(Operator::new("idle")).await?;
    let stand_in = run.keep(DeploymentState::Available).await?;
    let template = "{metadata: {labels: {a: b}}, spec: {containers: [{name: app, image: app}]}}";
    for replicas in [2, 3, 0, 1] {
        let spec =
            format!("{{replicas: {replicas}, selector: {{matchLabels: {{a: b}}}}, template: {template}}}");
        let app = format!("{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: app}}, spec: {spec}}}");
        let app = run.apply_yaml(&app).await?[0].view::<Deployment>()?;
        let app = run.wait_for(&app, condition("Available")).await?;
        assert_eq!(app.status.as_ref().unwrap().available_replicas.unwrap_or(0), replicas);
    }
    stand_in.stop().await;
    run.wait_for(&run.bring("app", DeploymentState::Progressing).await?, condition("Available").is_false())
        .await?;
    let stalled = condition("Progressing").is_false().reason("ProgressDeadlineExceeded");
    Ok(run.wait_for(&run.bring("app", DeploymentState::Stalled).await?, stalled).await.map(drop)?)
}
