//! Answering an AdmissionReview.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::future::BoxFuture;
use http::StatusCode;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::core::{
    Status,
    response::{StatusCause, StatusDetails},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use steersman_wire::DecodeError;
use tracing::Instrument;

use super::{
    Operation,
    builder::Rule,
    context::{AnyState, Call, Remarks},
    patch,
    review::{self, Answer, Review, Trouble},
    stats,
};
use crate::{
    client::Client,
    error::{BoxError, Reason, describe},
};

/// Room for a new and an old object of 3 MiB each.
pub(super) const MOST_BYTES: usize = 7 << 20;
const VERSIONS: [&str; 2] = ["admission.k8s.io/v1", "admission.k8s.io/v1beta1"];

type Handling = BoxFuture<'static, Result<Option<Edit>, Refusal>>;
pub(super) type Handler = Box<dyn Fn(Arc<Call>) -> Result<Handling, Refusal> + Send + Sync>;

/// An object as its view showed it before and after a defaulter.
pub(super) struct Edit {
    pub before: Vec<u8>,
    pub after: Vec<u8>,
}

pub(super) enum Refusal {
    /// The handler's verdict.
    Denied(String),
    /// No verdict was reached.
    Failed(Trouble),
}

impl Refusal {
    pub fn of(error: BoxError) -> Self {
        match Reason::of(&*error) {
            None | Some(Reason::Terminal) => Self::Denied(describe(&*error)),
            // Passed on, the 404 or 409 of another object would be taken to be about the sender's.
            Some(_) => Self::Failed(Trouble::internal(describe(&*error))),
        }
    }
}

impl From<DecodeError> for Refusal {
    fn from(error: DecodeError) -> Self {
        Self::Failed(Trouble::bad_request(format!("cannot read the object: {error}")))
    }
}

impl From<serde_json::Error> for Refusal {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(Trouble::internal(format!("cannot write the object as JSON: {error}")))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    uid: String,
    operation: Operation,
    #[serde(default)]
    name: String,
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    user_info: UserInfo,
    dry_run: Option<bool>,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
    #[serde(borrow)]
    options: Option<&'a RawValue>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    audit_annotations: BTreeMap<String, String>,
}

/// A webhook that has its state.
pub(super) struct Admitting {
    pub rule: Rule,
    pub handler: Handler,
    pub state: AnyState,
    pub client: Client,
}

impl Admitting {
    pub async fn answer(&self, path: &str, body: Result<Bytes, Trouble>) -> Answer {
        let (mut version, mut response) = (VERSIONS[0], Response::default());
        let decide = async {
            let body = body?;
            let Review::<Request<'_>> { api_version, mut request } = review::parse(&body)?;
            response.uid = std::mem::take(&mut request.uid);
            version = review::version(&VERSIONS, &api_version)?;
            if self.rule.operations.contains(&request.operation) {
                let call = Arc::new(self.call(&body, request)?);
                let span = tracing::info_span!(
                    "admission",
                    webhook = path,
                    namespace = call.namespace,
                    name = call.name,
                    user = call.user.username,
                    requestID = response.uid,
                );
                self.judge(call, &mut response).instrument(span).await?;
            }
            Ok::<_, Trouble>(())
        };
        let mut code = StatusCode::OK;
        if let Err(trouble) = decide.await {
            trouble.log(path);
            // The server applies its failure policy only to calls that fail as HTTP.
            code = if self.rule.ignore_failures { trouble.code } else { code };
            response.status = Some(trouble.status());
        }
        response.allowed = response.status.is_none();
        response.status.iter().for_each(|status| _ = stats::refusals(path, status.code).inc());
        review::answer(code, version, "AdmissionReview", "response", &response)
    }

    fn call(&self, body: &Bytes, request: Request<'_>) -> Result<Call, Trouble> {
        let keep = |raw: Option<&RawValue>| raw.map(|raw| body.slice_ref(raw.get().as_bytes()));
        let object = if request.operation == Operation::Delete { request.old_object } else { request.object };
        let dry_run = request.dry_run.unwrap_or_default();
        Ok(Call {
            operation: request.operation,
            name: request.name,
            namespace: request.namespace,
            user: request.user_info,
            dry_run,
            object: keep(object).ok_or_else(|| Trouble::bad_request("the review has no object"))?,
            old: keep(request.old_object),
            options: keep(request.options),
            managed_fields: self.rule.kind.options().managed_fields,
            client: if dry_run { self.client.dry_run() } else { self.client.clone() },
            state: self.state.clone(),
            remarks: Default::default(),
        })
    }

    async fn judge(&self, call: Arc<Call>, response: &mut Response) -> Result<(), Trouble> {
        let handling = async { (self.handler)(call.clone())?.await };
        let outcome = review::guard(self.rule.timeout * 9 / 10, handling).await;
        let Remarks { warnings, audit, invalid, denial } = std::mem::take(&mut *call.remarks.lock());
        (response.warnings, response.audit_annotations) = (warnings, audit);
        // A refusal stands even if the handler failed afterwards.
        response.status = denial.or_else(|| self.invalid(&call.name, invalid));
        match outcome.unwrap_or_else(|trouble| Err(Refusal::Failed(trouble))) {
            _ if response.status.is_some() => {}
            Err(Refusal::Failed(trouble)) => return Err(trouble),
            Err(Refusal::Denied(why)) => {
                response.status = Some(Status::failure(&why, "Forbidden").with_code(403));
            }
            Ok(Some(Edit { before, after })) if before != after => {
                let failed = |error| Trouble::internal(format!("cannot work out the patch: {error}"));
                let steps = patch::for_change(&call.object, &before, &after).map_err(failed)?;
                if !steps.is_empty() {
                    response.patch =
                        Some(BASE64_STANDARD.encode(serde_json::to_vec(&steps).map_err(failed)?));
                    response.patch_type = Some("JSONPatch");
                }
            }
            Ok(_) => {}
        }
        Ok(())
    }

    /// In the form of the server's own validation errors, which `kubectl` lists by field.
    fn invalid(&self, name: &str, problems: Vec<(String, String)>) -> Option<Status> {
        if problems.is_empty() {
            return None;
        }
        let gvk = &self.rule.kind.gvk;
        let all: Vec<_> = problems.iter().map(|(path, problem)| format!("{path}: {problem}")).collect();
        let message = format!("{} {name:?} is invalid: {}", gvk.kind(), all.join("; "));
        let cause = |(field, message)| StatusCause { reason: "FieldValueInvalid".into(), message, field };
        let details = StatusDetails {
            name: name.to_owned(),
            group: gvk.group().to_owned(),
            kind: gvk.kind().to_owned(),
            uid: String::new(),
            causes: problems.into_iter().map(cause).collect(),
            retry_after_seconds: 0,
        };
        Some(Status::failure(&message, "Invalid").with_code(422).with_details(details))
    }
}
