//! How a reconcile ended, and the logs and metrics that say so.

use std::{sync::Arc, time::Duration};

use prometheus_client::metrics::{counter::Counter, gauge::Gauge, histogram::Histogram};
use serde_json::Value;

use super::{Action, Runner, handlers::Handled, history::Record};
use crate::{
    client::{Written, merge_patch},
    error::{BoxError, Reason, describe},
    metrics::{self, Seconds},
    object::Entry,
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
    /// The `reconcileID` of its log lines.
    pub id: u64,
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
        if let Some(history) = self.history.get() {
            let record = Record::of(&report, self.client.options.clock.now());
            history.lock().add(&report.started.job, record);
        }
        if report.echoes == FREE_ECHOES {
            counters.hot_loops.inc();
            let fields: Vec<_> = report.writes.iter().map(describe_write).collect();
            tracing::warn!(
                changing = fields.join("; "),
                "only its own writes keep waking this key, so it is being slowed"
            );
        }
    }
}

/// The paths of the first few fields that a write changed, and none of the values.
///
/// A path stops at `depth` under `metadata`, `spec` and `status`, and one level sooner elsewhere,
/// where the names below are usually the user's own. It never names a key of a Secret's data.
pub(super) fn changed_fields(written: &Written, depth: usize) -> Vec<String> {
    fn collect(patch: &Value, path: String, depth: usize, paths: &mut Vec<String>) {
        match patch.as_object().filter(|fields| depth > 1 && !fields.is_empty()) {
            Some(fields) => fields
                .iter()
                .for_each(|(name, inner)| collect(inner, format!("{path}.{name}"), depth - 1, paths)),
            None => paths.push(path),
        }
    }
    let json = |side: &Option<Arc<Entry>>| side.as_ref()?.json(false).ok();
    let patch = json(&written.before).and_then(|from| merge_patch(&from, &json(&written.after)?));
    let mut paths = Vec::new();
    for (name, inner) in patch.iter().filter_map(Value::as_object).flatten() {
        let depth = match name.as_str() {
            "metadata" | "spec" | "status" => depth,
            _ if written.gvk.is_core("Secret") => 1,
            _ => depth - 1,
        };
        collect(inner, format!(".{name}"), depth, &mut paths);
    }
    paths.retain(|path| !matches!(path.as_str(), ".metadata.resourceVersion" | ".metadata.generation"));
    paths.truncate(8);
    paths
}

fn describe_write(written: &Written) -> String {
    let fields = changed_fields(written, usize::MAX).join(" ");
    format!("{} {} {} {fields}", written.verb, written.gvk.kind(), written.key).trim_end().to_owned()
}
