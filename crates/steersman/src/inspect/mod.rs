//! The inspector: a read-only page, and its JSON, that say why each object was reconciled.

mod page;
mod snapshot;

use std::net::IpAddr;

use http::{HeaderValue, Method, StatusCode, header, uri::Authority};

use self::snapshot::{Selection, Snapshot};
use crate::{
    manager::{Manager, Part, Stage},
    server::{self, BindAddress, Request, Response, respond, text},
};

/// Even if some text escaped its escaping, it could run nothing and load nothing.
const POLICY: &str =
    "default-src 'none'; style-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(crate) fn part(address: BindAddress) -> Part {
    Part::new(Stage::Servers, move |host| async move {
        let server = host.bind("inspector", &address).await?;
        Ok(async move {
            let Some(server) = server else { return };
            let private = server.address().ip().is_loopback();
            let stop = host.stop.clone();
            server
                .serve(stop, move |request| std::future::ready(guard(host.manager(), &request, private)))
                .await;
        })
    })
}

fn guard(manager: Option<Manager>, request: &Request, private: bool) -> Response {
    let mut response = match manager {
        None => text(StatusCode::SERVICE_UNAVAILABLE, "stopped\n"),
        Some(_) if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            text(StatusCode::METHOD_NOT_ALLOWED, "the inspector is read-only\n")
        }
        Some(_) if private && !is_addressed_directly(request) => text(
            StatusCode::FORBIDDEN,
            "on loopback, the inspector answers only to localhost or an IP address\n",
        ),
        Some(manager) => answer(&manager, request),
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::ALLOW, "GET, HEAD"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A web site can point its own name at 127.0.0.1, and so read a port that only this machine reaches.
fn is_addressed_directly(request: &Request) -> bool {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|host| {
        host.host().eq_ignore_ascii_case("localhost")
            || host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

fn answer(manager: &Manager, request: &Request) -> Response {
    let json = match request.uri().path() {
        "/" => false,
        "/json" => true,
        "/style.css" => return respond(StatusCode::OK, "text/css; charset=utf-8", include_str!("style.css")),
        _ => return server::not_found(),
    };
    let selection = Selection::of(server::query(request.uri()));
    let snapshot = Snapshot::take(manager, &selection);
    let status = if snapshot.missing.is_some() { StatusCode::NOT_FOUND } else { StatusCode::OK };
    if json {
        respond(status, "application/json", format!("{:#}\n", snapshot.into_json()))
    } else {
        respond(status, "text/html; charset=utf-8", page::render(&snapshot, &selection).into_string())
    }
}
