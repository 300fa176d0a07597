//! Calling a webhook, in process or over HTTPS.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::BoxFuture;
use http::{Request, Response, header};
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::{Value, json};
use tower::BoxError;

use crate::{
    json::Json,
    server::{AnyBody, Server, read_body},
};

const MOST_REPLY_BYTES: usize = 64 << 20;

pub(crate) type Route = Arc<dyn Fn(Request<kube::client::Body>) -> Answer + Send + Sync>;
type Answer = BoxFuture<'static, Result<Response<AnyBody>, BoxError>>;

impl Server {
    /// Sends `request` in a review of this `apiVersion` and kind, and returns the review's response.
    pub(crate) async fn call_webhook(
        &self,
        config: &Value,
        (api_version, kind): (&str, &str),
        request: Value,
        limit: Duration,
    ) -> Result<Value, String> {
        let review = json!({"apiVersion": api_version, "kind": kind, "request": request});
        let mut reply = match tokio::time::timeout(limit, self.post(config, &review)).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(error)) => {
                let chain =
                    std::iter::successors(Some(&*error as &dyn std::error::Error), |error| error.source());
                return Err(chain.map(ToString::to_string).collect::<Vec<_>>().join(": "));
            }
            Err(_) => return Err("context deadline exceeded".into()),
        };
        if reply["apiVersion"] != api_version || reply["kind"] != kind {
            return Err(format!("expected a webhook response of {api_version}, Kind={kind}"));
        }
        if reply["response"]["uid"] != request["uid"] {
            return Err(format!(
                "expected response.uid={}, got {}",
                request["uid"], reply["response"]["uid"]
            ));
        }
        Ok(reply.take_field("response"))
    }

    async fn post(&self, config: &Value, review: &Value) -> Result<Value, BoxError> {
        let service = &config["service"];
        let url = config["url"].as_str().map(String::from).unwrap_or_else(|| {
            let [name, namespace, path] = ["name", "namespace", "path"].map(|field| service[field].text());
            format!("https://{name}.{namespace}.svc:{}{path}", service["port"].as_u64().unwrap_or(443))
        });
        let request = Request::post(&url).header(header::CONTENT_TYPE, "application/json");
        let request = request.body(serde_json::to_vec(review)?.into())?;
        let route = self
            .routes
            .lock()
            .iter()
            .rfind(|(prefix, _)| url.starts_with(*prefix))
            .map(|(_, route)| route.clone());
        let response = match route {
            Some(route) => route(request).await?,
            None if service.is_null() => over_https(config["caBundle"].text(), request).await?,
            None => return Err(format!("nothing serves {url}; see FakeServer::route_webhooks").into()),
        };
        let status = response.status();
        if !status.is_success() {
            return Err(format!("{url} answered {status}").into());
        }
        Ok(serde_json::from_slice(&read_body(response.into_body(), MOST_REPLY_BYTES).await?)?)
    }
}

async fn over_https(
    bundle: &str,
    request: Request<kube::client::Body>,
) -> Result<Response<AnyBody>, BoxError> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(&BASE64_STANDARD.decode(bundle)?) {
        roots.add(certificate?)?;
    }
    let tls = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let tls = tls.with_root_certificates(roots).with_no_client_auth();
    let connector =
        hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http1().build();
    let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector);
    Ok(client.request(request).await?.map(|body| body.map_err(Into::into).boxed_unsync()))
}

#[allow(deprecated, reason = "kube's default; a program that has installed another keeps it")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default()
        .cloned()
        .unwrap_or_else(|| Arc::new(rustls::crypto::ring::default_provider()))
}
