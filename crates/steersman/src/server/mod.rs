//! The HTTP server behind probes, metrics, the inspector and webhooks.

mod address;
mod connection;
mod tls;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, StatusCode, header};
use tokio::{net::TcpListener, task::JoinSet, time::sleep};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub use self::address::BindAddress;
pub(crate) use self::tls::{Certificate, Tls, provider};
use crate::error::{Error, Result};

/// Further connections wait in the kernel's queue.
const MOST_CONNECTIONS: usize = 1024;

/// The handler that reads the body bounds its size and time.
pub(crate) type Request = http::Request<hyper::body::Incoming>;
pub(crate) type Response = http::Response<Bytes>;
type Handler = Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>;

/// A port that is listened on, and answers once it is [served](Self::serve).
pub(crate) struct Server {
    name: &'static str,
    listener: TcpListener,
    address: SocketAddr,
    tls: Option<(TlsAcceptor, Certificate)>,
}

impl Server {
    /// `None` if the address is off.
    pub async fn bind(name: &'static str, address: &BindAddress) -> Result<Option<Self>> {
        let failed = |error| Error::config(format!("cannot serve {name} on {address}: {error}"));
        let Some(listener) = address.listen().await.map_err(failed)? else { return Ok(None) };
        Ok(Some(Self { name, address: listener.local_addr().map_err(failed)?, listener, tls: None }))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn tls(self, tls: Tls) -> Result<Self> {
        Ok(Self { tls: Some((tls.acceptor()?, tls.certificate)), ..self })
    }

    /// Answers until `stop`, and then finishes the requests that have begun. Dropping it cuts them off.
    pub fn serve<F>(
        self,
        stop: CancellationToken,
        handler: impl Fn(Request) -> F + Send + Sync + 'static,
    ) -> BoxFuture<'static, ()>
    where
        F: Future<Output = Response> + Send + 'static,
    {
        self.run(stop, Arc::new(move |request| handler(request).boxed())).boxed()
    }

    async fn run(self, stop: CancellationToken, handler: Handler) {
        let Self { name, listener, address, tls } = self;
        tracing::info!(server = name, %address, tls = tls.is_some(), "listening");
        let (acceptor, certificate) = tls.unzip();
        let certificate = certificate.unwrap_or_default();
        let mut connections = JoinSet::new();
        let accept = async {
            loop {
                tokio::select! {
                    Some(_) = connections.join_next() => {}
                    accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                        Ok((tcp, _)) => {
                            connections.spawn(connection::serve(tcp, acceptor.clone(), handler.clone(), stop.clone()));
                        }
                        // Such as running out of file descriptors, which passes.
                        Err(error) => {
                            tracing::warn!(server = name, %error, "cannot accept a connection");
                            sleep(Duration::from_secs(1)).await;
                        }
                    },
                }
            }
        };
        stop.run_until_cancelled(async { tokio::join!(accept, certificate.keep_fresh()) }).await;
        drop(listener);
        while connections.join_next().await.is_some() {}
    }
}

pub(crate) fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub(crate) fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    respond(status, "text/plain; charset=utf-8", body)
}

pub(crate) fn not_found() -> Response {
    text(StatusCode::NOT_FOUND, "404 page not found\n")
}

/// The decoded names and values of a request's query.
pub(crate) fn query(uri: &http::Uri) -> impl Iterator<Item = (String, String)> {
    let decode = |text: &str| {
        percent_encoding::percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()
    };
    let pairs = uri.query().into_iter().flat_map(|query| query.split('&'));
    pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))).map(move |(n, v)| (decode(n), decode(v)))
}
