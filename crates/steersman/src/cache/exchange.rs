use std::sync::Arc;

use smallvec::SmallVec;

use super::Watched;
use crate::{
    error::{Error, Reason},
    object::{Entry, Key},
};

/// A request about one object, or several, whose answer the cache must hear of.
///
/// A write that is dropped without an answer, as when its reconcile is cancelled, leaves the cache
/// in doubt until the server has been asked.
pub(crate) struct Exchange {
    watched: Arc<Watched>,
    key: Option<Key>,
    /// What the watches held before the request, and so what existed before it was served.
    held: SmallVec<[Arc<Entry>; 1]>,
    unanswered_write: bool,
}

impl Exchange {
    /// A write with no key may touch any object of the kind.
    pub fn write(watched: &Arc<Watched>, key: Option<&Key>) -> Self {
        let held =
            key.iter().flat_map(|key| watched.around(key).into_iter().filter_map(|i| i.held(key))).collect();
        Self { watched: watched.clone(), key: key.cloned(), held, unanswered_write: true }
    }

    pub fn read(watched: &Arc<Watched>, key: &Key) -> Self {
        let mut exchange = Self::write(watched, Some(key));
        exchange.unanswered_write = false;
        exchange
    }

    /// The newest version that was cached when the request began.
    pub fn held(&self) -> Option<&Arc<Entry>> {
        self.held.iter().max_by_key(|entry| entry.version)
    }

    /// The server now has this version. Returns the stamps of the changes that this caused.
    pub fn stored(mut self, entry: &Entry) -> Vec<u64> {
        self.unanswered_write = false;
        let informers = self.watched.around(&entry.key());
        let changes = informers.iter().filter_map(|informer| informer.observe(entry));
        changes.filter_map(|change| change.stamp()).chain([entry.stamp()]).collect()
    }

    /// Nothing has the key any more. `uid` is the object that the request removed, if any.
    pub fn gone(mut self, uid: Option<&str>) -> Vec<u64> {
        self.unanswered_write = false;
        let uids = self.held.iter().map(|held| held.uid()).chain(uid);
        if let Some(key) = &self.key {
            for informer in self.watched.around(key) {
                uids.clone().for_each(|uid| drop(informer.update(|store| store.kill(key, uid))));
                // The watch has to deliver every earlier object of this name before one that it already holds.
                if !self.held.iter().any(|held| Some(held.uid()) == uid) {
                    informer.update(|store| {
                        store.missing(key);
                        None
                    });
                }
            }
        }
        uid.map(Entry::deletion_stamp).into_iter().collect()
    }

    /// The request failed. `on_object` says that it was sent to the object's own path.
    pub fn failed(mut self, error: &Error, on_object: bool) {
        self.unanswered_write &= error.is_unsure();
        let Some(key) = &self.key else { return };
        let named = error.status().and_then(|status| status.details.as_ref()).map(|details| &*details.name);
        match error.reason() {
            Reason::NotFound if on_object && named == Some(key.name()) => drop(self.gone(None)),
            // The cache has been shown to be behind. Unless the watch has moved since, do not wait for it.
            Reason::Conflict | Reason::AlreadyExists => {
                let version = |entry: &Arc<Entry>| entry.version;
                let stuck = |informer: &&Arc<super::Informer>| {
                    informer.held(key).as_ref().map(version) <= self.held().map(version)
                };
                self.watched.around(key).iter().filter(stuck).for_each(|informer| informer.doubt(Some(key)));
            }
            _ => {}
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        match &self.key {
            _ if !self.unanswered_write => {}
            Some(key) => self.watched.around(key).iter().for_each(|informer| informer.doubt(Some(key))),
            None => self.watched.all().iter().for_each(|informer| informer.doubt(None)),
        }
    }
}
