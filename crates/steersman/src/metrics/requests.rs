//! The histograms of requests to the API server, which are off by default because of their many series.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use prometheus_client::metrics::histogram::Histogram;
use tokio::time::Instant;

static ENABLED: AtomicBool = AtomicBool::new(false);

/// Turns on the `rest_client_*` histograms of times and sizes, as `--metrics-request-histograms` does.
pub fn enable_request_histograms() {
    ENABLED.store(true, Relaxed);
}

fn times() -> Histogram {
    Histogram::new([0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0])
}

fn sizes() -> Histogram {
    Histogram::new([6, 8, 9, 10, 12, 14, 16, 18, 20, 22, 24].map(|power| f64::from(1 << power)))
}

super::families! {
    request_duration(verb: &str, host: &str) -> Histogram = times(),
        "rest_client_request_duration_seconds", "How long the API server takes to begin its reply";
    rate_limiter_duration(verb: &str, host: &str) -> Histogram = times(),
        "rest_client_rate_limiter_duration_seconds", "How long requests wait for their turn";
    request_size(verb: &str, host: &str) -> Histogram = sizes(),
        "rest_client_request_size_bytes", "The sizes of requests' bodies";
    response_size(verb: &str, host: &str) -> Histogram = sizes(),
        "rest_client_response_size_bytes", "The sizes of replies' bodies, but for watches";
    dns_duration(host: &str) -> Histogram = times(),
        "rest_client_dns_resolution_duration_seconds", "How long names take to resolve";
}

/// Times the steps of one request. There is none while the histograms are off.
pub(crate) struct Stopwatch<'a> {
    verb: &'a str,
    host: &'a str,
    since: Instant,
}

impl<'a> Stopwatch<'a> {
    pub fn start(verb: &'a str, host: &'a str) -> Option<Self> {
        ENABLED.load(Relaxed).then(|| Self { verb, host, since: Instant::now() })
    }

    fn lap(&mut self) -> f64 {
        std::mem::replace(&mut self.since, Instant::now()).elapsed().as_secs_f64()
    }

    pub fn admitted(mut self, bytes: u64) -> Self {
        rate_limiter_duration(self.verb, self.host).observe(self.lap());
        request_size(self.verb, self.host).observe(bytes as f64);
        self
    }

    pub fn answered(mut self) -> Received {
        request_duration(self.verb, self.host).observe(self.lap());
        Received { bytes: None, sizes: response_size(self.verb, self.host) }
    }

    pub fn resolved(mut self) {
        dns_duration(self.host).observe(self.lap());
    }
}

/// Counts a reply's bytes until it is dropped.
pub(crate) struct Received {
    /// `None` for a request that got no reply, or whose reply is not read.
    bytes: Option<usize>,
    sizes: Histogram,
}

impl Received {
    pub fn add(&mut self, bytes: usize) {
        *self.bytes.get_or_insert(0) += bytes;
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        self.bytes.inspect(|bytes| self.sizes.observe(*bytes as f64));
    }
}
