//! Counts the bytes on the heap.

use std::{env, process::Command};

use peak_alloc::PeakAlloc;

use crate::support::Result;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// Other tests would count too, so the first call runs the named test in a process of its own and returns false.
pub fn is_alone(test: &str) -> Result<bool> {
    if env::var_os("STEERSMAN_TEST_ALONE").is_some() {
        return Ok(true);
    }
    let output = Command::new(env::current_exe()?)
        .args(["--exact", test])
        .env("STEERSMAN_TEST_ALONE", "1")
        .output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    anyhow::ensure!(output.status.success() && report.contains("1 passed"), "{report}");
    Ok(false)
}

pub fn now() -> usize {
    HEAP.current_usage()
}

/// The most since the last reset.
pub fn peak() -> usize {
    HEAP.peak_usage()
}

/// Returns the bytes in use.
pub fn reset() -> usize {
    HEAP.reset_peak_usage();
    now()
}
