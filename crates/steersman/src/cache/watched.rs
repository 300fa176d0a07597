use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU8, Ordering::Relaxed},
};

use hashbrown::HashMap;
use parking_lot::RwLock;
use smallvec::SmallVec;
use tokio_util::task::AbortOnDropHandle;

use super::{Dependents, Informer, Uncached, reflector};
use crate::{
    object::{Detail, Entry, Filter, Gvk, Key, KindSpec, Query},
    transport::Transport,
};

/// The watches of one kind, in all its versions, and the reads that depend on it.
#[derive(Default)]
pub(crate) struct Watched {
    /// By [`Place`]. Within one place, a watch comes before those that it covers.
    informers: RwLock<HashMap<Place, Vec<Running>>>,
    pub dependents: Arc<Dependents>,
    /// 0 until a watch has asked the server; then 1 for cluster scope and 2 for namespaces.
    scope: AtomicU8,
    /// A read of the kind has been logged as waking nothing.
    pub mentioned: AtomicBool,
}

/// Empty for the whole cluster, a namespace, or the path of a single object's key.
type Place = String;

struct Running {
    informer: Arc<Informer>,
    users: usize,
    _task: AbortOnDropHandle<()>,
}

/// Keeps a watch open. It closes with its last hold.
pub(crate) struct Hold {
    watched: Arc<Watched>,
    place: Place,
    pub informer: Arc<Informer>,
}

/// What the cache answered, and whether its values are to stay decoded.
pub(crate) struct Cached<T> {
    pub found: T,
    pub keep_decoded: bool,
}

impl Watched {
    pub(super) fn set_namespaced(&self, namespaced: bool) {
        self.scope.store(1 + u8::from(namespaced), Relaxed);
    }

    /// Whether the kind is namespaced, if a watch has found out.
    pub fn namespaced(&self) -> Option<bool> {
        self.scope.load(Relaxed).checked_sub(1).map(|scope| scope == 1)
    }

    /// Opens a watch on a kind in one namespace or all, or on one `object`, or shares one that covers it.
    ///
    /// Only watches of the same place are shared, since a permission may be missing for the wider one.
    pub fn hold(
        self: &Arc<Self>,
        transport: &Transport,
        spec: &KindSpec,
        scope: Filter,
        object: Option<&Key>,
    ) -> Hold {
        let place = object.map(Key::path).or(scope.namespace.as_deref()).unwrap_or_default().to_owned();
        let mut informers = self.informers.write();
        let here = informers.entry(place.clone()).or_default();
        let covering =
            here.iter().position(|r| r.informer.gvk == spec.gvk && r.informer.scope.covers(&scope));
        let at = covering.unwrap_or_else(|| {
            let informer = Arc::new(Informer::new(spec, scope, self.dependents.clone()));
            let task = tokio::spawn(reflector::run(informer.clone(), self.clone(), transport.clone()));
            here.insert(0, Running { informer, users: 0, _task: AbortOnDropHandle::new(task) });
            0
        });
        here[at].users += 1;
        here[at].informer.serve(spec);
        Hold { watched: self.clone(), place, informer: here[at].informer.clone() }
    }

    pub fn all(&self) -> Vec<Arc<Informer>> {
        self.informers.read().values().flatten().map(|running| running.informer.clone()).collect()
    }

    /// Asks the watches that could hold a key, widest first, until one gives an answer.
    fn first<T>(&self, key: &Key, mut ask: impl FnMut(&Arc<Informer>) -> Option<T>) -> Option<T> {
        let informers = self.informers.read();
        let (namespace, name) = (key.namespace(), key.name());
        let places = [Some(""), namespace, Some(key.path())].into_iter().flatten();
        let nearby =
            places.filter_map(|place| informers.get(place)).flatten().map(|running| &running.informer);
        nearby
            .filter(|informer| informer.scope.admits_key(namespace.unwrap_or_default(), name))
            .find_map(&mut ask)
    }

    /// The watches that could hold a key.
    pub(super) fn around(&self, key: &Key) -> SmallVec<[Arc<Informer>; 2]> {
        let mut found = SmallVec::new();
        self.first(key, |informer| {
            found.push(informer.clone());
            None::<()>
        });
        found
    }

    pub fn get(&self, key: &Key, spec: &KindSpec) -> Result<Cached<Option<Arc<Entry>>>, Uncached> {
        let mut cause = "not-watched";
        let answer = self.first(key, |informer| {
            let asked =
                (informer.gvk == spec.gvk).then(|| informer.get(key, &spec.options().filter, spec.detail()));
            let found = asked?.inspect_err(|why| cause = why).ok()?;
            Some(Cached { found, keep_decoded: informer.keeps_decoded() })
        });
        answer.ok_or(cause)
    }

    /// The matches, in order of key.
    pub fn list(
        &self,
        gvk: &Gvk,
        query: &Query,
        detail: &Detail,
    ) -> Result<Cached<Vec<Arc<Entry>>>, Uncached> {
        let informers = self.informers.read();
        let mut cause = if informers.is_empty() { "not-watched" } else { "outside-watch" };
        let places = [Some(""), query.filter.namespace.as_deref()].into_iter().flatten();
        let nearby =
            places.filter_map(|place| informers.get(place)).flatten().map(|running| &running.informer);
        let covering: SmallVec<[_; 2]> =
            nearby.filter(|i| i.gvk == *gvk && i.scope.covers(&query.filter)).cloned().collect();
        // Building an index takes a while.
        drop(informers);
        let answer = covering.iter().find_map(|informer| {
            let found = informer.list(query, detail).inspect_err(|why| cause = why).ok()?;
            Some(Cached { found, keep_decoded: informer.keeps_decoded() })
        });
        answer.ok_or(cause)
    }

    /// Takes an object that was read live, so that no later read from the cache is older.
    pub fn observe(&self, entry: &Entry) {
        self.around(&entry.key()).iter().for_each(|informer| drop(informer.observe(entry)));
    }

    /// The same for a live list, taken at `version`. Without a limit, it also shows what is absent.
    pub fn observe_list(&self, gvk: &Gvk, query: &Query, entries: &[Arc<Entry>], version: u64) {
        entries.iter().for_each(|entry| self.observe(entry));
        let overlaps = |informer: &Arc<Informer>| {
            let namespaces = informer.scope.namespace.as_ref().zip(query.filter.namespace.as_ref());
            let readable = !query.needs_whole_objects() || informer.has_whole_objects(gvk);
            namespaces.is_none_or(|(own, listed)| own == listed)
                && informer.scope.can_check(&query.filter)
                && readable
        };
        let informers: Vec<_> = self.all().into_iter().filter(overlaps).collect();
        if query.limit.is_none() && !informers.is_empty() {
            let listed = entries.iter().map(|entry| entry.path()).collect();
            informers.iter().for_each(|informer| informer.observe_list(query, version, &listed));
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut informers = self.watched.informers.write();
        let Some(here) = informers.get_mut(&self.place) else { return };
        here.retain_mut(|running| {
            running.users -= usize::from(Arc::ptr_eq(&running.informer, &self.informer));
            running.users > 0
        });
        if here.is_empty() {
            informers.remove(&self.place);
        }
    }
}
