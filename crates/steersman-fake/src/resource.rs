//! What the server knows about each kind that it serves.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, LazyLock},
};

use serde_json::{Value, json};

use crate::schema::{Shape, Structural};

/// One kind at one version.
#[derive(Default)]
pub(crate) struct Resource {
    pub(crate) group: String,
    pub(crate) version: String,
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) list_kind: String,
    pub(crate) plural: String,
    pub(crate) singular: String,
    pub(crate) short_names: Vec<String>,
    pub(crate) categories: Vec<String>,
    /// The store's table, which all versions of a kind share.
    pub(crate) table: Arc<str>,
    /// The `apiVersion` that objects are stored in.
    pub(crate) stored_as: String,
    pub(crate) traits: u16,
    /// Paths that a field selector may name, besides the name and the namespace.
    pub(crate) selectable: Vec<String>,
    /// `specReplicasPath` and its kin, if there is a scale subresource.
    pub(crate) scale: Option<Value>,
    pub(crate) custom: Option<Custom>,
}

/// What a CustomResourceDefinition adds.
pub(crate) struct Custom {
    pub(crate) shape: Shape,
    /// By `apiVersion`.
    pub(crate) schemas: Arc<BTreeMap<String, Structural>>,
    /// The client settings of the conversion webhook.
    pub(crate) converter: Option<Value>,
    pub(crate) columns: Vec<Value>,
    pub(crate) deprecation: Option<String>,
}

pub(crate) const NAMESPACED: u16 = 1;
pub(crate) const STATUS: u16 = 1 << 1;
pub(crate) const GENERATION: u16 = 1 << 2;
/// An update creates a missing object.
pub(crate) const UPSERT: u16 = 1 << 3;
/// An update must name a resource version.
pub(crate) const CONDITIONAL: u16 = 1 << 4;
/// A deletion answers with the object rather than a Status.
pub(crate) const ECHO: u16 = 1 << 5;
/// A question that is answered and not stored.
pub(crate) const REVIEW: u16 = 1 << 6;
const SCALE: u16 = 1 << 7;
/// In the category `all`.
const ALL: u16 = 1 << 8;
const WORKLOAD: u16 = NAMESPACED | STATUS | GENERATION | ALL;

pub(crate) const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";

/// `apiVersion`, kind, short name, traits, and selectable fields.
#[rustfmt::skip]
const KINDS: &[(&str, &str, &str, u16, &str)] = &[
    ("v1", "ConfigMap", "cm", NAMESPACED, ""),
    ("v1", "Endpoints", "ep", NAMESPACED | UPSERT, ""),
    ("v1", "Event", "ev", NAMESPACED | UPSERT, "involvedObject.kind involvedObject.namespace involvedObject.name involvedObject.uid involvedObject.apiVersion involvedObject.resourceVersion involvedObject.fieldPath reason reportingComponent type"),
    ("v1", "LimitRange", "limits", NAMESPACED | UPSERT, ""),
    ("v1", "Namespace", "ns", STATUS | ECHO, "status.phase"),
    ("v1", "Node", "no", STATUS, "spec.unschedulable"),
    ("v1", "PersistentVolume", "pv", STATUS | ECHO, ""),
    ("v1", "PersistentVolumeClaim", "pvc", NAMESPACED | STATUS | ECHO, ""),
    ("v1", "Pod", "po", WORKLOAD | ECHO, "spec.nodeName spec.restartPolicy spec.schedulerName spec.serviceAccountName spec.hostNetwork status.phase status.podIP status.nominatedNodeName"),
    ("v1", "PodTemplate", "", NAMESPACED | GENERATION | ECHO, ""),
    ("v1", "ReplicationController", "rc", WORKLOAD, "status.replicas"),
    ("v1", "ResourceQuota", "quota", NAMESPACED | STATUS | ECHO, ""),
    ("v1", "Secret", "", NAMESPACED, "type"),
    ("v1", "Service", "svc", NAMESPACED | STATUS | UPSERT | ECHO | ALL, "spec.clusterIP spec.type"),
    ("v1", "ServiceAccount", "sa", NAMESPACED | ECHO, ""),
    ("apps/v1", "ControllerRevision", "", NAMESPACED, ""),
    ("apps/v1", "DaemonSet", "ds", WORKLOAD, ""),
    ("apps/v1", "Deployment", "deploy", WORKLOAD | SCALE, ""),
    ("apps/v1", "ReplicaSet", "rs", WORKLOAD | SCALE, "status.replicas"),
    ("apps/v1", "StatefulSet", "sts", WORKLOAD | SCALE, ""),
    ("events.k8s.io/v1", "Event", "ev", NAMESPACED | UPSERT, "regarding.kind regarding.namespace regarding.name regarding.uid regarding.apiVersion regarding.resourceVersion regarding.fieldPath reason reportingController type"),
    ("authentication.k8s.io/v1", "SelfSubjectReview", "", REVIEW, ""),
    ("authentication.k8s.io/v1", "TokenReview", "", REVIEW, ""),
    ("authorization.k8s.io/v1", "SelfSubjectAccessReview", "", REVIEW, ""),
    ("authorization.k8s.io/v1", "SelfSubjectRulesReview", "", REVIEW, ""),
    ("authorization.k8s.io/v1", "SubjectAccessReview", "", REVIEW, ""),
    ("autoscaling/v2", "HorizontalPodAutoscaler", "hpa", NAMESPACED | STATUS | ALL, ""),
    ("batch/v1", "CronJob", "cj", WORKLOAD, ""),
    ("batch/v1", "Job", "", WORKLOAD, "status.successful"),
    ("networking.k8s.io/v1", "Ingress", "ing", NAMESPACED | STATUS | GENERATION, ""),
    ("networking.k8s.io/v1", "IngressClass", "", GENERATION, ""),
    ("networking.k8s.io/v1", "NetworkPolicy", "netpol", NAMESPACED | GENERATION, ""),
    ("policy/v1", "PodDisruptionBudget", "pdb", NAMESPACED | STATUS | GENERATION | CONDITIONAL, ""),
    ("rbac.authorization.k8s.io/v1", "ClusterRole", "", UPSERT, ""),
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", UPSERT, ""),
    ("rbac.authorization.k8s.io/v1", "Role", "", NAMESPACED | UPSERT, ""),
    ("rbac.authorization.k8s.io/v1", "RoleBinding", "", NAMESPACED | UPSERT, ""),
    ("storage.k8s.io/v1", "StorageClass", "sc", ECHO, ""),
    ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "", GENERATION | CONDITIONAL, ""),
    ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "", GENERATION | CONDITIONAL, ""),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "crd crds", STATUS | GENERATION | CONDITIONAL, ""),
    ("scheduling.k8s.io/v1", "PriorityClass", "pc", GENERATION, ""),
    ("coordination.k8s.io/v1", "Lease", "", NAMESPACED | UPSERT | CONDITIONAL, ""),
    ("node.k8s.io/v1", "RuntimeClass", "", UPSERT | CONDITIONAL, ""),
    ("discovery.k8s.io/v1", "EndpointSlice", "", NAMESPACED | GENERATION, ""),
];

