//! Field ownership: server-side apply, and `managedFields` for every other write.
//!
//! All versions of a kind are taken to have their fields in the same places, so an entry made in one version
//! is not converted before it is compared with a write in another.

mod entries;
mod merge;
mod set;
#[cfg(test)]
mod tests;
mod typed;

use std::fmt;

use jiff::Timestamp;
use serde_json::{Value, json};

use self::{entries::Entry, set::Set, typed::Changes};
use crate::schema::{
    Cause, Shape, Type,
    value::{go_json, same},
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Nobody owns these, though someone may own what is under them.
const UNOWNED: [&str; 10] = [
    "apiVersion",
    "kind",
    "metadata",
    "metadata.name",
    "metadata.namespace",
    "metadata.creationTimestamp",
    "metadata.selfLink",
    "metadata.uid",
    "metadata.generation",
    "metadata.resourceVersion",
];

/// Who makes one write.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Manager<'a> {
    pub(crate) name: &'a str,
    pub(crate) api_version: &'a str,
    pub(crate) subresource: Option<&'a str>,
    pub(crate) time: Timestamp,
    /// What this endpoint resets, and so gives no ownership of: `status`, `spec`, `metadata.labels`.
    pub(crate) ignored: &'a [&'a str],
}

/// Why an apply was refused. It prints as the Status's message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ApplyError {
    Conflicts(Vec<Cause>),
    Invalid(String),
}

const HAS_MANAGED_FIELDS: &str = "metadata.managedFields must be nil";

impl ApplyError {
    /// The status that the real server answers with. For a body that does not fit the type, that is 500.
    pub(crate) fn code(&self) -> u16 {
        match self {
            Self::Conflicts(_) => 409,
            Self::Invalid(message) if message == HAS_MANAGED_FIELDS => 400,
            Self::Invalid(_) => 500,
        }
    }
}

impl fmt::Display for ApplyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let causes = match self {
            Self::Invalid(message) => return f.write_str(message),
            Self::Conflicts(causes) => causes,
        };
        if let [only] = &causes[..] {
            return write!(f, "Apply failed with 1 conflict: {}: {}", only.message, only.field);
        }
        let mut lines = Vec::new();
        for group in causes.chunk_by(|a, b| a.message == b.message) {
            lines.push(format!("{}:", group[0].message.replacen("conflict", "conflicts", 1)));
            lines.extend(group.iter().map(|cause| format!("- {}", cause.field)));
        }
        write!(f, "Apply failed with {} conflicts: {}", causes.len(), lines.join("\n"))
    }
}

