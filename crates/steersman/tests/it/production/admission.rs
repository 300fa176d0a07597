//! Shutdown, with a webhook in the process.

use std::time::{Duration, Instant};

use steersman::prelude::*;
use steersman_test::{WebhookHost, eventually};

use super::{child::Process, fetch};
use crate::support::{Fixture, Result, Widget};

/// The status is admitted too, so a reconcile can finish only while the webhook is served.
pub fn with_webhook(operator: Operator) -> Operator {
    async fn grow(mut widget: Widget, _: Admission) -> Result<Widget> {
        widget.spec.size = 7;
        Ok(widget)
    }
    operator
        .webhook(Webhook::defaulting(kind::<Widget>(), grow))
        .webhook(Webhook::defaulting(kind::<Widget>(), grow).subresource("status"))
}

/// Starts the operator, with or without a reconcile under way, signals it and calls it for 3 s more.
async fn signalled(f: &Fixture, host: &WebhookHost, delay: &str, busy: bool) -> Result<Process> {
    let declared = with_webhook(Operator::new("child"));
    f.plane.install_webhooks(&declared, &host.site(&declared, &f.namespace)).await?;
    let (args, delay) = (host.args(), format!("--webhook-shutdown-delay={delay}"));
    let flags: Vec<_> = args.iter().map(String::as_str).filter(|arg| arg.starts_with("--webhook")).collect();
    let operator = Process::start(f, &[&flags[..], &[&delay, "--leader-elect"]].concat())?;
    let probes = operator.address("probes").await?;
    let readiness = async |code| {
        eventually("readiness", async || fetch("http", probes, "/readyz", None).await.map(|r| r.0 == code))
            .await
    };
    readiness(200).await?;
    if busy {
        let mut widget = f.widget("a");
        widget.spec.color = "waits".into();
        f.other.create(widget).await?;
        operator.logs("began waits").await?;
    }
    operator.signal("TERM").await?;
    let start = Instant::now();
    readiness(500).await?;
    for _ in (0..2000).take_while(|call| *call == 0 || start.elapsed() < Duration::from_secs(3)) {
        assert_eq!(f.other.dry_run().create(f.widget("late")).await?.spec.size, 7);
    }
    Ok(operator)
}

#[tokio::test]
async fn sigterm_mid_work_with_admission_calls() -> Result {
    let (f, host) = (Fixture::new().await?, WebhookHost::new()?);
    let mut operator = signalled(&f, &host, "0s", true).await?;
    f.other.create(f.widget("go-on")).await?;
    assert!(operator.ended().await?.success(), "{}", operator.log());
    assert_eq!(f.other.get::<Widget>(f.key("a")).await?.status.as_ref().unwrap().count, 1);
    Ok(())
}

#[tokio::test]
async fn an_idle_operator_answers_for_the_shutdown_delay() -> Result {
    let (f, host) = (Fixture::new().await?, WebhookHost::new()?);
    let mut operator = signalled(&f, &host, "6s", false).await?;
    assert!(operator.ended().await?.success(), "{}", operator.log());
    assert!(f.other.create(f.widget("after")).await.is_err());
    Ok(())
}