/// What a real server has and this one lacks: a whole `apiVersion`, or some of its resources.
const LEFT_OUT: &[(&str, &str)] = &[
    ("apiregistration.k8s.io/v1", ""),
    ("autoscaling/v1", ""),
    ("certificates.k8s.io/v1", ""),
    ("flowcontrol.apiserver.k8s.io/v1", ""),
    ("resource.k8s.io/v1", ""),
    ("v1", "bindings componentstatuses watch"),
    ("admissionregistration.k8s.io/v1", "validatingadmissionpolicies validatingadmissionpolicybindings"),
    ("authorization.k8s.io/v1", "localsubjectaccessreviews"),
    ("networking.k8s.io/v1", "ipaddresses servicecidrs"),
    (
        "storage.k8s.io/v1",
        "csidrivers csinodes csistoragecapacities volumeattachments volumeattributesclasses",
    ),
];

pub(crate) fn is_left_out(api_version: &str, plural: &str) -> bool {
    LEFT_OUT.iter().any(|(version, plurals)| {
        *version == api_version && (plurals.is_empty() || plurals.split(' ').any(|name| name == plural))
    })
}

pub(crate) static BUILT_IN: LazyLock<Vec<Arc<Resource>>> =
    LazyLock::new(|| KINDS.iter().map(|row| Arc::new(Resource::built_in(row))).collect());

impl Resource {
    fn built_in(
        &(api_version, kind, short_names, traits, selectable): &(&str, &str, &str, u16, &str),
    ) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let singular = kind.to_lowercase();
        let plural = match singular.strip_suffix('y') {
            Some(stem) => format!("{stem}ies"),
            None if singular.ends_with("ss") => format!("{singular}es"),
            None => format!("{}s", singular.trim_end_matches('s')),
        };
        let words = |text: &str| text.split_whitespace().map(String::from).collect();
        let core = group.is_empty() || kind == "Event";
        Self {
            group: group.into(),
            version: version.into(),
            api_version: api_version.into(),
            kind: kind.into(),
            list_kind: format!("{kind}List"),
            table: if core { plural.as_str().into() } else { format!("{plural}.{group}").into() },
            stored_as: if core { "v1" } else { api_version }.into(),
            plural,
            singular,
            short_names: words(short_names),
            categories: words(if traits & ALL == 0 { "" } else { "all" }),
            traits,
            selectable: words(selectable),
            scale: (traits & SCALE != 0).then(
                || json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}),
            ),
            custom: None,
        }
    }

    pub(crate) fn is(&self, wanted: u16) -> bool {
        self.traits & wanted != 0
    }

    /// The kind, or nothing for a custom one, which may share a built-in kind's name.
    pub(crate) fn built_in_kind(&self) -> &str {
        if self.custom.is_some() { "" } else { &self.kind }
    }

    pub(crate) fn shape(&self) -> Shape {
        match &self.custom {
            Some(custom) => custom.shape.clone(),
            None => Shape::built_in(&self.api_version, &self.kind).unwrap_or_else(|| {
                Shape::of_crd(&json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}))
            }),
        }
    }

    /// The schema of a custom kind at `api_version`.
    pub(crate) fn schema(&self, api_version: &str) -> Option<&Structural> {
        self.custom.as_ref()?.schemas.get(api_version)
    }

    /// The subresources that are modelled.
    pub(crate) fn subresources(&self) -> impl Iterator<Item = &'static str> {
        let own: &[&str] = match self.built_in_kind() {
            "Namespace" => &["finalize"],
            "Pod" => &["binding", "eviction"],
            "ServiceAccount" => &["token"],
            _ => &[],
        };
        let common = [self.scale.is_some().then_some("scale"), self.is(STATUS).then_some("status")];
        own.iter().copied().chain(common.into_iter().flatten())
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}", self.plural, self.group)
    }
}