impl Manager<'_> {
    /// Sets `new`'s `managedFields` for a create, an update or a patch other than apply. `new` is decoded
    /// and defaulted, and has not yet had its ignored fields reset.
    pub(crate) fn update(&self, shape: &Shape, old: Option<&Value>, new: &mut Value) {
        let stored = || old.map(entries::read).unwrap_or_default();
        let mut entries = match new["metadata"]["managedFields"].as_array().map(Vec::as_slice) {
            _ if self.subresource.is_some() => stored(),
            Some([]) => Vec::new(),
            Some([only]) if *only == json!({}) => Vec::new(),
            _ => Some(entries::read(new)).filter(|sent| !sent.is_empty()).unwrap_or_else(stored),
        };
        entries::write(new, Vec::new());
        // Once cleared, ownership is not tracked again until someone applies.
        if entries.is_empty() && old.is_some() {
            return;
        }
        if typed::check(shape.root(), new, true).is_err() {
            return;
        }
        self.record(shape, &bare(shape, old), new, &mut entries);
        entries::write(new, entries);
    }

    /// The object after an apply, with its `managedFields`. It still needs defaults and, if it is built in,
    /// normalizing. The body must be as it was sent.
    pub(crate) fn apply(
        &self,
        shape: &Shape,
        live: Option<&Value>,
        body: &Value,
        force: bool,
    ) -> Result<Value, ApplyError> {
        let root = shape.root();
        if body["metadata"]["managedFields"].is_array() {
            return Err(ApplyError::Invalid(HAS_MANAGED_FIELDS.into()));
        }
        let mut entries = live.map(entries::read).unwrap_or_default();
        let current = bare(shape, live);
        typed::check(root, body, false).map_err(|problem| self.untyped("patch", body, &problem))?;
        typed::check(root, &current, true).map_err(|problem| self.untyped("live", &current, &problem))?;
        if entries.is_empty() && live.is_some() {
            Manager { name: "before-first-apply", ..*self }.record(
                shape,
                &shape.blank(),
                &current,
                &mut entries,
            );
        }
        entries.iter_mut().for_each(|entry| entry.fields.collapse_atomic(root));

        let mut own = self.entry(true, typed::fields_of(root, body));
        let before = entries::take(&mut entries, &own);
        let mut merged = merge::merge(root, Some(&current), body);
        if let Some(before) = &before {
            let mut owned = own.fields.clone();
            entries.iter().for_each(|entry| owned.add(entry.fields.clone()));
            merged = merge::prune(root, &merged, &before.fields, owned);
        }

        let changes = self.changes(root, &current, &merged);
        if !force {
            let mut contested = changes.written.clone();
            if self.name == "kubectl" {
                contested.subtract(&self.last_applied(root, &current).unwrap_or_default());
            }
            conflicts(&entries, &contested)?;
        }
        give_up(&mut entries, &changes);

        if same(&current, &merged) {
            own.time = before.and_then(|before| before.time);
        }
        UNOWNED.iter().for_each(|path| own.fields.remove(path, false));
        entries.push(own);
        entries::write(&mut merged, entries);
        if self.name == "kubectl" {
            refresh_last_applied(&mut merged, body);
        }
        Ok(merged)
    }

    /// Gives this manager what an update changed.
    fn record(&self, shape: &Shape, old: &Value, new: &Value, entries: &mut Vec<Entry>) {
        entries.iter_mut().for_each(|entry| entry.fields.collapse_atomic(shape.root()));
        let changes = self.changes(shape.root(), old, new);
        give_up(entries, &changes);
        let mut own = self.entry(false, changes.written);
        UNOWNED.iter().for_each(|path| own.fields.remove(path, false));
        if !own.fields.is_empty() {
            own.fields.add(entries::take(entries, &own).unwrap_or_default().fields);
            entries.push(own);
        }
        entries::cap(entries);
    }

    fn entry(&self, applied: bool, mut fields: Set) -> Entry {
        self.ignored.iter().for_each(|path| fields.remove(path, true));
        fields.remove("metadata.managedFields", true);
        fields.member = false;
        Entry {
            manager: if self.name.is_empty() { "unknown" } else { self.name }.into(),
            applied,
            api_version: self.api_version.into(),
            subresource: self.subresource.unwrap_or_default().into(),
            time: Timestamp::from_second(self.time.as_second()).ok(),
            fields,
        }
    }

    fn changes(&self, root: Type, old: &Value, new: &Value) -> Changes {
        let mut changes = Changes::between(root, Some(old), Some(new));
        for path in self.ignored {
            changes.written.remove(path, true);
            changes.removed.remove(path, true);
        }
        changes
    }

    /// What `kubectl apply` last set on the client side and is still so. Its first server-side apply may
    /// take that without force.
    fn last_applied(&self, root: Type, live: &Value) -> Option<Set> {
        let last: Value =
            serde_json::from_str(live["metadata"]["annotations"][LAST_APPLIED].as_str()?).ok()?;
        typed::check(root, &last, false).ok().filter(|()| last["apiVersion"] == self.api_version)?;
        let (mut fields, since) =
            (typed::fields_of(root, &last), Changes::between(root, Some(&last), Some(live)));
        fields.subtract(&since.written);
        fields.subtract(&since.removed);
        Some(fields)
    }

    fn untyped(&self, which: &str, object: &Value, problem: &str) -> ApplyError {
        let [namespace, name, kind] =
            [&object["metadata"]["namespace"], &object["metadata"]["name"], &object["kind"]]
                .map(|text| text.as_str().unwrap_or_default());
        let (group, version) = self.api_version.split_once('/').unwrap_or(("", self.api_version));
        ApplyError::Invalid(format!(
            "failed to create typed {which} object ({namespace}/{name}; {group}/{version}, Kind={kind}): {problem}"
        ))
    }
}

/// Puts the old times back if they are all that a write changes, so that the write changes nothing.
/// The real server does this after mutating admission.
pub(crate) fn keep_times_if_unchanged(old: &Value, new: &mut Value) {
    let Some(before) = old["metadata"]["managedFields"].as_array() else { return };
    let mut undated = new.clone();
    let Some(Value::Array(after)) = undated.pointer_mut("/metadata/managedFields") else { return };
    for (before, after) in before.iter().zip(after.iter_mut().filter_map(Value::as_object_mut)) {
        after.remove("time");
        after.extend(before.get("time").map(|time| ("time".into(), time.clone())));
    }
    if same(old, &undated) {
        *new = undated;
    }
}

/// The stored object without its entries.
fn bare(shape: &Shape, stored: Option<&Value>) -> Value {
    let mut object = stored.cloned().unwrap_or_else(|| shape.blank());
    entries::write(&mut object, Vec::new());
    object
}

fn give_up(entries: &mut [Entry], changes: &Changes) {
    for entry in entries {
        entry.fields.subtract(&changes.written);
        entry.fields.subtract(&changes.removed);
    }
}

fn conflicts(entries: &[Entry], contested: &Set) -> Result<(), ApplyError> {
    let mut causes = Vec::new();
    for entry in entries {
        causes.extend(entry.fields.intersection(contested).paths().into_iter().map(|field| Cause {
            reason: "FieldManagerConflict",
            field,
            message: format!("conflict with {}", entry.describe()),
        }));
    }
    if causes.is_empty() { Ok(()) } else { Err(ApplyError::Conflicts(causes)) }
}

/// Keeps the way back to client-side apply open.
fn refresh_last_applied(object: &mut Value, body: &Value) {
    let annotations = object.pointer_mut("/metadata/annotations");
    let Some(last) = annotations.and_then(|all| all.get_mut(LAST_APPLIED)).filter(|last| *last != "") else {
        return;
    };
    let mut body = body.clone();
    if let Some(Value::Object(annotations)) = body.pointer_mut("/metadata/annotations") {
        annotations.remove(LAST_APPLIED);
    }
    *last = (go_json(&body) + "\n").into();
}
