//! etcd, driven through its JSON gateway.

use std::path::Path;

use serde_json::{Value, json};

use super::{connect, server::Launcher};
use crate::{
    error::{Context, Result},
    pki::Authority,
    process::{Process, Scratch},
};

pub(super) struct Etcd {
    _process: Process,
    pub(super) port: u16,
    /// Whether it reports a watch's progress on request, which watch-list needs.
    pub(super) reports_progress: bool,
}

impl Etcd {
    pub(super) async fn start(
        launcher: &Launcher,
        folder: &Scratch,
        data: &Path,
        ca: &Authority,
    ) -> Result<Self> {
        // After a port clash somebody else's etcd answers, so ours has a name to know it by.
        let name = &format!("steersman-{:016x}", fastrand::u64(..));
        let args = |port| {
            vec![
                format!("--name={name}"),
                format!("--data-dir={}", data.display()),
                format!("--listen-client-urls=http://127.0.0.1:{port}"),
                format!("--advertise-client-urls=http://127.0.0.1:{port}"),
                "--listen-peer-urls=http://127.0.0.1:0".into(),
                "--unsafe-no-fsync=true".into(),
                // A lone member wins its election as soon as it calls one.
                "--heartbeat-interval=20".into(),
                "--election-timeout=100".into(),
            ]
        };
        let probe = |port| async move {
            let members = call(ca, port, "cluster/member/list", json!({})).await?;
            let ours = members["members"][0]["name"] == **name;
            ours.then_some(()).ok_or("another one answers").cannot("reach our etcd")
        };
        let (process, port) = launcher.start(folder, None, args, probe).await?;
        let status = call(ca, port, "maintenance/status", json!({})).await?;
        let version = status["version"].as_str().unwrap_or_default();
        let version: Vec<u32> = version.split('.').map_while(|part| part.parse().ok()).collect();
        let reports_progress = !matches!(version[..], [3, 4, ..31] | [3, 5, ..13]);
        Ok(Self { _process: process, port, reports_progress })
    }

    pub(super) async fn compact(&self, ca: &Authority) -> Result<()> {
        let reply = call(ca, self.port, "kv/range", json!({"key": "AA=="})).await?;
        let request = json!({"revision": reply["header"]["revision"], "physical": true});
        match call(ca, self.port, "kv/compaction", request).await {
            Err(error) if error.to_string().contains("has been compacted") => Ok(()),
            result => result.map(drop),
        }
    }
}

async fn call(ca: &Authority, port: u16, method: &str, body: Value) -> Result<Value> {
    let action = format!("call etcd's {method}");
    let request =
        http::Request::post(format!("/v3/{method}")).body(body.to_string().into()).cannot(&action)?;
    connect(ca.config("http", port)?)?.request(request).await.cannot(&action)
}
