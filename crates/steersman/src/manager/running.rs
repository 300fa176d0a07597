use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::FutureExt;

use super::{Inner, work::Work};
use crate::{
    controller::{Runner, Watch},
    error::{Error, Reason, Result},
    object::Kind,
};

/// A controller that a [`Manager`](super::Manager) has started. Dropping the handle does not stop it.
#[derive(Clone)]
pub struct Running {
    pub(crate) runner: Arc<Runner>,
    manager: Weak<Inner>,
    shutdown_timeout: Duration,
    work: Work,
}

impl Running {
    pub(super) fn start(runner: Arc<Runner>, manager: &Arc<Inner>) -> Self {
        let own = runner.clone();
        let shift = move |term| {
            let runner = own.clone();
            async move { runner.work(&term).await }.boxed()
        };
        let work = Work::start(&manager.leading, Arc::new(shift));
        Self { runner, manager: Arc::downgrade(manager), shutdown_timeout: manager.shutdown_timeout, work }
    }

    /// The controller's name.
    pub fn name(&self) -> &str {
        &self.runner.name
    }

    /// Waits until each of its watches has listed, or failed to.
    pub async fn synced(&self) {
        self.runner.attempted().await;
    }

    /// Queues every key that its watches lead to or that has read something, as its start did.
    pub fn wake_all(&self) {
        self.runner.wake_all();
    }

    /// Whether it has started, and no key is running, due, or waiting to retry a failure.
    pub fn is_idle(&self) -> bool {
        let queue = self.runner.queue();
        queue.is_open()
            && queue.inspect(|schedule, now| {
                schedule.running().next().is_none()
                    && schedule.queued().all(|(_, due, _, failures)| due > now && failures == 0)
            })
    }

    /// A line for each of a key's last 20 reconciles, oldest first: its causes, writes and outcome.
    ///
    /// There are none without [`keep_history`](super::ManagerBuilder::keep_history) or an inspector.
    pub fn history(&self, key: impl crate::CustomKey) -> Vec<String> {
        let Some(history) = self.runner.history.get().map(|history| history.lock()) else {
            return Vec::new();
        };
        let records =
            history.trail(&crate::queue::Job::new(key)).into_iter().flat_map(|trail| &trail.records);
        records.rev().map(ToString::to_string).collect()
    }

    /// The keys that have a [`history`](Self::history), the latest first, each with its last line.
    pub fn latest(&self) -> Vec<(String, String)> {
        let Some(history) = self.runner.history.get().map(|history| history.lock()) else {
            return Vec::new();
        };
        history.trails().filter_map(|(_, t)| Some((t.key.clone(), t.records.front()?.to_string()))).collect()
    }

    /// Adds a watch, unless the controller has the same, and waits until it has listed or failed to.
    ///
    /// Fails if the controller has stopped, or if the watch gives keys of another type than its own.
    pub async fn watch<V, K>(&self, watch: Watch<V, K>) -> Result<()> {
        self.runner.add(watch.into_any())?;
        self.synced().await;
        Ok(())
    }

    /// Removes the controller's watches on a kind with these selectors, except that on its own kind.
    /// Returns whether there were any.
    pub fn unwatch<V>(&self, kind: &Kind<V>) -> bool {
        self.runner.remove(&kind.spec)
    }

    /// Stops the controller as [`Manager::stop`](super::Manager::stop) would, and frees its name.
    /// The watches that only it used close.
    pub async fn stop(&self) {
        if let Err(error) = self.halt().await {
            tracing::warn!(%error, "stopped a controller");
        }
        self.runner.close();
        if let Some(manager) = self.manager.upgrade() {
            manager.controllers.lock().retain(|other| !Arc::ptr_eq(&other.runner, &self.runner));
        }
    }

    /// Stops its workers, and leaves its watches open.
    pub(super) async fn halt(&self) -> Result<()> {
        let (name, limit) = (self.name(), self.shutdown_timeout);
        let late = || format!("controller {name} was still reconciling after {limit:?}, and was cancelled");
        self.work.halt(limit).await.then_some(()).ok_or_else(|| Error::new(Reason::Timeout, late()))
    }

    pub(super) fn abort(&self) {
        self.work.abort();
        self.runner.close();
    }
}
