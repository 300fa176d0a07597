//! Carrying one request to the server and its reply back, through the rules.

use std::{
    io,
    sync::{Arc, atomic::Ordering},
};

use bytes::{Bytes, BytesMut};
use http::{HeaderValue, Response, header, request::Parts};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    Request, Shared,
    rule::{Active, Fault},
};

type Body = UnsyncBoxBody<Bytes, io::Error>;

pub(super) struct Exchange {
    pub(super) record: Mutex<Request>,
    pub(super) closed: CancellationToken,
}

impl Exchange {
    pub(super) fn snapshot(&self) -> Request {
        self.record.lock().clone()
    }
}

/// Keeps an exchange listed as open, however its handling ends.
struct Open {
    shared: Arc<Shared>,
    exchange: Arc<Exchange>,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.shared.close(&self.exchange);
    }
}

/// An error makes hyper reset the stream or connection.
pub(super) async fn handle(
    shared: Arc<Shared>,
    connection: usize,
    request: http::Request<impl http_body::Body<Error: Into<steersman::BoxError>>>,
) -> io::Result<Response<Body>> {
    let (parts, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let id = shared.requests.fetch_add(1, Ordering::SeqCst);
    let record = Mutex::new(Request::new(id, connection, &parts, body.clone()));
    let exchange = Arc::new(Exchange { record, closed: CancellationToken::new() });
    shared.open.lock().insert(id, exchange.clone());
    shared.history.lock().push(exchange.clone());
    unless_cut(&exchange.closed.clone(), Open { shared, exchange }.answer(parts, body)).await
}

async fn unless_cut<T>(
    closed: &CancellationToken,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::select! {
        biased;
        () = closed.cancelled() => Err(io::ErrorKind::ConnectionAborted.into()),
        result = work => result,
    }
}

impl Open {
    /// The rules of one sort that apply. Each is claimed only when the iterator reaches it.
    fn rules(&self, sort: fn(&Fault) -> bool) -> impl Iterator<Item = Arc<Active>> + use<> {
        let (rules, request) = (self.shared.rules.lock().clone(), self.exchange.snapshot());
        rules.into_iter().filter(move |rule| sort(&rule.fault) && rule.claims(&request))
    }

    fn rewrites(&self) -> impl Iterator<Item = Arc<Active>> {
        self.rules(|fault| matches!(fault, Fault::Rewrite(_)))
    }

    async fn answer(self, parts: Parts, body: Bytes) -> io::Result<Response<Body>> {
        for rule in self.rules(|fault| matches!(fault, Fault::Delay(_))) {
            rule.pause().await;
        }
        let rule = self.rules(|fault| matches!(fault, Fault::Respond { .. } | Fault::LoseReply)).next();
        let fault = rule.as_ref().map(|rule| &rule.fault);
        let response = match fault {
            Some(Fault::Respond { status, headers, body }) => canned(*status, headers, body)?,
            _ => self.forward(parts, body).await?,
        };
        self.exchange.record.lock().status = Some(response.status().as_u16());
        if let Some(Fault::LoseReply) = fault {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let json = response
            .headers()
            .get(header::CONTENT_TYPE)
            .is_some_and(|t| t.as_bytes().starts_with(b"application/json"));
        let watch = self.exchange.record.lock().is_watch();
        let unit = match (watch, json) {
            (false, _) => Unit::Whole,
            (true, true) => Unit::Lines,
            (true, false) => Unit::Chunk,
        };
        Ok(response.map(|source| {
            Relay { open: self, source: Some(source), unit, pending: BytesMut::new() }.into_body()
        }))
    }

    async fn forward(&self, parts: Parts, body: Bytes) -> io::Result<Response<Body>> {
        let target = parts.uri.path_and_query().map_or("/", |target| target.as_str());
        let request = http::Request::builder().method(&parts.method).uri(target).body(Vec::from(body).into());
        let mut request = request.map_err(io::Error::other)?;
        *request.headers_mut() = parts.headers;
        strip_hop_headers(request.headers_mut());
        if self.rewrites().next().is_some() {
            request.headers_mut().remove(header::ACCEPT_ENCODING);
        }
        let mut response = self.shared.upstream.send(request).await.map_err(io::Error::other)?;
        strip_hop_headers(response.headers_mut());
        Ok(response.map(|body| body.map_err(io::Error::other).boxed_unsync()))
    }
}

/// The length goes too, since a rule may change it after the headers have been sent.
fn strip_hop_headers(headers: &mut http::HeaderMap) {
    for name in [header::HOST, header::CONNECTION, header::TRANSFER_ENCODING, header::CONTENT_LENGTH] {
        headers.remove(name);
    }
}

fn canned(status: u16, headers: &[(String, String)], body: &Bytes) -> io::Result<Response<Body>> {
    let builder =
        headers.iter().fold(Response::builder().status(status), |b, (name, value)| b.header(name, value));
    let body = Full::new(body.clone()).map_err(io::Error::other).boxed_unsync();
    let mut response = builder.body(body).map_err(io::Error::other)?;
    response
        .headers_mut()
        .entry(header::CONTENT_TYPE)
        .or_insert(HeaderValue::from_static("application/json"));
    Ok(response)
}

/// How much of a body a rewrite sees at once.
enum Unit {
    Whole,
    Lines,
    Chunk,
}

/// A reply's body on its way to the client. Rules are consulted for every chunk.
struct Relay {
    open: Open,
    source: Option<Body>,
    unit: Unit,
    pending: BytesMut,
}

impl Relay {
    fn into_body(self) -> Body {
        let frames = futures::stream::try_unfold(self, |mut relay| async move {
            let chunk = unless_cut(&relay.open.exchange.closed.clone(), relay.next()).await?;
            Ok(chunk.map(|chunk| (Frame::data(chunk), relay)))
        });
        StreamBody::new(frames).boxed_unsync()
    }

    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        while let Some(source) = &mut self.source {
            let frame = source.frame().await;
            for rule in self.open.rules(|fault| matches!(fault, Fault::Throttle(_))) {
                rule.pause().await;
            }
            match frame.transpose()? {
                Some(frame) => self.pending.extend(frame.into_data().ok()),
                None => self.source = None,
            }
            let chunk = self.take_ready();
            if !chunk.is_empty() {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }

    fn take_ready(&mut self) -> Bytes {
        let rewrites: Vec<_> = self.open.rewrites().collect();
        let ready = match self.unit {
            _ if rewrites.is_empty() || self.source.is_none() => self.pending.len(),
            Unit::Whole => 0,
            Unit::Lines => self.pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1),
            Unit::Chunk => self.pending.len(),
        };
        rewrites.iter().fold(self.pending.split_to(ready).freeze(), |chunk, rule| match &rule.fault {
            Fault::Rewrite(rewrite) if ready > 0 => rewrite(chunk),
            _ => chunk,
        })
    }
}
