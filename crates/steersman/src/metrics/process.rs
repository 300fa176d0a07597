//! The `process_*` metrics of Prometheus's own clients, from `/proc`. Without it there are none.

use std::{fmt, fs};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
};

/// Linux reports times in these, whatever its own clock ticks in.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Debug)]
pub(super) struct Process;

impl Collector for Process {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let [stat, status, limits, system] = ["self/stat", "self/status", "self/limits", "stat"]
            .map(|file| fs::read_to_string(format!("/proc/{file}")).unwrap_or_default());
        // Numbered as in proc(5). The second field is the program's name, which may hold anything.
        let field = |n: usize| stat.rsplit_once(')')?.1.split_whitespace().nth(n - 3)?.parse::<f64>().ok();
        let seconds = |n| Some(field(n)? / TICKS_PER_SECOND);
        let sum = |a: Option<f64>, b: Option<f64>| Some(a? + b?);

        if let Some(cpu) = sum(seconds(14), seconds(15)) {
            let help = "User and system CPU time spent.";
            let series = encoder.encode_descriptor("process_cpu_seconds", help, None, MetricType::Counter)?;
            ConstCounter::new(cpu).encode(series)?;
        }
        let open_files = fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as f64);
        for (name, help, value) in [
            (
                "process_start_time_seconds",
                "When the process started.",
                sum(after(&system, "btime"), seconds(22)),
            ),
            (
                "process_resident_memory_bytes",
                "Resident memory.",
                after(&status, "VmRSS:").map(|kib| kib * 1024.0),
            ),
            ("process_virtual_memory_bytes", "Virtual memory.", field(23)),
            (
                "process_virtual_memory_max_bytes",
                "The limit on virtual memory.",
                after(&limits, "Max address space"),
            ),
            ("process_open_fds", "Open file descriptors.", open_files),
            ("process_max_fds", "The limit on open file descriptors.", after(&limits, "Max open files")),
            ("process_threads", "Threads.", field(20)),
        ] {
            if let Some(value) = value {
                ConstGauge::new(value).encode(encoder.encode_descriptor(
                    name,
                    help,
                    None,
                    MetricType::Gauge,
                )?)?;
            }
        }
        Ok(())
    }
}

/// The number that follows a label at the start of a line.
fn after(text: &str, label: &str) -> Option<f64> {
    match text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()? {
        "unlimited" => Some(u64::MAX as f64),
        number => number.parse().ok(),
    }
}
