//! A real etcd and kube-apiserver.

mod apiserver;
mod etcd;
mod objects;
mod server;
mod webhooks;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::sync::{Mutex, OnceCell};

pub use self::webhooks::WebhookHost;
use self::{apiserver::ApiServer, etcd::Etcd, server::Launcher};
pub(crate) use self::{
    objects::{CRD, FIELD_MANAGER, apply_all},
    webhooks::definitions,
};
use crate::{
    assets,
    error::{Context, Result},
    kubeconfig,
    pki::Authority,
    process::{Process, Scratch},
};

const ETCD: &str = "etcd";
const APISERVER: &str = "kube-apiserver";

/// etcd and kube-apiserver on free loopback ports, with their own certificates and data.
///
/// Dropping it stops both and removes their files. So does the end of the process, even by SIGKILL. It
/// belongs to no Tokio runtime, and never reads or writes the user's kubeconfig.
///
/// No controllers or kubelets run: Pods stay pending, nothing is garbage collected, and a deleted
/// namespace stays `Terminating`.
///
/// # Programs
/// Each is taken from the first of these that is set:
/// 1. the path given to the [`Builder`];
/// 2. `TEST_ASSET_ETCD`, `TEST_ASSET_KUBE_APISERVER`, `TEST_ASSET_KUBECTL` and so on;
/// 3. the folder `KUBEBUILDER_ASSETS`;
/// 4. `steersman` in the user's cache folder (`XDG_CACHE_HOME`, else the platform's). The first use
///    installs Kubernetes 1.34 there: from conda-forge if `micromamba` is on `PATH`, else from the
///    checksummed envtest release, with `curl` and `tar`. `STEERSMAN_ENVTEST_INDEX` names a mirror of
///    the index of those releases.
///
/// Kubernetes 1.30 or later is needed. With an etcd too old for watch-list (before 3.4.31 or 3.5.13, as
/// conda-forge's is), that feature is turned off and asking for it gives 422.
pub struct ControlPlane {
    // Fields drop in this order: the API server, then etcd, then their folder.
    running: Mutex<Option<Process>>,
    etcd: Etcd,
    folder: Scratch,
    apiserver: ApiServer,
    port: u16,
    ca: Authority,
    admin: kube::Config,
    kubeconfig: PathBuf,
    programs: HashMap<&'static str, PathBuf>,
}

impl ControlPlane {
    /// Starts a control plane with the default settings, which takes a few seconds.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Chooses programs and flags before starting.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The one control plane that this process's tests share, started on first use.
    ///
    /// Keep tests apart with [`namespace`](Self::namespace). A test that stops the server or compacts
    /// etcd should [`start`](Self::start) its own.
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<ControlPlane> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::start).await
    }

    /// Client settings for `admin`, who may do everything.
    pub fn config(&self) -> kube::Config {
        self.admin.clone()
    }

    /// A kubeconfig file for `admin`.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Client settings for a user with a new certificate, who may do only what RBAC grants.
    pub fn user(&self, name: &str, groups: &[&str]) -> Result<kube::Config> {
        let mut config = self.config();
        config.auth_info = self.ca.user(name, groups)?;
        Ok(config)
    }

    /// Saves any client settings as a kubeconfig file, for a child process. Replaces an existing file.
    pub fn write_kubeconfig(&self, config: &kube::Config, path: impl AsRef<Path>) -> Result<()> {
        kubeconfig::write(config, path.as_ref())
    }

    /// Kills the API server, if it runs. etcd keeps the data.
    pub async fn stop_apiserver(&self) -> Result<()> {
        let mut running = self.running.lock().await;
        let process = running.take();
        tokio::task::spawn_blocking(|| drop(process)).await.cannot("stop kube-apiserver")
    }

    /// Starts a stopped API server on the same port with the same certificates, and waits until it is ready.
    pub async fn start_apiserver(&self) -> Result<()> {
        let mut running = self.running.lock().await;
        if running.is_none() {
            *running = Some(self.apiserver.start(&self.folder, &self.ca, Some(self.port)).await?.0);
        }
        Ok(())
    }

    /// Makes etcd forget everything before its current revision.
    ///
    /// The API server has its own short history. To make every old version answer 410, also restart it.
    pub async fn compact(&self) -> Result<()> {
        self.etcd.compact(&self.ca).await
    }

    /// The path of a program such as `kubectl`, found as the servers are.
    ///
    /// conda-forge's packages also have `kube-scheduler` and `kube-controller-manager`.
    pub fn program(&self, name: &str) -> Result<PathBuf> {
        self.programs.get(name).cloned().map_or_else(|| assets::find(name), Ok)
    }
}

