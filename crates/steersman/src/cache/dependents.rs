use std::{collections::BTreeMap, sync::Arc};

use hashbrown::HashMap;
use parking_lot::RwLock;

use super::Change;
use crate::{
    object::{Key, Lookup, Query},
    queue::{Job, Queue},
};

/// What a reconcile read of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Read {
    Get(Key),
    List(Arc<Query>),
}

/// The keys to wake when objects of one kind change, filed under the same terms as the objects are.
#[derive(Default)]
pub(crate) struct Dependents(RwLock<Inner>);

#[derive(Default)]
struct Inner {
    by_lookup: HashMap<Lookup, BTreeMap<(u64, u64), Dependent>>,
    next_id: u64,
}

struct Dependent {
    query: Option<Arc<Query>>,
    queue: Arc<Queue>,
    job: Job,
}

/// Wakes its key until it is dropped.
pub(crate) struct Dependency {
    dependents: Arc<Dependents>,
    lookup: Lookup,
    at: (u64, u64),
}

impl Dependents {
    pub fn add(self: &Arc<Self>, read: &Read, queue: Arc<Queue>, job: Job) -> Dependency {
        let ((lookup, term), query) = match read {
            Read::Get(key) => ((Lookup::KEY, Lookup::KEY.term("", [key.path()])), None),
            Read::List(query) => (query.lookup(), Some(query.clone())),
        };
        let mut inner = self.0.write();
        inner.next_id += 1;
        let at = (term, inner.next_id);
        inner.by_lookup.entry(lookup.clone()).or_default().insert(at, Dependent { query, queue, job });
        Dependency { dependents: self.clone(), lookup, at }
    }

    pub(super) fn wake(&self, change: &Change) {
        for (lookup, dependents) in &self.0.read().by_lookup {
            let filed =
                change.sides().flat_map(|entry| lookup.terms(entry).into_iter().map(move |t| (t, entry)));
            let mut woken: Vec<_> = filed
                .flat_map(|(term, entry)| {
                    let candidates = dependents.range((term, 0)..=(term, u64::MAX));
                    candidates
                        .filter(move |(_, d)| d.query.as_ref().is_none_or(|q| q.admits_candidate(entry)))
                })
                .collect();
            woken.sort_unstable_by_key(|((_, id), _)| *id);
            woken.dedup_by_key(|((_, id), _)| *id);
            woken.into_iter().for_each(|(_, d)| d.queue.wake(d.job.clone(), change.wake("read")));
        }
    }
}

impl Drop for Dependency {
    fn drop(&mut self) {
        let by_lookup = &mut self.dependents.0.write().by_lookup;
        if let Some(dependents) = by_lookup.get_mut(&self.lookup) {
            dependents.remove(&self.at);
            if dependents.is_empty() {
                by_lookup.remove(&self.lookup);
            }
        }
    }
}
