use std::{
    cmp::Reverse,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use hashbrown::HashSet;
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use prometheus_client::metrics::gauge::Gauge;
use steersman_wire::{Header, Object};
use tokio::sync::{Notify, watch};

use super::{Change, Dependents, Via, packer::Packer, store::Store};
use crate::{
    error::{Error, Result},
    metrics,
    object::{Detail, Entry, Filter, Gvk, Key, KindSpec, Listing, Origin, Query, Resource},
    transport::{self, Collection, Transport},
};

/// Receives changes. It runs on the task that found them, with no lock held, and must be quick.
pub(crate) type Sink = Arc<dyn Fn(&Change) + Send + Sync>;

#[derive(Clone, Debug)]
pub(crate) enum Health {
    /// The first list, or the one for a wider view, has neither ended nor failed.
    Starting,
    Current,
    Failing(Error),
}

impl Health {
    pub fn name(&self) -> &'static str {
        match self {
            Health::Starting => "starting",
            Health::Current => "current",
            Health::Failing(_) => "failing",
        }
    }
}

/// Why the cache leaves a read to the server.
pub(crate) type Uncached = &'static str;

pub(super) struct Subscriber {
    pub filter: Filter,
    pub detail: Detail,
    pub sink: Sink,
}

/// One watch: its store, and everyone who listens to it.
pub(crate) struct Informer {
    pub gvk: Gvk,
    pub scope: Filter,
    pub health: watch::Sender<Health>,
    pub(super) listing: Listing,
    /// The most that any user has asked for.
    pub(super) wanted: Mutex<Detail>,
    pub(super) store: RwLock<Store>,
    pub(super) packer: Mutex<Option<Packer>>,
    /// The whole store is in doubt, or more detail is wanted.
    pub(super) recheck: Notify,
    pub(super) key_doubted: Notify,
    keep_decoded: AtomicBool,
    subscribers: RwLock<Arc<[Arc<Subscriber>]>>,
    dependents: Arc<Dependents>,
    objects: Gauge,
    bytes: Gauge,
}

impl Informer {
    pub(super) fn new(spec: &KindSpec, scope: Filter, dependents: Arc<Dependents>) -> Self {
        metrics::watches(&spec.gvk, Health::Starting.name()).inc();
        Self {
            gvk: spec.gvk.clone(),
            scope,
            health: watch::Sender::new(Health::Starting),
            listing: spec.options().listing,
            wanted: Mutex::new(spec.detail().clone()),
            store: RwLock::default(),
            packer: Mutex::default(),
            recheck: Notify::new(),
            key_doubted: Notify::new(),
            keep_decoded: AtomicBool::new(false),
            subscribers: RwLock::default(),
            dependents,
            objects: metrics::cached_objects(&spec.gvk),
            bytes: metrics::cached_bytes(&spec.gvk),
        }
    }

    /// Makes sure that the watch will have what one more user needs.
    pub(super) fn serve(&self, spec: &KindSpec) {
        self.keep_decoded.fetch_or(spec.options().keep_decoded, Relaxed);
        let mut wanted = self.wanted.lock();
        if !wanted.covers(spec.detail()) {
            *wanted = wanted.union(spec.detail());
            self.set_health(Health::Starting);
            self.recheck.notify_one();
        }
    }

    pub fn keeps_decoded(&self) -> bool {
        self.keep_decoded.load(Relaxed)
    }

    /// Returns the health before.
    pub(super) fn set_health(&self, health: Health) -> Health {
        metrics::watches(&self.gvk, health.name()).inc();
        let before = self.health.send_replace(health);
        metrics::watches(&self.gvk, before.name()).dec();
        before
    }

    /// How many objects and bytes it holds.
    pub fn size(&self) -> (usize, usize) {
        let store = self.store.read();
        (store.table.len(), store.table.bytes())
    }

    pub fn has_synced(&self) -> bool {
        self.store.read().detail.is_some()
    }

    pub(super) fn has_whole_objects(&self, gvk: &Gvk) -> bool {
        self.gvk == *gvk && self.store.read().detail == Some(Detail::Full)
    }

    fn usable(store: &Store, detail: &Detail) -> Result<(), Uncached> {
        match &store.detail {
            _ if store.refused => Err("watch-refused"),
            None => Err("not-synced"),
            Some(stored) if !stored.covers(detail) => Err("fields-dropped"),
            Some(_) => Ok(()),
        }
    }

