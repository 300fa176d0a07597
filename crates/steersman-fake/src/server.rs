//! From an HTTP request to the code that answers it.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use futures::{TryFutureExt, future::BoxFuture};
use http::{HeaderValue, Method, Request, Response, StatusCode, header, request::Parts};
use http_body_util::{BodyExt, Collected, Full, LengthLimitError, Limited, combinators::UnsyncBoxBody};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tower::BoxError;

use crate::{
    Body, User,
    call::Call,
    discovery,
    resource::{NAMESPACED, REVIEW, is_left_out},
    state::State,
    status::{Failure, Result},
    view::View,
    webhook::Route,
};

/// The real server's limit.
const MOST_BODY_BYTES: usize = 3 << 20;

pub(crate) type AnyBody = UnsyncBoxBody<Bytes, BoxError>;

pub(crate) struct Server {
    pub(crate) state: Mutex<State>,
    /// Webhooks that are called in process, by the start of their URL.
    pub(crate) routes: Mutex<BTreeMap<String, Route>>,
}

impl Server {
    pub(crate) fn new() -> Self {
        Self { state: Mutex::new(State::new()), routes: Mutex::default() }
    }

    pub(crate) async fn respond(
        self: Arc<Self>,
        request: Request<AnyBody>,
        user: Option<Arc<User>>,
    ) -> Response<Body> {
        self.route(request, user).await.unwrap_or_else(refuse)
    }

    async fn route(
        self: Arc<Self>,
        request: Request<AnyBody>,
        user: Option<Arc<User>>,
    ) -> Result<Response<Body>> {
        let (request, body) = request.into_parts();
        let user = self.state.lock().authenticate(&request.headers, user)?;
        let body = read_body(body, MOST_BODY_BYTES).await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                let message = format!("Request entity too large: limit is {MOST_BODY_BYTES}");
                Failure::new(413, "RequestEntityTooLarge", message)
            } else {
                Failure::bad_request(error)
            }
        })?;
        let segments = request.uri.path().split('/').filter(|segment| !segment.is_empty());
        let segments: Vec<_> =
            segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy().into_owned()).collect();
        let path: Vec<&str> = segments.iter().map(String::as_str).collect();
        let (api_version, rest) = match &path[..] {
            ["api", version, rest @ ..] if !rest.is_empty() => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] if !rest.is_empty() => (format!("{group}/{version}"), rest),
            _ if request.method == Method::GET => return discovery::serve(&self.state.lock(), &path),
            _ => return Err(Failure::method_not_allowed()),
        };
        let method = request.method.clone();
        let call = self.locate(&api_version, rest, request, body, user)?;
        let mut response = call.dispatch(&method).await.unwrap_or_else(refuse);
        for warning in call.warnings.lock().iter() {
            if let Ok(value) = HeaderValue::try_from(format!("299 - {warning:?}")) {
                response.headers_mut().append(header::WARNING, value);
            }
        }
        Ok(response)
    }

    fn locate(
        self: Arc<Self>,
        api_version: &str,
        path: &[&str],
        request: Parts,
        body: Bytes,
        user: Arc<User>,
    ) -> Result<Call> {
        let (namespace, path) = match path {
            ["namespaces", _, "status" | "finalize"] => ("", path),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", path),
        };
        let [plural, name, subresource] = [0, 1, 2].map(|index| path.get(index).copied().unwrap_or_default());
        if is_left_out(api_version, plural) || plural == "watch" {
            return Err(Failure::unmodelled(format_args!("{plural} of {api_version}")));
        }
        let resource = self.state.lock().resource(api_version, plural).ok_or_else(Failure::no_such_path)?;
        if !subresource.is_empty() && !resource.subresources().any(|known| known == subresource) {
            let real = match resource.built_in_kind() {
                "Pod" => "attach ephemeralcontainers exec log portforward proxy resize",
                "Node" | "Service" => "proxy",
                "ReplicationController" => "scale",
                _ => "",
            };
            return Err(match real.split(' ').any(|known| known == subresource) {
                true => Failure::unmodelled(format_args!("{plural}/{subresource}")),
                false if resource.custom.is_some() => Failure::not_found(&resource, name),
                false => Failure::no_such_path(),
            });
        }
        let placed = if resource.is(NAMESPACED) {
            !namespace.is_empty() || name.is_empty()
        } else {
            namespace.is_empty()
        };
        if !placed || path.len() > 3 {
            return Err(Failure::no_such_path());
        }
        if namespace.contains('/') || name.contains('/') {
            return Err(Failure::bad_request("a name may not contain '/'"));
        }
        let query = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        Ok(Call {
            server: self,
            user,
            resource,
            namespace: namespace.into(),
            name: name.into(),
            subresource: subresource.into(),
            query: query.into_owned().collect(),
            headers: request.headers,
            body,
            warnings: Arc::default(),
        })
    }
}

impl Call {
    async fn dispatch(&self, method: &Method) -> Result<Response<Body>> {
        let verb = match (method.as_str(), self.name.is_empty()) {
            ("GET", true) if self.flag("watch") => "watch",
            ("GET", true) => "list",
            ("GET", false) => "get",
            ("POST", _) => "create",
            ("PUT", false) => "update",
            ("PATCH", false) => "patch",
            ("DELETE", false) => "delete",
            ("DELETE", true) => "deletecollection",
            _ => return Err(Failure::method_not_allowed()),
        };
        self.authorize(verb)?;
        let everywhere = self.resource.is(NAMESPACED) && self.namespace.is_empty();
        if everywhere && method != Method::GET || !self.resource.verbs(&self.subresource).contains(&verb) {
            return Err(Failure::method_not_allowed());
        }
        if let Some(warning) = self.resource.custom.as_ref().and_then(|custom| custom.deprecation.clone()) {
            self.warn(warning);
        }
        let view = View::negotiate(self)?;
        let (code, object) = match (verb, self.subresource.as_str()) {
            ("watch", _) => return self.watch(view).await,
            ("list", _) => return Ok(json(200, &view.list(&self.resource, self.list().await?))),
            ("deletecollection", _) => {
                return Ok(json(200, &view.list(&self.resource, self.delete_all().await?)));
            }
            (_, "scale") => return Ok(json(200, &self.scale(verb).await?)),
            ("create", "token") => (201, self.request_token()?),
            ("create", "binding") => (201, self.bind().await?),
            ("create", "eviction") => (201, self.evict().await?),
            ("create", _) if !self.name.is_empty() => return Err(Failure::method_not_allowed()),
            ("create", _) if self.resource.is(REVIEW) => (201, self.review()?),
            ("create", _) => (201, self.create().await?),
            ("get", _) => (200, self.get().await?),
            ("update", _) => self.replace().await?,
            ("patch", _) => self.patch().await?,
            _ => self.delete().await?,
        };
        Ok(json(code, &view.one(&self.resource, object)))
    }
}

/// Boxed, because the compiler cannot prove `Send` for a future that holds a conversion of boxed errors.
pub(crate) fn read_body(body: AnyBody, most: usize) -> BoxFuture<'static, Result<Bytes, BoxError>> {
    Box::pin(Limited::new(body, most).collect().map_ok(Collected::to_bytes))
}

fn refuse(failure: Failure) -> Response<Body> {
    json(failure.code, &failure.into_status())
}

pub(crate) fn json(code: u16, value: &Value) -> Response<Body> {
    reply(code, "application/json", Full::from(serde_json::to_vec(value).unwrap_or_default()).boxed_unsync())
}

pub(crate) fn reply(code: u16, content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