impl std::fmt::Debug for ControlPlane {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ControlPlane").field("kubeconfig", &self.kubeconfig).finish_non_exhaustive()
    }
}

/// Settings for a [`ControlPlane`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    etcd: Choice,
    apiserver: Choice,
    data_dir: Option<PathBuf>,
    start_timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
struct Choice {
    program: Option<PathBuf>,
    args: Vec<String>,
}

impl Builder {
    /// Runs this etcd.
    pub fn etcd(mut self, path: impl Into<PathBuf>) -> Self {
        self.etcd.program = Some(path.into());
        self
    }

    /// Runs this kube-apiserver.
    pub fn apiserver(mut self, path: impl Into<PathBuf>) -> Self {
        self.apiserver.program = Some(path.into());
        self
    }

    /// Adds a flag such as `--quota-backend-bytes=8000000000`, replacing a default of that name.
    pub fn etcd_arg(mut self, arg: impl Into<String>) -> Self {
        self.etcd.args.push(arg.into());
        self
    }

    /// Adds a flag such as `--watch-cache=false`, replacing a default of that name.
    pub fn apiserver_arg(mut self, arg: impl Into<String>) -> Self {
        self.apiserver.args.push(arg.into());
        self
    }

    /// Keeps etcd's data in this folder, which is not removed, so that a later control plane can go on.
    pub fn data_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.data_dir = Some(path.into());
        self
    }

    /// How long each server may take to become ready.
    ///
    /// The default is `KUBEBUILDER_CONTROLPLANE_START_TIMEOUT` (such as `90s`), else two minutes.
    pub fn start_timeout(mut self, limit: Duration) -> Self {
        self.start_timeout = Some(limit);
        self
    }

    /// Starts both servers and waits until they are ready. Cancelling leaves no server running.
    ///
    /// # Errors
    /// [`Error::Start`](crate::Error::Start) has the end of the failed server's log.
    pub async fn start(self) -> Result<ControlPlane> {
        const VARIABLE: &str = "KUBEBUILDER_CONTROLPLANE_START_TIMEOUT";
        let timeout = match (self.start_timeout, std::env::var(VARIABLE)) {
            (Some(limit), _) => limit,
            (None, Ok(text)) => {
                text.parse::<kube::core::Duration>().cannot(format_args!("read {VARIABLE}"))?.into()
            }
            (None, Err(_)) => Duration::from_secs(120),
        };
        let etcd = self.etcd.resolve(ETCD, timeout).await?;
        let apiserver = self.apiserver.resolve(APISERVER, timeout).await?;
        let programs = [&etcd, &apiserver].map(|server| (server.name, server.program.clone())).into();

        let folder = Scratch::new_in(&std::env::temp_dir()).cannot("create a temporary folder")?;
        let ca = Authority::new()?;
        let data = self.data_dir.unwrap_or_else(|| folder.path().join("etcd"));
        let etcd = Etcd::start(&etcd, &folder, &data, &ca).await?;
        let apiserver = ApiServer::prepare(apiserver, &folder, &ca, &etcd)?;
        let (process, port) = apiserver.start(&folder, &ca, None).await?;

        let admin = apiserver.admin(&ca, port)?;
        let kubeconfig = folder.path().join("kubeconfig");
        kubeconfig::write(&admin, &kubeconfig)?;
        let running = Mutex::new(Some(process));
        Ok(ControlPlane { running, etcd, folder, apiserver, port, ca, admin, kubeconfig, programs })
    }
}

impl Choice {
    async fn resolve(self, name: &'static str, timeout: Duration) -> Result<Launcher> {
        let program = match self.program {
            Some(path) => assets::existing(name, path, "given to the builder")?,
            None => {
                tokio::task::spawn_blocking(|| assets::find(name)).await.cannot("find the programs")??
            }
        };
        Ok(Launcher { name, program, extra_args: self.args, timeout })
    }
}

/// A client dies with the runtime that made it, so none is ever kept.
pub(crate) fn connect(config: kube::Config) -> Result<kube::Client> {
    kube::Client::try_from(config).cannot("create a client")
}
