//! Which events are to be sent, and when. It is told the time, and never waits.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hashbrown::HashMap;
use jiff::Timestamp;
use tokio::time::Instant;

use super::{Event, Reporter, event::Reference};
use crate::{object::hash, queue::Backoff};

/// Events that the server has not yet seen at all.
const MOST_UNSENT: usize = 1000;
/// Series whose repeats are recognised, and objects whose floods are.
const MOST_REMEMBERED: usize = 4096;
/// A series that does not repeat for this long is over.
const IDLE: Duration = Duration::from_secs(6 * 60);
/// The pauses between updates of a series' count, after the first update.
const UPDATES: Backoff = Backoff { first: Duration::from_secs(10), most: Duration::from_secs(5 * 60) };
const RETRIES: Backoff = Backoff { first: Duration::from_secs(1), most: Duration::from_secs(15) };
const MOST_TRIES: u32 = 12;
/// How many different events one object may have for one reason, and how soon it earns another.
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(5 * 60);

/// What two events must share for the second to be a repeat.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Identity {
    pub reporter: Reporter,
    pub regarding: Reference,
    pub event: Event,
}

/// An event and its repeats.
#[derive(Clone, Copy)]
pub(super) struct Tally {
    /// No two series have the same, so it also makes the Event's name unique.
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: i32,
    /// The count that the server has; 0 until the Event exists.
    pub stored: i32,
}

struct Series {
    tally: Tally,
    place: Place,
    writes: u32,
    failures: u32,
    not_before: Instant,
}

#[derive(Clone, Copy)]
enum Place {
    Due(Instant),
    Sending,
    IdleUntil(Instant),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sent {
    /// The server has at least this count.
    Stored(i32),
    TryAgain,
    Refused,
}

type Timeline = BTreeMap<(Instant, Timestamp), Arc<Identity>>;

#[derive(Default)]
pub(super) struct Ledger {
    series: HashMap<Arc<Identity>, Series>,
    due: Timeline,
    idle: Timeline,
    /// When each object and reason will have its whole burst again.
    refilled: HashMap<u64, Instant>,
    unsent: usize,
    newest: Timestamp,
    /// Everything is due, and is tried once.
    pub flushing: bool,
    pub closed: bool,
}

impl Ledger {
    /// Fails with the cause for which the event is dropped.
    pub fn record(&mut self, identity: Identity, time: Timestamp, now: Instant) -> Result<(), &'static str> {
        if self.closed {
            return Err("stopped");
        }
        if let Some((identity, series)) = self.series.get_key_value_mut(&identity) {
            series.tally.count = series.tally.count.saturating_add(1);
            series.tally.last = time;
            if matches!(series.place, Place::IdleUntil(_)) {
                let (identity, due) = (identity.clone(), series.not_before.max(now));
                self.place(&identity, Place::Due(due));
            }
            return Ok(());
        }
        if self.unsent >= MOST_UNSENT {
            return Err("overflow");
        }
        self.spend(&identity, now)?;
        if self.series.len() >= MOST_REMEMBERED {
            self.evict();
        }
        self.newest = time.max(self.newest.checked_add(Duration::from_nanos(1)).unwrap_or(time));
        let tally = Tally { first: self.newest, last: time, count: 1, stored: 0 };
        let identity = Arc::new(identity);
        let series = Series { tally, place: Place::Sending, writes: 0, failures: 0, not_before: now };
        self.series.insert(identity.clone(), series);
        self.unsent += 1;
        self.place(&identity, Place::Due(now));
        Ok(())
    }

