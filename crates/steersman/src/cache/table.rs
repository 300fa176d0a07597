use std::{collections::BTreeSet, mem, sync::Arc};

use hashbrown::HashTable;

use crate::object::{Entry, Lookup, Query, Terms, hash};

/// Selectors can come from cluster data, so the number of indexes that they cause needs a bound.
const MOST_INDEXES: usize = 32;

/// Entries by key, and by whichever indexes queries have needed.
#[derive(Default)]
pub(super) struct Table {
    slots: Vec<Option<Arc<Entry>>>,
    free: Vec<u32>,
    by_key: HashTable<u32>,
    indexes: Vec<Postings>,
    bytes: usize,
}

struct Postings {
    lookup: Lookup,
    by_term: BTreeSet<(u64, u32)>,
    /// Remembered, so that replacing an entry need not decode the old one.
    by_slot: Vec<Terms>,
}

impl Postings {
    fn file(&mut self, slot: u32, entry: Option<&Entry>) {
        let terms = entry.map(|entry| self.lookup.terms(entry)).unwrap_or_default();
        if self.by_slot.len() <= slot as usize {
            self.by_slot.resize(slot as usize + 1, Terms::new());
        }
        let filed = &mut self.by_slot[slot as usize];
        if *filed != terms {
            for term in mem::replace(filed, terms) {
                self.by_term.remove(&(term, slot));
            }
            self.by_term.extend(filed.iter().map(|&term| (term, slot)));
        }
    }
}

fn path_at(slots: &[Option<Arc<Entry>>], slot: u32) -> &str {
    slots[slot as usize].as_deref().map_or("", Entry::path)
}

impl Table {
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.slots.iter().flatten()
    }

    /// Makes room for this many entries in all.
    pub fn reserve(&mut self, total: usize) {
        self.slots.reserve_exact(total.saturating_sub(self.slots.len()));
        self.by_key.reserve(total.saturating_sub(self.len()), |&slot| hash(path_at(&self.slots, slot)));
    }

    fn slot(&self, path: &str) -> Option<u32> {
        self.by_key.find(hash(path), |&slot| path_at(&self.slots, slot) == path).copied()
    }

    pub fn get(&self, path: &str) -> Option<&Arc<Entry>> {
        self.slots[self.slot(path)? as usize].as_ref()
    }

    /// Returns the entry that it replaced.
    pub fn put(&mut self, entry: Arc<Entry>) -> Option<Arc<Entry>> {
        let slot = self.slot(entry.path()).unwrap_or_else(|| {
            let slot = self.free.pop().unwrap_or_else(|| {
                self.slots.push(None);
                self.slots.len() as u32 - 1
            });
            self.by_key.insert_unique(hash(entry.path()), slot, |&slot| hash(path_at(&self.slots, slot)));
            slot
        });
        self.fill(slot, Some(entry))
    }

    pub fn remove(&mut self, path: &str) -> Option<Arc<Entry>> {
        let found = self.by_key.find_entry(hash(path), |&slot| path_at(&self.slots, slot) == path);
        let (slot, _) = found.ok()?.remove();
        self.free.push(slot);
        let removed = self.fill(slot, None);
        if self.free.len() > 1024.max(4 * self.len()) {
            mem::take(self).slots.into_iter().flatten().for_each(|entry| drop(self.put(entry)));
        }
        removed
    }

    fn fill(&mut self, slot: u32, entry: Option<Arc<Entry>>) -> Option<Arc<Entry>> {
        self.indexes.iter_mut().for_each(|index| index.file(slot, entry.as_deref()));
        self.bytes += entry.as_deref().map_or(0, Entry::stored_len);
        let old = mem::replace(&mut self.slots[slot as usize], entry);
        self.bytes -= old.as_deref().map_or(0, Entry::stored_len);
        old
    }

    /// The matches, in no order. `None` until [`Self::add_index`] has been called for the query's lookup.
    pub fn select(&self, query: &Query, (lookup, term): &(Lookup, u64)) -> Option<Vec<Arc<Entry>>> {
        let admitted = |entry: &&Arc<Entry>| query.admits_candidate(entry);
        if lookup.is_scan() {
            return Some(self.iter().filter(admitted).cloned().collect());
        }
        let index = self.indexes.iter().find(|index| index.lookup == *lookup)?;
        let slots = index.by_term.range((*term, 0)..=(*term, u32::MAX));
        Some(
            slots
                .filter_map(|&(_, slot)| self.slots[slot as usize].as_ref())
                .filter(admitted)
                .cloned()
                .collect(),
        )
    }

    pub fn add_index(&mut self, lookup: &Lookup) {
        if lookup.is_scan() || self.indexes.iter().any(|index| index.lookup == *lookup) {
            return;
        }
        if self.indexes.len() == MOST_INDEXES {
            self.indexes.remove(0);
        }
        let mut index = Postings { lookup: lookup.clone(), by_term: BTreeSet::new(), by_slot: Vec::new() };
        (0..).zip(&self.slots).for_each(|(slot, entry)| index.file(slot, entry.as_deref()));
        self.indexes.push(index);
    }
}
