//! Sends seeded random writes to the real server, and predicts each answer from the object before it.
//!
//! `STEERSMAN_FIELD_WRITES` sets how many writes each test sends.

mod limits;
mod samples;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use fastrand::Rng;
use http_body_util::BodyExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use steersman_test::ControlPlane;

use super::{ApplyError, Manager, keep_times_if_unchanged};
use crate::{
    patch,
    schema::{Cause, Shape, Structural, normalize_built_in},
};

const WRITES_PER_OBJECT: u64 = 12;

#[tokio::test]
async fn config_maps_change_as_on_the_real_server() -> Result<()> {
    Subject::built_in("v1", "ConfigMap", samples::config_map()).compare().await
}

#[tokio::test]
async fn leases_change_as_on_the_real_server() -> Result<()> {
    Subject::built_in("coordination.k8s.io/v1", "Lease", samples::lease()).compare().await
}

#[tokio::test]
async fn deployments_keep_what_was_sent_and_who_applied_it() -> Result<()> {
    Subject::built_in("apps/v1", "Deployment", samples::deployment()).compare().await
}

#[tokio::test]
async fn custom_resources_merge_as_on_the_real_server() -> Result<()> {
    Subject::custom("Merger", samples::merging_schema(), samples::merging()).await?.compare().await
}

