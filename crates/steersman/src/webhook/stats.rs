//! The webhooks' metrics.

use std::sync::LazyLock;

use prometheus_client::metrics::{counter::Counter, gauge::Gauge, histogram::Histogram};

use crate::metrics::{decade_buckets, families, register};

families! {
    latency(webhook: &str) -> Histogram = decade_buckets(),
        "controller_runtime_webhook_latency_seconds", "How long webhooks take to answer";
    in_flight(webhook: &str) -> Gauge = Gauge::default(),
        "controller_runtime_webhook_requests_in_flight", "Reviews that are being answered";
    requests(webhook: &str, code: u16) -> Counter = Counter::default(),
        "controller_runtime_webhook_requests", "Reviews, by the HTTP status of their answer";
    refusals(webhook: &str, code: u16) -> Counter = Counter::default(),
        "steersman_webhook_refusals", "Admission requests that were not allowed, by the code in the answer";
}

pub(super) static PANICS: LazyLock<Counter> = LazyLock::new(|| {
    register("controller_runtime_webhook_panics", "Handlers that panicked", Counter::default())
});

pub(super) static CONVERSION_PANICS: LazyLock<Counter> = LazyLock::new(|| {
    register("controller_runtime_conversion_webhook_panics", "Conversions that panicked", Counter::default())
});
