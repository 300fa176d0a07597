//! Tests against the real servers and the in-memory one.
#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod child;
mod cluster;
mod collector;
mod explore;
mod install;
mod lifecycle;
mod objects;
mod proxy;
#[path = "../../../steersman/examples/quickstart/site.rs"]
mod site;
mod stand_ins;

use kube::Client;
use steersman_test::ControlPlane;

/// The shared control plane, a client for it, and a new namespace.
async fn setup(prefix: &str) -> anyhow::Result<(&'static ControlPlane, Client, String)> {
    let plane = ControlPlane::shared().await?;
    Ok((plane, plane.config().try_into()?, plane.namespace(prefix).await?))
}

fn config_map(name: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}")
}
