//! A proxy that records requests and injects faults.
//!
//! ```no_run
//! # use steersman_test::{ControlPlane, Proxy, eventually};
//! # async fn test() -> Result<(), Box<dyn std::error::Error>> {
//! let proxy = Proxy::start(ControlPlane::shared().await?.config()).await?;
//! let client = kube::Client::try_from(proxy.config())?;
//! // Start the controller on `client`, then let its cache fall behind.
//! eventually("a Pod watch", async || proxy.open_watches("pods").len() == 1).await?;
//! let stale = proxy.on(|r| r.is_watch() && r.resource() == "pods").hold();
//! eventually("three creates", async || proxy.writes().len() == 3).await?;
//! drop(stale);
//! # Ok(()) }
//! ```

mod exchange;
mod network;
mod request;
mod rule;
mod traffic;

use std::{
    mem,
    net::{Ipv4Addr, TcpListener},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use self::{
    network::{Listener, Terms},
    traffic::Shared,
};
pub use self::{
    request::Request,
    rule::{Matching, Rule},
    traffic::Traffic,
};
use crate::{
    error::{Context, Result},
    pki::Authority,
    port,
};

/// A loopback server, with TLS, HTTP/2 and HTTP/1.1, that forwards to an API server.
///
/// It runs on the Tokio runtime that started it, and closes every connection when dropped. While the
/// server is down, requests are reset. Upgrades, such as exec and port-forward, are not carried.
/// It dereferences to the [`Traffic`] that passes through it.
pub struct Proxy {
    shared: Arc<Port>,
    listener: Mutex<Option<Listener>>,
    port: u16,
    trust: Mutex<Trust>,
}

struct Trust {
    config: kube::Config,
    ca_pem: String,
}

impl Trust {
    fn new(ca: &Authority, port: u16, namespace: &str) -> Result<Self> {
        let mut config = ca.config("https", port)?;
        config.default_namespace = namespace.into();
        Ok(Self { config, ca_pem: ca.pem() })
    }
}

/// What the connections share.
struct Port {
    traffic: Traffic,
    terms: Mutex<Terms>,
    accepted: AtomicUsize,
    connections: TaskTracker,
}

impl std::ops::Deref for Proxy {
    type Target = Traffic;

    fn deref(&self) -> &Traffic {
        &self.shared.traffic
    }
}

impl Proxy {
    /// Starts forwarding with `upstream`'s credentials. If it has none, each request's own
    /// `Authorization` header counts.
    pub async fn start(mut upstream: kube::Config) -> Result<Self> {
        // The client under test must see each reply as the server gave it.
        (upstream.default_retry, upstream.disable_compression) = (false, true);
        let (ca, (socket, port)) = (Authority::new()?, port::listen()?);
        let trust = Trust::new(&ca, port, &upstream.default_namespace)?.into();
        let terms =
            Terms { tls: network::acceptor(&ca)?, cut: Default::default(), silence: Default::default() };
        let shared = Arc::new(Port {
            traffic: Traffic::to(upstream.try_into().cannot("create the proxy's client")?),
            terms: terms.into(),
            accepted: 0.into(),
            connections: TaskTracker::new(),
        });
        let listener = Listener::serve(socket, shared.clone()).cannot("open the proxy's port")?;
        Ok(Self { shared, listener: Some(listener).into(), port, trust })
    }

    /// Client settings for going through the proxy. They hold no credentials.
    pub fn config(&self) -> kube::Config {
        self.trust.lock().config.clone()
    }

    /// The certificate of the authority behind the proxy's own, for a CA file or a webhook's `caBundle`.
    pub fn ca_pem(&self) -> String {
        self.trust.lock().ca_pem.clone()
    }

    /// Serves new connections under a new authority, which earlier copies of the config do not trust.
    pub fn rotate_ca(&self) -> Result<()> {
        let (ca, mut trust) = (Authority::new()?, self.trust.lock());
        self.shared.terms.lock().tls = network::acceptor(&ca)?;
        *trust = Trust::new(&ca, self.port, &trust.config.default_namespace)?;
        Ok(())
    }

    /// How many connections have ever been accepted.
    pub fn connections(&self) -> usize {
        self.shared.accepted.load(Ordering::SeqCst)
    }

    /// How many connections are open, including silenced ones that the client has not given up.
    pub fn open_connections(&self) -> usize {
        self.shared.connections.len()
    }

    /// Closes every connection. New ones work.
    pub fn cut(&self) {
        mem::take(&mut self.shared.terms.lock().cut).cancel();
        self.on(|_| true).cut();
    }

    /// Makes every connection drop all bytes for good, without closing. New ones work.
    ///
    /// Their requests no longer count as open.
    pub fn silence(&self) {
        mem::take(&mut self.shared.terms.lock().silence).cancel();
        self.on(|_| true).cut();
    }

    /// Closes the port, so that new connections are refused. For a full outage, [`cut`](Self::cut) next.
    pub fn refuse(&self) {
        self.listener.lock().take();
    }

    /// Opens the port again after [`refuse`](Self::refuse).
    pub fn accept(&self) -> Result<()> {
        let mut listener = self.listener.lock();
        if listener.is_none() {
            let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port));
            let opened = socket.and_then(|socket| Listener::serve(socket, self.shared.clone()));
            *listener = Some(opened.cannot("reopen the proxy's port")?);
        }
        Ok(())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.refuse();
        // Left in place, so that it also reaches a connection that is being accepted right now.
        self.shared.terms.lock().cut.cancel();
    }
}
