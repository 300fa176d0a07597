//! The record of one request.

use std::fmt;

use bytes::Bytes;
use http::{Method, Version, header, request::Parts};
use tokio::time::Instant;

/// A request as the proxy received it, and what had become of it when this copy was made.
///
/// Credentials are not recorded, and printing leaves out the body.
#[derive(Clone)]
#[non_exhaustive]
pub struct Request {
    /// Counts up from 0, in order of arrival.
    pub id: usize,
    /// The connection that carried it, counting up from 0.
    pub connection: usize,
    /// HTTP/1.1 or HTTP/2.
    pub version: Version,
    /// The HTTP method.
    pub method: Method,
    /// The path, without the query.
    pub path: String,
    /// The query as sent, or empty. See [`param`](Self::param).
    pub query: String,
    /// The `Accept` header, or empty.
    pub accept: String,
    /// The `User-Agent` header, or empty.
    pub user_agent: String,
    /// The `Content-Type` header, or empty.
    pub content_type: String,
    /// The whole body.
    pub body: Bytes,
    /// When it arrived.
    pub started: Instant,
    /// The status that the server or a rule answered with, even if the reply was then lost.
    pub status: Option<u16>,
    /// Whether the client is still waiting for the reply or reading it.
    pub open: bool,
}

impl Request {
    pub(crate) fn new(id: usize, connection: usize, parts: &Parts, body: Bytes) -> Self {
        let text =
            |name| parts.headers.get(name).and_then(|v| v.to_str().ok()).unwrap_or_default().to_owned();
        Self {
            id,
            connection,
            version: parts.version,
            method: parts.method.clone(),
            path: parts.uri.path().into(),
            query: parts.uri.query().unwrap_or_default().into(),
            accept: text(header::ACCEPT),
            user_agent: text(header::USER_AGENT),
            content_type: text(header::CONTENT_TYPE),
            body,
            started: Instant::now(),
            status: None,
            open: true,
        }
    }

    /// The decoded value of a query parameter.
    pub fn param(&self, name: &str) -> Option<String> {
        form_urlencoded::parse(self.query.as_bytes())
            .find(|(key, _)| key == name)
            .map(|(_, v)| v.into_owned())
    }

    /// The body as JSON, or `null` if it is something else.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// Whether this is a watch, including a watch-list.
    pub fn is_watch(&self) -> bool {
        self.method == Method::GET && matches!(self.param("watch").as_deref(), Some("true" | "1"))
    }

    /// Whether this reads a collection, or a page of one, without watching.
    pub fn is_list(&self) -> bool {
        self.method == Method::GET
            && !self.resource().is_empty()
            && self.name().is_empty()
            && !self.is_watch()
    }

    /// Whether this reads one object.
    pub fn is_get(&self) -> bool {
        self.method == Method::GET && !self.name().is_empty() && !self.is_watch()
    }

    /// Whether this creates, changes or deletes.
    pub fn is_write(&self) -> bool {
        !self.method.is_safe()
    }

    /// The namespace in the path, or empty.
    pub fn namespace(&self) -> &str {
        self.target()[0]
    }

    /// The plural resource name, such as `pods`. Empty for discovery and other non-resource paths.
    pub fn resource(&self) -> &str {
        self.target()[1]
    }

    /// The object's name in the path, or empty. A create has it in the body.
    pub fn name(&self) -> &str {
        self.target()[2]
    }

    /// The subresource, such as `status`, or empty.
    pub fn subresource(&self) -> &str {
        self.target()[3]
    }

    fn target(&self) -> [&str; 4] {
        let segments: Vec<_> = self.path.split('/').filter(|segment| !segment.is_empty()).collect();
        let (["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) = &segments[..] else { return [""; 4] };
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let part = |index| rest.get(index).copied().unwrap_or_default();
        [namespace, part(0), part(1), part(2)]
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.query.is_empty() { "" } else { "?" };
        write!(f, "{} {}{separator}{}", self.method, self.path, self.query)?;
        self.status.map_or(Ok(()), |status| write!(f, " -> {status}"))?;
        f.write_str(if self.open { " (open)" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_split_as_the_server_splits_them() {
        for (path, target) in [
            ("/apis/apps/v1", ["", "", "", ""]),
            ("/readyz/etcd/x", ["", "", "", ""]),
            ("/api/v1/pods", ["", "pods", "", ""]),
            ("/api/v1/namespaces", ["", "namespaces", "", ""]),
            ("/api/v1/namespaces/a/finalize", ["", "namespaces", "a", "finalize"]),
            ("/api/v1/namespaces/a/pods", ["a", "pods", "", ""]),
            ("/apis/apps/v1/namespaces/a/deployments/b/scale", ["a", "deployments", "b", "scale"]),
        ] {
            let (parts, ()) = http::Request::get(path).body(()).unwrap().into_parts();
            assert_eq!(Request::new(0, 0, &parts, Bytes::new()).target(), target, "{path}");
        }
    }
}
