//! The markers on Kubernetes' own Go types, which `k8s-openapi`'s schemas leave out.
//!
//! Without them, server-side apply replaces an embedded list of containers whole, and duplicates pass.
//! The tables cover what custom resources embed: metadata, workloads, Services, claims and references.

use serde_json::{Value, json};

use super::{
    markers::immutable,
    node::{Keywords, LIST_KEYS, LIST_TYPE, MAP_TYPE, Node, PRESERVE, RULES, field_mut, keywords, unrequire},
};
use crate::quantity;

/// Types, their lists, and the keys of those. A list without keys is a set.
const LISTS: &[(&[&str], &[&str], &[&str])] = &[
    (&["ObjectMeta"], &["ownerReferences"], &["uid"]),
    (&["ObjectMeta"], &["finalizers"], &[]),
    (&["PodSpec"], &["containers", "initContainers", "ephemeralContainers", "volumes"], &["name"]),
    (
        &["PodSpec"],
        &["imagePullSecrets", "schedulingGates", "resourceClaims", "evictionResponders"],
        &["name"],
    ),
    (&["PodSpec"], &["hostAliases"], &["ip"]),
    (&["PodSpec"], &["topologySpreadConstraints"], &["topologyKey", "whenUnsatisfiable"]),
    (&["Container", "EphemeralContainer"], &["env"], &["name"]),
    (&["Container", "EphemeralContainer"], &["ports"], &["containerPort", "protocol"]),
    (&["Container", "EphemeralContainer"], &["volumeDevices"], &["devicePath"]),
    (&["Container", "EphemeralContainer", "ContainerStatus"], &["volumeMounts"], &["mountPath"]),
    (&["ContainerStatus"], &["allocatedResourcesStatus"], &["name"]),
    (&["ResourceStatus"], &["resources"], &["resourceID"]),
    (&["ResourceRequirements"], &["claims"], &["name"]),
    (&["VolumeMount"], &["bindMountOptions"], &[]),
    (&["VolumeHealthStatus", "PodVolumeHealth"], &["healthConditions"], &["status", "reason"]),
    (&["ContainerRestartRuleOnExitCodes", "PodFailurePolicyOnExitCodesRequirement"], &["values"], &[]),
    (&["JobSchedulingConfiguration"], &["resourceClaims"], &["name"]),
    (&["UncountedTerminatedPods"], &["succeeded", "failed"], &[]),
    (&["ServiceSpec"], &["ports"], &["port", "protocol"]),
    (&["PodStatus"], &["podIPs"], &["ip"]),
    (&["PodStatus"], &["resourceClaimStatuses", "volumeHealth"], &["name"]),
    (&["PodStatus", "ServiceStatus", "PersistentVolumeClaimStatus"], &["conditions"], &["type"]),
    (&["DeploymentStatus", "StatefulSetStatus", "DaemonSetStatus"], &["conditions"], &["type"]),
    (&["ReplicaSetStatus", "PodDisruptionBudgetStatus"], &["conditions"], &["type"]),
];

/// Structs that one field manager owns whole.
const ATOMIC: &[&str] = &[
    "EvictionResponder",
    "FileKeySelector",
    "LabelSelector",
    "NodeSelector",
    "NodeSelectorTerm",
    "ObjectFieldSelector",
    "ObjectReference",
    "OwnerReference",
    "ResourceFieldSelector",
    "RoleRef",
    "ScopeSelector",
    "SecretReference",
    "ServiceBackendPort",
    "TopologySelectorTerm",
    "TypedLocalObjectReference",
];

/// Atomic too. Their `name` is optional in Go, and `k8s-openapi` decodes a missing one as empty.
const LOCAL_REFERENCES: &[&str] = &[
    "ConfigMapEnvSource",
    "ConfigMapKeySelector",
    "ConfigMapProjection",
    "ConfigMapVolumeSource",
    "LocalObjectReference",
    "SecretEnvSource",
    "SecretKeySelector",
    "SecretProjection",
];

const CONDITION_TYPE: &str = concat!(
    r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?",
    r"(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$",
);
const CONDITION_REASON: &str = "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$";

/// Adds the markers of the type with this schema name. Those that the user has set stay.
pub(super) fn mend(schema_name: &str, node: &mut Node) {
    let Some((_, name)) = schema_name.strip_prefix("io.k8s.").and_then(|rest| rest.rsplit_once('.')) else {
        return;
    };
    for (_, fields, keys) in LISTS.iter().filter(|(types, ..)| types.contains(&name)) {
        let markers = match keys {
            [] => json!({ LIST_TYPE: "set" }),
            _ => json!({ LIST_TYPE: "map", LIST_KEYS: keys }),
        };
        fields.iter().for_each(|field| mark(node, field, markers.clone()));
    }
    if ATOMIC.contains(&name) || LOCAL_REFERENCES.contains(&name) {
        node.fill(MAP_TYPE, "atomic");
    }
    if LOCAL_REFERENCES.contains(&name) {
        mark(node, "name", json!({ "default": "" }));
        unrequire(node, "name");
    }
    match name {
        "Quantity" => node.fill("pattern", quantity::PATTERN),
        "RawExtension" | "FieldsV1" => node.fill(PRESERVE, true),
        "PodSpec" => {
            mark(node, "nodeSelector", json!({ MAP_TYPE: "atomic" }));
            mark(node, "evictionResponders", json!({ "maxItems": 10 }));
        }
        "ServiceSpec" => mark(node, "selector", json!({ MAP_TYPE: "atomic" })),
        // A list's key that may be left out needs a default.
        "ContainerPort" | "ServicePort" => mark(node, "protocol", json!({ "default": "TCP" })),
        "EvictionResponder" => {
            mark(node, "name", json!({ "minLength": 1 }));
            mark(node, "priority", json!({ "minimum": 0, "maximum": 100_000 }));
        }
        "JobSchedulingConfiguration" => {
            mark(node, "resourceClaims", json!({ "maxItems": 4 }));
            for field in ["disruptionMode", "resourceClaims", "schedulingConstraints"] {
                mark(node, field, json!({ RULES: [immutable()] }));
            }
        }
        "WorkloadPodGroupResourceClaim" => mark(node, "name", json!({ "minLength": 1 })),
        "WorkloadPodGroupSchedulingConstraints" => mark(node, "topology", json!({ "maxItems": 1 })),
        "WorkloadPodGroupGangSchedulingPolicy" => mark(node, "minCount", json!({ "minimum": 1 })),
        "TopologyConstraint" => mark(node, "key", json!({ "minLength": 1 })),
        "Condition" => {
            mark(node, "type", json!({ "maxLength": 316, "pattern": CONDITION_TYPE }));
            mark(node, "status", json!({ "enum": ["True", "False", "Unknown"] }));
            mark(node, "reason", json!({ "minLength": 1, "maxLength": 1024, "pattern": CONDITION_REASON }));
            mark(node, "message", json!({ "maxLength": 32_768 }));
            mark(node, "observedGeneration", json!({ "minimum": 0 }));
        }
        _ => {}
    }
}

fn mark(node: &mut Node, field: &str, markers: Value) {
    // An older Kubernetes version may lack the field.
    if let Some(field) = field_mut(node, field) {
        keywords(markers).into_iter().for_each(|(key, value)| field.fill(&key, value));
    }
}
