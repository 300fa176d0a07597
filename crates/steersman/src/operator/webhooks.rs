//! Declaring webhooks, and serving them for as long as the manager runs.

use std::{convert::Infallible, sync::Arc};

use http::{HeaderValue, Request, Response, header};
use kube::client::Body;

use super::{Flags, Operator, webhook_flags::Certs};
use crate::{
    cache::Subscription,
    client::Client,
    error::Result,
    manager::{Host, Part, Stage},
    server::Tls,
    webhook::{Address, AnyWebhook, Configurations, Declared, Keeper, Router, Site},
};

type InProcess = tower::util::BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

/// Set by [`Operator::webhook`], so that a program without webhooks does not link their server.
pub(super) type Serve = fn(&mut Operator, &Client, &Flags) -> Result<Option<Part>>;

impl Operator {
    /// Adds a [`Webhook`](crate::Webhook), a [`Conversion`](crate::Conversion) or an
    /// [`Authenticator`](crate::webhook::Authenticator). Every replica serves them, leader or not.
    pub fn webhook(mut self, webhook: impl Into<AnyWebhook>) -> Self {
        self.webhooks.push(webhook.into());
        self.serve_webhooks = Some(Self::webhook_server);
        self
    }

    /// Whether it has any webhook, and so needs a Service and a certificate.
    pub fn has_webhooks(&self) -> bool {
        !self.webhooks.is_empty()
    }

    /// Its place in a namespace, behind the usual Service.
    pub fn webhook_site(&self, namespace: &str) -> Site {
        Site::new(&self.name, namespace)
    }

    /// The objects that make the API server call its webhooks, and the rights that self-managed
    /// certificates need. Nothing is sent. Fails with `Usage` if a declaration cannot work.
    pub fn webhook_configurations(&self, site: &Site) -> Result<Configurations> {
        self.declared_webhooks().configurations(site)
    }

    /// Takes its webhooks out as a tower service, for an in-memory server to call without a port.
    ///
    /// Their set-ups run now, and the kinds that they read stay cached while a clone of the service lives.
    /// Fails if a declaration cannot work or a set-up fails.
    pub async fn take_webhooks(&mut self, client: &Client) -> Result<InProcess> {
        self.declared_webhooks().check()?;
        let (webhooks, client) = (std::mem::take(&mut self.webhooks), client.field_manager(&self.name));
        let watch = |spec| Subscription::new(&client.cache, spec, &self.namespaces, Arc::new(|_| {}));
        let watches: Vec<_> = webhooks.iter().flat_map(AnyWebhook::reads).map(watch).collect();
        let served = Arc::new((Router::new(webhooks, &client).await?, watches));
        Ok(InProcess::new(tower::service_fn(move |request| {
            let served = served.clone();
            async move { Ok(served.0.answer(request).await.map(Body::from)) }
        })))
    }

    fn declared_webhooks(&self) -> Declared<'_> {
        Declared { webhooks: &self.webhooks, crds: &self.crds, namespaces: &self.namespaces }
    }

    fn webhook_server(&mut self, client: &Client, flags: &Flags) -> Result<Option<Part>> {
        self.declared_webhooks().check()?;
        let (http2, flags) = (flags.enable_http2, flags.webhooks.clone());
        let address = flags.address()?;
        if address.is_off() {
            return Ok(None);
        }
        let mut site =
            self.webhook_site(flags.webhook_namespace.as_deref().unwrap_or(client.default_namespace()));
        site.address = flags.webhook_url.clone().map_or(site.address, Address::Url);
        let keeper = || {
            let client = client.field_manager(&self.name);
            Keeper::new(client, &self.declared_webhooks(), &site, flags.webhook_cert_lifetime)
        };
        let mut keeper = (flags.webhook_certs == Certs::SelfManaged).then(keeper).transpose()?;
        let (webhooks, namespaces) = (std::mem::take(&mut self.webhooks), self.namespaces.clone());

        Ok(Some(Part::new(Stage::Webhooks, move |host: Host| async move {
            let reporter = host.clone();
            let show = move |problem| reporter.report("webhooks", problem);
            let certificate = match &mut keeper {
                Some(keeper) => {
                    keeper.obtain(&show).await;
                    keeper.certificate()
                }
                None => flags.certificate_files().await?,
            };
            let tls = Tls { certificate, client_ca: flags.client_ca().await?, http2 };
            let reads: Vec<_> = webhooks.iter().flat_map(AnyWebhook::reads).cloned().collect();
            let router = Arc::new(Router::new(webhooks, &host.client).await?);
            let server = host.bind("webhooks", &address).await?.map(|server| server.tls(tls)).transpose()?;

            Ok(async move {
                let Some(server) = server else { return };
                let Host { client, stopping, stop, .. } = host;
                let watch = |spec| Subscription::new(&client.cache, spec, &namespaces, Arc::new(|_| {}));
                let _watches: Vec<_> = reads.iter().map(watch).collect();
                let (closing, leaving) = (tokio_util::sync::CancellationToken::new(), stopping.clone());
                let serving = server.serve(closing.clone(), move |request| {
                    let (router, leaving) = (router.clone(), leaving.is_cancelled());
                    async move {
                        let http1 = request.version() < http::Version::HTTP_2;
                        let mut response = router.answer(request).await;
                        // The API server then dials anew, which leads it to a replica that stays.
                        if leaving && http1 {
                            response
                                .headers_mut()
                                .insert(header::CONNECTION, HeaderValue::from_static("close"));
                        }
                        response
                    }
                });
                let close = async {
                    // Calls keep coming until the Service's endpoints have followed the readiness.
                    stop.run_until_cancelled(stopping.cancelled()).await;
                    tokio::time::sleep(flags.webhook_shutdown_delay).await;
                    stop.cancelled().await;
                    closing.cancel();
                };
                let keep = closing.run_until_cancelled(futures::future::OptionFuture::from(
                    keeper.map(|keeper| keeper.keep(show)),
                ));
                tokio::join!(serving, close, keep);
            })
        })))
    }
}
