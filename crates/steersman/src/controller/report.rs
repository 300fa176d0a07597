//! How a reconcile ended, and the logs and metrics that say so.

use std::time::Duration;

use prometheus_client::metrics::{counter::Counter, gauge::Gauge, histogram::Histogram};
use serde_json::Value;

use super::{Action, Runner, handlers::Handled};
use crate::{
    client::{Written, merge_patch},
    error::{BoxError, Reason, describe},
    metrics::{self, Seconds},
    queue::{FREE_ECHOES, Next, Started},
};

/// Conflicts are routine, until a key has met this many failures in a row.
const QUIET_CONFLICTS: u32 = 10;

pub(super) enum Ending {
    Succeeded(Action),
    /// The decision rested on something that has since changed.
    Conflict(BoxError),
    Failed(BoxError),
    Terminal(BoxError),
    Panicked(String),
    TimedOut,
    Cancelled,
}

impl Ending {
    pub fn of(handled: Handled) -> Self {
        match handled {
            Ok(action) => Ending::Succeeded(action),
            Err(error) => match Reason::of(&*error) {
                Some(Reason::Terminal) => Ending::Terminal(error),
                Some(Reason::Conflict) => Ending::Conflict(error),
                Some(Reason::NotLeader) => Ending::Cancelled,
                _ => Ending::Failed(error),
            },
        }
    }

    pub fn next(&self) -> Next {
        match self {
            Ending::Succeeded(Action::Done) => Next::Done,
            Ending::Succeeded(Action::RequeueAfter(delay)) => Next::After(*delay),
            Ending::Terminal(_) => Next::Abandon,
            _ => Next::Retry,
        }
    }
}

pub(super) struct Report {
    pub started: Started,
    pub took: Duration,
    pub ending: Ending,
    pub writes: Vec<Written>,
    /// Passes in a row that only the key's own writes have woken.
    pub echoes: u32,
}

pub(super) struct Counters {
    success: Counter,
    requeue_after: Counter,
    requeue: Counter,
    error: Counter,
    errors: Counter,
    terminal: Counter,
    panics: Counter,
    timeouts: Counter,
    hot_loops: Counter,
    time: Histogram,
    active: Gauge,
    unfinished: Seconds,
    longest: Seconds,
}

/// Counts a worker as active until it is dropped.
pub(super) struct Active<'a>(&'a Gauge);

impl Drop for Active<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Counters {
    pub fn new(name: &str, concurrency: usize) -> Self {
        metrics::max_workers(name).set(concurrency as i64);
        Self {
            success: metrics::reconciles(name, "success"),
            requeue_after: metrics::reconciles(name, "requeue_after"),
            requeue: metrics::reconciles(name, "requeue"),
            error: metrics::reconciles(name, "error"),
            errors: metrics::reconcile_errors(name),
            terminal: metrics::terminal_errors(name),
            panics: metrics::reconcile_panics(name),
            timeouts: metrics::reconcile_timeouts(name),
            hot_loops: metrics::hot_loops(name),
            time: metrics::reconcile_time(name),
            active: metrics::active_workers(name),
            unfinished: metrics::queue_unfinished(name, name),
            longest: metrics::queue_longest(name, name),
        }
    }

    pub fn activate(&self) -> Active<'_> {
        self.active.inc();
        Active(&self.active)
    }

    /// Takes how long each running reconcile has run.
    pub fn running(&self, times: impl IntoIterator<Item = Duration>) {
        let seconds = times.into_iter().map(|time| time.as_secs_f64());
        let (sum, longest) = seconds.fold((0.0, 0.0), |(sum, longest), time| (sum + time, time.max(longest)));
        self.unfinished.set(sum);
        self.longest.set(longest);
    }

    fn fail(&self, how: Option<&Counter>) {
        [&self.error, &self.errors].into_iter().chain(how).for_each(|counter| _ = counter.inc());
    }
}

impl Runner {
    pub(super) fn report(&self, report: Report) {
        let counters = &self.counters;
        counters.time.observe(report.took.as_secs_f64());
        match &report.ending {
            Ending::Succeeded(action) => {
                if *action == Action::Done { &counters.success } else { &counters.requeue_after }.inc();
                tracing::debug!(?action, writes = report.writes.len(), "reconciled");
            }
            Ending::Conflict(error) if report.started.failures < QUIET_CONFLICTS => {
                counters.requeue.inc();
                tracing::debug!(error = describe(&**error), "conflict; retrying");
            }
            Ending::Cancelled => {
                counters.requeue.inc();
                tracing::info!("reconcile cancelled");
            }
            Ending::Conflict(error) | Ending::Failed(error) => {
                counters.fail(None);
                tracing::error!(error = describe(&**error), "reconcile failed; retrying");
            }
            Ending::Terminal(error) => {
                counters.fail(Some(&counters.terminal));
                tracing::error!(error = describe(&**error), "reconcile failed; not retrying");
            }
            Ending::Panicked(panic) => {
                counters.fail(Some(&counters.panics));
                tracing::error!(panic, "reconcile panicked; retrying");
            }
            Ending::TimedOut => {
                counters.fail(Some(&counters.timeouts));
                tracing::error!(limit = ?self.settings.timeout, "reconcile timed out; retrying");
            }
        }
        if report.echoes == FREE_ECHOES {
            counters.hot_loops.inc();
            let fields: Vec<_> = report.writes.iter().map(changed_fields).collect();
            tracing::warn!(
                changing = fields.join("; "),
                "only its own writes keep waking this key, so it is being slowed"
            );
        }
    }
}

/// Names what a write changed, and none of the values.
fn changed_fields(written: &Written) -> String {
    fn collect(patch: &Value, path: String, paths: &mut Vec<String>) {
        match patch.as_object() {
            Some(fields) => {
                fields.iter().for_each(|(name, inner)| collect(inner, format!("{path}.{name}"), paths))
            }
            None => paths.push(path),
        }
    }
    let json = |side: &Option<std::sync::Arc<crate::object::Entry>>| side.as_ref()?.json(false).ok();
    let mut paths = Vec::new();
    if let Some(patch) =
        json(&written.before).zip(json(&written.after)).and_then(|(from, to)| merge_patch(&from, &to))
    {
        collect(&patch, String::new(), &mut paths);
    }
    paths.retain(|path| !matches!(path.as_str(), ".metadata.resourceVersion" | ".metadata.generation"));
    paths.truncate(8);
    format!("{} {} {} {}", written.verb, written.gvk.kind(), written.key, paths.join(" "))
        .trim_end()
        .to_owned()
}