#[tokio::test]
async fn custom_resources_are_refused_as_on_the_real_server() -> Result<()> {
    let (schema, template) = samples::checked();
    Subject::custom("Checker", schema, template).await?.compare().await
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verb {
    Create,
    Update,
    Merge,
    Strategic,
    Apply { force: bool },
}

#[derive(Debug)]
struct Write {
    verb: Verb,
    manager: &'static str,
    status: bool,
    body: Value,
}

/// A status code and its causes.
type Refusal = (u16, Vec<Cause>);

struct Subject {
    api_version: &'static str,
    kind: &'static str,
    shape: Shape,
    schema: Option<Structural>,
    template: Value,
}

impl Subject {
    fn built_in(api_version: &'static str, kind: &'static str, template: Value) -> Self {
        Self { api_version, kind, shape: Shape::built_in(api_version, kind).unwrap(), schema: None, template }
    }

    async fn custom(kind: &'static str, schema: Value, template: Value) -> Result<Self> {
        let plural = kind.to_lowercase() + "s";
        let version = json!({
            "name": "v1", "served": true, "storage": true,
            "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}},
        });
        let crd = json!({
            "metadata": {"name": format!("{plural}.example.com")},
            "spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
        });
        ControlPlane::shared().await?.install_crds([serde_json::from_value(crd)?]).await?;
        let (shape, schema) = (Shape::of_crd(&schema), Structural::compile(&schema).unwrap());
        Ok(Self { api_version: "example.com/v1", kind, shape, schema: Some(schema), template })
    }

    async fn compare(&self) -> Result<()> {
        let plane = ControlPlane::shared().await?;
        let (client, namespace) = (kube::Client::try_from(plane.config())?, plane.namespace("fields").await?);
        let writes: u64 = std::env::var("STEERSMAN_FIELD_WRITES").map_or(Ok(300), |count| count.parse())?;
        let (mut codes, mut differences) = (BTreeMap::<u16, u64>::new(), Vec::new());
        for seed in 0..writes / WRITES_PER_OBJECT {
            let (mut rng, mut live) = (Rng::with_seed(seed), None);
            for step in 0..WRITES_PER_OBJECT {
                let write = self.invent(&mut rng, &namespace, &format!("o{seed}"), live.as_ref());
                let sent_at = Timestamp::from_second(Timestamp::now().as_second())?;
                let (code, real) = self.send(&client, &write).await?;
                *codes.entry(code).or_default() += 1;
                if let Some(difference) = self.judge(&write, live.as_ref(), sent_at, code, &real) {
                    let (verb, manager, live) = (write.verb, write.manager, json!(live));
                    differences.push(format!(
                        "seed {seed} step {step}: {verb:?} by {manager}\n{difference}\nsent {}\nlive {live}",
                        write.body
                    ));
                }
                live = if code < 300 { Some(real) } else { live };
            }
        }
        println!("{}: statuses {codes:?}", self.kind);
        differences.sort_by_key(String::len);
        ensure!(
            differences.is_empty(),
            "{} differences:\n{}",
            differences.len(),
            differences[..differences.len().min(8)].join("\n\n")
        );
        ensure!(codes.get(&200).is_some_and(|count| *count > writes / 20) && codes.contains_key(&409));
        Ok(())
    }

    fn invent(&self, rng: &mut Rng, namespace: &str, name: &str, live: Option<&Value>) -> Write {
        let verb = match (rng.u8(..10), live) {
            (0..3, _) => Verb::Apply { force: false },
            (3..6, _) => Verb::Apply { force: true },
            (_, None) => Verb::Create,
            (6, _) => Verb::Update,
            (7 | 8, _) if self.schema.is_none() => Verb::Strategic,
            _ => Verb::Merge,
        };
        let mut body = samples::draw(&self.template, rng);
        body["metadata"] = samples::draw(&samples::metadata(), rng);
        let identity = json!({"apiVersion": self.api_version, "kind": self.kind, "metadata": {"name": name, "namespace": namespace}});
        json_patch::merge(&mut body, &identity);
        if let (Verb::Update | Verb::Merge, Some(live)) = (verb, live) {
            body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            let mut entries = live["metadata"]["managedFields"].as_array().cloned().unwrap_or_default();
            entries
                .iter_mut()
                .for_each(|entry| entry["time"] = format!("2020-01-0{}T00:00:00Z", rng.u8(1..9)).into());
            match rng.u8(..10) {
                0 => body["metadata"]["managedFields"] = json!([{}]),
                1 => body["metadata"]["managedFields"] = json!([]),
                2..6 => body["metadata"]["managedFields"] = entries.into(),
                _ => {}
            }
        }
        if verb == Verb::Strategic {
            add_directives(&mut body, rng);
        }
        let status = self.kind == "Merger" && live.is_some() && rng.u8(..6) == 0;
        Write { verb, manager: ["a", "b", "c"][rng.usize(..3)], status, body }
    }

    async fn send(&self, client: &kube::Client, write: &Write) -> Result<(u16, Value)> {
        let [namespace, name] =
            ["namespace", "name"].map(|key| write.body["metadata"][key].as_str().unwrap());
        let root = if self.api_version == "v1" { "api" } else { "apis" };
        let mut url =
            format!("/{root}/{}/namespaces/{namespace}/{}s", self.api_version, self.kind.to_lowercase());
        if write.verb != Verb::Create {
            url += &format!("/{name}{}", if write.status { "/status" } else { "" });
        }
        let (method, media, query) = match write.verb {
            Verb::Create => ("POST", "json", ""),
            Verb::Update => ("PUT", "json", ""),
            Verb::Merge => ("PATCH", "merge-patch+json", ""),
            Verb::Strategic => ("PATCH", "strategic-merge-patch+json", ""),
            Verb::Apply { force } => ("PATCH", "apply-patch+yaml", if force { "&force=true" } else { "" }),
        };
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{url}?fieldManager={}{query}", write.manager));
        let request = request.header("content-type", format!("application/{media}"));
        let response = client.send(request.body(serde_json::to_vec(&write.body)?.into())?).await?;
        Ok((response.status().as_u16(), serde_json::from_slice(&response.collect().await?.to_bytes())?))
    }

    fn decode(&self, object: &mut Value) -> Result<(), Refusal> {
        if let Some(schema) = &self.schema {
            schema.prune(object);
            schema.default(object);
        } else {
            normalize_built_in(self.api_version, self.kind, object).map_err(|_| (422, Vec::new()))?;
        }
        Ok(())
    }

    fn predict(&self, write: &Write, live: Option<&Value>, time: Timestamp) -> Result<Value, Refusal> {
        let ignored: &[&str] = if write.status { &["spec"] } else { &["status"] };
        let subresource = write.status.then_some("status");
        let manager =
            Manager { name: write.manager, api_version: self.api_version, subresource, time, ignored };
        let mut new = live.cloned().unwrap_or_default();
        let patched =
            |result: Result<(), patch::PatchError>| result.map_err(|error| (error.code, Vec::new()));
        match write.verb {
            Verb::Create | Verb::Update => new = write.body.clone(),
            Verb::Merge => patched(patch::merge(&mut new, &write.body))?,
            Verb::Strategic => patched(patch::strategic(&mut new, &write.body, &self.shape))?,
            Verb::Apply { force } => {
                new = manager.apply(&self.shape, live, &write.body, force).map_err(|error| match &error {
                    ApplyError::Conflicts(causes) => (error.code(), causes.clone()),
                    ApplyError::Invalid(_) => (error.code(), Vec::new()),
                })?;
            }
        }
        if !matches!(write.verb, Verb::Apply { .. }) {
            self.decode(&mut new)?;
            manager.update(&self.shape, live, &mut new);
        }
        if let Some(schema) = &self.schema {
            schema.default(&mut new);
            let (mut kept, source) = (new.clone(), live.cloned().unwrap_or_default());
            for key in ignored.iter().chain(write.status.then_some(&"metadata")) {
                kept.as_object_mut().unwrap().remove(*key);
                kept.as_object_mut()
                    .unwrap()
                    .extend(source.get(key).map(|value| ((*key).to_owned(), value.clone())));
            }
            kept["metadata"]["managedFields"] = new["metadata"]["managedFields"].take();
            new = kept;
            let causes = schema.validate(&new, live);
            if !causes.is_empty() {
                return Err((422, causes));
            }
        }
        self.decode(&mut new)?;
        if let Some(live) = live {
            keep_times_if_unchanged(live, &mut new);
        }
        Ok(new)
    }

    /// How the prediction differs from the real answer, if it does.
    fn judge(
        &self,
        write: &Write,
        live: Option<&Value>,
        sent_at: Timestamp,
        code: u16,
        real: &Value,
    ) -> Option<String> {
        let entries = real["metadata"]["managedFields"].as_array().into_iter().flatten();
        let times = entries.filter_map(|entry| entry["time"].as_str()?.parse().ok());
        let time = times.fold(sent_at, Timestamp::max);
        let (ours, theirs) = match (self.predict(write, live, time), code) {
            // The rules of built-in kinds are not these modules' concern.
            (Ok(_) | Err((422, _)), 422) if self.schema.is_none() => return None,
            (Ok(ours), 200 | 201) if self.kind == "Deployment" => {
                // The server's defaults go to whoever updates, so only appliers' entries can agree.
                let applied = |object: &Value| -> Value {
                    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
                    let entries = entries.filter(|entry| entry["operation"] == "Apply");
                    Value::Object(
                        entries
                            .map(|entry| (entry["manager"].to_string(), entry["fieldsV1"].clone()))
                            .collect(),
                    )
                };
                (
                    json!([applied(&ours), ours["spec"]]),
                    json!([applied(real), cut_to(&real["spec"], &ours["spec"])]),
                )
            }
            (Ok(ours), 200 | 201) => (without_ids(ours), without_ids(real.clone())),
            (ours, _) => {
                let (our_code, causes) = ours.err().unwrap_or((200, Vec::new()));
                let sorted = |causes: &Value| {
                    let mut lines: Vec<_> =
                        causes.as_array().into_iter().flatten().map(Value::to_string).collect();
                    lines.sort();
                    lines
                };
                let ours = sorted(
                    &causes
                        .iter()
                        .map(|c| json!({"reason": c.reason, "message": c.message, "field": c.field}))
                        .collect(),
                );
                let message = ApplyError::Conflicts(causes).to_string();
                let real_message = if code == 409 { &real["message"] } else { &Value::Null };
                (
                    json!([our_code, ours, (our_code == 409).then_some(message)]),
                    json!([code, sorted(&real["details"]["causes"]), real_message]),
                )
            }
        };
        first_difference(&ours, &theirs).map(|difference| format!("{difference}\n{}", real["message"]))
    }
}

/// Makes a strategic merge patch delete, replace and order the items of its keyed lists and finalizers.
fn add_directives(patch: &mut Value, rng: &mut Rng) {
    let Some(fields) = patch.as_object_mut() else { return };
    for (key, value) in fields.clone() {
        match (key.as_str(), value, rng.u8(..5)) {
            ("finalizers", value, 0) => {
                fields.remove(&key);
                fields.insert("$deleteFromPrimitiveList/finalizers".into(), value);
            }
            ("finalizers", value, 1) => _ = fields.insert("$setElementOrder/finalizers".into(), value),
            ("containers", Value::Array(mut items), choice @ 0..3) if !items.is_empty() => {
                let mut order: Vec<_> = items.iter().map(|item| json!({"name": item["name"]})).collect();
                match choice {
                    0 => items[0] = json!({"name": order.remove(0)["name"], "$patch": "delete"}),
                    1 => _ = items.pop(),
                    _ => items.push(json!({"$patch": "replace"})),
                }
                if choice < 2 {
                    fields.insert("$setElementOrder/containers".into(), order.into());
                }
                fields.insert(key, items.into());
            }
            ("data", Value::Object(_), 0) => fields[&key]["$patch"] = "replace".into(),
            ("data", Value::Object(_), 1) => fields[&key]["$retainKeys"] = json!(["a", "b"]),
            _ => add_directives(&mut fields[&key], rng),
        }
    }
}

fn without_ids(mut object: Value) -> Value {
    let metadata = object["metadata"].as_object_mut().unwrap();
    metadata
        .retain(|key, _| !matches!(&**key, "uid" | "resourceVersion" | "generation" | "creationTimestamp"));
    object
}

/// The value with only the keys that the outline has.
fn cut_to(value: &Value, outline: &Value) -> Value {
    match (value, outline) {
        (Value::Object(_), Value::Object(keys)) => Value::Object(
            keys.iter().map(|(key, outline)| (key.clone(), cut_to(&value[key], outline))).collect(),
        ),
        (Value::Array(items), _) => {
            items.iter().enumerate().map(|(index, item)| cut_to(item, &outline[index])).collect()
        }
        _ => value.clone(),
    }
}

fn first_difference(ours: &Value, real: &Value) -> Option<String> {
    match (ours, real) {
        (Value::Object(a), Value::Object(b))
            if a.len() == b.len() && a.keys().all(|key| b.contains_key(key)) =>
        {
            a.iter().find_map(|(key, a)| Some(format!(".{key}{}", first_difference(a, &b[key])?)))
        }
        (Value::Array(a), Value::Array(b))
            if a.len() == b.len() && !a.first().is_some_and(Value::is_number) =>
        {
            a.iter()
                .zip(b)
                .enumerate()
                .find_map(|(index, (a, b))| Some(format!("[{index}]{}", first_difference(a, b)?)))
        }
        _ => (ours != real).then(|| format!("\nours {ours}\nreal {real}")),
    }
}
