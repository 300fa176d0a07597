//! Prometheus metrics, under controller-runtime's names where it has the same.
//!
//! There is one registry per process. Add your own with [`register`]:
//!
//! ```
//! use steersman::metrics::{self, prometheus_client::metrics::counter::Counter};
//!
//! let published: Counter = metrics::register("sites_published", "Sites published", Counter::default());
//! published.inc();
//! assert!(metrics::render().contains("sites_published_total 1"));
//! ```

mod process;
mod requests;

use std::sync::{LazyLock, atomic::AtomicU64};

use parking_lot::RwLock;
pub use prometheus_client;
use prometheus_client::{
    encoding::prometheus_text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};

pub use self::requests::enable_request_histograms;
pub(crate) use self::requests::{Received, Stopwatch};
use crate::object::Gvk;

pub(crate) static REGISTRY: LazyLock<RwLock<Registry>> = LazyLock::new(|| {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(process::Process));
    RwLock::new(registry)
});

/// Adds a metric to the process's registry and hands it back. Do it once for each name.
///
/// A counter's name leaves out `_total`, which is added for it.
pub fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.write().register(name, help, metric.clone());
    metric
}

/// Every metric, in Prometheus's text format.
pub fn render() -> String {
    let mut text = String::new();
    // Writing to a string fails only if a user's own encoder does; the rest is still worth serving.
    if let Err(error) = prometheus_text::encode(&mut text, &REGISTRY.read()) {
        tracing::warn!(%error, "a metric could not be encoded");
    }
    text
}

pub(crate) type Seconds = Gauge<f64, AtomicU64>;

/// Defines functions that return the series for a set of label values, registering the family on first use.
macro_rules! families {
    ($($function:ident($($label:ident: $ty:ty),+) -> $metric:ty = $new:expr, $name:literal, $help:literal;)*) => {$(
        pub(crate) fn $function($($label: $ty),+) -> $metric {
            type Series = $crate::metrics::Series<$metric>;
            static FAMILY: std::sync::LazyLock<Series> = std::sync::LazyLock::new(|| {
                $crate::metrics::register($name, $help, Series::new_with_constructor(|| $new))
            });
            FAMILY.get_or_create_owned(&vec![$((stringify!($label), $label.to_string())),+])
        }
    )*};
}
pub(crate) use families;

pub(crate) type Series<M> = Family<Vec<(&'static str, String)>, M>;

fn reconcile_buckets() -> Histogram {
    Histogram::new([
        0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0,
        1.25, 1.5, 1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 15.0, 20.0, 25.0, 30.0,
        40.0, 50.0, 60.0,
    ])
}

pub(crate) fn decade_buckets() -> Histogram {
    Histogram::new([1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3])
}

families! {
    reconciles(controller: &str, result: &str) -> Counter = Counter::default(),
        "controller_runtime_reconcile", "Reconciles, by how they ended";
    reconcile_errors(controller: &str) -> Counter = Counter::default(),
        "controller_runtime_reconcile_errors", "Reconciles that failed";
    terminal_errors(controller: &str) -> Counter = Counter::default(),
        "controller_runtime_terminal_reconcile_errors", "Reconciles that failed and are not retried";
    reconcile_panics(controller: &str) -> Counter = Counter::default(),
        "controller_runtime_reconcile_panics", "Reconciles that panicked";
    reconcile_timeouts(controller: &str) -> Counter = Counter::default(),
        "controller_runtime_reconcile_timeouts", "Reconciles that ran out of time";
    reconcile_time(controller: &str) -> Histogram = reconcile_buckets(),
        "controller_runtime_reconcile_time_seconds", "How long reconciles take";
    max_workers(controller: &str) -> Gauge = Gauge::default(),
        "controller_runtime_max_concurrent_reconciles", "The bound on concurrent reconciles";
    active_workers(controller: &str) -> Gauge = Gauge::default(),
        "controller_runtime_active_workers", "Reconciles running now";

    queue_depth(name: &str, controller: &str, priority: &str) -> Gauge = Gauge::default(),
        "workqueue_depth", "Keys that are ready and waiting for a worker";
    queue_adds(name: &str, controller: &str) -> Counter = Counter::default(),
        "workqueue_adds", "Keys that became ready";
    queue_retries(name: &str, controller: &str) -> Counter = Counter::default(),
        "workqueue_retries", "Keys added with a delay";
    queue_wait(name: &str, controller: &str) -> Histogram = decade_buckets(),
        "workqueue_queue_duration_seconds", "How long ready keys wait for a worker";
    queue_work(name: &str, controller: &str) -> Histogram = decade_buckets(),
        "workqueue_work_duration_seconds", "How long workers hold a key";
    queue_unfinished(name: &str, controller: &str) -> Seconds = Seconds::default(),
        "workqueue_unfinished_work_seconds", "The time so far of all running reconciles";
    queue_longest(name: &str, controller: &str) -> Seconds = Seconds::default(),
        "workqueue_longest_running_processor_seconds", "The time so far of the longest running reconcile";

    requests(code: &str, method: &str, host: &str) -> Counter = Counter::default(),
        "rest_client_requests", "Requests to the API server";
    request_retries(code: &str, verb: &str, host: &str) -> Counter = Counter::default(),
        "rest_client_request_retries", "Requests to the API server that were repeated";

    leading(name: &str) -> Gauge = Gauge::default(),
        "leader_election_master_status", "1 while this replica holds the Lease of this name, and 0 otherwise";

    cached_objects(kind: &Gvk) -> Gauge = Gauge::default(),
        "steersman_cache_objects", "Objects in the cache";
    cached_bytes(kind: &Gvk) -> Gauge = Gauge::default(),
        "steersman_cache_bytes", "Bytes that cached objects take";
    watches(kind: &Gvk, state: &str) -> Gauge = Gauge::default(),
        "steersman_watches", "Watches, by their health";
    watch_errors(kind: &Gvk, reason: &str) -> Counter = Counter::default(),
        "steersman_watch_errors", "Lists and watches that failed";
    watch_bytes(kind: &Gvk) -> Counter = Counter::default(),
        "steersman_watch_received_bytes", "Bytes of objects received by lists and watches";
    live_reads(kind: &Gvk, cause: &str) -> Counter = Counter::default(),
        "steersman_live_reads", "Reads that went to the server";
    skipped_writes(kind: &Gvk) -> Counter = Counter::default(),
        "steersman_skipped_writes", "Writes that were not sent because they would change nothing";
    undecodable(kind: &Gvk) -> Counter = Counter::default(),
        "steersman_undecodable_objects", "Versions of objects that were skipped because they do not decode";
    hot_loops(controller: &str) -> Counter = Counter::default(),
        "steersman_hot_loops", "Keys that were slowed because only their own writes kept waking them";
}
