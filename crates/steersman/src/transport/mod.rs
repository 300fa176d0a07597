//! Requests to one API server: credentials, connections, retries, discovery, lists and watches.

mod call;
mod carrier;
mod config;
mod denials;
mod discovery;
mod gate;
mod pool;
mod response;
mod signer;
mod stream;

use std::{net::IpAddr, sync::Arc, time::Duration};

use http::{Method, Request, Response, header};
use hyper::body::Body as _;
use kube::{Config, client::Body};
use parking_lot::RwLock;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

pub use self::config::load_config;
pub(crate) use self::{
    call::{Call, JSON},
    carrier::Carrier,
    gate::{Fence, RateLimit},
    pool::Lane,
    response::{Reply, status},
    signer::program_name,
    stream::{Collection, Events, PAGE, check},
};
use self::{denials::Denials, discovery::Discovery, pool::Pool, response::ResponseBody, signer::Signer};
use crate::{
    error::{Error, Reason, Result, describe},
    metrics,
};

/// Beyond the server's own limit of 60 s.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(75);
/// As client-go does, when the server says how long to wait.
const MOST_RETRIES: u32 = 10;
/// A server that asks for a longer wait is left to the caller's back-off.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);
const MOST_RECONNECTS: u32 = 2;
const BULK_CONNECTIONS: usize = 4;
/// Kubernetes asks that a token file be read again this often.
const TOKEN_FILE_AGE: Duration = Duration::from_secs(60);
/// Credentials that keep being refused are not reloaded more often than this.
const RELOAD_GAP: Duration = Duration::from_secs(1);

/// A handle on the connections to one cluster.
#[derive(Clone)]
pub(crate) struct Transport {
    shared: Arc<Shared>,
    pub fence: Option<Arc<Fence>>,
    pub rate_limit: Option<Arc<RateLimit>>,
    /// Replaces [`Lane::Requests`].
    pub lane: Lane,
}

struct Shared {
    config: Config,
    host: String,
    gzip: bool,
    link: RwLock<Arc<Link>>,
    reloading: tokio::sync::Mutex<Option<Instant>>,
    requests: Arc<Semaphore>,
    bulk: Semaphore,
    discovery: Discovery,
    denials: Denials,
}

/// The credentials as they were last read, and the connections made with them.
struct Link {
    signer: Signer,
    carrier: Arc<Carrier>,
    made: Instant,
}

impl Transport {
    pub fn new(config: Config) -> Result<Self> {
        // Another dependency may bring a second provider, and then rustls panics unless one is chosen.
        #[allow(deprecated, reason = "kube's default; a program that has installed another keeps it")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let signer = Signer::new(&config)?;
        let carrier = Carrier::Network(Pool::new(&config)?.into());
        Ok(Self::assemble(config, signer, carrier))
    }

    /// A transport with no credentials and no connections of its own.
    pub fn over(carrier: Carrier, namespace: &str) -> Result<Self> {
        let mut config = Config::new(http::Uri::from_static("http://localhost"));
        config.default_namespace = namespace.to_owned();
        let signer = Signer::new(&config)?;
        Ok(Self::assemble(config, signer, carrier))
    }

    fn assemble(config: Config, signer: Signer, carrier: Carrier) -> Self {
        let link = Link { signer, carrier: Arc::new(carrier), made: Instant::now() };
        let host = config.cluster_url.host().unwrap_or_default();
        let loopback = host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let shared = Shared {
            host: config.cluster_url.port().map_or(host.to_owned(), |port| format!("{host}:{port}")),
            // Within one machine, compressing only costs time.
            gzip: !config.disable_compression && (!loopback || config.proxy_url.is_some()),
            link: RwLock::new(Arc::new(link)),
            reloading: tokio::sync::Mutex::default(),
            requests: Arc::new(Semaphore::new(pool::STREAMS)),
            bulk: Semaphore::new(BULK_CONNECTIONS),
            discovery: Discovery::default(),
            denials: Denials::default(),
            config,
        };
        Self { shared: Arc::new(shared), fence: None, rate_limit: None, lane: Lane::Requests }
    }

