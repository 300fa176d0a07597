use std::collections::{BTreeMap, VecDeque};

use prometheus_client::metrics::gauge::Gauge;

use super::Job;
use crate::metrics;

/// One turn in this many goes to the key that has waited longest, whatever its priority.
const OLDEST_EVERY: u64 = 4;
/// As in controller-runtime, further priorities share one label.
const LABELLED_PRIORITIES: usize = 25;

/// The keys of one priority, by ticket. A removed key leaves a gap, but never at the front.
///
/// One allocation, because the many small ones of a tree would stay with the process after a large backlog.
type Level = VecDeque<(u64, Option<Job>)>;

/// The keys that wait for a worker: by priority, then in order of arrival, with none starved.
pub(super) struct Ready {
    name: String,
    levels: BTreeMap<i32, Level>,
    depths: BTreeMap<i32, Gauge>,
    len: usize,
    turns: u64,
}

impl Ready {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), levels: BTreeMap::new(), depths: BTreeMap::new(), len: 0, turns: 0 }
    }

    pub fn reserve(&mut self, priority: i32, keys: usize) {
        self.levels.entry(priority).or_default().reserve(keys);
    }

    /// Each ticket is higher than the last.
    pub fn push(&mut self, priority: i32, ticket: u64, job: Job) {
        self.levels.entry(priority).or_default().push_back((ticket, Some(job)));
        self.len += 1;
        self.count(priority, 1);
    }

    pub fn remove(&mut self, priority: i32, ticket: u64) -> Option<Job> {
        let level = self.levels.get_mut(&priority)?;
        let at = level.binary_search_by_key(&ticket, |(ticket, _)| *ticket).ok()?;
        let job = level[at].1.take()?;
        while level.pop_front_if(|(_, job)| job.is_none()).is_some() {}
        if level.is_empty() {
            self.levels.remove(&priority);
        }
        self.len -= 1;
        self.count(priority, -1);
        Some(job)
    }

    pub fn pop(&mut self) -> Option<Job> {
        let mut fronts =
            self.levels.iter().filter_map(|(&priority, level)| Some((priority, level.front()?.0)));
        let (priority, ticket) = if (self.turns + 1).is_multiple_of(OLDEST_EVERY) {
            fronts.min_by_key(|&(_, ticket)| ticket)?
        } else {
            fronts.next_back()?
        };
        self.turns += 1;
        self.remove(priority, ticket)
    }

    pub fn len(&self) -> usize {
        self.len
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
            self.count(priority, -(level.iter().filter(|(_, job)| job.is_some()).count() as i64));
        }
    }
}
