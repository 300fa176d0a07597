//! The little that is modelled of the built-in kinds' own defaults and rules.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    crd,
    json::{Json, entries, items_mut, same_except},
    metadata::dns_label_errors,
    schema::Cause,
    selector::Selector,
    status::invalid,
};

const MOST_DATA_BYTES: usize = 1 << 20;

fn pod_spec(kind: &str) -> Option<&'static str> {
    match kind {
        "Pod" => Some("/spec"),
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" | "Job" => Some("/spec/template/spec"),
        "CronJob" => Some("/spec/jobTemplate/spec/template/spec"),
        _ => None,
    }
}

/// What decoding fills in.
pub(crate) fn default(kind: &str, object: &mut Value) {
    if let Some(spec) = pod_spec(kind) {
        for list in ["containers", "initContainers"] {
            for container in items_mut(object, &format!("{spec}/{list}")) {
                items_mut(container, "/ports").for_each(|port| port.fill(&["protocol"], "TCP"));
            }
        }
    }
    match kind {
        "CustomResourceDefinition" => crd::default(object),
        "Deployment" | "ReplicaSet" | "StatefulSet" => object.fill(&["spec", "replicas"], 1),
        "Namespace" if !object.name().is_empty() => {
            object.put(&["metadata", "labels", "kubernetes.io/metadata.name"], object.name().to_owned());
        }
        "Secret" => {
            object.fill(&["type"], "Opaque");
            for (key, text) in entries(&object.take_field("stringData")) {
                object.put(&["data", key], BASE64_STANDARD.encode(text.text()));
            }
        }
        "Service" => {
            object.fill(&["spec", "type"], "ClusterIP");
            for port in items_mut(object, "/spec/ports") {
                port.fill(&["protocol"], "TCP");
                if port["targetPort"].is_null() || port["targetPort"] == 0 {
                    port.put(&["targetPort"], port["port"].clone());
                }
            }
        }
        _ => {}
    }
}

/// `serial` differs for each stored object.
pub(crate) fn prepare_create(kind: &str, object: &mut Value, serial: u64) {
    match kind {
        "Namespace" => {
            object.put(&["status"], json!({"phase": "Active"}));
            let mut finalizers = object["spec"]["finalizers"].items().to_vec();
            finalizers.extend((!object["spec"]["finalizers"].has("kubernetes")).then(|| "kubernetes".into()));
            object.put(&["spec", "finalizers"], finalizers);
            default(kind, object);
        }
        "Pod" | "PersistentVolume" | "PersistentVolumeClaim" => object.put(&["status", "phase"], "Pending"),
        "Service" if object["spec"]["type"] != "ExternalName" => {
            let [.., a, b, c] = serial.to_be_bytes();
            object.fill(&["spec", "clusterIP"], format!("10.{a}.{b}.{c}"));
            object.fill(&["spec", "clusterIPs"], vec![object["spec"]["clusterIP"].clone()]);
        }
        "CustomResourceDefinition" => crd::establish(object),
        _ => {}
    }
}

pub(crate) fn prepare_update(kind: &str, new: &mut Value, old: &Value) {
    match kind {
        "Namespace" => new.put(&["spec", "finalizers"], old["spec"]["finalizers"].clone()),
        "Service" if new["spec"]["type"] != "ExternalName" => {
            for field in ["clusterIP", "clusterIPs"] {
                new.fill(&["spec", field], old["spec"][field].clone());
            }
        }
        "CustomResourceDefinition" => crd::establish(new),
        _ => {}
    }
}

