//! Reads `managedFields`, to tell whether an apply would change anything.
//!
//! A set of fields is a tree. Its keys are `f:<name>` for a field, `k:<key fields>` or `v:<value>`
//! for a list item, and `.` for the node itself. A node without children is owned whole.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{error::Result, object::Entry};

/// The entries of an object's `managedFields`.
pub(super) struct Managed(pub Vec<Value>);

impl Managed {
    pub fn of(entry: &Entry) -> Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        struct Metadata {
            #[serde(rename = "managedFields")]
            entries: Option<Vec<Value>>,
        }
        Ok(Self(entry.decode::<Object>(true)?.metadata.entries.unwrap_or_default()))
    }

    pub fn has_applied(&self, manager: &str) -> bool {
        self.0.iter().any(|entry| is_apply(entry, manager, None))
    }

    /// Hands the fields of `predecessors` to `manager`'s apply. Returns whether there were any.
    pub fn take_over(
        &mut self,
        predecessors: &[String],
        manager: &str,
        api_version: &str,
        subresource: Option<&str>,
    ) -> bool {
        let inherited = |entry: &Value| {
            let theirs = predecessors.iter().any(|name| entry["manager"] == **name);
            theirs && entry["subresource"].as_str() == subresource && !is_apply(entry, manager, subresource)
        };
        // Paths differ between versions, so only those of this one can be merged.
        let same_version = |entry: &Value| entry["apiVersion"] == api_version;
        let ours_elsewhere =
            self.0.iter().any(|entry| is_apply(entry, manager, subresource) && !same_version(entry));
        if ours_elsewhere || !self.0.iter().any(|entry| inherited(entry) && same_version(entry)) {
            return false;
        }
        let ours = |entry: &mut Value| {
            same_version(entry) && (inherited(entry) || is_apply(entry, manager, subresource))
        };
        let merged = self.0.extract_if(.., ours).reduce(|mut all, entry| {
            unite(&mut all["fieldsV1"], &entry["fieldsV1"]);
            all
        });
        self.0.extend(merged.map(|mut entry| {
            (entry["manager"], entry["operation"]) = (manager.into(), "Apply".into());
            entry
        }));
        true
    }
}

fn is_apply(entry: &Value, manager: &str, subresource: Option<&str>) -> bool {
    entry["manager"] == manager
        && entry["operation"] == "Apply"
        && entry["subresource"].as_str() == subresource
}

fn unite(into: &mut Value, from: &Value) {
    let (Value::Object(into), Value::Object(from)) = (into, from) else { return };
    if into.is_empty() != from.is_empty() {
        into.insert(".".to_owned(), Map::new().into());
    }
    for (key, child) in from {
        into.entry(key).and_modify(|own| unite(own, child)).or_insert_with(|| child.clone());
    }
}

/// True only if applying `body` is sure to change neither a value of `live` nor who owns it.
pub(super) fn is_applied(body: &Value, live: &Value, manager: &str, subresource: Option<&str>) -> bool {
    let mut entries = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    let ours = entries.find(|entry| is_apply(entry, manager, subresource));
    // The fields that say which object is meant belong to no manager.
    let mut claimed = body.as_object().cloned().unwrap_or_default();
    if let Some(Value::Object(metadata)) = claimed.get_mut("metadata") {
        metadata
            .retain(|field, _| !matches!(field.as_str(), "name" | "namespace" | "uid" | "resourceVersion"));
    }
    claimed.retain(|field, value| match field.as_str() {
        "apiVersion" | "kind" => false,
        field => field != "metadata" || !is_zero(value),
    });
    match ours {
        Some(ours) => {
            ours["apiVersion"] == body["apiVersion"] && object_matches(&claimed, live, &ours["fieldsV1"])
        }
        None => claimed.is_empty(),
    }
}

pub(super) fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(value) => !value,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

fn children(owned: &Value) -> impl Iterator<Item = (&String, &Value)> {
    owned.as_object().into_iter().flatten().filter(|(key, _)| *key != ".")
}

fn matches(body: &Value, live: &Value, owned: &Value) -> bool {
    match body {
        // The server omits many empty values, yet records their owner.
        _ if children(owned).next().is_none() => body == live || (live.is_null() && is_zero(body)),
        Value::Object(fields) => object_matches(fields, live, owned),
        Value::Array(items) => list_matches(items, live.as_array().map_or(&[], Vec::as_slice), owned),
        _ => false,
    }
}

fn object_matches(body: &Map<String, Value>, live: &Value, owned: &Value) -> bool {
    let is_set = |(key, owned): (&String, &Value)| {
        key.strip_prefix("f:")
            .is_some_and(|name| body.get(name).is_some_and(|value| matches(value, &live[name], owned)))
    };
    // An empty list of keyed items claims nothing.
    let is_owned = |(name, value): (&String, &Value)| {
        owned.get(format!("f:{name}")).is_some()
            || (value.as_array().is_some_and(Vec::is_empty) && is_zero(&live[name]))
    };
    children(owned).all(is_set) && body.iter().all(is_owned)
}

/// Our items stand among other managers' in the live list, and an apply would put them in its order.
fn list_matches(body: &[Value], live: &[Value], owned: &Value) -> bool {
    let parse =
        |(key, owned): (&String, _)| Some((serde_json::from_str::<Value>(key.get(2..)?).ok()?, owned));
    let Some(owned) = children(owned).map(parse).collect::<Option<hashbrown::HashMap<_, _>>>() else {
        return false;
    };
    let key_fields = owned.keys().next().and_then(Value::as_object);
    let key = |item: &Value| match key_fields {
        Some(fields) => fields.keys().map(|field| (field.clone(), item[field].clone())).collect(),
        None => item.clone(),
    };
    let ours: Vec<_> = live.iter().filter_map(|item| Some((item, *owned.get(&key(item))?))).collect();
    ours.len() == body.len()
        && owned.len() == body.len()
        && body.iter().zip(ours).all(|(body, (live, owned))| matches(body, live, owned))
}
