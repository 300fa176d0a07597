//! The proxy's port, its TLS, and faults below HTTP.

use std::{
    future::poll_fn,
    io,
    sync::{Arc, atomic::Ordering},
    task::Poll,
};

use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Port, exchange};
use crate::{
    error::{Context, Result},
    pki::Authority,
};

/// kube-apiserver's limit, so that a client that stalls there stalls here.
const MAX_STREAMS: u32 = 100;

/// What a new connection is given. Cancelling and replacing a token reaches only the existing ones.
#[derive(Clone)]
pub(super) struct Terms {
    pub(super) tls: TlsAcceptor,
    pub(super) cut: CancellationToken,
    pub(super) silence: CancellationToken,
}

pub(super) fn acceptor(ca: &Authority) -> Result<TlsAcceptor> {
    let (action, identity) = ("set up the proxy's TLS", ca.server()?);
    let certificate = CertificateDer::from_pem_slice(identity.certificate.as_bytes()).cannot(action)?;
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).cannot(action)?;
    #[allow(deprecated, reason = "picks the provider as kube's client does")]
    let builder = rustls::ServerConfig::builder().with_no_client_auth();
    let mut config = builder.with_single_cert(vec![certificate], key).cannot(action)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// An open port. Dropping it closes the port at once, without waiting for its task to notice.
pub(super) struct Listener {
    socket: Arc<Mutex<Option<TcpListener>>>,
    _task: AbortOnDropHandle<()>,
}

impl Listener {
    pub(super) fn serve(socket: std::net::TcpListener, shared: Arc<Port>) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let socket = Arc::new(Mutex::new(Some(TcpListener::from_std(socket)?)));
        let listening = socket.clone();
        let task = tokio::spawn(async move {
            loop {
                let accept =
                    poll_fn(|cx| listening.lock().as_ref().map_or(Poll::Pending, |l| l.poll_accept(cx)));
                if let Ok((stream, _)) = accept.await {
                    let terms = shared.terms.lock().clone();
                    shared.connections.spawn(connection(stream, shared.clone(), terms));
                }
            }
        });
        Ok(Self { socket, _task: AbortOnDropHandle::new(task) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.socket.lock().take();
    }
}

async fn connection(stream: TcpStream, shared: Arc<Port>, terms: Terms) -> io::Result<()> {
    let id = shared.accepted.fetch_add(1, Ordering::SeqCst);
    stream.set_nodelay(true)?;
    // A second handle keeps the socket open, without a FIN, once the HTTP server's is dropped.
    let stream = stream.into_std()?;
    let spare = stream.try_clone()?;
    let serve = async {
        let tls = terms.tls.accept(TcpStream::from_std(stream)?).await?;
        let service = service_fn(|request| exchange::handle(shared.traffic.shared.clone(), id, request));
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http2().max_concurrent_streams(MAX_STREAMS);
        server.serve_connection(TokioIo::new(tls), service).await.map_err(io::Error::other)
    };
    tokio::select! {
        biased;
        () = terms.cut.cancelled() => return Ok(()),
        () = terms.silence.cancelled() => {}
        result = serve => return result,
    }
    let (mut spare, mut sink) = (TcpStream::from_std(spare)?, tokio::io::sink());
    terms.cut.run_until_cancelled(tokio::io::copy(&mut spare, &mut sink)).await;
    Ok(())
}
