//! The in-memory server, with a collector that learns of each kind as it is first written.

use std::sync::atomic::{AtomicUsize, Ordering};

use http::{Method, Request, Response};
use kube::{client::Body, core::TypeMeta};
use steersman::{BoxError, Client, Gvk};
use steersman_fake::{FakeServer, User};
use tower::{ServiceExt, util::BoxCloneSyncService};

use crate::{Collector, collector::Kinds, error::Result};

type Service = BoxCloneSyncService<Request<Body>, Response<steersman_fake::Body>, BoxError>;

pub(crate) struct Memory {
    pub server: FakeServer,
    pub kinds: Kinds,
    namespaces: AtomicUsize,
    _collector: Collector,
}

impl Memory {
    pub(super) async fn start() -> Result<Self> {
        let (server, kinds) = (FakeServer::new(), Kinds::default());
        let client = Client::over(server.service(User::admin()), "default")?;
        let _collector = Collector::of(client, kinds.clone()).await?;
        Ok(Self { server, kinds, namespaces: 1.into(), _collector })
    }

    /// The same in every run of a test, so that runs can be compared.
    pub(super) fn next_namespace(&self) -> String {
        format!("test-{}", self.namespaces.fetch_add(1, Ordering::Relaxed))
    }

    pub(super) fn service(&self, user: User) -> Service {
        let (service, kinds) = (self.server.service(user), self.kinds.clone());
        Service::new(tower::service_fn(move |request: Request<Body>| {
            let (service, kinds) = (service.clone(), kinds.clone());
            async move {
                let (parts, body) = request.into_parts();
                let body = body.collect_bytes().await?;
                let record = crate::proxy::Request::new(0, 0, &parts, body.clone());
                let Ok(response) = service.oneshot(Request::from_parts(parts, Body::from(body))).await;
                let creates = record.method != Method::DELETE && record.subresource().is_empty();
                if creates
                    && response.status().is_success()
                    && let Ok(TypeMeta { api_version, kind }) = serde_json::from_slice(&record.body)
                    && let Ok(gvk) = Gvk::new(&api_version, &kind)
                {
                    kinds.add(gvk);
                }
                Ok(response)
            }
        }))
    }
}
