//! Starts, shares and stops controllers.

mod builder;
mod checks;
mod leadership;
mod part;
mod running;
mod status;
mod task;
mod work;

use std::{
    cmp::Reverse,
    net::SocketAddr,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::{
    builder::ManagerBuilder,
    running::Running,
    task::{Task, TaskCtx},
};
use self::{checks::Checks, leadership::Leadership, work::Terms};
pub(crate) use self::{
    checks::{Check, Probe},
    part::{Host, Part, Stage},
};
use crate::{
    cache::Subscription,
    client::Client,
    controller::{AnyController, Runner},
    error::{Error, Result},
    events::Recorder,
    object::{Detail, Namespaces},
};

pub(crate) const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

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
    /// The same, but it writes only while this replica leads.
    fenced: Client,
    recorder: Recorder,
    namespaces: Namespaces,
    shutdown_timeout: Duration,
    keep_history: bool,
    /// The terms of controllers and leader tasks. Without an election there is just one.
    leading: Terms,
    /// The one term of the tasks that run on every replica, which opens once the manager has started.
    living: Terms,
    leadership: Option<Leadership>,
    controllers: Mutex<Vec<Running>>,
    tasks: Mutex<Vec<task::Started>>,
    checks: Checks,
    /// Every part has started.
    serving: AtomicBool,
    failure: watch::Sender<Option<Error>>,
    stopped: tokio::sync::OnceCell<Result<()>>,
    parts: Mutex<Vec<part::Started>>,
    /// What is wrong with a part, by its name.
    troubles: Mutex<std::collections::BTreeMap<&'static str, String>>,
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
    /// Unlike theirs, it can write on a standby.
    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// Where one of its servers listens, if it runs: `probes`, `metrics`, `inspector` or `webhooks`.
    pub fn address(&self, server: &str) -> Option<SocketAddr> {
        self.0.addresses.lock().iter().find(|(name, _)| *name == server).map(|(_, address)| *address)
    }

    /// Records events under the manager's name. In a reconcile, use [`Ctx::event`](crate::Ctx::event).
    pub fn recorder(&self) -> &Recorder {
        &self.0.recorder
    }

    /// Starts a controller. It does not wait for its watches, whose CRDs need not exist yet.
    ///
    /// Fails if the name is in use, if the controller's set-up fails, or if the manager is stopping.
    pub async fn spawn(&self, controller: impl Into<AnyController>) -> Result<Running> {
        Ok(self.spawn_all(vec![controller.into()]).await?.remove(0))
    }

    async fn spawn_all(&self, controllers: Vec<AnyController>) -> Result<Vec<Running>> {
        let Inner { name, fenced: client, namespaces, .. } = &*self.0;
        // The widest watches are opened first, so that the others can share them.
        let mut specs: Vec<_> = controllers.iter().flat_map(AnyController::watched).collect();
        specs.sort_by_key(|spec| (spec.options().filter.len(), Reverse(*spec.detail() == Detail::Full)));
        let open = |spec| Subscription::new(&client.cache, spec, namespaces, Arc::new(|_| {}));
        let _opened: Vec<_> = specs.into_iter().map(open).collect();

        let mut started = Vec::new();
        for controller in controllers {
            let client = client.field_manager(&format!("{name}/{}", controller.name));
            let runner = Runner::start(controller, client, namespaces.clone(), &self.0.recorder).await?;
            if self.0.keep_history || self.address("inspector").is_some() {
                runner.history.get_or_init(Mutex::default);
            }
            let mut all = self.0.controllers.lock();
            self.0.refuse_if_stopping()?;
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
        self.0.controllers.lock().clone()
    }

    /// Waits until every controller's watches have listed, or failed to.
    pub fn synced(&self) -> impl Future<Output = ()> + Send + use<> {
        let controllers = self.controllers();
        async move {
            for controller in controllers {
                controller.synced().await;
            }
        }
    }

    /// Whether its controllers may work now. Without an election they may, from start to stop.
    pub fn is_leader(&self) -> bool {
        self.0.leading.is_open() && self.0.fenced.transport.fence.iter().all(|fence| fence.check().is_ok())
    }

    /// Waits until a [`Task`] fails with a [terminal](crate::terminal) error. The caller should then stop the manager.
    pub async fn failed(&self) -> Error {
        let mut failure = self.0.failure.subscribe();
        loop {
            if let Some(error) = failure.borrow_and_update().clone() {
                return error;
            }
            let _ = failure.changed().await;
        }
    }

    /// Drops readiness, starts no more reconciles, and waits for the running ones and the tasks while
    /// it keeps renewing the Lease. Then it releases the Lease, and stops webhooks, servers and watches.
    ///
    /// Work that outlasts the shutdown timeout is cancelled, and then this fails with `Timeout`.
    pub async fn stop(&self) -> Result<()> {
        self.0.stopped.get_or_init(|| Box::pin(self.wind_down())).await.clone()
    }

    async fn wind_down(&self) -> Result<()> {
        self.0.stopping.cancel();
        let (controllers, tasks) = (self.controllers(), self.0.tasks.lock().clone());
        let halt_tasks = |leaders: bool| {
            let chosen = tasks.iter().filter(move |task| task.supervisor.needs_leadership == leaders);
            join_all(chosen.map(|task| task.halt(self.0.shutdown_timeout)))
        };
        // The successor waits for nothing but the work that it must not overlap.
        let hand_over = async {
            let halted = tokio::join!(join_all(controllers.iter().map(Running::halt)), halt_tasks(true));
            self.0.recorder.flush().await;
            self.0.leading.end().await;
            if let Some(leadership) = &self.0.leadership {
                leadership.resign().await;
            }
            halted.0.into_iter().chain(halted.1)
        };
        let (leaders, others) = tokio::join!(hand_over, halt_tasks(false));
        self.stop_parts().await;
        self.0.recorder.close().await;
        self.0.controllers.lock().drain(..).for_each(|controller| controller.runner.close());
        leaders.chain(others).collect()
    }
}

impl Inner {
    /// To be called under the lock of the list that is about to grow.
    fn refuse_if_stopping(&self) -> Result<()> {
        if self.stopping.is_cancelled() { Err(Error::usage("the manager is stopping")) } else { Ok(()) }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.controllers.lock().iter().for_each(Running::abort);
        self.tasks.lock().iter().for_each(|task| task.work.abort());
    }
}
