use std::{
    any::Any,
    ops::Deref,
    sync::{Arc, Weak},
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Runner, Watch};
use crate::{
    client::Client,
    error::Result,
    events::Event,
    object::{Key, Obj},
};

/// What follows a reconcile that succeeded. A failed one is retried, with a delay that doubles
/// from 5 ms to 1000 s, unless its error is [terminal](crate::terminal).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Run again when something changes.
    Done,
    /// Run again after this long, or sooner if something changes.
    RequeueAfter(Duration),
}

pub(super) type AnyState = Arc<dyn Any + Send + Sync>;

/// The context of one reconcile. It dereferences to a [`Client`] whose reads are tracked: the
/// reconcile runs again when a watched object that it read, looked for or listed changes.
pub struct Ctx<S = ()> {
    pub(super) run: Arc<Run>,
    state: Arc<S>,
}

pub(super) struct Run {
    pub client: Client,
    pub runner: Weak<Runner>,
    pub state: AnyState,
    pub cancel: CancellationToken,
    pub failures: u32,
    pub priority: Mutex<Option<i32>>,
}

impl<S: Send + Sync + 'static> Ctx<S> {
    pub(super) fn new(run: Arc<Run>) -> Self {
        Self {
            state: run.state.clone().downcast().expect("a controller's state has the type of its handlers"),
            run,
        }
    }
}

impl<S> Ctx<S> {
    /// The value given to [`Controller::state`](super::Controller::state), shared by all reconciles.
    pub fn state(&self) -> &S {
        &self.state
    }

    /// The time on the manager's [`Clock`](crate::Clock), which tests can set.
    pub fn now(&self) -> Timestamp {
        self.run.client.options.clock.now()
    }

    /// How many reconciles of this key have failed in a row before this one.
    pub fn failures(&self) -> u32 {
        self.run.failures
    }

    /// Ends when the reconcile must stop: on its timeout, on lost leadership, or when shutdown can
    /// wait no longer. The handler then has a second to stop outside work before it is dropped.
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + use<S> {
        self.run.cancel.clone().cancelled_owned()
    }

    /// Records an event about an object, from `<operator>/<controller>`. It never waits and never
    /// fails; [`Recorder::event`](crate::Recorder::event) has the limits.
    pub fn event<V>(&self, regarding: &Obj<V>, event: Event) {
        if let Some(runner) = self.run.runner.upgrade() {
            runner.recorder.event(regarding, event);
        }
    }

    /// The priority of this key's requeue or retry, in place of the one that it ran with.
    pub fn requeue_with_priority(&self, priority: i32) {
        *self.run.priority.lock() = Some(priority);
    }

    /// Adds a watch to this controller, unless it has the same already, and does not wait for it to sync.
    ///
    /// Fails if the controller has stopped, or is keyed by anything but [`Key`].
    pub fn watch<V>(&self, watch: Watch<V, Key>) -> Result<()> {
        self.run.runner.upgrade().ok_or_else(super::runner::stopped)?.add(watch.into_any())
    }
}

impl<S> Deref for Ctx<S> {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.run.client
    }
}

impl<S> Clone for Ctx<S> {
    fn clone(&self) -> Self {
        Self { run: self.run.clone(), state: self.state.clone() }
    }
}
