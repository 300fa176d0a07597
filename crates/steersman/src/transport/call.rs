use std::{fmt::Write, sync::Arc};

use bytes::Bytes;
use http::{Method, Request, header};
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Lane;
use crate::{
    error::{Error, Result},
    object::{Detail, Filter, Resource},
};

pub(crate) const JSON: &str = "application/json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A request to the API server, which can be sent more than once.
#[derive(Clone)]
pub(crate) struct Call {
    pub method: Method,
    url: String,
    accept: &'static str,
    body: Option<(&'static str, Bytes)>,
    pub lane: Lane,
    pub gzip: bool,
    pub resource: Option<Arc<Resource>>,
}

impl Call {
    pub fn get(path: impl Into<String>) -> Self {
        let (method, url) = (Method::GET, path.into());
        Self { method, url, accept: JSON, body: None, lane: Lane::Requests, gzip: false, resource: None }
    }

    /// A call on a collection. [`Self::segment`] goes on to an object, and then to a subresource.
    pub fn to(method: Method, resource: &Arc<Resource>, namespace: Option<&str>) -> Self {
        let mut call =
            Self { method, resource: Some(resource.clone()), ..Self::get(group_path(&resource.api_version)) };
        if let Some(namespace) = namespace.filter(|_| resource.namespaced) {
            call = call.segment("namespaces").segment(namespace);
        }
        call.segment(&resource.plural)
    }

    /// A call on the objects that a filter selects.
    pub fn selecting(method: Method, resource: &Arc<Resource>, filter: &Filter) -> Self {
        let call = Self::to(method, resource, filter.namespace.as_deref());
        filter.params().iter().fold(call, |call, (name, value)| call.param(name, value))
    }

    pub(super) fn path(&self) -> &str {
        self.url.split('?').next().unwrap_or_default()
    }

    pub fn segment(mut self, text: &str) -> Self {
        let _ = write!(self.url, "/{}", utf8_percent_encode(text, ESCAPED));
        self
    }

    /// Adds a query parameter, unless it is empty.
    pub fn param(mut self, name: &str, value: &str) -> Self {
        if !value.is_empty() {
            let separator = if self.url.contains('?') { '&' } else { '?' };
            let _ = write!(self.url, "{separator}{name}={}", utf8_percent_encode(value, ESCAPED));
        }
        self
    }

    pub fn body(mut self, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        self.body = Some((content_type, body.into()));
        self
    }

    /// Asks for the cheapest form that has this detail. `list` is for lists, but not for watches.
    pub fn accepting(mut self, detail: &Detail, list: bool) -> Self {
        macro_rules! metadata {
            ($($format:literal)+ as $kind:literal) => {
                concat!($("application/", $format, ";as=", $kind, ";g=meta.k8s.io;v=v1,",)+ "application/json")
            };
        }
        let protobuf = self.resource.as_ref().is_some_and(|resource| resource.speaks_protobuf());
        self.accept = match (*detail == Detail::Metadata, list, protobuf) {
            (false, _, false) => JSON,
            (false, _, true) => "application/vnd.kubernetes.protobuf,application/json",
            (true, false, false) => metadata!("json" as "PartialObjectMetadata"),
            (true, false, true) => metadata!("vnd.kubernetes.protobuf" "json" as "PartialObjectMetadata"),
            (true, true, false) => metadata!("json" as "PartialObjectMetadataList"),
            (true, true, true) => metadata!("vnd.kubernetes.protobuf" "json" as "PartialObjectMetadataList"),
        };
        self
    }

    pub(super) fn request(&self) -> Result<Request<Body>> {
        let mut request =
            Request::builder().method(&self.method).uri(&self.url).header(header::ACCEPT, self.accept);
        if self.gzip {
            request = request.header(header::ACCEPT_ENCODING, "gzip");
        }
        let request = match &self.body {
            Some((content_type, body)) => {
                request.header(header::CONTENT_TYPE, *content_type).body(body.clone().into())
            }
            None => request.body(Body::empty()),
        };
        request.map_err(|error| Error::usage(format!("the request cannot be sent: {error}")))
    }
}

/// The path under which a group version is served.
pub(super) fn group_path(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}
