use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::{sync::watch, task::AbortHandle, time::timeout};
use tokio_util::sync::CancellationToken;

use super::Inner;
use crate::{
    controller::{Runner, Term, Watch},
    error::{Error, Reason, Result},
    object::Kind,
};

/// A controller that a [`Manager`](super::Manager) has started. Dropping the handle does not stop it.
#[derive(Clone)]
pub struct Running {
    pub(crate) runner: Arc<Runner>,
    manager: Weak<Inner>,
    shutdown_timeout: Duration,
    /// Ends this controller's work alone.
    own: Term,
    finished: CancellationToken,
    task: AbortHandle,
}

impl Running {
    pub(super) fn start(runner: Arc<Runner>, manager: &Arc<Inner>) -> Self {
        let (own, finished) = (Term::default(), CancellationToken::new());
        let serving = serve(runner.clone(), manager.term.subscribe(), own.clone());
        let done = finished.clone().drop_guard();
        let task = tokio::spawn(async move {
            serving.await;
            drop(done);
        });
        let (shutdown_timeout, task) = (manager.shutdown_timeout, task.abort_handle());
        Self { runner, manager: Arc::downgrade(manager), shutdown_timeout, own, finished, task }
    }

    /// The controller's name.
    pub fn name(&self) -> &str {
        &self.runner.name
    }

    /// Waits until each of its watches has listed, or failed to.
    pub async fn synced(&self) {
        self.runner.attempted().await;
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
        if let Err(error) = self.drain().await {
            tracing::warn!(%error, "stopped a controller");
        }
        super::forget(&self.manager, self);
    }

    pub(super) async fn drain(&self) -> Result<()> {
        self.own.draining.cancel();
        let drained = timeout(self.shutdown_timeout, self.finished.cancelled()).await;
        self.own.cancelled.cancel();
        self.finished.cancelled().await;
        self.runner.close();
        drained.map_err(|_| {
            let (name, limit) = (self.name(), self.shutdown_timeout);
            Error::new(
                Reason::Timeout,
                format!("controller {name} was still reconciling after {limit:?}, and was cancelled"),
            )
        })
    }

    pub(super) fn abort(&self) {
        self.task.abort();
        self.runner.close();
    }

    pub(super) fn is(&self, other: &Running) -> bool {
        Arc::ptr_eq(&self.runner, &other.runner)
    }
}

/// Works through each of the manager's terms, until the controller's own ends.
async fn serve(runner: Arc<Runner>, mut terms: watch::Receiver<Option<Term>>, own: Term) {
    loop {
        let open = |term: &Option<Term>| term.as_ref().is_some_and(|term| !term.is_ending());
        let next = async { terms.wait_for(open).await.ok().and_then(|term| term.clone()) };
        let Some(Some(managers)) = own.draining.run_until_cancelled(next).await else { return };
        let term = Term { draining: own.draining.child_token(), cancelled: own.cancelled.child_token() };
        let relay = async |from: &CancellationToken, to: &CancellationToken| {
            from.cancelled().await;
            to.cancel();
            std::future::pending().await
        };
        tokio::select! {
            () = runner.work(&term) => {}
            () = relay(&managers.draining, &term.draining) => {}
            () = relay(&managers.cancelled, &term.cancelled) => {}
        }
    }
}
