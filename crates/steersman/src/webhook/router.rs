//! From an HTTP request to the webhook at its path, within bounds.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use bytes::Bytes;
use hashbrown::HashMap;
use http::{Method, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Body;
use prometheus_client::metrics::{counter::Counter, gauge::Gauge, histogram::Histogram};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    AnyWebhook, Authenticator, Sort,
    admission::{self, Admitting},
    builder::Admitter,
    converter::{self, Converter},
    review::Trouble,
    stats, token,
};
use crate::{
    client::Client,
    error::{Error, Result, describe},
    server::{self, Response},
    transport::JSON,
};

/// The longest that an API server waits for any webhook.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// Of all the reviews that are being answered.
const MOST_BYTES_AT_ONCE: usize = 2 * converter::MOST_BYTES;

enum Target {
    Admission(Box<Admitting>),
    Conversion(Converter),
    Token(Authenticator, Client),
}

struct Route {
    target: Target,
    latency: Histogram,
    in_flight: Gauge,
    answered: Counter,
}

pub(crate) struct Router {
    routes: HashMap<String, Route>,
    room: Semaphore,
}

/// Also counts the reviews whose caller hangs up.
struct InFlight<'a>(&'a Route, Instant);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.in_flight.dec();
        self.0.latency.observe(self.1.elapsed().as_secs_f64());
    }
}

impl Router {
    /// Runs the webhooks' set-ups.
    pub async fn new(webhooks: Vec<AnyWebhook>, client: &Client) -> Result<Self> {
        let (mut targets, mut conversions) = (Vec::new(), Vec::new());
        for webhook in webhooks {
            match webhook.0 {
                Sort::Admission(admitter) => {
                    let Admitter { rule, handler, setup } = *admitter;
                    let path = rule.path();
                    let state = setup(client.clone()).await.map_err(|error| {
                        Error::config(format!("cannot set up the webhook {path}: {}", describe(&*error)))
                    })?;
                    let admitting = Admitting { rule, handler, state, client: client.clone() };
                    targets.push((path, Target::Admission(Box::new(admitting))));
                }
                Sort::Conversion(versions) => conversions.push(versions),
                Sort::Token(token) => {
                    targets.push((token.path.clone(), Target::Token(token, client.clone())))
                }
            }
        }
        if !conversions.is_empty() {
            targets.push((converter::PATH.to_owned(), Target::Conversion(Converter(conversions.into()))));
        }
        // Alerts on a rate need each series to be there from the start.
        _ = (LazyLock::force(&stats::PANICS), LazyLock::force(&stats::CONVERSION_PANICS));
        let route = |(path, target): (String, Target)| {
            stats::requests(&path, 500);
            let (latency, in_flight) = (stats::latency(&path), stats::in_flight(&path));
            let answered = stats::requests(&path, 200);
            (path, Route { target, latency, in_flight, answered })
        };
        Ok(Self {
            routes: targets.into_iter().map(route).collect(),
            room: Semaphore::new(MOST_BYTES_AT_ONCE),
        })
    }

    pub async fn answer(
        &self,
        request: http::Request<impl Body<Data = Bytes, Error: std::fmt::Display> + Unpin>,
    ) -> Response {
        let Some((path, route)) = self.routes.get_key_value(request.uri().path()) else {
            return server::not_found();
        };
        route.in_flight.inc();
        let _in_flight = InFlight(route, Instant::now());
        let mut held = None;
        let read = async |limit| {
            let slow = |_| Trouble::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to come");
            tokio::time::timeout(BODY_TIMEOUT, self.read(request, limit, &mut held)).await.map_err(slow)?
        };
        let (code, body) = match &route.target {
            Target::Admission(admitting) => admitting.answer(path, read(admission::MOST_BYTES).await).await,
            Target::Conversion(converter) => converter.answer(read(converter::MOST_BYTES).await).await,
            Target::Token(token, client) => token.answer(client, read(token::MOST_BYTES).await).await,
        };
        match code {
            StatusCode::OK => route.answered.inc(),
            _ => stats::requests(path, code.as_u16()).inc(),
        };
        server::respond(code, JSON, body)
    }

    async fn read<'a>(
        &'a self,
        request: http::Request<impl Body<Data = Bytes, Error: std::fmt::Display> + Unpin>,
        limit: usize,
        held: &mut Option<SemaphorePermit<'a>>,
    ) -> Result<Bytes, Trouble> {
        let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = content_type.and_then(|value| value.split(';').next()).unwrap_or_default();
        if request.method() != Method::POST || !media_type.trim().eq_ignore_ascii_case(JSON) {
            return Err(Trouble::bad_request("a review is a POST of application/json"));
        }
        let too_large =
            || Trouble::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the limit is {} MiB", limit >> 20));
        let mut body = request.into_body();
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if announced > limit {
            return Err(too_large());
        }
        // A length that is only announced earns little memory.
        let mut bytes = Vec::with_capacity(announced.min(64 << 10));
        while let Some(frame) = body.frame().await {
            let frame =
                frame.map_err(|error| Trouble::bad_request(format!("cannot read the body: {error}")))?;
            let Some(data) = frame.data_ref() else { continue };
            let length = u32::try_from(data.len()).ok().filter(|_| bytes.len() + data.len() <= limit);
            let permit = self.room.try_acquire_many(length.ok_or_else(too_large)?).map_err(|_| {
                Trouble::new(StatusCode::TOO_MANY_REQUESTS, "too many large reviews are being answered")
            })?;
            match held {
                Some(held) => held.merge(permit),
                None => *held = Some(permit),
            }
            bytes.extend_from_slice(data);
        }
        Ok(bytes.into())
    }
}