pub(crate) fn validate(kind: &str, new: &Value, old: Option<&Value>) -> Vec<Cause> {
    let mut causes = Vec::new();
    let fixed: &[&[&str]] = match kind {
        "Secret" => &[&["type"]],
        "Deployment" | "ReplicaSet" | "DaemonSet" | "StatefulSet" => &[&["spec", "selector"]],
        "Service" if new["spec"]["type"] != "ExternalName" => &[&["spec", "clusterIP"]],
        "RoleBinding" | "ClusterRoleBinding" => &[&["roleRef", "kind"], &["roleRef", "name"]],
        "CustomResourceDefinition" => &[&["spec", "scope"], &["spec", "names", "kind"]],
        _ => &[],
    };
    for path in fixed {
        if old.is_some_and(|old| !old.at(path).is_null() && old.at(path) != new.at(path)) {
            causes.push(invalid(&path.join("."), new.at(path).clone(), "field is immutable"));
        }
    }
    let spec = &new["spec"];
    match kind {
        "ConfigMap" | "Secret" => validate_data(kind, new, old, &mut causes),
        "Lease" => {
            if let Some(seconds) = spec["leaseDurationSeconds"].as_i64().filter(|seconds| *seconds <= 0) {
                causes.push(invalid("spec.leaseDurationSeconds", seconds, "must be greater than 0"));
            }
            not_negative(spec, "leaseTransitions", &mut causes);
        }
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" => {
            not_negative(spec, "replicas", &mut causes);
            if spec["selector"].is_null() {
                causes.push(Cause::required("spec.selector", ""));
            } else if !Selector::of_labels(&spec["selector"]).matches(&spec["template"]) {
                let (labels, why) =
                    (spec["template"].meta("labels"), "`selector` does not match template `labels`");
                causes.push(invalid("spec.template.metadata.labels", labels.clone(), why));
            }
        }
        _ => {}
    }
    if let Some(old) = old.filter(|_| kind == "StatefulSet") {
        let mutable = [
            "replicas",
            "ordinals",
            "template",
            "updateStrategy",
            "revisionHistoryLimit",
            "persistentVolumeClaimRetentionPolicy",
            "minReadySeconds",
        ];
        if !same_except(spec, &old["spec"], &mutable) {
            let why = format!(
                "updates to statefulset spec for fields other than '{}' are forbidden",
                mutable.join("', '")
            );
            causes.push(Cause::forbidden("spec", &why));
        }
    }
    if let Some(pointer) = pod_spec(kind) {
        let field = format!("{}.containers", pointer[1..].replace('/', "."));
        let containers = new.pointer(pointer).map_or(&[][..], |spec| spec["containers"].items());
        causes.extend(containers.is_empty().then(|| Cause::required(&field, "")));
        for (index, container) in containers.iter().enumerate() {
            let (field, name) = (format!("{field}[{index}]"), container["name"].text());
            causes.extend(
                dns_label_errors(name).iter().map(|why| invalid(&format!("{field}.name"), name, why)),
            );
            causes.extend(
                container["image"].text().is_empty().then(|| Cause::required(format!("{field}.image"), "")),
            );
        }
    }
    causes
}

fn not_negative(spec: &Value, field: &str, causes: &mut Vec<Cause>) {
    if let Some(count) = spec[field].as_i64().filter(|count| *count < 0) {
        causes.push(invalid(&format!("spec.{field}"), count, "must be greater than or equal to 0"));
    }
}

fn validate_data(kind: &str, new: &Value, old: Option<&Value>, causes: &mut Vec<Cause>) {
    if let Some(old) = old.filter(|old| old["immutable"] == true) {
        for field in ["immutable", "data", "binaryData"].into_iter().filter(|field| new[field] != old[field])
        {
            causes.push(Cause::forbidden(field, "field is immutable when `immutable` is set"));
        }
    }
    let mut bytes = 0;
    for field in ["data", "binaryData"] {
        for (key, value) in entries(&new[field]) {
            let encoded = kind == "Secret" || field == "binaryData";
            bytes +=
                if encoded { value.text().trim_end_matches('=').len() * 3 / 4 } else { value.text().len() };
            let legal = key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            if !legal || !(1..=253).contains(&key.len()) || key == "." || key.starts_with("..") {
                let why = "a valid config key must consist of alphanumeric characters, '-', '_' or '.'";
                causes.push(invalid(&format!("{field}[{key}]"), key.as_str(), why));
            }
            if field == "data" && !new["binaryData"][key].is_null() {
                causes.push(invalid(
                    &format!("data[{key}]"),
                    key.as_str(),
                    "duplicate of key present in binaryData",
                ));
            }
        }
    }
    if bytes > MOST_DATA_BYTES {
        causes.push(Cause::too_long(if kind == "Secret" { "data" } else { "[]" }, MOST_DATA_BYTES));
    }
    if new["type"] == "kubernetes.io/tls" {
        let missing = ["tls.crt", "tls.key"].into_iter().filter(|key| new["data"][key].is_null());
        causes.extend(missing.map(|key| Cause::required(format!("data[{key}]"), "")));
    }
}

/// Rewrites an Event of one of its two APIs for the other.
pub(crate) fn convert_event(event: &mut Value, to: &str) {
    for (core, newer) in [
        ("involvedObject", "regarding"),
        ("message", "note"),
        ("reportingComponent", "reportingController"),
        ("source", "deprecatedSource"),
        ("firstTimestamp", "deprecatedFirstTimestamp"),
        ("lastTimestamp", "deprecatedLastTimestamp"),
        ("count", "deprecatedCount"),
    ] {
        let (from, to) = if to == "v1" { (newer, core) } else { (core, newer) };
        let value = event.take_field(from);
        event.put(&[to], value);
    }
}
