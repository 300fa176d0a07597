use std::{mem, sync::Arc};

use hashbrown::{HashMap, HashSet};
use parking_lot::{Mutex, RwLock};

use crate::{
    cache::{Cache, Dependency, Hold, Read, Watched},
    object::{Entry, Gvk, Key, KindSpec, hash},
    queue::{Job, Queue},
};

/// Reads are noted cheaply, and indexed only when a write needs them or this many have piled up.
const MOST_UNINDEXED: usize = 4096;
/// The writes that are kept to explain a pass.
const MOST_DESCRIBED: usize = 16;

/// What a controller has declared that changes how its reads are tracked.
#[derive(Default)]
pub(crate) struct Declared {
    pub owned: RwLock<Vec<Gvk>>,
    pub followed: RwLock<Vec<KindSpec>>,
}

/// What wakes one key: each read, with the single-object watch that it may hold open.
pub(crate) type Reads = HashMap<(usize, Read), (Dependency, Option<Hold>)>;

/// One write of a pass.
pub(crate) struct Written {
    pub verb: &'static str,
    pub gvk: Gvk,
    pub key: Key,
    pub before: Option<Arc<Entry>>,
    pub after: Option<Arc<Entry>>,
}

/// What one reconcile has read and written so far.
pub(crate) struct Pass {
    queue: Arc<Queue>,
    job: Job,
    declared: Arc<Declared>,
    /// `None` after the reconcile; a handle that outlives it is an ordinary client.
    state: Mutex<Option<State>>,
}

#[derive(Default)]
struct State {
    /// The last pass's reads, which stay in force until this one has succeeded.
    earlier: Reads,
    reads: Reads,
    seen: Vec<Arc<Entry>>,
    /// The latest that was read or written of each object.
    known: HashMap<u64, Arc<Entry>>,
    /// For each written object, the stamps of the versions from which only this pass's writes lead to the last.
    lineages: HashMap<u64, (Vec<u64>, Arc<Entry>)>,
    applied: HashSet<u64>,
    stamps: Vec<u64>,
    written: Vec<Written>,
}

fn id(gvk: &Gvk, path: &str) -> u64 {
    hash(&(gvk.group(), gvk.kind(), path))
}

impl State {
    fn known(&mut self) -> &mut HashMap<u64, Arc<Entry>> {
        self.known.extend(self.seen.drain(..).map(|entry| (id(&entry.resource().gvk, entry.path()), entry)));
        &mut self.known
    }
}

impl Pass {
    pub fn new(queue: Arc<Queue>, job: Job, declared: Arc<Declared>, earlier: Reads) -> Self {
        Self { queue, job, declared, state: Mutex::new(Some(State { earlier, ..State::default() })) }
    }

    fn with<T>(&self, act: impl FnOnce(&mut State) -> Option<T>) -> Option<T> {
        self.state.lock().as_mut().and_then(act)
    }

    /// To be called before reading, so that no change can fall between the read and the dependency.
    pub fn track(&self, cache: &Cache, watched: &Arc<Watched>, gvk: &Gvk, read: Read) {
        self.with(|state| {
            let id = (Arc::as_ptr(watched) as usize, read);
            if !state.reads.contains_key(&id) {
                let tracked = state.earlier.remove(&id).unwrap_or_else(|| {
                    let dependency = watched.dependents.add(&id.1, self.queue.clone(), self.job.clone());
                    (dependency, self.follow(cache, watched, gvk, &id.1))
                });
                state.reads.insert(id, tracked);
            }
            Some(())
        });
    }

    fn follow(&self, cache: &Cache, watched: &Arc<Watched>, gvk: &Gvk, read: &Read) -> Option<Hold> {
        let Read::Get(key) = read else { return None };
        let followed = self.declared.followed.read();
        let spec = followed.iter().find(|spec| spec.gvk == *gvk)?;
        Some(watched.hold(&cache.transport, spec, spec.options().filter.only(key), Some(key)))
    }

    /// Whether a change of a child of this kind reaches its owner without being tracked.
    pub fn owns(&self, gvk: &Gvk) -> bool {
        self.declared.owned.read().iter().any(|owned| owned.same_kind(gvk))
    }

    pub fn saw<'a>(&self, entries: impl IntoIterator<Item = &'a Arc<Entry>>) {
        self.with(|state| {
            state.seen.extend(entries.into_iter().cloned());
            (state.seen.len() > MOST_UNINDEXED).then(|| state.known().len())
        });
    }

    pub fn saw_none(&self, gvk: &Gvk, key: &Key) {
        self.with(|state| state.known().remove(&id(gvk, key.path())));
    }

    pub fn known(&self, gvk: &Gvk, key: &Key) -> Option<Arc<Entry>> {
        self.with(|state| state.known().get(&id(gvk, key.path())).cloned())
    }

    /// This pass's latest version of an object, if nobody else is known to have written since `entry`.
    pub fn rebase(&self, entry: &Entry) -> Option<Arc<Entry>> {
        self.with(|state| {
            let (stamps, latest) = state.lineages.get(&id(&entry.resource().gvk, entry.path()))?;
            (stamps.contains(&entry.stamp()) && latest.resource().gvk == entry.resource().gvk)
                .then(|| latest.clone())
        })
    }

    pub fn wrote(&self, written: Written, stamps: Vec<u64>) {
        self.with(|state| {
            let id = id(&written.gvk, written.key.path());
            let from = written.before.as_deref().map(Entry::stamp);
            let lineage = state.lineages.remove(&id).filter(|(_, latest)| from == Some(latest.stamp()));
            if let Some(after) = &written.after {
                let stamps = lineage.into_iter().flat_map(|(stamps, _)| stamps).chain(from).collect();
                state.lineages.insert(id, (stamps, after.clone()));
                state.known().insert(id, after.clone());
            } else if written.verb == "delete" {
                state.known().remove(&id);
            }
            state.stamps.extend(stamps);
            (state.written.len() < MOST_DESCRIBED).then(|| state.written.push(written))
        });
    }

    pub fn mark_applied(&self, gvk: &Gvk, key: &Key) {
        self.with(|state| Some(state.applied.insert(id(gvk, key.path()))));
    }

    /// `None` once the pass has ended.
    pub fn has_applied(&self, entry: &Entry) -> Option<bool> {
        self.with(|state| Some(state.applied.contains(&id(&entry.resource().gvk, entry.path()))))
    }

    /// Returns what is to wake the key from now on, the stamps of the writes, and the first few writes.
    ///
    /// A pass that failed may have stopped short of reads that still matter, so the earlier ones stay.
    pub fn end(&self, succeeded: bool) -> (Reads, Vec<u64>, Vec<Written>) {
        let mut state = self.state.lock().take().unwrap_or_default();
        if !succeeded {
            state.reads.extend(mem::take(&mut state.earlier));
        }
        (state.reads, state.stamps, state.written)
    }
}
