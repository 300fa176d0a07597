use std::collections::VecDeque;

use hashbrown::HashMap;

use super::store::Tick;
use crate::object::{Entry, Key, Query, hash};

const MOST_KEYS: usize = 1024;
const MOST_LISTS: usize = 16;

/// What live reads have lately shown not to exist.
///
/// A watch that lags may yet deliver such an object, before its deletion. A reader who was told
/// that it is absent must not then see it, so the store has it checked with the server.
#[derive(Default)]
pub(super) struct Absences {
    /// A 404 has no version, so these go by local time.
    keys: HashMap<u64, Tick>,
    /// Each list's objects are in the store as of its version; no others matched then.
    lists: VecDeque<(Query, u64)>,
}

impl Absences {
    pub fn add_key(&mut self, key: &Key, now: Tick) {
        self.keys.insert(hash(key.path()), now);
        if self.keys.len() > 2 * MOST_KEYS {
            let mut ticks: Vec<_> = self.keys.values().copied().collect();
            let (_, &mut median, _) = ticks.select_nth_unstable(MOST_KEYS);
            self.keys.retain(|_, at| *at > median);
        }
    }

    pub fn add_list(&mut self, query: &Query, version: u64) {
        self.lists.retain(|(other, _)| other != query);
        self.lists.push_front((query.clone(), version));
        self.lists.truncate(MOST_LISTS);
    }

    /// The stream has reached a version, and can deliver nothing older.
    pub fn pass(&mut self, version: u64) {
        self.lists.retain(|(_, listed_at)| *listed_at > version);
    }

    /// Whether an entry that is news to the store may be older than a read that did not find it.
    /// The entry was current at version `as_of`, and at some time after `asked`.
    pub fn contradict(&self, entry: &Entry, added: bool, as_of: u64, asked: Tick) -> bool {
        (added && !self.keys.is_empty() && self.keys.get(&hash(entry.path())).is_some_and(|at| *at > asked))
            || self.lists.iter().any(|(query, listed_at)| as_of < *listed_at && query.admits(entry))
    }
}