    pub fn default_namespace(&self) -> &str {
        &self.shared.config.default_namespace
    }

    /// A `kube::Client` on these connections, behind the same fence and limits.
    pub fn kube(&self) -> kube::Client {
        let transport = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let transport = transport.clone();
            let mut params = request.uri().query().unwrap_or_default().split('&');
            let lane = if request.headers().contains_key(header::UPGRADE) {
                Lane::Bulk
            } else if params.any(|param| matches!(param, "watch=true" | "follow=true")) {
                Lane::Watch
            } else {
                Lane::Requests
            };
            async move { transport.send(request, lane, REQUEST_TIMEOUT).await }
        });
        kube::Client::new(service, self.default_namespace())
    }

    /// Sends a call and reads the whole reply, retrying where that is safe. Anything but 2xx is an error.
    pub async fn fetch(&self, call: &Call) -> Result<Reply> {
        let read = async |response| {
            timeout(REQUEST_TIMEOUT, Reply::read(response)).await.map_err(|_| silent(REQUEST_TIMEOUT))?
        };
        self.retry(call, read).await
    }

    /// Sends a call whose reply may be of any size, and does not read it.
    pub async fn discard(&self, call: &Call) -> Result<()> {
        self.retry(call, async |_| Ok(())).await
    }

    async fn retry<T, F>(&self, call: &Call, read: impl Fn(Response<ResponseBody>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (mut retries, mut reconnects) = (0, 0);
        loop {
            let error = match self.open(call, REQUEST_TIMEOUT).await {
                Ok(response) => match read(response).await {
                    Ok(value) => return Ok(value),
                    Err(error) => error,
                },
                Err(error) => error,
            };
            // A 429 means that nothing was done. After any other failure, only a read is safe to repeat.
            let safe = call.method == Method::GET;
            let wait = match (error.reason(), error.retry_after()) {
                (Reason::TooManyRequests, Some(wait)) => wait,
                (Reason::Server | Reason::Timeout, Some(wait)) if safe => wait,
                (Reason::Unreachable, _) if safe && error.is_unsure() && reconnects < MOST_RECONNECTS => {
                    reconnects += 1;
                    Duration::ZERO
                }
                _ => return Err(error),
            };
            retries += 1;
            if retries > MOST_RETRIES || wait > LONGEST_RETRY_AFTER {
                return Err(error);
            }
            let code = error.status().map_or("<error>".to_owned(), |status| status.code.to_string());
            metrics::request_retries(&code, call.method.as_str(), &self.shared.host).inc();
            tokio::time::sleep(wait).await;
        }
    }

    /// One attempt, up to the headers of a 2xx response.
    async fn open(&self, call: &Call, patience: Duration) -> Result<Response<ResponseBody>> {
        let response = self.send(call.request()?, call.lane, patience).await?;
        // These three come only after authorization.
        if response.status().is_success() || matches!(response.status().as_u16(), 404 | 409 | 422) {
            self.shared.denials.allowed(call);
        }
        if response.status().is_success() {
            return Ok(response);
        }
        let failure = response::failure(response, call.resource.as_deref());
        let error = timeout(patience, failure).await.map_err(|_| silent(patience))?;
        self.shared.denials.refused(call, &error);
        Err(match &call.resource {
            Some(resource) if error.reason() == Reason::UnknownKind => {
                self.forget(&resource.gvk);
                error.hint(discovery::unknown(&resource.gvk))
            }
            _ => error,
        })
    }

    /// Sends a request; a second time if its credentials were refused and the files have been read again.
    async fn send(
        &self,
        request: Request<Body>,
        lane: Lane,
        patience: Duration,
    ) -> Result<Response<ResponseBody>> {
        let lane = if lane == Lane::Requests { self.lane } else { lane };
        let mut link = self.shared.link.read().clone();
        if self.shared.config.auth_info.token_file.is_some() && link.made.elapsed() > TOKEN_FILE_AGE {
            link = self.reload(&link, false).await.unwrap_or(link);
        }
        let (parts, body) = request.into_parts();
        let spare = body.try_clone().map(|body| Request::from_parts(parts.clone(), body));
        let (result, refused) = self.send_over(&link, Request::from_parts(parts, body), lane, patience).await;
        if let Some(spare) = spare.filter(|_| refused)
            && let Some(link) = self.reload(&link, true).await
        {
            drop(result);
            return self.send_over(&link, spare, lane, patience).await.0;
        }
        result
    }

    /// Also says whether either side refused the other's credentials, in which case nothing was done.
    async fn send_over(
        &self,
        link: &Link,
        request: Request<Body>,
        lane: Lane,
        patience: Duration,
    ) -> (Result<Response<ResponseBody>>, bool) {
        let (method, host) = (request.method().clone(), &self.shared.host);
        let stopwatch = metrics::Stopwatch::start(method.as_str(), host);
        let (request, permit) = match self.admit(link, request, lane).await {
            Ok(admitted) => admitted,
            Err(error) => return (Err(error), false),
        };
        let stopwatch = stopwatch.map(|watch| watch.admitted(request.body().size_hint().lower()));
        let sent = timeout(patience, link.carrier.send(lane, request)).await;
        let received = stopwatch.map(metrics::Stopwatch::answered).filter(|_| lane != Lane::Watch);
        let status = sent.iter().flatten().map(|(response, _)| response.status()).next();
        metrics::requests(status.as_ref().map_or("<error>", |s| s.as_str()), method.as_str(), host).inc();
        match sent {
            Ok(Ok((response, slot))) => {
                response::log_warnings(response.headers());
                let refused = response.status() == 401;
                (Ok(response.map(|body| ResponseBody { body, received, _permit: permit.or(slot) })), refused)
            }
            Ok(Err(error))
                if error.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect) =>
            {
                let cause = error.source().map_or_else(String::new, describe);
                let message = format!("cannot reach the API server at {host}: {cause}");
                (Err(Error::new(Reason::Unreachable, message)), cause.contains("certificate"))
            }
            Ok(Err(error)) => (Err(response::broken(&*error)), false),
            Err(_) => (Err(silent(patience)), false),
        }
    }

    /// Waits for a request's turn. The fence comes last, since every wait before it may be long.
    async fn admit(
        &self,
        link: &Link,
        request: Request<Body>,
        lane: Lane,
    ) -> Result<(Request<Body>, Option<tokio::sync::OwnedSemaphorePermit>)> {
        let mut permit = None;
        if lane == Lane::Requests {
            if let Some(limit) = &self.rate_limit {
                limit.wait().await;
            }
            permit = self.shared.requests.clone().acquire_owned().await.ok();
        }
        let request = link.signer.sign(request).await?;
        // An upgrade, such as an exec, is a GET that acts.
        let acts = !request.method().is_safe() || request.headers().contains_key(header::UPGRADE);
        self.fence.iter().filter(|_| acts).try_for_each(|fence| fence.check())?;
        Ok((request, permit))
    }

    /// Reads the credentials again, unless someone else just has. Returns a link other than `stale`, if any.
    async fn reload(&self, stale: &Arc<Link>, certificates: bool) -> Option<Arc<Link>> {
        let mut last_try = self.shared.reloading.lock().await;
        let current = self.shared.link.read().clone();
        if !Arc::ptr_eq(&current, stale) {
            return Some(current);
        }
        if last_try.is_some_and(|at| at.elapsed() < RELOAD_GAP) {
            return None;
        }
        *last_try = Some(Instant::now());
        let shared = self.shared.clone();
        let made = tokio::task::spawn_blocking(move || {
            let kept = &current.carrier;
            let carrier = if certificates { Arc::new(kept.renewed(&shared.config)?) } else { kept.clone() };
            Ok(Arc::new(Link { signer: Signer::new(&shared.config)?, carrier, made: Instant::now() }))
        });
        let link = made
            .await
            .ok()?
            .inspect_err(|error: &Error| tracing::warn!(%error, "keeping the old credentials"))
            .ok()?;
        *self.shared.link.write() = link.clone();
        Some(link)
    }
}

fn silent(time: Duration) -> Error {
    Error::new(Reason::Timeout, format!("the API server sent nothing for {} s", time.as_secs())).unsure()
}
