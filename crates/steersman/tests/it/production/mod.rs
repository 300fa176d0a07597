//! Operators as they are deployed: leadership, shutdown, probes, metrics and logs.

mod admission;
mod child;
mod leader;
mod metrics;
mod probes;
mod process;
mod tasks;

use std::{net::SocketAddr, time::Duration};

use http_body_util::BodyExt;
use k8s_openapi::api::{
    authentication::v1::TokenRequest,
    coordination::v1::{Lease, LeaseSpec},
    core::v1::ServiceAccount,
};
use steersman::{Flags, prelude::*};
use steersman_test::eventually;

use crate::support::{Fixture, Result};

const LEASE: &str = "lease";

/// Flags for the fixture's namespace and a free port on loopback. Later ones override them.
fn args(f: &Fixture, more: &[&str]) -> Vec<String> {
    let namespace = &f.namespace;
    let usual = format!(
        "--namespace={namespace} --health-probe-bind-address=127.0.0.1:0 \
         --leader-election-id={LEASE} --leader-election-namespace={namespace} --leader-elect-retry-period=200ms"
    );
    usual.split(' ').chain(more.iter().copied()).map(str::to_owned).collect()
}

async fn start(f: &Fixture, operator: Operator, client: &Client, more: &[&str]) -> Result<Manager> {
    // The tests may themselves run in a Pod.
    let flags = Flags::from_args(args(f, &[&["--leader-elect=false"], more].concat()))?;
    Ok(operator.configure(client.clone(), &flags)?.start().await?)
}

/// A client with a cache of its own, which the proxy does not disturb.
fn direct(f: &Fixture) -> Result<Client> {
    Ok(Client::new(f.plane.config())?)
}

async fn lease(f: &Fixture) -> Result<LeaseSpec> {
    Ok(f.other.get::<Lease>(f.key(LEASE)).await?.spec.clone().unwrap_or_default())
}

async fn holder(f: &Fixture) -> Result<String> {
    Ok(lease(f).await?.holder_identity.unwrap_or_default())
}

/// Waits for this many renewals, as a measure of time in which something else should not happen.
async fn renewals(f: &Fixture, count: usize) -> Result {
    for _ in 0..count {
        let before = lease(f).await?.renew_time;
        eventually("a renewal", async || lease(f).await.map(|now| now.renew_time != before)).await?;
    }
    Ok(())
}

async fn fetch(scheme: &str, address: SocketAddr, path: &str, token: Option<&str>) -> Result<(u16, String)> {
    let mut config = kube::Config::new(format!("{scheme}://{address}").parse()?);
    (config.accept_invalid_certs, config.read_timeout) = (true, Some(Duration::from_secs(30)));
    config.auth_info.token = token.map(Into::into);
    let response =
        kube::Client::try_from(config)?.send(http::Request::get(path).body(Vec::new().into())?).await?;
    let status = response.status().as_u16();
    Ok((status, String::from_utf8(response.into_body().collect().await?.to_bytes().into())?))
}

async fn probe(manager: &Manager, path: &str) -> Result<(u16, String)> {
    fetch("http", manager.address("probes").unwrap(), path, None).await
}

/// Waits until a page has this text.
async fn shows(manager: &Manager, path: &str, text: &str) -> Result {
    let check = async || {
        let (_, page) = probe(manager, path).await?;
        anyhow::ensure!(page.contains(text), "{page}");
        Ok(())
    };
    Ok(eventually(format!("{path} to show {text:?}"), check).await?)
}

/// Makes a service account with a cluster-wide role of these rules, and returns its token.
async fn account(f: &Fixture, name: &str, rules: &str) -> Result<String> {
    let made = f.other.create(ServiceAccount { metadata: f.meta(name), ..Default::default() }).await?;
    grant(f, name, rules).await?;
    let accounts = kube::Api::<ServiceAccount>::namespaced(f.other.kube(), &f.namespace);
    let issued =
        accounts.create_token_request(made.name(), &Default::default(), &TokenRequest::default()).await?;
    Ok(serde_json::to_value(issued)?["status"]["token"].as_str().unwrap().to_owned())
}

async fn grant(f: &Fixture, account: &str, rules: &str) -> Result {
    let (namespace, role) = (&f.namespace, format!("{}-{account}", f.namespace));
    let manifests = format!(
        "{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: {role}}}, rules: [{rules}]}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{name: {role}}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {role}}}
subjects: [{{kind: ServiceAccount, name: {account}, namespace: {namespace}}}]"
    );
    f.plane.apply_yaml(namespace, &manifests).await?;
    Ok(())
}

const EVERYTHING: &str = "{apiGroups: ['*'], resources: ['*'], verbs: ['*']}";

fn with_token(f: &Fixture, token: Option<&str>) -> kube::Config {
    let mut config = f.plane.config();
    config.auth_info = kube::config::AuthInfo { token: token.map(Into::into), ..Default::default() };
    config
}
