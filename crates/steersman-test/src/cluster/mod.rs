//! One handle on whichever server a test runs against.

mod memory;
mod real;

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use kube::api::ObjectMeta;
use serde_json::Value;
use steersman::{Client, Operator};
use steersman_fake::User;

pub(crate) use self::memory::Memory;
use crate::{
    ControlPlane, Run,
    error::{Context, Error, Result},
    manifest, plane,
};

const CHOICE: &str = "STEERSMAN_TEST_CLUSTER";

/// A cluster to [`start`](Self::start) operators on. Garbage is collected and namespaces are deleted.
///
/// A test that takes one runs on any; see [`on_both!`](crate::on_both).
#[derive(Clone)]
pub struct TestCluster {
    pub(crate) server: Server,
    pub(crate) cluster_wide: bool,
    pub(crate) patience: Duration,
    /// How long nothing must happen before an operator counts as having seen everything.
    pub(crate) quiet: Duration,
}

#[derive(Clone)]
pub(crate) enum Server {
    Memory(Arc<Memory>),
    Real(&'static ControlPlane),
    Existing(Arc<kube::Config>),
}

impl TestCluster {
    /// A new in-memory server. It opens no port, so it works under paused tokio time.
    pub async fn in_memory() -> Result<Self> {
        Ok(Self::on(Server::Memory(Arc::new(Memory::start().await?)), Duration::from_millis(1)))
    }

    /// The real etcd and kube-apiserver that this process's test clusters share, started on first use.
    ///
    /// See [`ControlPlane`] for where the programs come from.
    pub async fn real() -> Result<Self> {
        Ok(Self::on(Server::Real(real::plane().await?), Duration::from_millis(250)))
    }

    /// The cluster of a context in your kubeconfig. The current context is never used unless it is named.
    ///
    /// A run there creates a namespace and roles, which it removes, and applies CRDs, which stay.
    /// An operator with webhooks is refused, since that cluster could not call them.
    pub async fn existing(context: &str) -> Result<Self> {
        if context.trim().is_empty() {
            return Err(Error::Usage("an existing cluster needs the name of its context".into()));
        }
        let config = steersman::load_config(None, Some(context)).await?;
        Ok(Self::on(Server::Existing(Arc::new(config)), Duration::from_secs(1)))
    }

    /// The one that `STEERSMAN_TEST_CLUSTER` names: `memory` (the default), `real` or `context:NAME`.
    pub async fn from_env() -> Result<Self> {
        let choice = std::env::var_os(CHOICE).unwrap_or_default().to_string_lossy().into_owned();
        match (&*choice, choice.strip_prefix("context:")) {
            ("" | "memory", _) => Self::in_memory().await,
            ("real", _) => Self::real().await,
            (_, Some(context)) => Self::existing(context).await,
            _ => Err(Error::Usage(format!("{CHOICE} is {choice:?}; use memory, real or context:NAME"))),
        }
    }

    fn on(server: Server, quiet: Duration) -> Self {
        Self { server, cluster_wide: false, patience: Duration::from_secs(30), quiet }
    }

    /// Lets operators watch the namespaces that they declare, by default all, and not just their run's.
    ///
    /// On a shared server such a run takes turns with the other runs of its operator.
    #[must_use]
    pub fn cluster_wide(mut self) -> Self {
        self.cluster_wide = true;
        self
    }

    /// How long its runs wait for anything. The default is 30 s.
    #[must_use]
    pub fn patience(mut self, limit: Duration) -> Self {
        self.patience = limit;
        self
    }

    /// Whether this is the in-memory server.
    pub fn is_in_memory(&self) -> bool {
        matches!(self.server, Server::Memory(_))
    }

    /// Installs an operator's CRDs, role and webhooks, and starts it in a new namespace.
    ///
    /// It acts as its ServiceAccount, with only the rights that its `manifests` print, and holds no Lease.
    ///
    /// # Errors
    /// If a declaration cannot work, the server refuses one, or a controller's set-up fails.
    pub async fn start(&self, operator: Operator) -> Result<Run> {
        let run = Run::install(self.clone(), &operator).await?;
        run.launch(operator, None).await?;
        Ok(run)
    }

    /// A client that may do everything, in any namespace.
    pub fn client(&self) -> Result<Client> {
        let client = match &self.server {
            Server::Memory(memory) => Client::over(memory.service(User::admin()), "default"),
            Server::Real(plane) => Client::new(plane.config()),
            Server::Existing(config) => Client::new((**config).clone()),
        };
        Ok(client?.field_manager(plane::FIELD_MANAGER))
    }

    /// Installs other projects' CRDs from a file or folder, as [`ControlPlane::install_crd_files`] does.
    pub async fn install_crd_files(&self, path: impl AsRef<std::path::Path>) -> Result<()> {
        self.apply(&self.client()?, "default", manifest::read_crds(path.as_ref())?).await.map(drop)
    }

    pub(crate) async fn apply(
        &self,
        admin: &Client,
        namespace: &str,
        objects: Vec<Value>,
    ) -> Result<Vec<kube::api::DynamicObject>> {
        plane::apply_all(admin.kube(), namespace, objects, !self.is_in_memory()).await
    }

    pub(crate) async fn new_namespace(&self, admin: &Client) -> Result<String> {
        let metadata = match &self.server {
            Server::Memory(memory) => {
                ObjectMeta { name: Some(memory.next_namespace()), ..Default::default() }
            }
            _ => ObjectMeta { generate_name: Some("test-".into()), ..Default::default() },
        };
        Ok(admin.create(Namespace { metadata, ..Default::default() }).await?.name().to_owned())
    }

    /// A plain client that acts as a ServiceAccount.
    pub(crate) fn account(&self, namespace: &str, name: &str) -> Result<kube::Client> {
        let mut config = match &self.server {
            Server::Memory(memory) => {
                return Ok(kube::Client::new(
                    memory.service(User::service_account(namespace, name)),
                    namespace,
                ));
            }
            Server::Real(plane) => plane.config(),
            Server::Existing(config) => (**config).clone(),
        };
        config.auth_info.impersonate = Some(format!("system:serviceaccount:{namespace}:{name}"));
        config.auth_info.impersonate_groups = None;
        config.default_namespace = namespace.to_owned();
        // The operator's own client must see each reply as the server gave it.
        (config.default_retry, config.disable_compression, config.read_timeout) = (false, true, None);
        plane::connect(config).cannot("act as the operator")
    }

    /// The body of a test that [`on_both!`](crate::on_both) declares.
    #[doc(hidden)]
    pub fn block_on<E: From<Error>>(
        real: bool,
        test: impl AsyncFnOnce(Self) -> Result<(), E>,
    ) -> Result<(), E> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime
            .cannot("start a runtime")?
            .block_on(async { test(if real { Self::real().await? } else { Self::in_memory().await? }).await })
    }
}

/// Declares the tests `NAME::memory` and `NAME::real` for each `async fn NAME(TestCluster) -> Result<(), E>`.
///
/// `cargo test ::memory` then runs only the quick half.
#[macro_export]
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn memory() -> impl ::std::process::Termination {
                $crate::TestCluster::block_on(false, super::$test)
            }

            #[test]
            fn real() -> impl ::std::process::Termination {
                $crate::TestCluster::block_on(true, super::$test)
            }
        }
    )+};
}
