//! The last reconciles of each key, for the inspector. They hold names and messages, and no object.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use hashbrown::HashMap;
use jiff::Timestamp;

use super::{
    Action,
    report::{Ending, Report, changed_fields},
};
use crate::{
    error::describe,
    events::shorten,
    queue::{Cause, FREE_ECHOES, Job},
};

pub(crate) const MOST_RECORDS: usize = 20;
/// For one controller. Past it, the keys that ran longest ago are forgotten.
const MOST_BYTES: usize = 8 << 20;
/// A key's place in both maps, and its list's spare room.
const BYTES_PER_KEY: usize = 192;
const MESSAGE_BYTES: usize = 2048;
const PATH_BYTES: usize = 128;

/// One finished reconcile.
pub(crate) struct Record {
    pub id: u64,
    pub ended: Timestamp,
    pub took: Duration,
    pub causes: Box<[String]>,
    pub writes: Box<[Write]>,
    pub outcome: &'static str,
    pub failed: bool,
    pub message: Option<String>,
    pub requeue_after: Option<Duration>,
    /// Only its own writes keep waking the key.
    pub slowed: bool,
}

pub(crate) struct Write {
    pub verb: &'static str,
    /// The kind and the key.
    pub object: String,
    pub fields: Vec<String>,
}

impl Record {
    pub(super) fn of(report: &Report, ended: Timestamp) -> Self {
        let (outcome, failed, message) = match &report.ending {
            Ending::Succeeded(Action::Done) => ("done", false, None),
            Ending::Succeeded(_) => ("requeued", false, None),
            Ending::Conflict(error) => ("conflict", false, Some(describe(&**error))),
            Ending::Cancelled => ("cancelled", false, None),
            Ending::Failed(error) => ("failed", true, Some(describe(&**error))),
            Ending::Terminal(error) => ("terminal", true, Some(describe(&**error))),
            Ending::Panicked(panic) => ("panicked", true, Some(panic.clone())),
            Ending::TimedOut => ("timeout", true, None),
        };
        let causes =
            if report.started.causes.is_empty() { &[Cause::Start] } else { &report.started.causes[..] };
        let writes = report.writes.iter().map(|written| Write {
            verb: written.verb,
            object: format!("{} {}", written.gvk.kind(), written.key),
            fields: changed_fields(written, 2).into_iter().map(|path| shorten(path, PATH_BYTES)).collect(),
        });
        Self {
            id: report.id,
            ended,
            took: report.took,
            causes: causes.iter().map(Cause::to_string).collect(),
            writes: writes.collect(),
            outcome,
            failed,
            message: message.map(|message| shorten(message, MESSAGE_BYTES)),
            requeue_after: match report.ending {
                Ending::Succeeded(Action::RequeueAfter(delay)) => Some(delay),
                _ => None,
            },
            slowed: report.echoes >= FREE_ECHOES,
        }
    }

    fn bytes(&self) -> usize {
        let texts = self.writes.iter().flat_map(|write| write.fields.iter().chain([&write.object]));
        let texts = texts.chain(&self.causes).chain(&self.message);
        size_of::<Self>()
            + size_of_val(&*self.writes)
            + texts.map(|text| size_of::<String>() + text.capacity()).sum::<usize>()
    }
}

impl std::fmt::Display for Record {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.outcome)?;
        self.message.iter().try_for_each(|message| write!(f, ": {message}"))?;
        write!(f, " (woken by {})", self.causes.join(", "))?;
        for Write { verb, object, fields } in &self.writes {
            write!(f, "; {verb} {object}")?;
            fields.iter().try_for_each(|field| write!(f, " {field}"))?;
        }
        Ok(())
    }
}

/// What is remembered of one key.
pub(crate) struct Trail {
    pub key: String,
    /// Also those that have been forgotten.
    pub total: u64,
    /// The newest comes first.
    pub records: VecDeque<Arc<Record>>,
    turn: u64,
}

#[derive(Default)]
pub(crate) struct History {
    trails: HashMap<Job, Trail>,
    by_turn: BTreeMap<u64, Job>,
    turns: u64,
    bytes: usize,
}

impl History {
    pub(super) fn add(&mut self, job: &Job, record: Record) {
        self.turns += 1;
        self.bytes += record.bytes();
        let trail = self.trails.entry(job.clone()).or_insert_with(|| {
            let key = job.to_string();
            self.bytes += BYTES_PER_KEY + key.capacity();
            Trail { key, total: 0, records: VecDeque::new(), turn: 0 }
        });
        self.by_turn.remove(&trail.turn);
        self.by_turn.insert(self.turns, job.clone());
        (trail.turn, trail.total) = (self.turns, trail.total + 1);
        self.bytes -= trail
            .records
            .drain(trail.records.len().min(MOST_RECORDS - 1)..)
            .map(|r| r.bytes())
            .sum::<usize>();
        trail.records.push_front(Arc::new(record));

        while self.bytes > MOST_BYTES
            && let Some(oldest) = self.by_turn.pop_first().and_then(|(_, job)| self.trails.remove(&job))
        {
            self.bytes -= BYTES_PER_KEY
                + oldest.key.capacity()
                + oldest.records.iter().map(|r| r.bytes()).sum::<usize>();
        }
    }

    /// The key that ran last comes first.
    pub fn trails(&self) -> impl Iterator<Item = (&Job, &Trail)> {
        self.by_turn.values().rev().filter_map(|job| self.trails.get_key_value(job))
    }

    pub fn trail(&self, job: &Job) -> Option<&Trail> {
        self.trails.get(job)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::Started;

    fn fail(history: &mut History, key: u32) {
        let started = Started { job: Job::new(key), causes: Vec::new(), failures: 0 };
        let ending = Ending::Panicked("x".repeat(10_000));
        let report = Report { id: 0, started, took: Duration::ZERO, ending, writes: Vec::new(), echoes: 0 };
        history.add(&report.started.job, Record::of(&report, Timestamp::UNIX_EPOCH));
    }

    #[test]
    fn memory_is_bounded_and_the_busy_key_stays() {
        let mut history = History::default();
        for key in 1..=10_000 {
            fail(&mut history, key);
            fail(&mut history, 0);
        }
        let held: usize =
            history.trails().flat_map(|(_, t)| &t.records).flat_map(|r| &r.message).map(String::len).sum();
        assert!((MOST_BYTES / 2..MOST_BYTES).contains(&held), "{held}");
        let (_, busy) = history.trails().next().unwrap();
        assert_eq!((busy.key.as_str(), busy.total, busy.records.len()), ("0", 10_000, MOST_RECORDS));
        assert!(history.trail(&Job::new(1u32)).is_none() && history.trail(&Job::new(10_000u32)).is_some());
    }
}