    fn spend(&mut self, identity: &Identity, now: Instant) -> Result<(), &'static str> {
        if self.refilled.len() >= MOST_REMEMBERED {
            // Keeps the half that has spent the most.
            let mut times: Vec<_> = self.refilled.values().copied().collect();
            let median = *times.select_nth_unstable(MOST_REMEMBERED / 2).1;
            self.refilled.retain(|_, time| *time > median);
        }
        let source = hash(&(&identity.reporter, &identity.regarding, &identity.event.reason));
        let refilled = self.refilled.entry(source).or_insert(now);
        let next = now.max(*refilled) + REFILL;
        if next > now + REFILL * BURST {
            return Err("flood");
        }
        *refilled = next;
        Ok(())
    }

    /// Forgets a series that the server has, so that at worst some repeats go uncounted.
    fn evict(&mut self) {
        let stored = |identity: &&Arc<Identity>| self.series[*identity].tally.stored > 0;
        if let Some(identity) = self.idle.values().chain(self.due.values().rev()).find(stored).cloned() {
            self.forget(&identity);
        }
    }

    fn place(&mut self, identity: &Arc<Identity>, place: Place) {
        let Some(series) = self.series.get_mut(identity) else { return };
        let first = series.tally.first;
        match std::mem::replace(&mut series.place, place) {
            Place::Due(at) => self.due.remove(&(at, first)),
            Place::IdleUntil(at) => self.idle.remove(&(at, first)),
            Place::Sending => None,
        };
        match place {
            Place::Due(at) => self.due.insert((at, first), identity.clone()),
            Place::IdleUntil(at) => self.idle.insert((at, first), identity.clone()),
            Place::Sending => None,
        };
    }

    fn forget(&mut self, identity: &Arc<Identity>) {
        self.place(identity, Place::Sending);
        if self.series.remove(identity).is_some_and(|series| series.tally.stored == 0) {
            self.unsent -= 1;
        }
        if self.series.is_empty() {
            self.series.shrink_to_fit();
        }
    }

    /// A series that is due. The caller reports back with [`Self::settle`].
    pub fn take(&mut self, now: Instant) -> Option<(Arc<Identity>, Tally)> {
        while let Some((_, over)) = self.idle.first_key_value().filter(|((until, _), _)| *until <= now) {
            self.forget(&over.clone());
        }
        let (_, identity) = self.due.first_key_value().filter(|((at, _), _)| self.flushing || *at <= now)?;
        let identity = identity.clone();
        self.place(&identity, Place::Sending);
        let tally = self.series.get(&identity)?.tally;
        Some((identity, tally))
    }

    /// Returns false if the series has been given up.
    pub fn settle(&mut self, identity: &Arc<Identity>, sent: Sent, now: Instant) -> bool {
        let Some(series) = self.series.get_mut(identity) else { return false };
        let place = match sent {
            Sent::Stored(count) => {
                self.unsent -= usize::from(series.tally.stored == 0);
                let pause = series.writes.checked_sub(1).map_or(Duration::ZERO, |n| UPDATES.delay(n));
                (series.tally.stored, series.failures, series.not_before) = (count, 0, now + pause);
                series.writes = series.writes.saturating_add(1);
                if series.tally.count > count {
                    Place::Due(now + pause)
                } else {
                    Place::IdleUntil(now + IDLE)
                }
            }
            Sent::TryAgain if series.failures + 1 < MOST_TRIES && !self.flushing => {
                series.failures += 1;
                Place::Due(now + RETRIES.jittered(series.failures - 1))
            }
            Sent::TryAgain | Sent::Refused => {
                self.forget(identity);
                return false;
            }
        };
        self.place(identity, place);
        true
    }

    /// Whether the server has everything.
    pub fn is_settled(&self) -> bool {
        self.idle.len() == self.series.len()
    }

    /// When [`Self::take`] next has something to do.
    pub fn next_due(&self) -> Option<Instant> {
        [&self.due, &self.idle].into_iter().filter_map(|line| Some(line.first_key_value()?.0.0)).min()
    }
}

#[cfg(test)]
mod tests {
    use steersman_wire::{Encoding, Object};

    use super::*;
    use crate::{
        Client,
        object::{Detail, Entry, Origin, Resource},
    };

