//! From a change in the cache to the keys that it wakes.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use super::{AnyWatch, mapper::Mapper, primary::Primary, watch::Role};
use crate::{
    cache::{Change, Via},
    error::describe_panic,
    object::{Entry, Key},
    queue::{Job, Queue, Wake},
};

/// Where a controller's wake-ups go.
#[derive(Clone)]
pub(super) struct Waker {
    pub controller: Arc<str>,
    pub queue: Arc<Queue>,
    pub primary: Option<Arc<Primary>>,
}

impl Waker {
    /// For a key that a user's code made.
    pub fn wake(&self, job: Job, wake: Wake) {
        let job = match (&job, &self.primary) {
            // Otherwise one object would have several keys, which could run at once.
            (Job::Object(key), Some(primary)) if primary.watched.namespaced() == Some(false) => {
                Job::Object(Key::named(key.name()))
            }
            _ => job,
        };
        self.queue.wake(job, wake);
    }

    fn wake_owners(&self, child: &Entry, every_owner: bool, wake: &Wake) {
        // Until the primary kind has been looked up, its first list is yet to wake everything.
        let Some((primary, namespaced)) =
            self.primary.as_ref().and_then(|p| Some((p, p.watched.namespaced()?)))
        else {
            return;
        };
        for owner in child.shape.owners().filter(|o| (every_owner || o.controller) && o.is_kind(&primary.gvk))
        {
            let namespace = if namespaced { owner.namespace.unwrap_or(child.namespace()) } else { "" };
            self.queue.wake(Job::Object(Key::new(namespace, owner.name)), wake.clone());
        }
    }
}

pub(super) struct WatchSink {
    pub watch: AnyWatch,
    pub waker: Waker,
    pub mapper: Option<Arc<Mapper>>,
}

impl WatchSink {
    pub fn take(&self, change: &Change) {
        if !self.waker.queue.is_open() {
            return;
        }
        if let (Role::Primary, Some(primary)) = (&self.watch.role, &self.waker.primary) {
            primary.note(change);
        }
        if self
            .watch
            .tests
            .iter()
            .all(|test| self.guarded("predicate", change, || test(change)).unwrap_or(true))
        {
            self.wake(change);
        }
    }

    /// Users' functions run on the task of a watch that others share, so their panics stop here.
    fn guarded<T>(&self, what: &str, change: &Change, call: impl FnOnce() -> T) -> Option<T> {
        let log = |panic: Box<dyn std::any::Any + Send>| {
            let (controller, object) =
                (&*self.waker.controller, change.sides().last().map(ToString::to_string));
            tracing::error!(controller, object, panic = describe_panic(&*panic), "a {what} panicked");
        };
        catch_unwind(AssertUnwindSafe(call)).map_err(log).ok()
    }

    fn wake(&self, change: &Change) {
        let wake = |relation| {
            let wake = change.wake(relation);
            let fresh = !matches!(change.via, Via::Start | Via::Resync);
            Wake { priority: self.watch.priority.filter(|_| fresh).unwrap_or(wake.priority), ..wake }
        };
        match &self.watch.role {
            Role::Primary => change
                .sides()
                .take(1)
                .for_each(|own| self.waker.queue.wake(Job::Object(own.key()), wake("own"))),
            Role::Owned { every_owner } => {
                // Siblings share their shape, and so do versions whose owners have not changed.
                let same = matches!((&change.old, &change.new), (Some(old), Some(new)) if Arc::ptr_eq(&old.shape, &new.shape));
                let wake = wake("owned");
                change
                    .sides()
                    .skip(same.into())
                    .for_each(|child| self.waker.wake_owners(child, *every_owner, &wake));
            }
            Role::Mapped(map) => {
                let mapped = |entry| {
                    self.guarded("mapping", change, || map(entry))?.inspect_err(|e| entry.report(e)).ok()
                };
                let mut jobs: Vec<_> = change.sides().filter_map(mapped).collect();
                jobs.dedup();
                let wake = wake("watched");
                jobs.into_iter().flatten().for_each(|job| self.waker.wake(job, wake.clone()));
            }
            Role::MappedAsync(_) => {
                self.mapper.iter().for_each(|mapper| mapper.push(change, wake("watched")))
            }
            Role::Read | Role::Followed => {}
        }
    }
}
