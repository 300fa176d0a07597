//! Answering a ConversionReview.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use super::{
    conversion::{Head, Versions},
    review::{self, Answer, Review, Trouble},
    stats,
};
use crate::{
    error::{BoxError, describe},
    object::{Gvk, Key},
};

pub(super) const PATH: &str = "/convert";
/// A whole list comes in one review.
pub(super) const MOST_BYTES: usize = 256 << 20;
/// The API server waits no longer.
const TIMEOUT: Duration = Duration::from_secs(30);
const VERSIONS: [&str; 2] = ["apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1"];

#[derive(Deserialize)]
struct Request<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    #[serde(borrow)]
    objects: Vec<&'a RawValue>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    result: Value,
    converted_objects: Vec<Box<RawValue>>,
}

/// The conversions of all kinds, which share one path.
#[derive(Clone)]
pub(super) struct Converter(pub Arc<[Versions]>);

impl Converter {
    pub async fn answer(&self, body: Result<Bytes, Trouble>) -> Answer {
        let converter = self.clone();
        // A long list would hold up every other task of its thread.
        let answer = tokio::task::spawn_blocking(move || converter.review(&body?)).await;
        answer.unwrap_or_else(|_| Err(Trouble::internal("the webhook is stopping"))).unwrap_or_else(
            |trouble| {
                trouble.log(PATH);
                trouble.bare()
            },
        )
    }

    fn review(&self, body: &[u8]) -> Result<Answer, Trouble> {
        let Review::<Request<'_>> { api_version, request } = review::parse(body)?;
        let version = review::version(&VERSIONS, &api_version)?;
        let deadline = Instant::now() + TIMEOUT;
        let convert = |object: &&RawValue| match Instant::now() < deadline {
            true => self.convert(object.get().as_bytes(), &request.desired),
            false => Err(format!("converting took longer than {TIMEOUT:?}")),
        };
        let (result, converted_objects) = match request.objects.iter().map(convert).collect() {
            Ok(objects) => (json!({"status": "Success"}), objects),
            Err(message) => {
                tracing::warn!(webhook = PATH, error = message, "a conversion failed");
                (json!({"status": "Failure", "message": message}), Vec::new())
            }
        };
        let response = Response { uid: request.uid, result, converted_objects };
        Ok(review::answer(StatusCode::OK, version, "ConversionReview", "response", &response))
    }

    fn convert(&self, text: &[u8], desired: &str) -> Result<Box<RawValue>, String> {
        let head: Head = serde_json::from_slice(text).map_err(|_| "an item is not a Kubernetes object")?;
        let from = head.gvk().map_err(|error| error.to_string())?;
        let convert = || -> Result<_, BoxError> {
            let versions = self.0.iter().find(|versions| versions.hub.gvk.same_kind(&from));
            let versions = versions.ok_or("no conversion is declared for its kind")?;
            Ok(to_raw_value(&versions.convert(text, &from, &Gvk::new(desired, from.kind())?)?)?)
        };
        let converted = catch_unwind(AssertUnwindSafe(convert)).unwrap_or_else(|payload| {
            stats::CONVERSION_PANICS.inc();
            Err(Trouble::panicked(&*payload).message.into())
        });
        converted.map_err(|error| {
            let key = Key::new(&head.metadata.namespace, &head.metadata.name);
            format!("cannot convert {from} {key} to {desired}: {}", describe(&*error))
        })
    }
}
