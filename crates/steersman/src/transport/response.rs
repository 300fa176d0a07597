use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, Response, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Frame, SizeHint};
use kube::core::Status;
use steersman_wire::{DecodeOptions, Format, MAX_OBJECT_BYTES, Object};
use tokio::sync::OwnedSemaphorePermit;

use super::carrier::Payload;
use crate::{
    error::{BoxError, Error, Reason, Result, describe},
    metrics::Received,
    object::Resource,
};

/// A response body, which keeps its place among the bounded streams until it is dropped.
pub(crate) struct ResponseBody {
    pub(super) body: Payload,
    pub(super) received: Option<Received>,
    pub(super) _permit: Option<OwnedSemaphorePermit>,
}

impl hyper::body::Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        if let (Poll::Ready(Some(Ok(frame))), Some(received)) = (&polled, &mut self.received) {
            received.add(frame.data_ref().map_or(0, Bytes::len));
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A whole response.
pub(crate) struct Reply {
    pub created: bool,
    format: Format,
    body: Bytes,
}

impl Reply {
    pub(super) async fn read(response: Response<ResponseBody>) -> Result<Self> {
        let (created, format) = (response.status() == 201, format(response.headers()));
        let body = Limited::new(response.into_body(), MAX_OBJECT_BYTES).collect().await;
        Ok(Self { created, format, body: body.map_err(|error| broken(&*error))?.to_bytes() })
    }

    pub fn content(&self) -> Result<steersman_wire::Reply<'_>> {
        Ok(steersman_wire::reply(self.format, &self.body)?)
    }

    /// For replies that were asked for as JSON and are not objects of a watched kind.
    pub fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        // serde's message could quote a token.
        serde_json::from_slice(&self.body).map_err(|error| {
            let (expected, line, column) = (std::any::type_name::<T>(), error.line(), error.column());
            Error::new(Reason::Undecodable, format!("the reply does not fit {expected} at {line}:{column}"))
        })
    }
}

pub(super) fn format(headers: &HeaderMap) -> Format {
    let content_type = headers.get(header::CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    if content_type.starts_with(b"application/vnd.kubernetes.protobuf") {
        Format::Protobuf
    } else {
        Format::Json
    }
}

pub(super) fn broken(cause: &(dyn std::error::Error + 'static)) -> Error {
    Error::new(Reason::Unreachable, format!("the connection to the API server broke: {}", describe(cause)))
        .unsure()
}

pub(crate) fn status(object: Object<'_>) -> Option<Status> {
    object.decode(&DecodeOptions { api_version: "v1", kind: "Status", managed_fields: false }).ok()
}

/// The error that a response other than 2xx stands for.
pub(super) async fn failure(response: Response<ResponseBody>, resource: Option<&Resource>) -> Error {
    let code = response.status();
    let retry_after = response.headers().get(header::RETRY_AFTER).and_then(|v| v.to_str().ok()?.parse().ok());
    let reply = Reply::read(response).await.ok();
    let content = reply.as_ref().and_then(|reply| reply.content().ok()).filter(|content| content.is_status);
    let mut status = content.and_then(|content| status(content.object)).unwrap_or_else(|| {
        // A proxy's page, or the server's plain text for a path that it does not serve.
        let text = reply.iter().flat_map(|reply| reply.body.utf8_chunks()).flat_map(|c| c.valid().chars());
        let text: String = text.take(200).map(|c| if c.is_control() { ' ' } else { c }).collect();
        Status::failure(if text.is_empty() { code.canonical_reason().unwrap_or("") } else { text.trim() }, "")
    });
    status.code = code.as_u16();
    if resource.is_some_and(Resource::is_secret) && matches!(status.code, 400 | 422 | 500) {
        withhold_values(&mut status);
    }
    Error::from_status(status, retry_after.map(Duration::from_secs))
}

/// The server quotes what it refuses, at times the whole object.
fn withhold_values(status: &mut Status) {
    let causes = status.details.iter_mut().flat_map(|details| &mut details.causes);
    let mut problems = Vec::new();
    for cause in causes {
        // These two kinds of message have no value in them.
        if !matches!(cause.reason.as_str(), "FieldValueForbidden" | "FieldValueRequired") {
            cause.message = cause.reason.clone();
        }
        problems.push(format!("{}: {}", cause.field, cause.message));
    }
    problems.push("the server's own message is withheld, as it may quote the Secret".to_owned());
    status.message = problems.join("; ");
}

/// Logs the server's `Warning: 299 - "text"` headers, such as those about deprecated versions.
pub(super) fn log_warnings(headers: &HeaderMap) {
    for value in headers.get_all(header::WARNING) {
        let value = String::from_utf8_lossy(value.as_bytes());
        if let Some((_, quoted)) = value.strip_prefix("299 ").and_then(|rest| rest.split_once('"')) {
            let warning = quoted.strip_suffix('"').unwrap_or(quoted).replace("\\\"", "\"");
            tracing::warn!(warning, "the API server warns");
        }
    }
}
