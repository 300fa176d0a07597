//! What discovery would say of a kind, without a server to ask.

use std::collections::BTreeMap;

use kube::core::{ApiResource, GroupVersionKind};
use steersman_wire::Schema;

use crate::object::Gvk;

/// Of the kinds in Kubernetes' own groups.
const CLUSTER_SCOPED: &str = "APIService CSIDriver CSINode CertificateSigningRequest ClusterRole \
    ClusterRoleBinding ClusterTrustBundle ComponentStatus CustomResourceDefinition DeviceClass \
    DeviceTaintRule FlowSchema IPAddress IngressClass MutatingAdmissionPolicy MutatingAdmissionPolicyBinding \
    MutatingWebhookConfiguration Namespace Node NodeMetrics PersistentVolume PriorityClass \
    PriorityLevelConfiguration ResourcePoolStatusRequest ResourceSlice RuntimeClass SelfSubjectAccessReview \
    SelfSubjectReview SelfSubjectRulesReview ServiceCIDR StorageClass StorageVersion StorageVersionMigration \
    SubjectAccessReview TokenReview ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding \
    ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass";

/// Built in, though not in the protobuf table.
const OTHER_GROUPS: [&str; 3] = ["apiextensions.k8s.io", "apiregistration.k8s.io", "metrics.k8s.io"];

/// Plurals and scopes by group and kind. The first statement of each stands.
#[derive(Default)]
pub(crate) struct Catalogue {
    plurals: BTreeMap<(String, String), String>,
    namespaced: BTreeMap<(String, String), bool>,
}

fn key(gvk: &Gvk) -> (String, String) {
    (gvk.group().to_owned(), gvk.kind().to_owned())
}

fn schema(gvk: &Gvk) -> Option<Schema> {
    Schema::of(&gvk.api_version(), gvk.kind())
}

fn is_built_in(gvk: &Gvk) -> bool {
    schema(gvk).is_some() || OTHER_GROUPS.contains(&gvk.group())
}

impl Catalogue {
    pub fn learn(&mut self, gvk: &Gvk, plural: Option<&str>, namespaced: Option<bool>) {
        if let Some(plural) = plural {
            self.plurals.entry(key(gvk)).or_insert_with(|| plural.to_owned());
        }
        if let Some(namespaced) = namespaced {
            self.namespaced.entry(key(gvk)).or_insert(namespaced);
        }
    }

    /// A guess is logged, once.
    pub(super) fn plural(&mut self, gvk: &Gvk) -> String {
        let by_rule = || {
            let plural = ApiResource::from_gvk(&GroupVersionKind::gvk("", gvk.version(), gvk.kind())).plural;
            if !is_built_in(gvk) {
                tracing::warn!("taking {plural} for the plural of {gvk}; state it with --plural {gvk}=NAME");
            }
            plural
        };
        self.plurals.entry(key(gvk)).or_insert_with(by_rule).clone()
    }

    pub(super) fn is_namespaced(&self, gvk: &Gvk) -> bool {
        let usual = || !(is_built_in(gvk) && CLUSTER_SCOPED.split(' ').any(|kind| kind == gvk.kind()));
        self.namespaced.get(&key(gvk)).copied().unwrap_or_else(usual)
    }

    /// A custom kind may gain a status without this operator being rebuilt.
    pub fn may_have_status(gvk: &Gvk) -> bool {
        schema(gvk).is_none_or(|schema| schema.field("status").is_some())
    }
}
