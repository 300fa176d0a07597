//! `/healthz` and `/readyz` in the API server's format, and `/statusz`.

use std::collections::BTreeSet;

use futures::future::join_all;
use http::{StatusCode, Uri};

use crate::{
    manager::{Manager, Part, Probe, Stage},
    server::{self, BindAddress, Response, text},
};

pub(super) fn part(address: BindAddress) -> Part {
    Part::new(Stage::Servers, move |host| async move {
        let server = host.bind("probes", &address).await?;
        Ok(async move {
            let Some(server) = server else { return };
            server
                .serve(host.stop.clone(), move |request| answer(host.manager(), request.uri().clone()))
                .await;
        })
    })
}

async fn answer(manager: Option<Manager>, uri: Uri) -> Response {
    let Some(manager) = manager else { return text(StatusCode::SERVICE_UNAVAILABLE, "stopped\n") };
    let path = uri.path().trim_matches('/');
    let (endpoint, name) = path.split_once('/').unwrap_or((path, ""));
    let probe = match (endpoint, name) {
        ("healthz", _) => Probe::Liveness,
        ("readyz", _) => Probe::Readiness,
        ("statusz", "") => {
            return server::respond(StatusCode::OK, "application/json", format!("{:#}\n", manager.status()));
        }
        _ => return server::not_found(),
    };
    if name.is_empty() {
        return all_checks(&manager, probe, &uri).await;
    }
    let Some((_, check)) = manager.checks(probe).into_iter().find(|(other, _)| *other == name) else {
        return server::not_found();
    };
    match check.await {
        Ok(()) => text(StatusCode::OK, "ok"),
        Err(cause) => text(StatusCode::INTERNAL_SERVER_ERROR, format!("internal server error: {cause}\n")),
    }
}

async fn all_checks(manager: &Manager, probe: Probe, uri: &Uri) -> Response {
    let verbose = server::query(uri).any(|(name, _)| name == "verbose");
    let mut excluded: BTreeSet<_> =
        server::query(uri).filter(|(name, _)| name == "exclude").map(|(_, value)| value).collect();
    let lines = join_all(manager.checks(probe).into_iter().map(|(name, check)| {
        let skipped = excluded.remove(name);
        async move {
            if skipped {
                return format!("[+]{name} excluded: ok\n");
            }
            let failure =
                check.await.inspect_err(|cause| tracing::debug!(check = name, cause, "a check failed"));
            failure.map_or_else(
                |_| format!("[-]{name} failed: reason withheld\n"),
                |()| format!("[+]{name} ok\n"),
            )
        }
    }))
    .await;
    let passed = lines.iter().all(|line| line.starts_with("[+]"));
    if passed && !verbose {
        return text(StatusCode::OK, "ok");
    }
    let mut body = lines.concat();
    if !excluded.is_empty() {
        let names: Vec<_> = excluded.iter().map(|name| format!("{name:?}")).collect();
        body += &format!("warn: some health checks cannot be excluded: no matches for {}\n", names.join(","));
    }
    match passed {
        true => text(StatusCode::OK, body + "healthz check passed\n"),
        false => text(StatusCode::INTERNAL_SERVER_ERROR, body + "healthz check failed\n"),
    }
}
