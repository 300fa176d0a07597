//! A namespace for each test, and the operator behind a proxy.

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use k8s_openapi::api::{
    core::v1::{Pod, ServiceAccount},
    events::v1::Event,
};
use scheduling_operator::{
    elastic_quota::ElasticQuota,
    operator,
    pod_group::{LABEL, PodGroup},
};
use serde_json::{Value, json};
use steersman::{Flags, Obj, Typed, prelude::*};
use steersman_test::{ControlPlane, Proxy, eventually};
use tokio::sync::OnceCell;

pub type Result<T = ()> = anyhow::Result<T>;

/// Where the printed manifests install the operator.
pub const HOME: &str = "scheduling-system";

/// What the binary prints, with no environment and so with no credentials.
pub async fn manifests(args: &[&str]) -> Result<String> {
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_scheduling-operator"));
    let output = command.env_clear().args(args).output().await?;
    anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Who the operator is, in every test and also as a binary: its printed ServiceAccount, with its printed
/// roles. The tests themselves act as `admin`.
async fn operator_identity(plane: &ControlPlane) -> Result<kube::Config> {
    let accounts = kube::Api::<ServiceAccount>::namespaced(Client::new(plane.config())?.kube(), HOME);
    let issued =
        accounts.create_token_request("scheduling", &Default::default(), &Default::default()).await?;
    let mut config = plane.config();
    let token = json!(issued)["status"]["token"].as_str().map(Into::into);
    (config.auth_info, config.default_namespace) =
        (kube::config::AuthInfo { token, ..Default::default() }, HOME.into());
    let client = Client::new(config.clone())?;
    eventually("its roles", async || client.list::<PodGroup>(Query::namespace(HOME)).await.map(drop)).await?;
    Ok(config)
}

/// The folder with scheduler-plugins' own CRDs and samples.
fn upstream() -> Option<PathBuf> {
    Some(
        Path::new(&env::var_os("STEERSMAN_UPSTREAM").filter(|path| !path.is_empty())?)
            .join("scheduler-plugins"),
    )
}

/// Upstream's sample, or else ours.
pub fn sample(theirs: &str, ours: &str) -> Result<String> {
    let ours = Path::new(env!("CARGO_MANIFEST_DIR")).join("samples").join(ours);
    Ok(fs::read_to_string(upstream().map_or(ours, |folder| folder.join("samples").join(theirs)))?)
}

async fn install(plane: &ControlPlane) -> Result {
    plane.apply_yaml("default", &manifests(&["manifests"]).await?).await?;
    if let Some(folder) = upstream() {
        return Ok(plane.install_crd_files(folder.join("crds")).await?);
    }
    // Not `eprintln!`, which the test harness would hide.
    let note = "STEERSMAN_UPSTREAM is not set: skipped upstream's CRDs and samples, and using ours";
    Ok(writeln!(io::stderr(), "{note}")?)
}

pub struct Cluster {
    pub plane: &'static ControlPlane,
    pub namespace: String,
    /// Sees the operator's requests, and no others.
    pub proxy: Proxy,
    /// The test's own client, confined to the namespace.
    pub user: Client,
}

impl Cluster {
    pub async fn new() -> Result<Self> {
        static INSTALLED: OnceCell<()> = OnceCell::const_new();
        let plane = ControlPlane::shared().await?;
        INSTALLED.get_or_try_init(|| install(plane)).await?;
        let namespace = plane.namespace("scheduling").await?;
        let proxy = Proxy::start(operator_identity(plane).await?).await?;
        Ok(Self { plane, proxy, user: Client::new(plane.config())?.namespaced(&namespace), namespace })
    }

    /// Starts the operator on this namespace.
    pub async fn start(&self) -> Result<Manager> {
        self.start_on(&[&self.namespace]).await
    }

    pub async fn start_on(&self, namespaces: &[&str]) -> Result<Manager> {
        let (probes, inspector) = ("--health-probe-bind-address=0", "--inspect-bind-address=127.0.0.1:0");
        let flags = Flags::from_args([
            probes,
            inspector,
            "--leader-elect=false",
            "--namespace",
            &namespaces.join(","),
        ])?;
        let manager = operator(1).configure(Client::new(self.proxy.config())?, &flags)?.start().await?;
        manager.synced().await;
        Ok(manager)
    }

    /// What every scenario ends with: one watch served all reads of Pods, and the operator has nothing
    /// to write, either now or after a restart.
    pub async fn finish(&self, manager: Manager) -> Result {
        let pods_here = |request: &&steersman_test::proxy::Request| {
            request.resource() == "pods" && request.namespace() == self.namespace
        };
        eventually("a watch on Pods", async || self.proxy.open_watches("pods").iter().any(|r| pods_here(&r)))
            .await?;
        let watches = self.proxy.open_watches("pods");
        assert_eq!(watches.iter().filter(pods_here).count(), 1, "{watches:#?}");
        let requests = self.proxy.requests();
        let reads: Vec<_> = requests.iter().filter(pods_here).filter(|request| !request.is_watch()).collect();
        assert!(reads.len() <= 1 && reads.iter().all(|request| request.is_list()), "{reads:#?}");

        self.proxy.clear();
        self.stop_when_idle(manager).await?;
        let late: Vec<_> =
            self.proxy.matching(|request| request.is_write() && request.resource() != "events");
        assert!(late.is_empty(), "written when idle: {late:#?}");

        self.proxy.clear();
        self.stop_when_idle(self.start().await?).await?;
        assert!(self.proxy.writes().is_empty(), "written after a restart: {:#?}", self.proxy.writes());
        Ok(())
    }

    /// Asks the inspector until every group and quota has been reconciled, and none is queued.
    async fn stop_when_idle(&self, manager: Manager) -> Result {
        let objects = self.user.list::<PodGroup>(Query::all()).await?.len()
            + self.user.list::<ElasticQuota>(Query::all()).await?.len();
        let inspector = kube::Client::try_from(kube::Config::new(
            format!("http://{}", manager.address("inspector").unwrap()).parse()?,
        ))?;
        let idle = async || {
            let seen: Value = inspector.request(http::Request::get("/json").body(Vec::new())?).await?;
            anyhow::ensure!(seen["recent"]["total"] == objects && seen["queue"]["total"] == 0, "{seen:#}");
            Ok(())
        };
        eventually("the operator to be idle", idle).await?;
        Ok(manager.stop().await?)
    }

    pub async fn apply(&self, object: Value) -> Result {
        Ok(self.plane.apply_yaml(&self.namespace, &object.to_string()).await.map(drop)?)
    }

    pub async fn group(&self, name: &str, min_member: i32) -> Result {
        let (metadata, spec) = (json!({"name": name}), json!({"minMember": min_member}));
        self.user
            .of(kind::<PodGroup>().view())
            .create(Dynamic(json!({"metadata": metadata, "spec": spec})))
            .await?;
        Ok(())
    }

    pub async fn pod(&self, metadata: Value, spec: Value, phase: &str) -> Result<Obj<Pod>> {
        let pod = serde_json::from_value::<Pod>(json!({"metadata": metadata, "spec": spec}))?;
        self.set_phase(&self.user.create(pod).await?, phase).await
    }

    pub async fn member(&self, name: &str, group: &str, phase: &str) -> Result<Obj<Pod>> {
        self.pod(json!({"name": name, "labels": {LABEL: group}}), one_container(json!({})), phase).await
    }

    pub async fn set_phase(&self, pod: &Obj<Pod>, phase: &str) -> Result<Obj<Pod>> {
        Ok(self.user.edit_status(pod, |status| status.phase = Some(phase.to_owned())).await?)
    }

    /// Waits until the stored status is exactly this.
    pub async fn expect<K: Typed>(&self, name: &str, status: Value) -> Result {
        let api = self.user.of(kind::<K>().view::<Dynamic>());
        let same = async || {
            let found = api.get(name).await?["status"].clone();
            anyhow::ensure!(found == status, "it is {found}");
            Ok(())
        };
        Ok(eventually(format!("{name} to have the status {status}"), same).await?)
    }

    /// Waits until the namespace's events are exactly these, as `<type> <reason> <object>`.
    pub async fn expect_events(&self, wanted: &[&str]) -> Result {
        let describe = |event: &Obj<Event>| {
            let name = event.regarding.as_ref().and_then(|object| object.name.clone());
            [event.type_.clone(), event.reason.clone(), name].map(Option::unwrap_or_default).join(" ")
        };
        let same = async || {
            let found: Vec<_> = self.user.list::<Event>(Query::all()).await?.iter().map(describe).collect();
            anyhow::ensure!(found == wanted, "they are {found:?}");
            Ok(())
        };
        Ok(eventually(format!("the events {wanted:?}"), same).await?)
    }
}

pub fn container(name: &str, requests: Value) -> Value {
    json!({"name": name, "image": "example.com/work", "resources": {"requests": requests}})
}

pub fn one_container(requests: Value) -> Value {
    json!({"containers": [container("main", requests)]})
}