    struct Bench {
        ledger: Ledger,
        reporter: Reporter,
        now: Instant,
    }

    impl Bench {
        fn new() -> Self {
            // Nothing is sent.
            let client = Client::new(kube::Config::new("http://127.0.0.1".parse().unwrap())).unwrap();
            Self { ledger: Ledger::default(), reporter: Reporter::new(&client), now: Instant::now() }
        }

        fn record(&mut self, object: usize, note: usize) -> Result<(), &'static str> {
            let json = format!(r#"{{"metadata":{{"name":"o{object}"}}}}"#);
            let origin = Origin::new(&Resource::example("v1", "Pod"), Detail::Full);
            let entry = Entry::plain(&origin, Object { encoding: Encoding::Json, bytes: json.as_bytes() });
            let (regarding, event) =
                (Reference::to(&entry.unwrap()), Event::normal("Seen", note.to_string()));
            let identity = Identity { reporter: self.reporter.clone(), regarding, event };
            self.ledger.record(identity, Timestamp::UNIX_EPOCH, self.now)
        }

        /// Returns how many were due.
        fn send(&mut self, outcome: fn(i32) -> Sent) -> usize {
            let due: Vec<_> = std::iter::from_fn(|| self.ledger.take(self.now)).collect();
            for (identity, tally) in &due {
                self.ledger.settle(identity, outcome(tally.count), self.now);
            }
            due.len()
        }
    }

    #[tokio::test]
    async fn an_hour_of_repeats_costs_few_writes_and_is_then_forgotten() {
        let (mut bench, mut writes) = (Bench::new(), 0);
        for _ in 0..3600 {
            bench.record(0, 0).unwrap();
            writes += bench.send(Sent::Stored);
            bench.now += Duration::from_secs(1);
        }
        assert_eq!(writes, 17);
        bench.now += UPDATES.most;
        assert_eq!(bench.send(Sent::Stored), 1);
        assert_eq!(bench.ledger.series.values().next().unwrap().tally.stored, 3600);
        bench.now += IDLE;
        assert_eq!(bench.send(Sent::Stored), 0);
        assert_eq!((bench.ledger.series.len(), bench.ledger.next_due()), (0, None));
    }

    #[tokio::test]
    async fn an_outage_fills_the_queue_until_its_events_are_given_up() {
        let mut bench = Bench::new();
        (0..MOST_UNSENT).for_each(|object| bench.record(object, 0).unwrap());
        for _ in 0..MOST_TRIES {
            assert_eq!(bench.record(MOST_UNSENT, 0), Err("overflow"));
            assert_eq!(bench.send(|_| Sent::TryAgain), MOST_UNSENT);
            bench.now += RETRIES.most;
        }
        assert_eq!(bench.send(Sent::Stored), 0);
        assert_eq!(bench.record(MOST_UNSENT, 0), Ok(()));
    }

    #[tokio::test]
    async fn many_repeating_objects_neither_grow_it_nor_crowd_out_news_nor_free_a_flood() {
        let mut bench = Bench::new();
        (0..BURST).for_each(|note| bench.record(0, note as usize).unwrap());
        bench.send(Sent::Stored);
        for object in 1..3 * MOST_REMEMBERED {
            for writes in [1, 1, 0] {
                bench.record(object, 0).unwrap();
                assert_eq!(bench.send(Sent::Stored), writes);
            }
        }
        let Ledger { series, due, idle, refilled, .. } = &bench.ledger;
        assert_eq!((series.len(), due.len() + idle.len()), (MOST_REMEMBERED, MOST_REMEMBERED));
        assert!(refilled.len() <= MOST_REMEMBERED);
        assert_eq!(bench.record(0, 99), Err("flood"));
        bench.now += REFILL;
        assert_eq!((bench.record(0, 99), bench.record(0, 100)), (Ok(()), Err("flood")));
    }
}
