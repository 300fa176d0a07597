//! What one watch knows, merged from two sources that race: its own stream, and the replies to
//! this process's requests. For each key the newest version wins, so no read goes back in time.

use std::{collections::VecDeque, sync::Arc};

use hashbrown::{HashMap, HashSet};
use smallvec::SmallVec;

use super::{Change, Via, absences::Absences, table::Table};
use crate::object::{Detail, Entry, Key, Query};

/// Beyond this many doubted keys, it is cheaper to check the whole store.
const MOST_DOUBTS: usize = 64;
/// How many deletions are remembered for which no further event is expected.
const MOST_BURIED: usize = 1024;
/// Nothing clears what replies add to a store whose list keeps failing.
const MOST_UNSYNCED: usize = 10_000;

#[derive(Default)]
pub(super) struct Store {
    pub table: Table,
    /// What the last list fetched; `None` before the first.
    pub detail: Option<Detail>,
    /// The watch is being refused, so the contents go stale while the server could still answer.
    pub refused: bool,
    /// The stream has told everything up to this version.
    version: u64,
    /// Keys that a reply has shown at a later version than that.
    ahead: HashMap<Key, Ahead>,
    sweep_at: usize,
    /// A reply to a delete has no version, so these go by UID, until the stream confirms them.
    tombstones: HashMap<u64, Tick>,
    buried: HashSet<u64>,
    burial_order: VecDeque<u64>,
    absences: Absences,
    /// Keys of which the server may know more, as after a write with an unknown outcome.
    doubts: HashMap<Key, Tick>,
    all_doubted: Option<Tick>,
    now: Tick,
}

/// Orders local happenings, so that an answer from the server settles only what came before its question.
pub(super) type Tick = u64;

#[derive(Default)]
struct Ahead {
    version: u64,
    /// The versions that subscribers have been told of already.
    told: SmallVec<[u64; 2]>,
}

