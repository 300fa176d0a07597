//! What one request shows, copied out from under the queues' locks.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use hashbrown::HashMap;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    controller::{
        Runner,
        history::{Record, Trail},
    },
    manager::Manager,
    queue::Job,
};

/// The rest are found by searching.
const MOST_ROWS: usize = 100;

/// A request's query. An empty text selects everything.
#[derive(Clone, Default)]
pub(super) struct Selection {
    pub controller: String,
    pub key: String,
    pub search: String,
    pub live: bool,
}

impl Selection {
    pub fn of(query: impl Iterator<Item = (String, String)>) -> Self {
        let mut selection = Self::default();
        for (name, value) in query {
            match name.as_str() {
                "controller" => selection.controller = value,
                "key" => selection.key = value,
                "q" => selection.search = value.trim().to_owned(),
                "live" => selection.live = !value.is_empty(),
                _ => {}
            }
        }
        selection
    }

    fn admits(&self, key: &str) -> bool {
        if self.key.is_empty() { key.contains(&self.search) } else { key == self.key }
    }
}

/// Where a key stands in its queue, in the order in which the keys will run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Running { since: Reverse<Duration> },
    Ready { priority: Reverse<i32>, waited: Reverse<Duration> },
    Delayed { due_in: Duration },
    Idle,
}

pub(super) struct Row {
    pub controller: Arc<str>,
    pub key: String,
    pub state: State,
    /// In a row; known only while the key is queued.
    pub failures: u32,
    pub total: u64,
    /// The newest comes first.
    pub records: Vec<Arc<Record>>,
}

pub(super) struct Snapshot {
    /// The same as `/statusz`.
    pub status: Value,
    pub now: Timestamp,
    /// The keys that are running or queued, in the order in which they will run.
    pub queue: Rows,
    /// The keys that have run: those that last failed, and then the latest.
    pub recent: Rows,
    /// Why there is nothing to show.
    pub missing: Option<String>,
}

#[derive(Default)]
pub(super) struct Rows {
    pub shown: Vec<Row>,
    pub total: usize,
}

type Queued = HashMap<Job, (State, u32)>;

impl Snapshot {
    pub fn take(manager: &Manager, selection: &Selection) -> Self {
        let Selection { controller, key, .. } = selection;
        let (mut queue, mut recent) = (Rows::default(), Rows::default());
        let mut chosen = manager.controllers();
        chosen.retain(|running| controller.is_empty() || running.name() == controller);
        chosen.iter().for_each(|running| collect(&running.runner, selection, &mut queue, &mut recent));
        queue.shown.sort_by_key(|row| row.state);
        recent.shown.sort_by_key(|row| Reverse(row.records.first().map(|last| (last.failed, last.ended))));
        queue.shown.truncate(MOST_ROWS);
        recent.shown.truncate(MOST_ROWS);
        let missing = if chosen.is_empty() && !controller.is_empty() {
            Some(format!("No controller is named {controller}."))
        } else {
            (!key.is_empty() && queue.total + recent.total == 0)
                .then(|| format!("{key} is not queued, and this replica remembers no reconcile of it."))
        };
        Self { status: manager.status(), now: manager.client().options.clock.now(), queue, recent, missing }
    }

    pub fn into_json(self) -> Value {
        let mut all = self.status;
        for (name, rows) in [("queue", self.queue), ("recent", self.recent)] {
            all[name] =
                json!({"total": rows.total, "items": rows.shown.iter().map(Row::json).collect::<Value>()});
        }
        all["now"] = json!(self.now);
        all["error"] = json!(self.missing);
        all
    }
}

fn queued(runner: &Runner) -> Queued {
    runner.queue().inspect(|schedule, now| {
        let running =
            schedule.running().map(|(job, since)| (job, (State::Running { since: Reverse(now - since) }, 0)));
        let waiting = schedule.queued().map(|(job, due, priority, failures)| {
            let state = match due > now {
                true => State::Delayed { due_in: due - now },
                false => State::Ready { priority: Reverse(priority), waited: Reverse(now - due) },
            };
            (job, (state, failures))
        });
        running.chain(waiting).map(|(job, place)| (job.clone(), place)).collect()
    })
}

fn collect(runner: &Runner, selection: &Selection, queue: &mut Rows, recent: &mut Rows) {
    let queued = queued(runner);
    let mut waiting: Vec<_> = queued.iter().filter(|(job, _)| selection.admits(&job.to_string())).collect();
    waiting.sort_unstable_by_key(|(_, (state, _))| *state);
    let row = |job: &Job, trail: Option<&Trail>| {
        let (state, failures) = queued.get(job).copied().unwrap_or((State::Idle, 0));
        let records = trail.iter().flat_map(|trail| &trail.records).cloned().collect();
        let total = trail.map_or(0, |trail| trail.total);
        Row { controller: runner.name.clone(), key: job.to_string(), state, failures, total, records }
    };

    let Some(history) = runner.history.get().map(|history| history.lock()) else { return };
    queue.total += waiting.len();
    queue.shown.extend(waiting.iter().take(MOST_ROWS).map(|(job, _)| row(job, history.trail(job))));
    let (failed, fine): (Vec<_>, Vec<_>) =
        (history.trails().filter(|(_, trail)| selection.admits(&trail.key)))
            .partition(|(_, trail)| trail.records.front().is_some_and(|last| last.failed));
    recent.total += failed.len() + fine.len();
    recent
        .shown
        .extend(failed.into_iter().chain(fine).take(MOST_ROWS).map(|(job, trail)| row(job, Some(trail))));
}

impl Row {
    fn json(&self) -> Value {
        let next = match self.state {
            State::Running { since } => json!({"state": "running", "forSeconds": since.0.as_secs_f64()}),
            State::Ready { priority, waited } => {
                json!({"state": "ready", "forSeconds": waited.0.as_secs_f64(), "priority": priority.0})
            }
            State::Delayed { due_in } => json!({"state": "delayed", "inSeconds": due_in.as_secs_f64()}),
            State::Idle => json!({"state": "idle"}),
        };
        let record = |record: &Arc<Record>| {
            let writes =
                record.writes.iter().map(|w| json!({"verb": w.verb, "object": w.object, "fields": w.fields}));
            json!({
                "reconcileID": format!("{:016x}", record.id),
                "ended": record.ended,
                "seconds": record.took.as_secs_f64(),
                "causes": record.causes,
                "writes": writes.collect::<Value>(),
                "outcome": record.outcome,
                "message": record.message,
                "requeueAfterSeconds": record.requeue_after.map(|delay| delay.as_secs_f64()),
                "slowed": record.slowed,
            })
        };
        json!({
            "controller": self.controller,
            "key": self.key,
            "next": next,
            "failures": self.failures,
            "total": self.total,
            "reconciles": self.records.iter().map(record).collect::<Value>(),
        })
    }
}
