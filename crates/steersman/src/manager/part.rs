//! The things that run beside the controllers: servers and webhooks.

use std::{
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Inner, Manager};
use crate::{
    client::Client,
    error::Result,
    server::{BindAddress, Server},
};

/// What a stage gets to stop in, even when the shutdown timeout is shorter.
const LEAST_TIME_TO_STOP: Duration = Duration::from_secs(1);

/// Stages start in this order, before any watch does, and stop in reverse once the controllers have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// Probes, metrics and the inspector.
    Servers,
    /// A list may need a conversion, and a draining reconcile's write an admission.
    Webhooks,
}

type Run = BoxFuture<'static, ()>;

/// Something that starts and stops with a manager.
pub(crate) struct Part {
    pub(super) stage: Stage,
    start: Box<dyn FnOnce(Host) -> BoxFuture<'static, Result<Run>> + Send>,
}

impl Part {
    /// `start` does what must be done before the next stage, and its error fails the manager's start.
    /// The future that it returns is run as a task, and should end soon after [`Host::stop`].
    pub fn new<S, R>(stage: Stage, start: impl FnOnce(Host) -> S + Send + 'static) -> Self
    where
        S: Future<Output = Result<R>> + Send + 'static,
        R: Future<Output = ()> + Send + 'static,
    {
        Self { stage, start: Box::new(|host| start(host).map(|run| run.map(R::boxed)).boxed()) }
    }
}

/// A part's view of its manager, which does not keep the manager alive.
#[derive(Clone)]
pub(crate) struct Host {
    manager: Weak<Inner>,
    /// Its writes need no leadership.
    pub client: Client,
    /// The manager has begun to stop. Readiness has dropped, but reconciles may still be running.
    pub stopping: CancellationToken,
    /// It is this part's turn to stop.
    pub stop: CancellationToken,
}

impl Host {
    pub fn manager(&self) -> Option<Manager> {
        self.manager.upgrade().map(Manager)
    }

    /// Sets or clears what [`Manager::problems`] says about this part.
    pub fn report(&self, name: &'static str, problem: Option<String>) {
        let Some(manager) = self.manager() else { return };
        let mut troubles = manager.0.troubles.lock();
        troubles.remove(name);
        troubles.extend(problem.map(|problem| (name, problem)));
    }

    /// Listens, unless the address is off, and makes the port known to [`Manager::address`].
    pub async fn bind(&self, name: &'static str, address: &BindAddress) -> Result<Option<Server>> {
        let server = Server::bind(name, address).await?;
        if let Some((server, manager)) = server.as_ref().zip(self.manager()) {
            manager.0.addresses.lock().push((name, server.address()));
        }
        Ok(server)
    }
}

pub(super) struct Started {
    stage: Stage,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Manager {
    pub(super) async fn start_parts(&self, mut parts: Vec<Part>) -> Result<()> {
        parts.sort_by_key(|part| part.stage);
        for Part { stage, start } in parts {
            let stop = CancellationToken::new();
            let host = Host {
                manager: Arc::downgrade(&self.0),
                client: self.0.client.clone(),
                stopping: self.0.stopping.child_token(),
                stop: stop.clone(),
            };
            let task = AbortOnDropHandle::new(tokio::spawn(start(host).await?));
            self.0.parts.lock().push(Started { stage, stop, task });
        }
        self.0.serving.store(true, Relaxed);
        Ok(())
    }

    pub(super) async fn stop_parts(&self) {
        let mut parts = std::mem::take(&mut *self.0.parts.lock());
        for stage in parts.chunk_by_mut(|a, b| a.stage == b.stage).rev() {
            stage.iter().for_each(|part| part.stop.cancel());
            let ended = futures::future::join_all(stage.iter_mut().map(|part| &mut part.task));
            if timeout(self.0.shutdown_timeout.max(LEAST_TIME_TO_STOP), ended).await.is_err() {
                tracing::warn!(stage = ?stage[0].stage, "did not stop in time");
                stage.iter().for_each(|part| part.task.abort());
            }
        }
    }
}