impl Store {
    pub fn tick(&mut self) -> Tick {
        self.now += 1;
        self.now
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    fn is_dead(&self, entry: &Entry) -> bool {
        let uid = Entry::deletion_stamp(entry.uid());
        self.tombstones.contains_key(&uid) || self.buried.contains(&uid)
    }

    fn bury(&mut self, uid: u64) {
        self.tombstones.remove(&uid);
        if self.buried.insert(uid) {
            self.burial_order.push_back(uid);
        }
        if self.burial_order.len() > MOST_BURIED {
            self.burial_order.pop_front().map(|oldest| self.buried.remove(&oldest));
        }
    }

    fn set(&mut self, path: &str, entry: Option<Arc<Entry>>, via: Via) -> Option<Change> {
        let old = match (&entry, self.table.get(path)) {
            (Some(new), Some(old)) if old.is_same_version(new) && old.detail() == new.detail() => {
                return None;
            }
            (Some(new), _) => self.table.put(new.clone()),
            (None, _) => self.table.remove(path),
        };
        Change::between(old, entry, via)
    }

    /// Doubts the key of a change that a live read may have outrun.
    pub fn vet(&mut self, change: Option<Change>, as_of: u64, asked: Tick) -> Option<Change> {
        if let Some(Change { old, new: Some(new), .. }) = &change
            && self.absences.contradict(
                new,
                old.as_ref().is_none_or(|old| old.uid() != new.uid()),
                as_of,
                asked,
            )
        {
            self.doubt(Some(&new.key()));
        }
        change
    }

    /// The stream has reached a version.
    pub fn advance(&mut self, version: u64) {
        self.version = self.version.max(version);
        self.absences.pass(self.version);
        if self.ahead.len() >= self.sweep_at {
            self.sweep();
        }
    }

    pub fn sweep(&mut self) {
        self.ahead.retain(|_, ahead| ahead.version > self.version);
        self.ahead.shrink_to(64);
        self.sweep_at = 64.max(2 * self.ahead.len());
    }

    /// Whether an event would tell nothing new, so that it need not even be packed.
    pub fn was_told(&self, path: &str, version: u64, detail: &Detail) -> bool {
        self.ahead.get(&Path(path)).is_some_and(|ahead| ahead.told.contains(&version))
            && self.table.get(path).is_none_or(|held| held.detail() == detail)
    }

    /// Takes an event from the stream.
    pub fn event(&mut self, entry: Arc<Entry>, deleted: bool) -> Option<Change> {
        let (path, version) = (entry.path(), entry.version);
        let change = if self.is_dead(&entry) {
            deleted.then(|| self.bury(Entry::deletion_stamp(entry.uid())));
            None
        } else if self.ahead.get(&Path(path)).is_some_and(|ahead| (1..ahead.version).contains(&version)) {
            let told = self.was_told(path, version, entry.detail());
            Change::between(Some(entry.clone()), self.table.get(path).cloned(), Via::Late).filter(|_| !told)
        } else {
            let change = self.set(path, (!deleted).then(|| entry.clone()), Via::Event);
            self.vet(change, version, 0)
        };
        self.advance(version);
        change
    }

    /// Takes a reply which shows that at version `as_of` the key held `entry`, or nothing of this watch's.
    pub fn learn(&mut self, key: &Key, entry: Option<Arc<Entry>>, as_of: u64) -> Option<Change> {
        if as_of == 0 || (self.detail.is_none() && self.ahead.len() >= MOST_UNSYNCED) {
            self.doubt(None);
            return None;
        }
        if as_of <= self.version {
            return None;
        }
        let ahead = self.ahead.entry(key.clone()).or_default();
        let version = entry.as_ref().map_or(as_of, |entry| entry.version);
        ahead.told.retain(|told| *told > self.version && *told != version);
        ahead.told.push(version);
        if as_of <= ahead.version {
            return None;
        }
        ahead.version = as_of;
        self.set(key.path(), entry.filter(|entry| !self.is_dead(entry)), Via::Event)
    }

    /// Takes a reply which shows that the object with this UID is gone.
    pub fn kill(&mut self, key: &Key, uid: &str) -> Option<Change> {
        let stamp = Entry::deletion_stamp(uid);
        if uid.is_empty() {
            self.doubt(Some(key));
        } else if self.table.get(key.path()).is_some_and(|held| held.uid() == uid) {
            let now = self.tick();
            self.tombstones.insert(stamp, now);
            return self.set(key.path(), None, Via::Event);
        } else if !self.tombstones.contains_key(&stamp) {
            self.bury(stamp);
        }
        None
    }

    /// Takes a reply which shows that nothing had the key, but not at which version.
    pub fn missing(&mut self, key: &Key) {
        let now = self.tick();
        self.absences.add_key(key, now);
        // It arrived during the request, so which of the two is newer cannot be told.
        if self.table.get(key.path()).is_some() {
            self.doubt(Some(key));
        }
    }

    /// Takes a live list, after its objects have been learned. `held` is what the store has for the same query.
    pub fn listed(&mut self, query: &Query, version: u64, listed: &HashSet<&str>, held: &[Arc<Entry>]) {
        self.absences.add_list(query, version);
        for entry in held.iter().filter(|held| held.version <= version && !listed.contains(held.path())) {
            self.doubt(Some(&entry.key()));
        }
    }

    /// Whether the store knows a key as of this version or later.
    pub fn has_passed(&self, path: &str, version: u64) -> bool {
        (1..=self.ahead.get(&Path(path)).map_or(0, |ahead| ahead.version).max(self.version))
            .contains(&version)
    }

    /// Takes a whole list, which was asked for at `asked`.
    pub fn replace(
        &mut self,
        entries: Vec<Arc<Entry>>,
        version: u64,
        detail: Detail,
        asked: Tick,
    ) -> Vec<Change> {
        if version < self.version || version == 0 {
            // The server was restored from a backup, or its versions are not numbers.
            self.ahead.clear();
            self.buried.clear();
        }
        self.version = version;
        self.sweep();
        let first = self.detail.replace(detail).is_none();

        let listed: HashSet<&str> =
            if self.table.len() == 0 { HashSet::new() } else { entries.iter().map(|e| e.path()).collect() };
        let vanished: Vec<_> =
            self.table.iter().filter(|held| !listed.contains(held.path())).cloned().collect();
        drop(listed);
        let mut changes = Vec::with_capacity(if first { entries.len() } else { 0 });
        self.table.reserve(entries.len());
        let mut still_listed = HashSet::new();
        for (entry, exists) in
            vanished.into_iter().map(|e| (e, false)).chain(entries.into_iter().map(|e| (e, true)))
        {
            let dead = self.is_dead(&entry);
            if dead {
                still_listed.insert(Entry::deletion_stamp(entry.uid()));
            }
            if !self.ahead.contains_key(&Path(entry.path())) {
                let via =
                    if first && self.table.get(entry.path()).is_none() { Via::Start } else { Via::Event };
                let change = self.set(entry.path(), (exists && !dead).then(|| entry.clone()), via);
                changes.extend(self.vet(change, version, asked));
            }
        }
        let confirmed =
            self.tombstones.iter().filter(|(uid, at)| **at < asked && !still_listed.contains(*uid));
        confirmed.map(|(uid, _)| *uid).collect::<Vec<_>>().into_iter().for_each(|uid| self.bury(uid));
        self.settle(None, asked);
        changes
    }

    /// Forgets everything, for a kind that is no longer served.
    pub fn clear(&mut self) -> Vec<Change> {
        let old = std::mem::replace(self, Store { now: self.now, ..Store::default() });
        old.table.iter().map(|entry| Change { old: Some(entry.clone()), new: None, via: Via::Left }).collect()
    }

    /// Stops trusting one key, or all of them.
    pub fn doubt(&mut self, key: Option<&Key>) {
        let now = self.tick();
        match key {
            Some(key) if self.doubts.len() < MOST_DOUBTS => drop(self.doubts.insert(key.clone(), now)),
            _ => self.all_doubted = Some(now),
        }
    }

    /// The store now holds the server's answer about one key, or all, to a question from `asked`.
    pub fn settle(&mut self, key: Option<&Key>, asked: Tick) {
        self.doubts.retain(|doubted, at| *at > asked || key.is_some_and(|key| key != doubted));
        self.all_doubted.take_if(|at| key.is_none() && *at < asked);
    }

    pub fn doubted_keys(&self) -> impl Iterator<Item = &Key> {
        self.doubts.keys()
    }

    pub fn is_all_doubted(&self) -> bool {
        self.all_doubted.is_some()
    }

    pub fn is_doubted(&self, key: &Key) -> bool {
        self.is_all_doubted() || (!self.doubts.is_empty() && self.doubts.contains_key(key))
    }
}

/// Looks a key up without making one.
#[derive(Hash)]
struct Path<'a>(&'a str);

impl hashbrown::Equivalent<Key> for Path<'_> {
    fn equivalent(&self, key: &Key) -> bool {
        self.0 == key.path()
    }
}
