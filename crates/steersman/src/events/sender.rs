//! The task that writes what the ledger says is due.

use std::{future::pending, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{
    Shared, dropped,
    event::subdomain,
    ledger::{Identity, Sent, Tally},
    written,
};
use crate::{
    error::{Error, Reason, Result},
    transport::{Call, JSON},
};

/// Few enough to leave the connection to the reconciles.
const IN_FLIGHT: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(15);
/// A missing permission fails every event, and is worth only one line in this time.
const WARNING_GAP: Duration = Duration::from_secs(60);

pub(super) async fn run(shared: Arc<Shared>) {
    let Shared { ledger, clock, changed, sent, instance } = &*shared;
    let mut sending = FuturesUnordered::new();
    let mut warned = None::<Instant>;
    loop {
        let due = {
            let mut ledger = ledger.lock();
            while sending.len() < IN_FLIGHT
                && let Some((identity, tally)) = ledger.take(clock.instant())
            {
                sending.push(
                    async move { (timeout(TIMEOUT, send(&identity, tally, instance)).await, identity) },
                );
            }
            ledger.next_due().filter(|_| sending.len() < IN_FLIGHT)
        };
        let timer = async {
            match due {
                Some(due) => clock.sleep_until(due).await,
                None => pending().await,
            }
        };
        let (result, identity) = tokio::select! {
            Some(finished) = sending.next() => finished,
            () = changed.notified() => continue,
            () = timer => continue,
        };
        let result = result.unwrap_or_else(|_| Err(Error::new(Reason::Timeout, "the server did not answer")));
        let kept = ledger.lock().settle(&identity, verdict(&result), clock.instant());
        let Identity { reporter, regarding, event } = &*identity;
        match result {
            Ok(_) => _ = written(&reporter.name).inc(),
            Err(_) if kept => {}
            Err(error) => {
                dropped(&reporter.name, "failed").inc();
                if !is_routine(&error) && warned.is_none_or(|at| at.elapsed() > WARNING_GAP) {
                    warned = Some(Instant::now());
                    let (kind, namespace, name) = (&regarding.kind, &regarding.namespace, &regarding.name);
                    tracing::warn!(%error, kind, namespace, name, reason = event.reason, "dropping an event");
                }
            }
        }
        sent.notify_waiters();
    }
}

fn verdict(result: &Result<i32>) -> Sent {
    use Reason::{NotLeader, Server, Timeout, TooManyRequests, Unauthorized, Unreachable};
    match result.as_ref().map_err(Error::reason) {
        Ok(count) => Sent::Stored(*count),
        Err(Unreachable | Timeout | Server | TooManyRequests | Unauthorized | NotLeader) => Sent::TryAgain,
        Err(_) => Sent::Refused,
    }
}

/// The namespace is going or gone, and its events with it.
fn is_routine(error: &Error) -> bool {
    let details = error.status().and_then(|status| status.details.as_ref());
    error.reason() == Reason::NotFound
        || details.is_some_and(|d| d.causes.iter().any(|cause| cause.reason == "NamespaceTerminating"))
}

/// Returns a count that the server is sure to have.
async fn send(identity: &Identity, tally: Tally, instance: &str) -> Result<i32> {
    let Identity { reporter, regarding, event } = identity;
    let namespace = if regarding.namespace.is_empty() { "default" } else { &regarding.namespace };
    let name = format!("{}.{:x}", subdomain(&regarding.name, 220), tally.first.as_nanosecond());
    let events = Call::get("/apis/events.k8s.io/v1/namespaces").segment(namespace).segment("events");
    let write = async |method, mut call: Call, content_type, body: Value| {
        call.method = method;
        let call = reporter.client.with_write_params(call).body(content_type, body.to_string());
        reporter.client.transport.fetch(&call).await.map(|_| tally.count)
    };
    let series =
        (tally.count > 1).then(|| json!({"count": tally.count, "lastObservedTime": micros(tally.last)}));

    if tally.stored > 0 {
        let (call, patch) = (events.clone().segment(&name), json!({"series": series}));
        match write(Method::PATCH, call, "application/merge-patch+json", patch).await {
            // The Event has expired, or someone has deleted it.
            Err(error) if error.reason() == Reason::NotFound => {}
            result => return result,
        }
    }
    let mut body = json!(event);
    for (field, value) in [
        ("apiVersion", json!("events.k8s.io/v1")),
        ("kind", json!("Event")),
        ("metadata", json!({"name": name, "namespace": namespace})),
        ("eventTime", json!(micros(tally.first))),
        ("regarding", json!(regarding)),
        ("reportingController", json!(reporter.name)),
        ("reportingInstance", json!(instance)),
        ("series", json!(series)),
    ] {
        body[field] = value;
    }
    match write(Method::POST, events, JSON, body).await {
        // The reply to an earlier try was lost.
        Err(error) if error.reason() == Reason::AlreadyExists => Ok(1),
        result => result,
    }
}

/// The server takes exactly six decimals.
fn micros(time: Timestamp) -> String {
    format!("{time:.6}")
}
