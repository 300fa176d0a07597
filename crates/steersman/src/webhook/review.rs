//! What the three kinds of review share: the envelope, and failures that are no verdict.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use http::StatusCode;
use kube::core::Status;
use serde::{Deserialize, Serialize};

use super::stats;
use crate::error::describe_panic;

/// An HTTP status and a JSON body.
pub(super) type Answer = (StatusCode, Vec<u8>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Review<R> {
    pub api_version: String,
    pub request: R,
}

/// Why a review could not be judged.
pub(super) struct Trouble {
    pub code: StatusCode,
    pub message: String,
}

impl Trouble {
    pub fn new(code: StatusCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    /// The panic's text may quote the object, so it goes to the log and not to the sender.
    pub fn panicked(payload: &(dyn std::any::Any + Send)) -> Self {
        tracing::error!(panic = describe_panic(payload), "a webhook panicked");
        Self::internal("the webhook panicked; its log says why")
    }

    pub fn log(&self, path: &str) {
        tracing::warn!(webhook = path, code = self.code.as_u16(), error = self.message, "a review failed");
    }

    pub fn status(&self) -> Status {
        let reason = match self.code.as_u16() {
            413 => "RequestEntityTooLarge",
            429 => "TooManyRequests",
            408 | 504 => "Timeout",
            400..500 => "BadRequest",
            _ => "InternalError",
        };
        Status::failure(&self.message, reason).with_code(self.code.as_u16())
    }

    /// For a caller that is owed no review.
    pub fn bare(&self) -> Answer {
        (self.code, serde_json::to_vec(&self.status()).unwrap_or_default())
    }
}

pub(super) fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Trouble> {
    serde_json::from_slice(body).map_err(|error| {
        // serde quotes values, and one of them may be a token.
        let text = error.to_string();
        let harmless = !error.is_data() || text.starts_with("missing field");
        let problem = if harmless { text } else { format!("a wrong value at column {}", error.column()) };
        Trouble::bad_request(format!("the body is not a review: {problem}"))
    })
}

/// The version to answer in, which is that of the question.
pub(super) fn version(known: &[&'static str], asked: &str) -> Result<&'static str, Trouble> {
    let found = known.iter().copied().find(|version| *version == asked);
    found
        .ok_or_else(|| Trouble::bad_request(format!("the review's apiVersion is not {}", known.join(" or "))))
}

/// A review whose one other member is `field`.
pub(super) fn answer(
    code: StatusCode,
    version: &'static str,
    kind: &'static str,
    field: &'static str,
    content: &impl Serialize,
) -> Answer {
    let mut body = format!(r#"{{"apiVersion":"{version}","kind":"{kind}","{field}":"#).into_bytes();
    if let Err(error) = serde_json::to_writer(&mut body, content) {
        return Trouble::internal(format!("cannot write the answer: {error}")).bare();
    }
    body.push(b'}');
    (code, body)
}

/// Runs a user's handler, which may panic or never end.
pub(super) async fn guard<T>(limit: Duration, handling: impl Future<Output = T>) -> Result<T, Trouble> {
    let late =
        |_| Trouble::new(StatusCode::GATEWAY_TIMEOUT, format!("the webhook took longer than {limit:?}"));
    let outcome = tokio::time::timeout(limit, AssertUnwindSafe(handling).catch_unwind()).await;
    outcome.map_err(late)?.map_err(|payload| {
        stats::PANICS.inc();
        Trouble::panicked(&*payload)
    })
}
