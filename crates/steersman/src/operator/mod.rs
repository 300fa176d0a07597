//! A whole program from declarations: flags, logs, servers and signals around a manager.

mod election;
mod flags;
mod guard;
mod install;
mod logs;
#[cfg(feature = "otlp")]
mod otlp;
mod probes;
mod run;
mod scrape;
mod signals;
mod webhook_flags;
mod webhooks;

use kube::{CustomResourceExt, Resource};
use schemars::JsonSchema;

pub use self::flags::Flags;
use crate::{
    client::Client,
    controller::AnyController,
    error::{BoxError, Result},
    leader::LeaderElection,
    manager::{Check, Manager, ManagerBuilder, Probe, Task},
    object::Namespaces,
    rbac::Permit,
    schema::Crd,
    webhook::AnyWebhook,
};

/// Everything that an operator is made of. It is plain data: nothing connects until it runs.
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::Pod;
/// # use steersman::prelude::*;
/// # async fn reconcile(_: Obj<Pod>, _: Ctx) -> steersman::Result<Action> { Ok(Action::Done) }
/// #[tokio::main]
/// async fn main() -> steersman::Result<()> {
///     Operator::new("shop").controller(Controller::new("pods", kind::<Pod>(), reconcile)).main().await
/// }
/// ```
#[must_use = "an operator does nothing until `main`, `run` or `start`"]
pub struct Operator {
    name: String,
    crds: Vec<Crd>,
    controllers: Vec<AnyController>,
    permits: Vec<Permit>,
    namespaces: Namespaces,
    predecessors: Vec<String>,
    tasks: Vec<Task>,
    checks: Vec<Check>,
    election: LeaderElection,
    webhooks: Vec<AnyWebhook>,
    serve_webhooks: Option<webhooks::Serve>,
}

impl Operator {
    /// The name is the first half of each controller's field manager and the default name of the
    /// Lease, so keep it once the operator has run.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            crds: Vec::new(),
            controllers: Vec::new(),
            permits: Vec::new(),
            namespaces: Namespaces::all(),
            predecessors: Vec::new(),
            tasks: Vec::new(),
            checks: Vec::new(),
            election: LeaderElection::new(name),
            webhooks: Vec::new(),
            serve_webhooks: None,
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Declares a custom resource that this operator defines. Running does not install it.
    pub fn crd<K: CustomResourceExt + Resource<Scope: 'static> + JsonSchema>(self) -> Self {
        self.defines(Crd::of::<K>())
    }

    /// Like [`crd`](Self::crd), for a definition with several versions or other settings.
    pub fn defines(mut self, crd: Crd) -> Self {
        self.crds.push(crd);
        self
    }

    /// The custom resources that it has declared.
    pub fn crds(&self) -> &[Crd] {
        &self.crds
    }

    /// Adds a controller.
    pub fn controller(mut self, controller: impl Into<AnyController>) -> Self {
        self.controllers.push(controller.into());
        self
    }

    /// Adds a task.
    pub fn task(mut self, task: Task) -> Self {
        self.tasks.push(task);
        self
    }

    /// Adds a check to `/healthz`. It should fail only when a restart would help, and has 5 s to answer.
    pub fn health_check<F, E>(mut self, name: &str, check: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.checks.push(Check::new(Probe::Liveness, name, check));
        self
    }

    /// Adds a check to `/readyz`. It has 5 s to answer.
    pub fn ready_check<F, E>(mut self, name: &str, check: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.checks.push(Check::new(Probe::Readiness, name, check));
        self
    }

    /// The Lease and its timing, for when `--leader-elect` is on; other flags override them.
    /// An operator that replaces a Go one gives that one's `LeaderElectionID` here.
    pub fn lease(mut self, election: LeaderElection) -> Self {
        self.election = election;
        self
    }

    /// The namespaces to watch, unless `--namespace` names some. The default is all.
    pub fn namespaces(mut self, namespaces: Namespaces) -> Self {
        self.namespaces = namespaces;
        self
    }

    /// The field managers whose fields its applies take over. See [`Client::succeeding`].
    pub fn succeeding(mut self, managers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.predecessors.extend(managers.into_iter().map(Into::into));
        self
    }

    /// Starts it on a client, with no flags, logs, signals, ports or Lease. This is for tests and
    /// for programs that do those themselves. Fails as [`ManagerBuilder::start`] does.
    pub async fn start(self, client: Client) -> Result<Manager> {
        self.manager(client).start().await
    }

    /// What [`start`](Self::start) would start, so that a test can first set its clock or namespaces.
    pub fn manager(self, mut client: Client) -> ManagerBuilder {
        if !self.predecessors.is_empty() {
            client = client.succeeding(self.predecessors);
        }
        let mut builder = Manager::builder(&self.name, client).namespaces(self.namespaces);
        builder.checks = self.checks;
        builder = self.tasks.into_iter().fold(builder, ManagerBuilder::task);
        self.controllers.into_iter().fold(builder, ManagerBuilder::controller)
    }
}
