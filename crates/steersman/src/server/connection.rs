use std::{convert::Infallible, pin::pin, time::Duration};

use http_body_util::Full;
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use tokio::{
    net::TcpStream,
    sync::watch,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{either::Either, sync::CancellationToken};

use super::Handler;

/// For the handshake, and again for the first request's headers.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than Go's clients keep an idle connection, so that they are the ones to close it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(100);
/// For the last response to leave, once a connection is closing and no handler runs.
const LINGER: Duration = Duration::from_secs(2);
const MOST_HEADER_BYTES: u32 = 64 << 10;
const MOST_STREAMS: u32 = 250;

/// Counts a request as being handled until it is dropped.
struct Busy(watch::Sender<usize>);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.send_modify(|requests| *requests -= 1);
    }
}

pub(super) async fn serve(
    tcp: TcpStream,
    tls: Option<TlsAcceptor>,
    handler: Handler,
    stop: CancellationToken,
) {
    let _ = tcp.set_nodelay(true);
    let (stream, http2) = match tls {
        None => (Either::Left(tcp), false),
        Some(tls) => match timeout(GREETING_TIMEOUT, tls.accept(tcp)).await {
            Ok(Ok(stream)) => {
                let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                (Either::Right(Box::new(stream)), http2)
            }
            Ok(Err(error)) => return tracing::debug!(%error, "a TLS handshake failed"),
            Err(_) => return,
        },
    };
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(MOST_HEADER_BYTES as usize);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_header_list_size(MOST_HEADER_BYTES)
        .max_concurrent_streams(MOST_STREAMS);
    let builder = if http2 { builder.http2_only() } else { builder.http1_only() };

    let (requests, mut activity) = watch::channel(0);
    let service = service_fn(|request| {
        requests.send_modify(|requests| *requests += 1);
        let (busy, response) = (Busy(requests.clone()), handler(request));
        async move {
            let _busy = busy;
            Ok::<_, Infallible>(response.await.map(Full::new))
        }
    });
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    // One timer bounds slow headers, an idle connection and a client that does not read, in both protocols.
    tokio::select! {
        _ = &mut connection => return,
        () = stop.cancelled() => {}
        () = quiet(&mut activity, GREETING_TIMEOUT, IDLE_TIMEOUT) => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        _ = connection => {}
        () = quiet(&mut activity, LINGER, LINGER) => {}
    }
}

/// Ends when no handler has run for `first` from now, or for `later` after one has.
async fn quiet(activity: &mut watch::Receiver<usize>, first: Duration, later: Duration) {
    let mut patience = first;
    loop {
        let idle = *activity.borrow_and_update() == 0;
        tokio::select! {
            () = sleep(patience), if idle => return,
            _ = activity.changed() => patience = later,
        }
    }
}
