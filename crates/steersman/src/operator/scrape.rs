//! The server for `/metrics`.

use std::{env, path::PathBuf, sync::Arc};

use http::{Method, StatusCode};
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;

use super::{Flags, guard::Guard};
use crate::{
    error::Result,
    manager::{Part, Stage},
    metrics,
    server::{self, Certificate, Request, Response, Tls},
};

pub(super) const PATH: &str = "/metrics";

pub(super) fn part(flags: Flags) -> Part {
    Part::new(Stage::Servers, move |host| async move {
        let (mut server, mut guard) = (host.bind("metrics", &flags.metrics_bind_address).await?, None);
        if let Some(plain) = server.take_if(|_| flags.metrics_secure) {
            let tls =
                Tls { certificate: certificate(&flags).await?, client_ca: None, http2: flags.enable_http2 };
            (server, guard) = (Some(plain.tls(tls)?), Some(Arc::new(Guard::new(&host.client))));
        }
        Ok(async move {
            let Some(server) = server else { return };
            server.serve(host.stop, move |request| answer(request, guard.clone())).await;
        })
    })
}

/// Files that were asked for must be there. Those in controller-runtime's usual place need not.
async fn certificate(flags: &Flags) -> Result<Certificate> {
    let usual = || env::temp_dir().join("k8s-metrics-server").join("serving-certs");
    let asked = flags.metrics_cert_path.as_ref().filter(|path| !path.is_empty());
    let folder = asked.map_or_else(usual, PathBuf::from);
    let (chain, key) = (folder.join(&flags.metrics_cert_name), folder.join(&flags.metrics_cert_key));
    if asked.is_some() || (chain.exists() && key.exists()) {
        Certificate::from_files(chain, key).await
    } else {
        Certificate::self_signed("localhost")
    }
}

async fn answer(request: Request, guard: Option<Arc<Guard>>) -> Response {
    if request.uri().path() != PATH {
        return server::not_found();
    }
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return server::text(StatusCode::METHOD_NOT_ALLOWED, "only GET is allowed\n");
    }
    if let Some(guard) = guard
        && let Some(refusal) = guard.refusal(request.headers()).await
    {
        return refusal;
    }
    server::respond(StatusCode::OK, CONTENT_TYPE, metrics::render())
}
