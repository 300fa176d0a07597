use std::{collections::BTreeMap, mem, time::Duration};

use hashbrown::HashMap;
use prometheus_client::metrics::{counter::Counter, histogram::Histogram};
use tokio::time::Instant;

use super::{BACKLOG, Backoff, Cause, Job, Next, Started, Wake, ready::Ready};
use crate::metrics;

/// The causes kept for one run; the first few tell the story.
const MOST_CAUSES: usize = 8;
/// The wake-ups of a running key that are kept to compare with its writes.
const MOST_STAMPS: usize = 16_384;
/// How many passes in a row a key's own writes may wake before it is slowed.
pub(crate) const FREE_ECHOES: u32 = 64;
const ECHO_BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), most: Duration::from_secs(60) };
/// Further ahead than anything that matters, and near enough that no clock overflows.
const LONGEST_DELAY: Duration = Duration::from_secs(30 * 365 * 86_400);

/// Where every key stands. It is told the time, and never waits.
pub(crate) struct Schedule {
    items: HashMap<Job, Item>,
    ready: Ready,
    delayed: BTreeMap<(Instant, u64), Job>,
    running: HashMap<Job, Run>,
    backoff: Backoff,
    tickets: u64,
    adds: Counter,
    retries: Counter,
    waited: Histogram,
    worked: Histogram,
}

struct Item {
    place: Place,
    priority: i32,
    failures: u32,
    /// Passes in a row after which only the key's own writes woke it.
    echoes: u32,
    /// Empty for a key from the start-up backlog, which is by far the commonest.
    causes: Vec<Cause>,
    /// While it is held back: the writes of its last pass, whose events must not release it.
    own: Box<[u64]>,
}

#[derive(Clone, Copy)]
enum Place {
    /// Running, or about to be queued.
    Out,
    Ready {
        since: Instant,
        ticket: u64,
    },
    Delayed {
        until: Instant,
        ticket: u64,
    },
}

/// What arrived while a key was running.
struct Run {
    since: Instant,
    /// The highest priority and shortest delay among the wake-ups.
    woken: Option<(i32, Duration)>,
    stamps: Vec<u64>,
    /// Some wake-up is certainly not from a write of this pass.
    foreign: bool,
}

impl Schedule {
    pub fn new(name: &str, backoff: Backoff) -> Self {
        Self {
            items: HashMap::new(),
            ready: Ready::new(name),
            delayed: BTreeMap::new(),
            running: HashMap::new(),
            backoff,
            tickets: 0,
            adds: metrics::queue_adds(name, name),
            retries: metrics::queue_retries(name, name),
            waited: metrics::queue_wait(name, name),
            worked: metrics::queue_work(name, name),
        }
    }

    /// Makes room for a backlog in one step, which takes less memory than growing to it.
    pub fn reserve(&mut self, keys: usize) {
        self.items.reserve(keys);
        self.ready.reserve(BACKLOG, keys);
    }

    pub fn wake(&mut self, job: Job, wake: Wake, now: Instant) {
        let item = self.items.entry(job.clone()).or_insert_with(|| Item {
            place: Place::Out,
            priority: wake.priority,
            failures: 0,
            echoes: 0,
            causes: Vec::new(),
            own: Box::default(),
        });
        if item.causes.len() < MOST_CAUSES && !matches!(wake.cause, Cause::Start) {
            item.causes.reserve_exact(1);
            item.causes.push(wake.cause);
        }
        if let Some(run) = self.running.get_mut(&job) {
            let (priority, delay) = run.woken.unwrap_or((wake.priority, wake.delay));
            run.woken = Some((priority.max(wake.priority), delay.min(wake.delay)));
            match wake.stamp {
                Some(stamp) if run.stamps.len() < MOST_STAMPS => run.stamps.push(stamp),
                _ => run.foreign = true,
            }
        } else if wake.stamp.is_none_or(|stamp| item.own.binary_search(&stamp).is_err()) {
            (item.echoes, item.own) = (0, Box::default());
            self.enqueue(job, wake.priority, wake.delay, now);
        }
    }

