//! Webhooks, as the real API server calls them, and as it never would.

mod admission;
mod certificates;
mod conversion;
mod cronjob;
mod declarations;
mod reviews;

use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use steersman::{Flags, ManagerBuilder, prelude::*};
use steersman_test::WebhookHost;

use crate::support::{Fixture, Result, pairs};

fn configure(
    operator: Operator,
    client: &Client,
    host: &WebhookHost,
    more: &[&str],
) -> Result<ManagerBuilder> {
    let args = host.args().into_iter().chain(more.iter().map(|arg| arg.to_string()));
    Ok(operator.configure(client.clone(), &Flags::from_args(args)?)?)
}

/// Installs the webhooks for the fixture's namespace, and serves them.
async fn serve(f: &Fixture, operator: Operator) -> Result<(Manager, WebhookHost)> {
    let host = WebhookHost::new()?;
    f.plane.install_webhooks(&operator, &host.site(&operator, &f.namespace)).await?;
    let namespace = format!("--namespace={}", f.namespace);
    Ok((configure(operator, &f.client, &host, &[&namespace])?.start().await?, host))
}

async fn stamp(mut map: ConfigMap, _: Admission) -> Result<ConfigMap> {
    map.metadata.labels = pairs([("stamped", "yes")]);
    Ok(map)
}

/// Whether the API server gets [`stamp`]'s answer.
async fn is_stamped(f: &Fixture) -> Result {
    let map = f.other.dry_run().create(f.config_map("probe", "")).await?;
    anyhow::ensure!(map.label("stamped").is_some(), "the webhook was not called");
    Ok(())
}

async fn send(config: kube::Config, request: http::Request<Vec<u8>>) -> Result<(u16, Value)> {
    let response = kube::Client::try_from(config)?.send(request.map(Into::into)).await?;
    let (status, body) = (response.status().as_u16(), response.into_body().collect().await?.to_bytes());
    Ok((status, serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into())))
}

async fn post(config: kube::Config, path: &str, body: impl ToString) -> Result<(u16, Value)> {
    let request = http::Request::post(path).header("content-type", "application/json");
    send(config, request.body(body.to_string().into())?).await
}

/// The review of a new object, which is a ConfigMap unless it says otherwise.
fn creation(mut object: Value) -> Value {
    if object["kind"].is_null() {
        (object["apiVersion"], object["kind"]) = ("v1".into(), "ConfigMap".into());
    }
    json!({
        "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
        "request": {"uid": "u1", "operation": "CREATE", "object": object},
    })
}

fn metric(series: &str) -> f64 {
    let text = steersman::metrics::render();
    let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("there is no {series}")).parse().unwrap()
}
