//! Plain HTTP against either server.

use std::{collections::HashMap, pin::Pin};

use futures::{AsyncBufRead, AsyncBufReadExt};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use steersman_fake::{FakeServer, User};
use steersman_test::{ControlPlane, eventually};

pub const JSON: &str = "application/json";
pub const MERGE: &str = "application/merge-patch+json";
pub const STEPS: &str = "application/json-patch+json";
pub const STRATEGIC: &str = "application/strategic-merge-patch+json";
pub const APPLY: &str = "application/apply-patch+yaml";
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

#[derive(Clone)]
pub struct Http(pub kube::Client);

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub body: Value,
    pub warnings: Vec<String>,
}

impl Http {
    pub fn fake(server: &FakeServer) -> Self {
        Self(kube::Client::new(server.service(User::admin()), "default"))
    }

    pub async fn real() -> Self {
        Self(ControlPlane::shared().await.unwrap().config().try_into().unwrap())
    }

    pub async fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Reply {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header("content-type", content_type).header("user-agent", "tester/1");
        let (head, body) = self.0.send(request.body(body.into()).unwrap()).await.unwrap().into_parts();
        let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
        let warnings =
            head.headers.get_all("warning").iter().map(|text| text.to_str().unwrap().into()).collect();
        Reply { code: head.status.as_u16(), body, warnings }
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send("GET", path, JSON, &Value::Null).await
    }

    pub async fn create(&self, path: &str, object: Value) -> Value {
        let reply = self.send("POST", path, JSON, &object).await;
        assert_eq!(reply.code, 201, "{path}: {}", reply.body);
        reply.body
    }

    pub async fn namespace(&self, name: &str) {
        self.create("/api/v1/namespaces", json!({"metadata": {"name": name}})).await;
    }

    pub async fn install(&self, crd: &Value) {
        self.create(CRDS, crd.clone()).await;
        let spec = &crd["spec"];
        let [group, version, plural] =
            [&spec["group"], &spec["versions"][0]["name"], &spec["names"]["plural"]]
                .map(|text| text.as_str().unwrap());
        let path = format!("/apis/{group}/{version}/{plural}");
        eventually("the kind is served", async || self.get(&path).await.code == 200).await.unwrap();
    }

    pub async fn watch(&self, path: &str) -> Events {
        let request = http::Request::get(path).body(Vec::new()).unwrap();
        Events(Box::pin(self.0.request_stream(request).await.unwrap()))
    }
}

pub struct Events(Pin<Box<dyn AsyncBufRead + Send>>);

impl Events {
    /// Null once the watch has ended.
    pub async fn next(&mut self) -> Value {
        let mut line = String::new();
        self.0.read_line(&mut line).await.unwrap();
        serde_json::from_str(&line).unwrap_or_default()
    }
}

/// A namespaced definition with one version, `v1`.
pub fn crd(group: &str, kind: &str, schema: &Value, subresources: &Value) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": schema}, "subresources": subresources,
            }],
        },
    })
}

/// Makes one server's answers comparable with another's. Times are blanked. UIDs and resource versions are
/// numbered as they first appear, so it still shows whether one changed.
#[derive(Default)]
pub struct Masks(HashMap<String, usize>);

impl Masks {
    pub fn reply(&mut self, reply: &Reply) -> Value {
        let mut warnings = reply.warnings.clone();
        warnings.sort();
        json!({"code": reply.code, "warnings": warnings, "body": self.object(&reply.body)})
    }

    pub fn object(&mut self, object: &Value) -> Value {
        let mut object = object.clone();
        if object["status"] == "Failure" {
            let causes = object["details"]["causes"].as_array().into_iter().flatten();
            let causes = causes.filter(|cause| cause["field"].is_string());
            let mut causes: Vec<_> =
                causes.map(|cause| format!("{} {}", cause["reason"], cause["field"])).collect();
            causes.sort();
            causes.dedup();
            return json!({"code": object["code"], "reason": object["reason"], "causes": causes});
        }
        if let Some(Value::Array(items)) = object.get_mut("items") {
            items.iter_mut().for_each(|item| *item = self.object(item));
            // A list's version counts the changes in the whole cluster.
            object["metadata"]["resourceVersion"] = "".into();
            object["metadata"]["continue"] =
                object["metadata"]["continue"].as_str().map(str::is_empty).into();
            return object;
        }
        if object["metadata"]["generateName"].is_string() {
            object["metadata"]["name"] = object["metadata"]["name"].as_str().map(str::len).into();
        }
        for pointer in ["/metadata/uid", "/metadata/resourceVersion", "/details/uid"] {
            if let Some(id) = object.pointer_mut(pointer) {
                let next = self.0.len();
                *id = (*self.0.entry(id.to_string()).or_insert(next)).into();
            }
        }
        for pointer in ["/metadata/creationTimestamp", "/metadata/deletionTimestamp"] {
            object.pointer_mut(pointer).into_iter().for_each(|time| *time = time.is_string().into());
        }
        if let Some(Value::Array(entries)) = object.pointer_mut("/metadata/managedFields") {
            entries.iter_mut().for_each(|entry| drop(entry.as_object_mut().unwrap().remove("time")));
            // They are ordered by time.
            entries.sort_by_cached_key(Value::to_string);
        }
        object
    }
}

/// Where two values first differ.
pub fn difference(real: &Value, fake: &Value) -> Option<String> {
    match (real, fake) {
        _ if real == fake => None,
        (Value::Object(a), Value::Object(b)) => a.keys().chain(b.keys()).find_map(|key| {
            let found = if a.contains_key(key) == b.contains_key(key) {
                difference(&real[key], &fake[key])?
            } else {
                format!(
                    ": real {:?}, fake {:?}",
                    a.get(key).map(Value::to_string),
                    b.get(key).map(Value::to_string)
                )
            };
            Some(format!(".{key}{found}"))
        }),
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => a
            .iter()
            .zip(b)
            .enumerate()
            .find_map(|(index, (a, b))| Some(format!("[{index}]{}", difference(a, b)?))),
        _ => Some(format!(": real {real}, fake {fake}")),
    }
}

/// Runs a script on both servers, and returns what it recorded, which must be the same.
pub async fn on_both(script: impl AsyncFn(&mut Script)) -> Vec<Value> {
    let plane = ControlPlane::shared().await.unwrap();
    let endpoint = FakeServer::new().listen().await.unwrap();
    let mut records = Vec::new();
    for config in [plane.config(), endpoint.config()] {
        let http = Http(config.clone().try_into().unwrap());
        let mut run = Script { http, config, masks: Masks::default(), record: Vec::new() };
        script(&mut run).await;
        records.push(run.record);
    }
    assert_eq!(records[0].len(), records[1].len());
    let differences: Vec<_> = records[0]
        .iter()
        .zip(&records[1])
        .enumerate()
        .filter_map(|(step, (real, fake))| Some(format!("step {step}{}", difference(real, fake)?)))
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    records.remove(1)
}

pub struct Script {
    pub http: Http,
    pub config: kube::Config,
    pub masks: Masks,
    pub record: Vec<Value>,
}

impl Script {
    /// Sends a request, which must get `code`, and records the answer.
    pub async fn step(
        &mut self,
        code: u16,
        method: &str,
        path: &str,
        content_type: &str,
        body: Value,
    ) -> Value {
        let reply = self.http.send(method, path, content_type, &body).await;
        assert_eq!(reply.code, code, "{method} {path} on {}: {}", self.config.cluster_url, reply.body);
        self.record.push(self.masks.reply(&reply));
        reply.body
    }
}
