//! Changes to a definition that harm stored objects or existing clients.

use std::fmt;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion as Version,
};

use super::{
    narrowing::narrowings,
    node::{EMBEDDED, Keywords, LIST_KEYS, LIST_TYPE, MAP_TYPE, Node, PRESERVE, RULES, join, keywords},
};

/// One finding of [`breaking_changes`]. It prints as `v1: spec.replicas: maximum lowered from 9 to 5`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BreakingChange {
    /// The version concerned, or `None` for the definition as a whole.
    pub version: Option<String>,
    /// The field's path, with `[*]` for list items and map values, or `None` for a version as a whole.
    pub field: Option<String>,
    /// What changed.
    pub why: String,
}

impl fmt::Display for BreakingChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.version.iter().chain(&self.field).try_for_each(|place| write!(f, "{place}: "))?;
        f.write_str(&self.why)
    }
}

/// Lists what would make objects of `old` unreachable, invalid or different under `new`, in a stable order.
///
/// It errs towards reporting: any new CEL rule and any changed pattern counts, even a looser one.
/// A version counts as stored if it is the storage version, or if the status of `old` lists it.
pub fn breaking_changes(
    old: &CustomResourceDefinition,
    new: &CustomResourceDefinition,
) -> Vec<BreakingChange> {
    let mut report = Report { version: None, changes: Vec::new() };
    for (what, before, after) in [
        ("group", &old.spec.group, &new.spec.group),
        ("kind", &old.spec.names.kind, &new.spec.names.kind),
        ("plural", &old.spec.names.plural, &new.spec.names.plural),
        ("scope", &old.spec.scope, &new.spec.scope),
    ] {
        report.when(before != after, "", format_args!("{what} changed from {before} to {after}"));
    }
    let stored = old.status.as_ref().and_then(|status| status.stored_versions.as_deref()).unwrap_or_default();
    for before in &old.spec.versions {
        report.version = Some(before.name.clone());
        match new.spec.versions.iter().find(|after| after.name == before.name) {
            Some(after) => report.compare_versions(before, after),
            None if before.storage || stored.contains(&before.name) => {
                report.note("", "removed, though objects may be stored in it");
            }
            None => report.when(before.served, "", "removed while still served"),
        }
    }
    report.changes
}

struct Report {
    version: Option<String>,
    changes: Vec<BreakingChange>,
}

impl Report {
    fn note(&mut self, path: &str, why: impl fmt::Display) {
        let field = Some(path.to_owned()).filter(|path| !path.is_empty());
        self.changes.push(BreakingChange { version: self.version.clone(), field, why: why.to_string() });
    }

    fn when(&mut self, broken: bool, path: &str, why: impl fmt::Display) {
        if broken {
            self.note(path, why);
        }
    }

    fn compare_versions(&mut self, old: &Version, new: &Version) {
        self.when(old.served && !new.served, "", "no longer served");
        let [before, after] = [old, new].map(|version| version.subresources.clone().unwrap_or_default());
        self.when(before.status.is_some() && after.status.is_none(), "", "status subresource removed");
        self.when(before.scale.is_some() && after.scale.is_none(), "", "scale subresource removed");
        for field in old.selectable_fields.iter().flatten() {
            let kept = new.selectable_fields.iter().flatten().any(|other| other == field);
            self.when(!kept, field.json_path.trim_start_matches('.'), "no longer selectable");
        }
        let [before, after] = [old, new].map(|version| {
            let schema = version.schema.as_ref().map(|schema| &schema.open_api_v3_schema);
            keywords(serde_json::to_value(schema).unwrap_or_default())
        });
        self.compare(&before, &after, "");
    }

    fn compare(&mut self, old: &Node, new: &Node, path: &str) {
        match (old.kind(), new.kind()) {
            (before, after) if before == after => {}
            (_, None) | (Some("integer"), Some("number")) => {}
            (Some("integer" | "string"), Some("int-or-string")) => {}
            (before, Some(after)) => {
                return self
                    .note(path, format_args!("type changed from {} to {after}", before.unwrap_or("any")));
            }
        }
        narrowings(old, new).into_iter().for_each(|why| self.note(path, why));
        self.compare_markers(old, new, path);

        for name in new.list("required").iter().filter_map(|name| name.as_str()) {
            let defaulted = new.field(name).is_some_and(|field| field.contains_key("default"));
            self.when(!old.requires(name) && !defaulted, &join(path, name), "newly required");
        }
        let [old_values, new_values] = [old, new].map(|node| node.child("additionalProperties"));
        for (name, before) in old.fields() {
            // The server keeps these whatever the schema says.
            let header = path.is_empty() && matches!(name.as_str(), "apiVersion" | "kind" | "metadata");
            let path = join(path, name);
            match new.field(name).or(new_values) {
                Some(after) => self.compare(before, after, &path),
                None => {
                    self.when(!header && !new.flag(PRESERVE), &path, "removed, so its values are dropped")
                }
            }
        }
        if old.flag(PRESERVE) {
            for (name, _) in
                new.fields().filter(|(name, new)| old.field(name).is_none() && new.kind().is_some())
            {
                self.note(&join(path, name), "has a type now, but could hold anything");
            }
        }
        match (old.child("items").or(old_values), new.child("items").or(new_values)) {
            (Some(before), Some(after)) => self.compare(before, after, &format!("{path}[*]")),
            (Some(_), None) => {
                self.when(!new.flag(PRESERVE), path, "no longer a map, so entries are dropped")
            }
            (None, _) => {}
        }
    }

    fn compare_markers(&mut self, old: &Node, new: &Node, path: &str) {
        self.when(old.flag("nullable") && !new.flag("nullable"), path, "no longer nullable");
        self.when(old.flag(PRESERVE) && !new.flag(PRESERVE), path, "unknown fields are no longer kept");
        self.when(!old.flag(EMBEDDED) && new.flag(EMBEDDED), path, "must now be a Kubernetes object");
        match (old.get("default"), new.get("default")) {
            (Some(before), Some(after)) if before != after => {
                self.note(path, format_args!("default changed from {before} to {after}"));
            }
            (Some(before), None) => self.note(path, format_args!("default {before} removed")),
            _ => {}
        }
        for rule in new.list(RULES) {
            let same = |key| move |known: &&serde_json::Value| known[key] == rule[key];
            let known = old.list(RULES).iter().filter(same("rule")).find(same("optionalOldSelf")).is_some();
            self.when(!known, path, format_args!("new rule {}", rule["rule"]));
        }
        for (what, key, default) in [("list", LIST_TYPE, "atomic"), ("map", MAP_TYPE, "granular")] {
            let [before, after] = [old, new].map(|node| node.text(key).unwrap_or(default));
            self.when(before != after, path, format_args!("{what} type changed from {before} to {after}"));
        }
        let rekeyed =
            old.text(LIST_TYPE) == new.text(LIST_TYPE) && old.list(LIST_KEYS) != new.list(LIST_KEYS);
        self.when(rekeyed, path, "list keys changed");
    }
}
