use std::{sync::Arc, time::Duration};

use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                HttpConnector,
                dns::{GaiResolver, Name},
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::{Config, client::Body, client::ConfigExt};
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tower::{ServiceExt, util::BoxCloneSyncService};

use crate::{
    error::{BoxError, Error, Result, describe},
    metrics::Stopwatch,
};

/// A ping after this much quiet, and this long for its answer: a dead connection is gone in 12 s.
const PING_AFTER: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(7);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Servers allow at least 100 streams on a connection, and hyper queues the rest for ever.
pub(super) const STREAMS: usize = 90;
/// What one response may buffer. The connection has room for all, so one slow reader stalls no other.
const STREAM_WINDOW: u32 = 1 << 20;
/// A larger one reads no faster, and its memory stays with the process.
const BULK_BUFFER: usize = 64 << 10;

type Tcp = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;
type Tls = BoxCloneSyncService<Uri, MaybeHttpsStream<MaybeHttpsStream<TokioIo<TcpStream>>>, BoxError>;
type Http = legacy::Client<Tls, Body>;

/// Which connections a request uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Requests,
    /// As many connections as the watches need.
    Watch,
    /// HTTP/1.1, which is faster for big lists and the only way to upgrade.
    Bulk,
    /// A connection that nothing else can hold up.
    Lease,
}

/// The connections to one server. Each is opened when it is first needed.
pub(crate) struct Pool {
    connector: Tls,
    requests: Http,
    lease: Http,
    bulk: Http,
    watches: Mutex<Vec<(Http, Arc<Semaphore>)>>,
}

impl Pool {
    /// Blocks while it reads certificate files or runs a credential plugin.
    pub fn new(config: &Config) -> Result<Self> {
        let tls = config.rustls_client_config().map_err(|error| super::signer::unusable(&error))?;
        let tcp = tcp(config, &tls)?;
        let connector = |http2: bool| -> Result<Tls> {
            let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
            if let Some(name) = &config.tls_server_name {
                let name = name.clone().try_into().map_err(|_| {
                    Error::config(format!("the kubeconfig's tls-server-name {name:?} is not a host name"))
                })?;
                builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
            }
            let https = match builder.enable_http1() {
                both if http2 => both.enable_http2().wrap_connector(tcp.clone()),
                http1 => http1.wrap_connector(tcp.clone()),
            };
            Ok(Tls::new(https.map_future(|connecting| async {
                let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
                connected.unwrap_or_else(|_| Err(format!("no connection within {CONNECT_TIMEOUT:?}").into()))
            })))
        };
        let (connector, http1) = (connector(true)?, connector(false)?);
        Ok(Self {
            requests: client(&connector, None),
            lease: client(&connector, None),
            // Without pings an idle connection cannot be trusted for long.
            bulk: client(&http1, Some(Duration::from_secs(2))),
            watches: Mutex::default(),
            connector,
        })
    }

    /// The permit, if any, is to be held for as long as the response is read.
    pub async fn send(
        &self,
        lane: Lane,
        request: Request<Body>,
    ) -> Result<(Response<Incoming>, Option<OwnedSemaphorePermit>), legacy::Error> {
        let (response, permit) = match lane {
            Lane::Requests => (self.requests.request(request), None),
            Lane::Lease => (self.lease.request(request), None),
            Lane::Bulk => (self.bulk.request(request), None),
            Lane::Watch => {
                let (client, permit) = self.watch_slot();
                (client.request(request), Some(permit))
            }
        };
        Ok((response.await?, permit))
    }

    fn watch_slot(&self) -> (Http, OwnedSemaphorePermit) {
        let mut watches = self.watches.lock();
        loop {
            let claim = |(client, slots): &(Http, Arc<Semaphore>)| {
                slots.clone().try_acquire_owned().ok().map(|permit| (client.clone(), permit))
            };
            if let Some(slot) = watches.iter().find_map(claim) {
                return slot;
            }
            watches.push((client(&self.connector, None), Arc::new(Semaphore::new(STREAMS))));
        }
    }
}

fn client(connector: &Tls, idle: Option<Duration>) -> Http {
    legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        // hyper counts an HTTP/2 connection as idle even while it carries watches; expiry only stops its reuse.
        .pool_idle_timeout(idle.unwrap_or(Duration::from_secs(15 * 60)))
        .http1_max_buf_size(BULK_BUFFER)
        .http2_keep_alive_interval(PING_AFTER)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(STREAM_WINDOW)
        .http2_initial_connection_window_size(STREAM_WINDOW * STREAMS as u32)
        .build(connector.clone())
}

/// A connection to the server, directly or through the configured proxy.
fn tcp(config: &Config, tls: &rustls::ClientConfig) -> Result<Tcp> {
    let mut direct = HttpConnector::new_with_resolver(tower::service_fn(async |name: Name| {
        let stopwatch = Stopwatch::start("", name.as_str());
        let addresses = GaiResolver::new().oneshot(name.clone()).await;
        stopwatch.into_iter().for_each(Stopwatch::resolved);
        addresses
    }));
    direct.enforce_http(false);
    direct.set_nodelay(true);
    // These stand in for pings where something on the way speaks only HTTP/1.1.
    direct.set_keepalive(Some(PING_AFTER));
    direct.set_keepalive_interval(Some(Duration::from_secs(2)));
    direct.set_keepalive_retries(Some(4));
    let Some(url) = &config.proxy_url else {
        return Ok(Tcp::new(direct.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    };

    // The URL may hold a password, so no message repeats it.
    let proxy = Matcher::builder().all(url.to_string()).build_strict().ok();
    let proxy = proxy.and_then(|matcher| matcher.intercept(&config.cluster_url));
    let proxy = proxy.ok_or_else(|| Error::config("the proxy's URL is not an http, https or socks5 URL"))?;
    if proxy.uri().scheme_str().is_some_and(|scheme| scheme.starts_with("socks")) {
        let mut socks = SocksV5::new(proxy.uri().clone(), direct);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.to_owned(), password.to_owned());
        }
        return Ok(Tcp::new(socks.map_response(MaybeHttpsStream::Http).map_err(|e| describe(&e).into())));
    }
    let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
    let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy.wrap_connector(direct));
    if let Some(authorization) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(authorization.clone());
    }
    Ok(Tcp::new(tunnel.map_err(BoxError::from)))
}