    /// `wanted` holds the selectors that the reader asked for.
    pub(super) fn get(
        &self,
        key: &Key,
        wanted: &Filter,
        detail: &Detail,
    ) -> Result<Option<Arc<Entry>>, Uncached> {
        let store = self.store.read();
        Self::usable(&store, detail)?;
        match store.table.get(key.path()) {
            _ if store.is_doubted(key) => Err("unconfirmed"),
            Some(entry) if !entry.detail().covers(detail) => Err("fields-dropped"),
            Some(entry) if self.scope.can_check(wanted) => {
                Ok(wanted.admits_header(entry).then(|| entry.clone()))
            }
            None if self.scope.covers_selectors(wanted) => Ok(None),
            _ => Err("outside-watch"),
        }
    }

    /// For a query that the scope covers.
    pub(super) fn list(&self, query: &Query, detail: &Detail) -> Result<Vec<Arc<Entry>>, Uncached> {
        let lookup = query.lookup();
        let mut store = self.store.read();
        let mut entries = loop {
            Self::usable(&store, detail)?;
            let in_query =
                |key: &Key| query.filter.admits_key(key.namespace().unwrap_or_default(), key.name());
            if store.is_all_doubted() || store.doubted_keys().any(in_query) {
                return Err("unconfirmed");
            }
            if let Some(entries) = store.table.select(query, &lookup) {
                break entries;
            }
            drop(store);
            let mut indexing = self.store.write();
            indexing.table.add_index(&lookup.0);
            store = RwLockWriteGuard::downgrade(indexing);
        };
        drop(store);
        entries.sort_unstable_by(|a, b| a.path().cmp(b.path()));
        if entries.iter().all(|entry| entry.detail().covers(detail)) {
            Ok(entries)
        } else {
            Err("fields-dropped")
        }
    }

    /// Whatever the store holds, trusted or not.
    pub fn held(&self, key: &Key) -> Option<Arc<Entry>> {
        self.store.read().table.get(key.path()).cloned()
    }

    pub fn is_doubted(&self, key: &Key) -> bool {
        self.store.read().is_doubted(key)
    }

    /// Changes the store, and then tells everyone. Returns what `change` returned.
    pub(super) fn update<C>(&self, change: impl FnOnce(&mut Store) -> C) -> C
    where
        for<'a> &'a C: IntoIterator<Item = &'a Change>,
    {
        let mut store = self.store.write();
        let (objects, bytes) = (store.table.len() as i64, store.table.bytes() as i64);
        let changes = change(&mut store);
        self.objects.inc_by(store.table.len() as i64 - objects);
        self.bytes.inc_by(store.table.bytes() as i64 - bytes);
        if store.is_all_doubted() {
            self.recheck.notify_one();
        } else if store.doubted_keys().next().is_some() {
            self.key_doubted.notify_one();
        }
        drop(store);
        // Listeners only wake keys, which then read the store, so the order of two tasks' changes is of no account.
        let subscribers = self.subscribers.read().clone();
        for change in &changes {
            self.dependents.wake(change);
            for subscriber in &*subscribers {
                let seen = change.through(&subscriber.filter);
                seen.filter(|seen| seen.sides().all(|entry| entry.detail().covers(&subscriber.detail)))
                    .inspect(|seen| (subscriber.sink)(seen));
            }
        }
        changes
    }

    pub(super) fn doubt(&self, key: Option<&Key>) {
        self.update(|store| {
            store.doubt(key);
            None
        });
    }

    /// Starts packing for the detail that is wanted now.
    pub(super) fn origin(&self, resource: &Arc<Resource>) -> Arc<Origin> {
        let wanted = self.wanted.lock().clone();
        let mut packer = self.packer.lock();
        packer.take_if(|packer| packer.origin.detail != wanted);
        packer.get_or_insert_with(|| Packer::new(Origin::new(resource, wanted))).origin.clone()
    }

    /// `sent` is how much of the object the server sent.
    pub(super) fn pack(&self, object: Object<'_>, header: &Header<'_>, sent: &Origin) -> Result<Arc<Entry>> {
        let mut packer = self.packer.lock();
        match packer.as_mut().filter(|packer| sent.detail.covers(&packer.origin.detail)) {
            Some(packer) => packer.pack(object, header, sent.detail == Detail::Full),
            None => Packer::new(Origin::new(&sent.resource, sent.detail.clone())).pack(object, header, false),
        }
    }

