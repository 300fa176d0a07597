//! The time as reconcilers and queues see it.

use std::time::Duration;

use jiff::Timestamp;
use tokio::{sync::watch, time::Instant};

/// The source of [`Ctx::now`](crate::Ctx::now), of condition times and of requeue timers.
///
/// The default is the system's clock. A test gives the manager one of its own and moves it on.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    start: Option<(Timestamp, Instant)>,
    skipped: watch::Sender<Duration>,
}

impl Clock {
    /// A clock that reads `time` now, and then follows tokio's time, which tests can pause.
    pub fn starting_at(time: Timestamp) -> Self {
        Self { start: Some((time, Instant::now())), ..Self::default() }
    }

    /// The current time.
    pub fn now(&self) -> Timestamp {
        let (time, elapsed) = match self.start {
            Some((time, at)) => (time, at.elapsed()),
            None => (Timestamp::now(), Duration::ZERO),
        };
        time.saturating_add(elapsed + *self.skipped.borrow()).unwrap_or(Timestamp::MAX)
    }

    /// Jumps ahead, which also fires the requeues and retries that fall due.
    pub fn advance(&self, by: Duration) {
        self.skipped.send_modify(|skipped| *skipped += by);
    }

    pub(crate) fn instant(&self) -> Instant {
        Instant::now() + *self.skipped.borrow()
    }

    pub(crate) async fn sleep_until(&self, deadline: Instant) {
        let mut jumps = self.skipped.subscribe();
        loop {
            tokio::select! {
                () = tokio::time::sleep(deadline.saturating_duration_since(self.instant())) => return,
                _ = jumps.changed() => {}
            }
        }
    }
}
