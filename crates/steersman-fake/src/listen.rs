//! Serving HTTPS on a loopback port.

use std::{fmt, io, net::Ipv4Addr, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::TlsAcceptor;

use crate::{FakeService, User, server::Server, webhook::provider};

const MOST_CONNECTIONS: usize = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A loopback port that serves a [`FakeServer`](crate::FakeServer). Dropping it closes every connection.
pub struct Endpoint {
    url: http::Uri,
    certificate: rcgen::Certificate,
    token: String,
    server: Arc<Server>,
    _task: JoinSet<()>,
}

impl Endpoint {
    pub(crate) async fn open(service: FakeService) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("https://{}", listener.local_addr()?).parse().map_err(io::Error::other)?;
        let names = ["127.0.0.1".into(), "localhost".into()];
        let identity = rcgen::generate_simple_self_signed(names).map_err(io::Error::other)?;
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let mut tls = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|tls| {
                tls.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key.into())
            })
            .map_err(io::Error::other)?;
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let server = service.server.clone();
        let token = server.state.lock().issue_token(User::admin(), None)?;
        let mut task = JoinSet::new();
        task.spawn(accept(listener, Arc::new(tls).into(), service));
        Ok(Self { url, certificate: identity.cert, token, server, _task: task })
    }

    /// Settings for a client with an administrator's token.
    pub fn config(&self) -> kube::Config {
        self.with_token(self.token.clone())
    }

    /// Settings for a client with a new token of `user`, to whom RBAC applies.
    pub fn user(&self, user: User) -> kube::Config {
        // A system that gave random bytes for the first token does not stop; if it did, the client would get 401.
        self.with_token(self.server.state.lock().issue_token(user, None).unwrap_or_default())
    }

    /// The text of a kubeconfig file for kubectl and helm. It holds the administrator's token.
    pub fn kubeconfig(&self) -> String {
        let name = "steersman-fake";
        let cluster = json!({
            "server": self.url.to_string().trim_end_matches('/'),
            "certificate-authority-data": BASE64_STANDARD.encode(self.certificate.pem()),
        });
        let file = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": self.token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        });
        format!("{file:#}\n")
    }

    fn with_token(&self, token: String) -> kube::Config {
        let mut config = kube::Config::new(self.url.clone());
        config.root_cert = Some(vec![self.certificate.der().to_vec()]);
        config.auth_info.token = Some(token.into());
        config
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("url", &self.url).finish_non_exhaustive()
    }
}

async fn accept(listener: TcpListener, tls: TlsAcceptor, service: FakeService) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => accepted,
            Some(_) = connections.join_next() => continue,
        };
        let Ok((socket, _)) = accepted else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let (handshake, service) = (tls.accept(socket), TowerToHyperService::new(service.clone()));
        connections.spawn(async move {
            if let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await {
                let http = auto::Builder::new(TokioExecutor::new());
                let _ = http.serve_connection(TokioIo::new(stream), service).await;
            }
        });
    }
}
