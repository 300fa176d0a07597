//! The CronJob example on a server of its own, since the schema tests install the same CRD.

#[path = "../../../examples/cronjob/main.rs"]
#[allow(dead_code, clippy::duplicate_mod, reason = "the example's main is not called")]
pub mod example;

use std::time::Duration;

use example::api::{v1, v2};
use k8s_openapi::api::batch::v1::Job;
use serde_json::{Value, json};
use steersman::{Clock, Patch, Reason, prelude::*};
use steersman_test::{ControlPlane, WebhookHost, eventually};

use super::configure;
use crate::support::Result;

fn cron<K: serde::de::DeserializeOwned>(name: &str, schedule: Value) -> K {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "run", "image": "report"}]});
    let spec = json!({"schedule": schedule, "jobTemplate": {"spec": {"template": {"spec": pod}}}});
    serde_json::from_value(json!({"metadata": {"namespace": "default", "name": name}, "spec": spec})).unwrap()
}

#[tokio::test]
async fn the_example_defaults_validates_converts_and_runs() -> Result {
    let (plane, host, operator) = (ControlPlane::start().await?, WebhookHost::new()?, example::operator());
    plane.install_webhooks(&operator, &host.site(&operator, "default")).await?;
    let (client, clock) = (Client::new(plane.config())?, Clock::default());
    let manager =
        configure(operator, &Client::new(plane.config())?, &host, &[])?.clock(clock.clone()).start().await?;

    // The admission webhooks are for version 1, so this goes through all three.
    let created = client.create::<v2::CronJob>(cron("report", json!({"minute": "0", "hour": "3"}))).await?;
    assert_eq!(
        (created.spec.runs.suspend, created.spec.runs.failed_jobs_history_limit),
        (Some(false), Some(1))
    );
    assert_eq!(client.get::<v1::CronJob>(&created).await?.spec.schedule, "0 3 * * *");

    let error =
        client.create::<v2::CronJob>(cron(&"a".repeat(53), json!({"minute": "61"}))).await.unwrap_err();
    let causes = &error.status().unwrap().details.as_ref().unwrap().causes;
    assert_eq!(
        causes.iter().map(|cause| &*cause.field).collect::<Vec<_>>(),
        ["metadata.name", "spec.schedule"]
    );
    let error = client.create::<v1::CronJob>(cron("daily", json!("@daily"))).await.unwrap_err();
    assert_eq!(error.reason(), Reason::Invalid);

    let next_day = async || {
        let last =
            async || client.get::<v2::CronJob>(&created).await.unwrap().status.clone()?.last_schedule_time;
        let before = last().await;
        clock.advance(Duration::from_secs(86_400));
        // A write wakes it even if the clock jumped before its first pass had ended.
        client
            .patch(
                &created,
                Patch::Merge(json!({"metadata": {"labels": {"at": clock.now().as_second().to_string()}}})),
            )
            .await?;
        eventually("a run", async || last().await != before).await?;
        anyhow::Ok(client.list::<Job>(Query::children(&created)).await?)
    };
    assert_eq!(next_day().await?.len(), 1);
    let both = next_day().await?;
    assert_eq!(
        (both.len(), both[1].name().rsplit('-').next().unwrap().parse::<i64>()? % 86_400),
        (2, 3 * 3600)
    );
    let replace = Patch::Merge(json!({"spec": {"concurrencyPolicy": "Replace"}}));
    client.patch(&created, replace).await?;
    let seen =
        async || manager.client().get::<v1::CronJob>(&created).await.map(|cron| cron.generation() == 2);
    eventually("the new policy", seen).await?;
    let last = next_day().await?;
    assert!(last.len() == 1 && last[0].name() > both[1].name(), "{last:?}");
    Ok(manager.stop().await?)
}

#[test]
fn the_examples_versions_round_trip() -> Result {
    let conversion = example::conversion();
    conversion.round_trip(&cron::<v1::CronJob>("a", json!("*/5 1-3 * * 0")))?;
    conversion.round_trip(&cron::<v2::CronJob>("a", json!({"dayOfWeek": "1"})))?;
    let lossy = conversion.round_trip(&cron::<v2::CronJob>("a", json!({"hour": "*"}))).unwrap_err();
    assert!(lossy.to_string().ends_with("changed at /spec/schedule/hour"), "{lossy}");
    let failed = conversion.round_trip(&cron::<v1::CronJob>("a", json!("@daily"))).unwrap_err();
    assert!(failed.to_string().contains("five fields"), "{failed}");
    Ok(())
}
