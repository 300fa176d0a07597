use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::{Error, Reason, Result};

/// The time until which this replica may start a write. It starts closed.
///
/// A deadline rather than a flag, so that it also holds for a process that was frozen and has
/// not yet noticed.
#[derive(Debug, Default)]
pub(crate) struct Fence(Mutex<Option<Instant>>);

impl Fence {
    pub fn open_until(&self, deadline: Instant) {
        *self.0.lock() = Some(deadline);
    }

    /// Returns whether it had been opened.
    pub fn close(&self) -> bool {
        self.0.lock().take().is_some()
    }

    pub fn check(&self) -> Result<()> {
        match *self.0.lock() {
            Some(deadline) if Instant::now() < deadline => Ok(()),
            _ => Err(Error::new(Reason::NotLeader, "this replica does not hold the lease")),
        }
    }
}

/// Spaces requests out to a steady rate, after a burst.
#[derive(Debug)]
pub(crate) struct RateLimit {
    gap: Duration,
    allowance: Duration,
    /// When the bucket will be full again.
    full_at: Mutex<Instant>,
}

impl RateLimit {
    pub fn new(per_second: u32, burst: u32) -> Self {
        let gap = Duration::from_secs(1) / per_second.max(1);
        Self { gap, allowance: gap * burst.max(1), full_at: Mutex::new(Instant::now()) }
    }

    pub async fn wait(&self) {
        let now = Instant::now();
        let debt = {
            let mut full_at = self.full_at.lock();
            *full_at = now.max(*full_at) + self.gap;
            *full_at - now
        };
        if debt > self.allowance {
            tokio::time::sleep(debt - self.allowance).await;
        }
    }
}
