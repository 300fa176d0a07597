//! The work queue: deduplicated, one run per key at a time, with priorities and per-key back-off.

mod job;
mod ready;
mod schedule;
#[cfg(test)]
mod tests;

use std::{
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

pub use self::job::CustomKey;
pub(crate) use self::{
    job::{Cause, Job},
    schedule::FREE_ECHOES,
};
use crate::clock::Clock;
use schedule::Schedule;

/// The priority of objects that are reconciled only because they exist. Events have 0.
pub(crate) const BACKLOG: i32 = -100;

/// A delay that doubles with each failure.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub most: Duration,
}

impl Backoff {
    /// controller-runtime's.
    pub const RECONCILE: Backoff =
        Backoff { first: Duration::from_millis(5), most: Duration::from_secs(1000) };

    pub fn delay(self, earlier_failures: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(earlier_failures)).min(self.most)
    }

    /// Between half of the delay and all of it, so that many clients do not return together.
    pub fn jittered(self, earlier_failures: u32) -> Duration {
        self.delay(earlier_failures).mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

/// A request to run a key.
#[derive(Clone, Debug)]
pub(crate) struct Wake {
    pub cause: Cause,
    pub priority: i32,
    pub delay: Duration,
    /// Identifies the write behind it, so that a key can recognise its own.
    pub stamp: Option<u64>,
}

impl Wake {
    pub fn new(cause: Cause) -> Self {
        let priority = if matches!(cause, Cause::Start | Cause::Resync) { BACKLOG } else { 0 };
        Self { cause, priority, delay: Duration::ZERO, stamp: None }
    }
}

/// A key that a worker holds until it calls [`Queue::finish`].
pub(crate) struct Started {
    pub job: Job,
    pub causes: Vec<Cause>,
    /// Failed passes in a row before this one.
    pub failures: u32,
}

/// What follows a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Next {
    Done,
    After(Duration),
    Retry,
    /// Failed, and retrying would not help.
    Abandon,
}

pub(crate) struct Queue {
    schedule: Mutex<Schedule>,
    clock: Clock,
    /// A closed queue ignores wake-ups, so that a standby's does not grow. Its owner makes up for them.
    open: AtomicBool,
    debounce: Duration,
    work: Notify,
    timers: Notify,
}

impl Queue {
    pub fn new(name: &str, clock: Clock, backoff: Backoff, debounce: Duration) -> Self {
        let schedule = Mutex::new(Schedule::new(name, backoff));
        Self { schedule, clock, open: false.into(), debounce, work: Notify::new(), timers: Notify::new() }
    }

    pub fn set_open(&self, open: bool) {
        self.open.store(open, Ordering::SeqCst);
    }

    pub fn is_open(&self) -> bool {
        self.open.load(Ordering::SeqCst)
    }

    pub fn reserve(&self, keys: usize) {
        self.schedule.lock().reserve(keys);
    }

    pub fn wake(&self, job: Job, mut wake: Wake) {
        if !matches!(wake.cause, Cause::Start | Cause::Resync) {
            wake.delay = wake.delay.max(self.debounce);
        }
        if self.is_open() {
            self.change(|schedule, now| schedule.wake(job, wake, now));
        }
    }

    /// Waits for a key. Cancelling it loses none. Delayed keys arrive only while [`Self::run_timers`] runs.
    pub async fn next(&self) -> Started {
        loop {
            let mut work = pin!(self.work.notified());
            work.as_mut().enable();
            if let Some(started) = self.change(Schedule::start) {
                return started;
            }
            work.await;
        }
    }

    /// Releases a key. `own` holds the stamps of the run's writes. Returns how many passes in a row
    /// only such writes have woken; from [`FREE_ECHOES`] on, the key is being slowed.
    pub fn finish(&self, job: &Job, next: Next, priority: Option<i32>, own: Vec<u64>) -> u32 {
        self.change(|schedule, now| schedule.finish(job, next, priority, own, now))
    }

    pub async fn run_timers(&self) {
        loop {
            let due = self.change(|schedule, now| {
                schedule.promote(now);
                schedule.next_due()
            });
            match due {
                Some(due) => tokio::select! {
                    () = self.clock.sleep_until(due) => {}
                    () = self.timers.notified() => {}
                },
                None => self.timers.notified().await,
            }
        }
    }

    /// Looks at the schedule, for reports.
    pub fn inspect<T>(&self, look: impl FnOnce(&Schedule, Instant) -> T) -> T {
        look(&self.schedule.lock(), self.clock.instant())
    }

    fn change<T>(&self, change: impl FnOnce(&mut Schedule, Instant) -> T) -> T {
        let mut schedule = self.schedule.lock();
        let due = schedule.next_due();
        let result = change(&mut schedule, self.clock.instant());
        let sooner = schedule.next_due().is_some_and(|next| due.is_none_or(|due| next < due));
        let ready = schedule.has_ready();
        drop(schedule);
        // Each worker that takes a key passes the word on while more are ready.
        if ready {
            self.work.notify_one();
        }
        if sooner {
            self.timers.notify_one();
        }
        result
    }
}
