use std::collections::BTreeMap;

use prometheus_client::metrics::gauge::Gauge;

use super::Job;
use crate::metrics;

/// One turn in this many goes to the key that has waited longest, whatever its priority.
const OLDEST_EVERY: u64 = 4;
/// As in controller-runtime, further priorities share one label.
const LABELLED_PRIORITIES: usize = 25;

/// The keys that wait for a worker: by priority, then in order of arrival, with none starved.
pub(super) struct Ready {
    name: String,
    levels: BTreeMap<i32, BTreeMap<u64, Job>>,
    depths: BTreeMap<i32, Gauge>,
    turns: u64,
}

impl Ready {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), levels: BTreeMap::new(), depths: BTreeMap::new(), turns: 0 }
    }

    pub fn insert(&mut self, priority: i32, ticket: u64, job: Job) {
        self.levels.entry(priority).or_default().insert(ticket, job);
        self.count(priority, 1);
    }

    pub fn remove(&mut self, priority: i32, ticket: u64) -> Option<Job> {
        let level = self.levels.get_mut(&priority)?;
        let job = level.remove(&ticket)?;
        if level.is_empty() {
            self.levels.remove(&priority);
        }
        self.count(priority, -1);
        Some(job)
    }

    pub fn pop(&mut self) -> Option<Job> {
        let mut fronts = self.levels.iter().filter_map(|(&p, level)| Some((p, *level.keys().next()?)));
        let (priority, ticket) = if (self.turns + 1).is_multiple_of(OLDEST_EVERY) {
            fronts.min_by_key(|&(_, ticket)| ticket)?
        } else {
            fronts.next_back()?
        };
        self.turns += 1;
        self.remove(priority, ticket)
    }

    pub fn len(&self) -> usize {
        self.levels.values().map(BTreeMap::len).sum()
    }

    fn count(&mut self, priority: i32, by: i64) {
        let depth = |label: &str| metrics::queue_depth(&self.name, &self.name, label);
        if self.depths.len() < LABELLED_PRIORITIES || self.depths.contains_key(&priority) {
            self.depths.entry(priority).or_insert_with(|| depth(&priority.to_string())).inc_by(by);
        } else {
            depth("exceeded_cardinality_limit").inc_by(by);
        }
    }
}

impl Drop for Ready {
    fn drop(&mut self) {
        for (priority, level) in std::mem::take(&mut self.levels) {
            self.count(priority, -(level.len() as i64));
        }
    }
}
