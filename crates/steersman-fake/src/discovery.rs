//! The paths that describe the server.

use std::cmp::Reverse;

use http::Response;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

use crate::{
    Body,
    json::Json,
    resource::{NAMESPACED, REVIEW, Resource, is_left_out},
    server::{json, reply},
    state::State,
    status::{Failure, Result},
};

pub(crate) fn serve(state: &State, path: &[&str]) -> Result<Response<Body>> {
    let document = match path {
        ["healthz" | "livez" | "readyz"] => {
            return Ok(reply(200, "text/plain", Full::from("ok").boxed_unsync()));
        }
        ["version"] => json!({
            "major": "1", "minor": "34", "gitVersion": "v1.34.0+steersman-fake", "gitCommit": "",
            "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "rustc", "platform": "",
        }),
        ["api"] => json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
        ["apis"] => {
            let names =
                distinct(state.resources().map(|resource| &*resource.group).filter(|name| !name.is_empty()));
            let groups: Vec<_> = names.into_iter().filter_map(|name| group(state, name)).collect();
            json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
        }
        ["apis", name] => {
            let mut group = group(state, name).ok_or_else(Failure::no_such_path)?;
            (group["kind"], group["apiVersion"]) = ("APIGroup".into(), "v1".into());
            group
        }
        ["api" | "apis", version @ ..] => {
            let version = version.join("/");
            let resources: Vec<_> = served(state, &version)?.into_iter().flat_map(describe).collect();
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": version, "resources": resources})
        }
        ["openapi", "v3"] => {
            let paths = state.resources().map(|resource| {
                let root = root(resource);
                (root.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{root}")}))
            });
            json!({"paths": paths.collect::<Value>()})
        }
        ["openapi", "v3", "api" | "apis", version @ ..] => open_api(&served(state, &version.join("/"))?),
        ["openapi", "v2"] => {
            // The protobuf of a document without schemas. kubectl wants one to apply a `List`.
            return Ok(reply(200, "application/octet-stream", Full::from("\x0a\x032.0").boxed_unsync()));
        }
        _ => return Err(Failure::unmodelled(format_args!("/{}", path.join("/")))),
    };
    Ok(json(200, &document))
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|name| seen.insert(*name)).collect()
}

fn served<'a>(state: &'a State, api_version: &str) -> Result<Vec<&'a Resource>> {
    let found: Vec<_> =
        state.resources().map(|found| &**found).filter(|found| found.api_version == api_version).collect();
    match found.is_empty() {
        true if is_left_out(api_version, "") => Err(Failure::unmodelled(api_version)),
        true => Err(Failure::no_such_path()),
        false => Ok(found),
    }
}

fn group(state: &State, name: &str) -> Option<Value> {
    let mut versions =
        distinct(state.resources().filter(|found| found.group == name).map(|found| &*found.version));
    versions.sort_by_key(|version| Reverse(kube::core::Version::parse(version).priority()));
    let entry = |version| json!({"groupVersion": format!("{name}/{version}"), "version": version});
    let versions: Vec<_> = versions.into_iter().map(entry).collect();
    Some(json!({"name": name, "preferredVersion": versions.first()?, "versions": versions}))
}

impl Resource {
    pub(crate) fn verbs(&self, subresource: &str) -> &'static [&'static str] {
        match subresource {
            "" if self.is(REVIEW) => &["create"],
            "" if self.built_in_kind() == "Namespace" => {
                &["create", "delete", "get", "list", "patch", "update", "watch"]
            }
            "" => &["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"],
            "status" | "scale" => &["get", "patch", "update"],
            "finalize" => &["update"],
            _ => &["create"],
        }
    }
}

fn describe(resource: &Resource) -> impl Iterator<Item = Value> {
    [""].into_iter().chain(resource.subresources()).map(|subresource| {
        let mut entry = json!({
            "name": format!("{}/{subresource}", resource.plural).trim_end_matches('/'),
            "singularName": if subresource.is_empty() { &resource.singular } else { "" },
            "namespaced": resource.is(NAMESPACED),
            "kind": resource.kind,
            "verbs": resource.verbs(subresource),
        });
        let (group, kind) = match subresource {
            "" => {
                for (field, names) in
                    [("shortNames", &resource.short_names), ("categories", &resource.categories)]
                {
                    entry.put(&[field], Some(names.clone()).filter(|names| !names.is_empty()));
                }
                return entry;
            }
            "binding" => (None, "Binding"),
            "eviction" => (Some("policy"), "Eviction"),
            "scale" => (Some("autoscaling"), "Scale"),
            "token" => (Some("authentication.k8s.io"), "TokenRequest"),
            _ => return entry,
        };
        entry.put(&["kind"], kind);
        entry.put(&["group"], group);
        entry.put(&["version"], group.and(Some("v1")));
        entry
    })
}

fn root(resource: &Resource) -> String {
    format!("{}/{}", if resource.group.is_empty() { "api" } else { "apis" }, resource.api_version)
}

/// No schemas: only what tells kubectl to leave validation to the server, and to work out patches from
/// the types that it was built with.
fn open_api(resources: &[&Resource]) -> Value {
    let paths = resources.iter().map(|resource| {
        let scope = if resource.is(NAMESPACED) { "/namespaces/{namespace}" } else { "" };
        let kind = json!({"group": resource.group, "version": resource.version, "kind": resource.kind});
        let patch = json!({
            "x-kubernetes-group-version-kind": kind,
            "parameters": [{"name": "fieldValidation", "in": "query", "schema": {"type": "string"}}],
            "requestBody": {"content": {"application/merge-patch+json": {}}},
        });
        (format!("/{}{scope}/{}/{{name}}", root(resource), resource.plural), json!({"patch": patch}))
    });
    json!({
        "openapi": "3.0.0",
        "info": {"title": "Kubernetes", "version": "unversioned"},
        "paths": paths.collect::<Value>(),
        "components": {"schemas": {}},
    })
}
