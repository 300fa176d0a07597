//! A request for a resource, taken apart.

use std::{collections::HashMap, str::FromStr, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, header};
use parking_lot::Mutex;
use serde_json::Value;
use steersman_wire::{DecodeOptions, Format};

use crate::{
    User,
    resource::Resource,
    selector::Selector,
    server::Server,
    status::{Failure, Result, unsupported},
    store::{self, Object},
};

const MOST_WARNINGS: usize = 100;

#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) server: Arc<Server>,
    pub(crate) user: Arc<User>,
    pub(crate) resource: Arc<Resource>,
    /// These three are empty where the path has none.
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) subresource: String,
    pub(crate) query: HashMap<String, String>,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) warnings: Arc<Mutex<Vec<String>>>,
}

impl Call {
    pub(crate) fn param(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.query.get(name).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub(crate) fn number<N: FromStr>(&self, name: &str) -> Result<Option<N>> {
        let text = Some(self.param(name)).filter(|text| !text.is_empty());
        let refusal =
            |_| Failure::bad_request(format_args!("{name} is not a valid number: {:?}", self.param(name)));
        text.map(|text| text.parse().map_err(refusal)).transpose()
    }

    pub(crate) fn header(&self, name: HeaderName) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub(crate) fn content_type(&self) -> &str {
        self.header(header::CONTENT_TYPE).split(';').next().unwrap_or_default().trim()
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.query.contains_key("dryRun")
    }

    /// `kind` is that of the options, such as `CreateOptions`.
    pub(crate) fn check_options(&self, kind: &str) -> Result<()> {
        for (name, allowed) in
            [("dryRun", &["All"][..]), ("fieldValidation", &["", "Ignore", "Strict", "Warn"])]
        {
            if let Some(value) = self.query.get(name).filter(|value| !allowed.contains(&value.as_str())) {
                return Err(Failure::invalid_options(kind, unsupported(name, value, allowed)));
            }
        }
        Ok(())
    }

    pub(crate) fn selector(&self) -> Result<Selector> {
        Selector::parse(self.param("labelSelector"), self.param("fieldSelector"), &self.resource)
    }

    pub(crate) fn key(&self) -> String {
        store::key(&self.namespace, &self.name)
    }

    pub(crate) fn stored(&self) -> Option<Object> {
        self.server.state.lock().store.get(&self.resource.table, &self.key()).cloned()
    }

    pub(crate) fn not_found(&self) -> Failure {
        Failure::not_found(&self.resource, &self.name)
    }

    pub(crate) fn conflict(&self, why: impl std::fmt::Display) -> Failure {
        Failure::conflict(&self.resource, &self.name, why)
    }

    pub(crate) fn warn(&self, warning: String) {
        let mut warnings = self.warnings.lock();
        if warnings.len() < MOST_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// The body as an object. Go clients send the built-in kinds as protobuf.
    pub(crate) fn document(&self) -> Result<Value> {
        let document = match self.content_type() {
            "" | "application/json" => serde_json::from_slice(&self.body).map_err(Failure::bad_request)?,
            "application/yaml" | "application/apply-patch+yaml" => serde_json::from_slice(&self.body)
                .or_else(|_| serde_saphyr::from_slice::<Value>(&self.body))
                .map_err(|error| Failure::bad_request(format_args!("error decoding YAML: {error}")))?,
            "application/vnd.kubernetes.protobuf" if self.resource.custom.is_none() => {
                let (api_version, kind) = (&self.resource.api_version, &self.resource.kind);
                let options = DecodeOptions { api_version, kind, managed_fields: true };
                let reply = steersman_wire::reply(Format::Protobuf, &self.body)
                    .map_err(|error| Failure::unmodelled(format_args!("this protobuf body: {error}")))?;
                reply.object.decode(&options).map_err(Failure::bad_request)?
            }
            _ => return Err(unknown_format("application/json, application/yaml")),
        };
        Some(document)
            .filter(Value::is_object)
            .ok_or_else(|| Failure::bad_request("the body is not an object"))
    }
}

pub(crate) fn unknown_format(accepted: &str) -> Failure {
    let message = format!(
        "the body of the request was in an unknown format - accepted media types include: {accepted}"
    );
    Failure::new(415, "UnsupportedMediaType", message)
}
