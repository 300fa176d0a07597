//! An operator under test, and what a test does to it.

mod install;
mod report;
mod stand_in;
mod wait;

use std::{
    ops::Deref,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use k8s_openapi::api::events::v1::Event;
use parking_lot::Mutex;
use steersman::{Client, Clock, Dynamic, Flags, Key, Kind, Manager, Namespaces, Obj, Operator, Query};
use tokio::sync::OnceCell;

use self::install::Installation;
pub use self::{
    stand_in::{DeploymentState, JobState, PodState, StandIn},
    wait::{Condition, condition},
};
use crate::{
    TestCluster,
    cluster::Server,
    error::{Error, Result},
    manifest,
    proxy::Traffic,
};

/// An operator that [`TestCluster::start`] has started, and the namespace that is its and the test's.
///
/// It dereferences to a [`Client`] that may do everything, stays in that namespace and reads from the
/// server: `run.create(site)`, `run.get::<ConfigMap>("page")`. Clones share one run. Dropping the last
/// stops the operator and, on a shared server, removes its namespace, roles and webhooks.
#[derive(Clone)]
pub struct Run(Arc<Inner>);

struct Inner {
    // The operator stops before its installation is removed.
    manager: Mutex<Option<Manager>>,
    stand_ins: OnceCell<Manager>,
    admin: Client,
    confined: Client,
    account: kube::Client,
    traffic: Traffic,
    clock: Clock,
    /// How many explored faults are in force.
    disturbances: AtomicUsize,
    installation: Installation,
}

impl Run {
    pub(crate) async fn install(cluster: TestCluster, operator: &Operator) -> Result<Self> {
        let admin = cluster.client()?;
        let (installation, account) = Installation::new(cluster, &admin, operator).await?;
        Ok(Self(Arc::new(Inner {
            manager: Mutex::default(),
            stand_ins: OnceCell::new(),
            confined: admin.namespaced(&installation.namespace),
            admin,
            traffic: Traffic::to(account.clone()),
            account,
            clock: Clock::starting_at(jiff::Timestamp::now()),
            disturbances: 0.into(),
            installation,
        })))
    }

    /// `spared` is a client for the webhooks, if they are to go on whatever happens to the controllers.
    pub(crate) async fn launch(&self, mut operator: Operator, spared: Option<Client>) -> Result<()> {
        let Inner { traffic, clock, installation, .. } = &*self.0;
        let client = traffic.client()?;
        if !installation.cluster.cluster_wide {
            operator = operator.namespaces(Namespaces::named([self.namespace()]));
        }
        if let (Server::Memory(memory), true) = (&installation.cluster.server, operator.has_webhooks()) {
            let webhooks = operator.take_webhooks(spared.as_ref().unwrap_or(&client)).await?;
            memory.server.route_webhooks(installation.webhook_url(), webhooks);
        }
        let builder = match &installation.host {
            Some(host) => operator.configure(client, &Flags::from_args(host.args())?)?,
            None => operator.manager(client),
        };
        let manager = builder.clock(clock.clone()).keep_history().start().await?;
        *self.0.manager.lock() = Some(manager);
        Ok(())
    }

    /// A client with the operator's rights that no rule touches.
    pub(crate) fn undisturbed_client(&self) -> Result<Client> {
        Ok(Traffic::to(self.0.account.clone()).client()?)
    }

    pub(crate) fn disturbances(&self) -> &AtomicUsize {
        &self.0.disturbances
    }

    /// The run's namespace.
    pub fn namespace(&self) -> &str {
        &self.0.installation.namespace
    }

    /// The cluster that it runs on.
    pub fn cluster(&self) -> &TestCluster {
        &self.0.installation.cluster
    }

    /// The operator's manager, unless it is stopped. A clone that you keep outlives a [`crash`](Self::crash).
    pub fn manager(&self) -> Option<Manager> {
        self.0.manager.lock().clone()
    }

    /// The operator's requests, and faults for them. The test's own are not among them.
    pub fn traffic(&self) -> &Traffic {
        &self.0.traffic
    }

    /// Moves the operator's clock on, which fires the requeues and retries that fall due.
    pub fn advance(&self, by: Duration) {
        self.0.clock.advance(by);
    }

    /// Aborts the operator wherever it is, as if its process had died.
    pub fn crash(&self) {
        self.0.manager.lock().take();
    }

    /// Stops the operator if it runs, and starts this one with an empty cache, under the first one's role.
    pub async fn restart(&self, operator: Operator) -> Result<()> {
        let running = self.0.manager.lock().take();
        match running {
            Some(manager) => manager.stop().await?,
            // An aborted webhook server closes its port only when the runtime gets to it.
            None => tokio::time::sleep(self.cluster().quiet).await,
        }
        self.launch(operator, None).await
    }

    /// Applies YAML or JSON manifests in order, by default in the run's namespace, and returns the objects.
    ///
    /// See [`ControlPlane::apply_yaml`](crate::ControlPlane::apply_yaml).
    pub async fn apply_yaml(&self, text: &str) -> Result<Vec<Obj<Dynamic>>> {
        let (admin, mut objects) = (&self.0.admin, Vec::new());
        for applied in
            self.cluster().apply(admin, self.namespace(), manifest::parse("manifest", text)?).await?
        {
            let (types, meta) = (applied.types.unwrap_or_default(), applied.metadata);
            let key = Key::new(meta.namespace.unwrap_or_default(), meta.name.unwrap_or_default());
            // One that has already been collected or deleted is left out.
            objects.extend(admin.of(Kind::new(&types.api_version, &types.kind)?).get_opt(key).await?);
        }
        Ok(objects)
    }

    /// The events about an object that have reached the server, oldest first.
    pub async fn events<V>(&self, regarding: &Obj<V>) -> Result<Vec<Obj<Event>>> {
        let namespace = Some(regarding.namespace()).filter(|n| !n.is_empty()).unwrap_or("default");
        let mut events = self.0.admin.list::<Event>(Query::namespace(namespace)).await?.to_vec();
        events.retain(|e| e.regarding.as_ref().and_then(|r| r.uid.as_deref()) == Some(regarding.uid()));
        events.sort_by_key(|event| event.event_time.clone());
        Ok(events)
    }

    fn running(&self) -> Result<Manager> {
        self.manager().ok_or_else(|| Error::Usage("the operator is not running".into()))
    }
}

impl Deref for Run {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0.confined
    }
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run").field("namespace", &self.namespace()).finish_non_exhaustive()
    }
}
