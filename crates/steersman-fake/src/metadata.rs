//! The rules for `metadata`, which hold for every kind.

use serde_json::Value;

use crate::{
    json::{Json, entries},
    resource::Resource,
    schema::Cause,
    status::invalid,
};

const MOST_ANNOTATION_BYTES: usize = 256 << 10;

/// Whether `text` starts and ends with a letter or digit, and has only those and `inner` between.
fn is_word(text: &str, upper_case: bool, inner: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric() && (upper_case || !c.is_ascii_uppercase());
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(c))
}

fn errors(text: &str, most: usize, well_formed: bool, rule: &str) -> Vec<String> {
    let long = (text.len() > most).then(|| format!("must be no more than {most} characters"));
    long.into_iter().chain((!well_formed).then(|| rule.into())).collect()
}

fn subdomain_errors(text: &str) -> Vec<String> {
    let rule = "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or '.', \
                and must start and end with an alphanumeric character";
    errors(text, 253, text.split('.').all(|part| is_word(part, false, "-")), rule)
}

pub(crate) fn dns_label_errors(text: &str) -> Vec<String> {
    let rule = "a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', \
                and must start and end with an alphanumeric character";
    errors(text, 63, is_word(text, false, "-"), rule)
}

pub(crate) fn label_value_errors(text: &str) -> Vec<String> {
    let rule = "a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or '.', \
                and must start and end with an alphanumeric character";
    errors(text, 63, text.is_empty() || is_word(text, true, "-_."), rule)
}

pub(crate) fn qualified_name_errors(text: &str) -> Vec<String> {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    let rule = "must consist of alphanumeric characters, '-', '_' or '.', \
                and must start and end with an alphanumeric character";
    let of_prefix = prefix.into_iter().flat_map(subdomain_errors).map(|error| format!("prefix part {error}"));
    let of_name = errors(name, 63, is_word(name, true, "-_."), rule).into_iter();
    of_prefix.chain(of_name.map(|error| format!("name part {error}"))).collect()
}

fn name_errors(resource: &Resource, name: &str) -> Vec<String> {
    let any_segment = resource.group == "rbac.authorization.k8s.io"
        || resource.api_version == "v1" && resource.kind == "Event";
    match resource.built_in_kind() {
        _ if any_segment => {
            let fits = !name.contains(['/', '%']) && name != "." && name != "..";
            errors(name, usize::MAX, fits, "may not be '.' or '..', or contain '/' or '%'")
        }
        "Service" if !name.starts_with(|c: char| c.is_ascii_lowercase()) => {
            vec!["a DNS-1035 label must start with an alphabetic character".into()]
        }
        "Namespace" | "Service" | "StatefulSet" => dns_label_errors(name),
        "CronJob" if name.len() > 52 => vec!["must be no more than 52 characters".into()],
        "Job" if name.len() > 63 => vec!["must be no more than 63 characters".into()],
        _ => subdomain_errors(name),
    }
}

pub(crate) fn validate(resource: &Resource, new: &Value, old: Option<&Value>) -> Vec<Cause> {
    let mut causes = Vec::new();
    let mut check = |field: &str, text: &str, errors: Vec<String>| {
        causes.extend(errors.iter().map(|error| invalid(&format!("metadata.{field}"), text, error)));
    };
    let prefix = new.meta("generateName").text();
    if old.is_none() && !prefix.is_empty() {
        let completed = prefix.strip_suffix('-').map_or(prefix.into(), |stem| format!("{stem}a"));
        check("generateName", prefix, name_errors(resource, &completed));
    }
    if old.is_none() && !new.name().is_empty() {
        check("name", new.name(), name_errors(resource, new.name()));
    }
    for (key, value) in entries(new.meta("labels")) {
        check("labels", key, qualified_name_errors(key));
        check("labels", value.text(), label_value_errors(value.text()));
    }
    for (key, _) in entries(new.meta("annotations")) {
        check("annotations", key, qualified_name_errors(&key.to_lowercase()));
    }
    let finalizers = new.meta("finalizers");
    for name in finalizers.items().iter().map(Json::text) {
        check("finalizers", name, qualified_name_errors(name));
    }
    if resource.api_version == "v1" {
        for (index, name) in finalizers.items().iter().map(Json::text).enumerate() {
            if !name.contains('/') && !["kubernetes", "orphan", "foregroundDeletion"].contains(&name) {
                let why = "name is neither a standard finalizer name nor is it fully qualified";
                check(&format!("finalizers[{index}]"), name, vec![why.into()]);
            }
        }
    }
    if finalizers.has("orphan") && finalizers.has("foregroundDeletion") {
        let why = "finalizer orphan and foregroundDeletion cannot be both set";
        causes.push(invalid("metadata.finalizers", finalizers.clone(), why));
    }
    if new.name().is_empty() {
        causes.push(Cause::required("metadata.name", "name or generateName is required"));
    }
    let annotations = entries(new.meta("annotations")).map(|(key, value)| key.len() + value.text().len());
    if annotations.sum::<usize>() > MOST_ANNOTATION_BYTES {
        causes.push(Cause::too_long("metadata.annotations", MOST_ANNOTATION_BYTES));
    }
    validate_owners(new.meta("ownerReferences"), &mut causes);
    if let Some(old) = old {
        validate_change(new, old, &mut causes);
    }
    causes
}

fn validate_owners(owners: &Value, causes: &mut Vec<Cause>) {
    for owner in owners.items() {
        for field in
            ["apiVersion", "kind", "name", "uid"].into_iter().filter(|field| owner[field].text().is_empty())
        {
            causes.push(invalid(&format!("metadata.ownerReferences.{field}"), "", "must not be empty"));
        }
    }
    let controllers = owners.items().iter().filter(|owner| owner["controller"] == true);
    let names: Vec<_> =
        controllers.map(|owner| format!("{}/{}", owner["kind"].text(), owner["name"].text())).collect();
    if let [first, second, ..] = &names[..] {
        let why = format!(
            "Only one reference can have Controller set to true. Found \"true\" in references for {first} and {second}"
        );
        causes.push(invalid("metadata.ownerReferences", owners.clone(), why));
    }
}

fn validate_change(new: &Value, old: &Value, causes: &mut Vec<Cause>) {
    let finalizers = new.meta("finalizers").items().iter();
    let added: Vec<_> =
        finalizers.filter(|name| !old.meta("finalizers").has(name.text())).map(Value::to_string).collect();
    if old.is_deleting() && !added.is_empty() {
        let why = "no new finalizers can be added if the object is being deleted, found new finalizers";
        causes.push(Cause::forbidden(
            "metadata.finalizers",
            &format!("{why} []string{{{}}}", added.join(", ")),
        ));
    }
    for field in ["uid", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        if new.meta(field) != old.meta(field) {
            causes.push(invalid(&format!("metadata.{field}"), new.meta(field).clone(), "field is immutable"));
        }
    }
}