    /// Queues a key that is not running, keeping the higher priority and the earlier time.
    fn enqueue(&mut self, job: Job, priority: i32, delay: Duration, now: Instant) {
        let Some(item) = self.items.get_mut(&job) else { return };
        let before = item.priority;
        item.priority = if matches!(item.place, Place::Out) { priority } else { priority.max(before) };
        let due = now + delay.min(LONGEST_DELAY);
        match item.place {
            Place::Ready { .. } if item.priority == before => return,
            Place::Ready { since, ticket } => {
                self.ready.remove(before, ticket);
                self.tickets += 1;
                item.place = Place::Ready { since, ticket: self.tickets };
                return self.ready.push(item.priority, self.tickets, job);
            }
            Place::Delayed { until, .. } if until <= due && !delay.is_zero() => return,
            Place::Delayed { until, ticket } => {
                self.delayed.remove(&(until, ticket));
                // A timer that was overtaken woke nothing.
                item.causes.retain(|cause| until <= now || !matches!(cause, Cause::Requeue | Cause::Retry));
            }
            Place::Out => {}
        }
        self.tickets += 1;
        let ticket = self.tickets;
        if delay.is_zero() {
            item.place = Place::Ready { since: now, ticket };
            self.ready.push(item.priority, ticket, job);
            self.adds.inc();
        } else {
            item.place = Place::Delayed { until: due, ticket };
            self.delayed.insert((due, ticket), job);
            self.retries.inc();
        }
    }

    /// Makes the keys that are due ready.
    pub fn promote(&mut self, now: Instant) {
        while let Some(first) = self.delayed.first_entry().filter(|first| first.key().0 <= now) {
            let job = first.remove();
            self.enqueue(job, i32::MIN, Duration::ZERO, now);
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.delayed.first_key_value().map(|((until, _), _)| *until)
    }

    pub fn start(&mut self, now: Instant) -> Option<Started> {
        let job = self.ready.pop()?;
        let item = self.items.get_mut(&job)?;
        if let Place::Ready { since, .. } = mem::replace(&mut item.place, Place::Out) {
            self.waited.observe(now.duration_since(since).as_secs_f64());
        }
        self.running.insert(job.clone(), Run { since: now, woken: None, stamps: Vec::new(), foreign: false });
        Some(Started { job, causes: mem::take(&mut item.causes), failures: item.failures })
    }

    /// Ends a run. `own` holds the stamps of its writes. Returns the key's count of echoes.
    pub fn finish(
        &mut self,
        job: &Job,
        next: Next,
        priority: Option<i32>,
        mut own: Vec<u64>,
        now: Instant,
    ) -> u32 {
        let (Some(run), Some(item)) = (self.running.remove(job), self.items.get_mut(job)) else { return 0 };
        self.worked.observe(now.duration_since(run.since).as_secs_f64());
        own.sort_unstable();
        let foreign = run.foreign || run.stamps.iter().any(|stamp| own.binary_search(stamp).is_err());

        let requeue = match next {
            Next::Done | Next::Abandon => None,
            Next::After(delay) => Some((Cause::Requeue, delay)),
            Next::Retry => Some((Cause::Retry, self.backoff.delay(item.failures))),
        };
        let failed = matches!(next, Next::Retry | Next::Abandon);
        item.failures = if failed { item.failures.saturating_add(1) } else { 0 };
        // An echo is a wake-up by the key's own writes alone. After an error, the retry stands for it.
        let echo = run.woken.is_some() && !foreign;
        let woken = run.woken.filter(|_| !(echo && next == Next::Retry));
        item.echoes = if echo && woken.is_some() { item.echoes.saturating_add(1) } else { 0 };
        let slowed = item.echoes.checked_sub(FREE_ECHOES).map(|n| ECHO_BACKOFF.delay(n));
        item.own =
            if !foreign && (next == Next::Retry || slowed.is_some()) { own.into() } else { Box::default() };

        let (echoes, priority) = (item.echoes, priority.unwrap_or(item.priority));
        if let Some((cause, delay)) = requeue {
            item.causes.push(cause);
            self.enqueue(job.clone(), priority, delay, now);
        } else if woken.is_none() {
            self.items.remove(job);
            if self.items.capacity() > 64 * (1 + self.items.len()) {
                self.items.shrink_to_fit();
            }
        }
        if let Some((priority, delay)) = woken {
            self.enqueue(job.clone(), priority, delay.max(slowed.unwrap_or_default()), now);
        }
        echoes
    }

    /// How many keys are ready and delayed.
    pub fn depth(&self) -> (usize, usize) {
        (self.ready.len(), self.delayed.len())
    }

    pub fn has_ready(&self) -> bool {
        self.ready.len() > 0
    }

    /// The running keys, and since when.
    pub fn running(&self) -> impl Iterator<Item = (&Job, Instant)> {
        self.running.iter().map(|(job, run)| (job, run.since))
    }

    /// The keys that are queued: when each is or was due, its priority, and its failures in a row.
    pub fn queued(&self) -> impl Iterator<Item = (&Job, Instant, i32, u32)> {
        self.items.iter().filter_map(|(job, item)| match item.place {
            Place::Ready { since: due, .. } | Place::Delayed { until: due, .. } => {
                Some((job, due, item.priority, item.failures))
            }
            Place::Out => None,
        })
    }
}