    /// Takes an object from the reply to some other request. Returns the change that it made.
    pub(super) fn observe(&self, entry: &Entry) -> Option<Change> {
        let key = entry.key();
        if (1..=self.store.read().version()).contains(&entry.version) {
            return None;
        }
        let fits =
            entry.resource().gvk == self.gvk && entry.detail().covers(&self.origin(entry.resource()).detail);
        let packed = match self.scope.admits(entry).filter(|_| fits && entry.version > 0) {
            Some(true) => entry
                .read(|object| self.pack(object, &object.header().ok()?, &entry.shape.origin).ok())
                .map(Some),
            Some(false) => Some(None),
            None => None,
        };
        self.update(|store| match packed {
            Some(packed) => store.learn(&key, packed, entry.version),
            None => {
                (!store.has_passed(key.path(), entry.version)).then(|| store.doubt(Some(&key)));
                None
            }
        })
    }

    /// Takes what a whole live list says is absent. Its objects have been observed.
    pub(super) fn observe_list(&self, query: &Query, version: u64, listed: &HashSet<&str>) {
        self.update(|store| {
            if store.version() < version {
                let lookup = query.lookup();
                store.table.add_index(&lookup.0);
                let held = store.table.select(query, &lookup).unwrap_or_default();
                store.listed(query, version, listed, &held);
            }
            None
        });
    }

    /// Asks the server about one key. A list rather than a get, because it says as of which
    /// version an object is absent, and applies the watch's own selectors.
    pub async fn refresh(&self, transport: &Transport, key: &Key) -> Result<Option<Arc<Entry>>> {
        let resource = transport.resolve(&self.gvk).await?;
        let asked = self.store.write().tick();
        let sent = Origin::new(&resource, self.origin(&resource).detail.on_the_wire());
        let collection =
            Collection { resource: &resource, filter: &self.scope.only(key), detail: &sent.detail };
        let mut found = None;
        let list = transport
            .list(collection.list(0, None), false, &mut |object| {
                transport::check(Some(&resource), object.check())?;
                found = Some(self.pack(object, &object.header()?, &sent)?);
                Ok(())
            })
            .await?;
        let as_of = list.resource_version.parse().unwrap_or(0);
        self.update(|store| {
            store.settle(Some(key), asked);
            let change = store.learn(key, found.clone(), as_of);
            store.vet(change, as_of, asked)
        });
        Ok(if as_of == 0 { found } else { self.held(key) })
    }

    pub(super) fn subscribe(&self, subscriber: &Arc<Subscriber>) {
        let mut subscribers = self.subscribers.write();
        *subscribers = subscribers.iter().chain([subscriber]).cloned().collect();
    }

    pub(super) fn unsubscribe(&self, subscriber: &Arc<Subscriber>) {
        let mut subscribers = self.subscribers.write();
        *subscribers = subscribers.iter().filter(|other| !Arc::ptr_eq(other, subscriber)).cloned().collect();
    }

    /// What a subscriber can see, the most recently changed first: those are the likeliest to need work.
    pub(super) fn entries(&self, subscriber: &Subscriber) -> Vec<Arc<Entry>> {
        let visible =
            |e: &&Arc<Entry>| subscriber.filter.admits_header(e) && e.detail().covers(&subscriber.detail);
        let mut entries: Vec<_> = self.store.read().table.iter().filter(visible).cloned().collect();
        entries.sort_unstable_by_key(|entry| Reverse(entry.version));
        entries
    }

    pub(super) fn replay(&self, subscriber: &Subscriber, via: Via) {
        for entry in self.entries(subscriber) {
            let (old, new) = if via == Via::Left { (Some(entry), None) } else { (None, Some(entry)) };
            (subscriber.sink)(&Change { old, new, via });
        }
    }

    /// Shows the objects to the subscribers for whom they had too little detail until now.
    pub(super) fn replay_widened(&self, before: &Detail) {
        let subscribers = self.subscribers.read().clone();
        subscribers.iter().filter(|s| !before.covers(&s.detail)).for_each(|s| self.replay(s, Via::Start));
    }
}

impl Drop for Informer {
    fn drop(&mut self) {
        let (objects, bytes) = self.size();
        self.objects.dec_by(objects as i64);
        self.bytes.dec_by(bytes as i64);
        metrics::watches(&self.gvk, self.health.borrow().name()).dec();
    }
}
