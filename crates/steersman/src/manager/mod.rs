//! Starts, shares and stops controllers.

mod builder;
mod part;
mod running;

use std::{
    cmp::Reverse,
    net::SocketAddr,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(crate) use self::part::{Host, Part, Stage};
pub use self::{builder::ManagerBuilder, running::Running};
use crate::{
    cache::Subscription,
    client::Client,
    controller::{AnyController, Runner, Term},
    error::{Error, Result},
    object::{Detail, Namespaces},
};

/// Runs controllers on one client and one cache. [`Operator`](crate::Operator) makes one from flags.
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::Pod;
/// # use steersman::prelude::*;
/// # async fn reconcile(_: Obj<Pod>, _: Ctx) -> steersman::Result<Action> { Ok(Action::Done) }
/// # async fn example() -> steersman::Result<()> {
/// let manager = Manager::builder("shop", Client::connect().await?).start().await?;
/// let pods = manager.spawn(Controller::new("pods", kind::<Pod>(), reconcile)).await?;
/// pods.stop().await;
/// manager.stop().await
/// # }
/// ```
///
/// Clones share one manager. Dropping the last aborts its work; [`stop`](Self::stop) lets it finish.
#[derive(Clone)]
pub struct Manager(Arc<Inner>);

struct Inner {
    name: String,
    client: Client,
    namespaces: Namespaces,
    shutdown_timeout: Duration,
    /// `None` while no controller may work.
    term: watch::Sender<Option<Term>>,
    /// `None` once the manager is stopping.
    controllers: Mutex<Option<Vec<Running>>>,
    parts: Mutex<Vec<part::Started>>,
    addresses: Mutex<Vec<(&'static str, SocketAddr)>>,
    stopping: CancellationToken,
}

impl Manager {
    /// Begins a manager. Its name is the first half of each controller's field manager, so keep it
    /// once anything has been written.
    pub fn builder(name: &str, client: Client) -> ManagerBuilder {
        ManagerBuilder::new(name, client)
    }

    /// The client that the controllers share. Its reads use their cache, and wake nothing.
    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// Where one of its servers listens, if it runs: `probes`, `metrics`, `inspector` or `webhooks`.
    pub fn address(&self, server: &str) -> Option<SocketAddr> {
        self.0.addresses.lock().iter().find(|(name, _)| *name == server).map(|(_, address)| *address)
    }

    /// Starts a controller. It does not wait for its watches, whose CRDs need not exist yet.
    ///
    /// Fails if the name is in use, if the controller's set-up fails, or if the manager is stopping.
    pub async fn spawn(&self, controller: impl Into<AnyController>) -> Result<Running> {
        Ok(self.spawn_all(vec![controller.into()]).await?.remove(0))
    }

    async fn spawn_all(&self, controllers: Vec<AnyController>) -> Result<Vec<Running>> {
        let Inner { name, client, namespaces, .. } = &*self.0;
        // The widest watches are opened first, so that the others can share them.
        let mut specs: Vec<_> = controllers.iter().flat_map(AnyController::watched).collect();
        specs.sort_by_key(|spec| (spec.options().filter.len(), Reverse(*spec.detail() == Detail::Full)));
        let open = |spec| Subscription::new(&client.cache, spec, namespaces, Arc::new(|_| {}));
        let _opened: Vec<_> = specs.into_iter().map(open).collect();

        let mut started = Vec::new();
        for controller in controllers {
            let client = client.field_manager(&format!("{name}/{}", controller.name));
            let runner = Runner::start(controller, client, namespaces.clone()).await?;
            let mut all = self.0.controllers.lock();
            let all = all.as_mut().ok_or_else(|| Error::usage("the manager is stopping"))?;
            if all.iter().any(|other| other.name() == &*runner.name) {
                return Err(Error::usage(format!("a controller named {:?} is running already", runner.name)));
            }
            let running = Running::start(runner, &self.0);
            all.push(running.clone());
            started.push(running);
        }
        Ok(started)
    }

    /// The running controllers.
    pub fn controllers(&self) -> Vec<Running> {
        self.0.controllers.lock().clone().unwrap_or_default()
    }

    /// Waits until every controller's watches have listed, or failed to.
    pub async fn synced(&self) {
        for controller in self.controllers() {
            controller.synced().await;
        }
    }

    /// Starts no more reconciles, and waits for the running ones.
    ///
    /// Those that outlast the shutdown timeout are cancelled, and then this fails with `Timeout`.
    pub async fn stop(&self) -> Result<()> {
        self.0.stopping.cancel();
        let controllers = self.0.controllers.lock().take().unwrap_or_default();
        let drained = futures::future::join_all(controllers.iter().map(Running::drain)).await;
        self.stop_parts().await;
        drained.into_iter().collect()
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.controllers.lock().iter().flatten().for_each(Running::abort);
    }
}

fn forget(manager: &Weak<Inner>, running: &Running) {
    if let Some(manager) = manager.upgrade() {
        manager.controllers.lock().iter_mut().for_each(|all| all.retain(|other| !other.is(running)));
    }
}
