//! The entries of `metadata.managedFields`.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::set::Set;

/// More entries for updates than this are folded together, oldest first.
const MAX_UPDATERS: usize = 10;

#[derive(Clone, Default)]
pub(super) struct Entry {
    pub(super) manager: String,
    pub(super) applied: bool,
    pub(super) api_version: String,
    pub(super) subresource: String,
    /// In whole seconds.
    pub(super) time: Option<Timestamp>,
    pub(super) fields: Set,
}

impl Entry {
    /// An applier is the same in every version. An updater is not.
    pub(super) fn id(&self) -> (&str, bool, &str, &str) {
        (&self.manager, !self.applied, if self.applied { "" } else { &self.api_version }, &self.subresource)
    }

    /// As a conflict names it.
    pub(super) fn describe(&self) -> String {
        let mut text = format!("{:?}", self.manager);
        if !self.subresource.is_empty() {
            text += &format!(" with subresource {:?}", self.subresource);
        }
        if !self.applied {
            text += &format!(" using {}", self.api_version);
        }
        text
    }

    fn from_json(entry: &Value) -> Option<Self> {
        let text = |name: &str| entry[name].as_str().unwrap_or_default();
        let valid = matches!(text("operation"), "Apply" | "Update")
            && !text("apiVersion").is_empty()
            && text("fieldsType") == "FieldsV1";
        let mut fields = entry.get("fieldsV1").map_or(Some(Set::default()), Set::from_json)?;
        fields.member = false;
        valid.then(|| Self {
            manager: text("manager").into(),
            applied: text("operation") == "Apply",
            api_version: text("apiVersion").into(),
            subresource: text("subresource").into(),
            time: text("time").parse().ok(),
            fields,
        })
    }

    fn to_json(&self) -> Value {
        let operation = if self.applied { "Apply" } else { "Update" };
        let mut entry =
            json!({"operation": operation, "apiVersion": self.api_version, "fieldsType": "FieldsV1"});
        entry["fieldsV1"] = self.fields.to_json();
        let time = self.time.map(|time| format!("{time:.0}")).unwrap_or_default();
        for (name, text) in [("manager", &self.manager), ("subresource", &self.subresource), ("time", &time)]
        {
            if !text.is_empty() {
                entry[name] = text.as_str().into();
            }
        }
        entry
    }
}

/// The object's entries, or none if any of them is malformed.
pub(super) fn read(object: &Value) -> Vec<Entry> {
    let listed = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    let mut entries = listed.rev().map(Entry::from_json).collect::<Option<Vec<_>>>().unwrap_or_default();
    // Of two entries for one manager, the later counts.
    entries.sort_by(|a, b| a.id().cmp(&b.id()));
    entries.dedup_by(|a, b| a.id() == b.id());
    entries
}

pub(super) fn write(object: &mut Value, mut entries: Vec<Entry>) {
    entries.retain(|entry| !entry.fields.is_empty());
    entries.sort_by_cached_key(|entry| {
        (
            !entry.applied,
            entry.time,
            entry.manager.clone(),
            entry.api_version.clone(),
            entry.subresource.clone(),
        )
    });
    let Some(object) = object.as_object_mut() else { return };
    let Some(metadata) = object.entry("metadata").or_insert_with(|| json!({})).as_object_mut() else {
        return;
    };
    if entries.is_empty() {
        metadata.remove("managedFields");
    } else {
        metadata.insert("managedFields".into(), entries.iter().map(Entry::to_json).collect());
    }
}

pub(super) fn take(entries: &mut Vec<Entry>, like: &Entry) -> Option<Entry> {
    entries.iter().position(|entry| entry.id() == like.id()).map(|index| entries.remove(index))
}

/// Folds the oldest updates of each version into one entry, `ancient-changes`.
pub(super) fn cap(entries: &mut Vec<Entry>) {
    entries.retain(|entry| !entry.fields.is_empty());
    let updaters = entries.iter().filter(|entry| !entry.applied);
    let mut excess = updaters.clone().count().saturating_sub(MAX_UPDATERS);
    if excess == 0 {
        return;
    }
    let mut oldest: Vec<_> = updaters.cloned().collect();
    oldest.sort_by(|a, b| (a.time, a.id()).cmp(&(b.time, b.id())));
    let mut first_of_version = HashMap::new();
    for entry in &oldest {
        let first = *first_of_version.entry(&entry.api_version).or_insert(entry);
        if excess == 0 || first.id() == entry.id() {
            continue;
        }
        let mut ancient =
            Entry { manager: "ancient-changes".into(), subresource: String::new(), ..entry.clone() };
        if let Some(earlier) = take(entries, &ancient).or_else(|| take(entries, first)) {
            ancient.fields.add(earlier.fields);
        }
        take(entries, entry);
        entries.push(ancient);
        excess -= 1;
    }
}
