use std::{
    any::{Any, TypeId},
    ops::{Deref, DerefMut},
    sync::Arc,
};

use k8s_openapi::{api, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::Entry;
use crate::error::Result;

/// A type that an object can be read into: anything that derives `Deserialize`.
///
/// A struct that names only the fields it needs decodes many times faster than the whole object,
/// and edits made through it leave the other fields as they are.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a view of a Kubernetes object",
    note = "a view derives `serde::Deserialize`, owns its data, and is `Send + Sync`"
)]
pub trait View: DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<V: DeserializeOwned + Send + Sync + 'static> View for V {}

/// A [`View`] that knows its kind: a `k8s-openapi` type, or one that derives `CustomResource` or `Resource`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say which Kubernetes kind it is",
    note = "derive `CustomResource`, or name the kind: `client.of(kind::<Pod>().view::<{Self}>())`"
)]
pub trait Typed: View + kube::Resource<DynamicType = (), Scope: 'static> {}

#[diagnostic::do_not_recommend]
impl<K: View + kube::Resource<DynamicType = (), Scope: 'static>> Typed for K {}

pub(crate) type AnyView = Arc<dyn Any + Send + Sync>;

/// Decodes one view type for code that is compiled only once.
#[derive(Clone, Copy)]
pub(crate) struct Decoder {
    pub id: super::ViewId,
    decode: fn(&Entry, bool) -> Result<AnyView>,
}

impl Decoder {
    pub fn of<V: View>(managed_fields: bool) -> Self {
        Self {
            id: (TypeId::of::<V>(), managed_fields),
            decode: |entry, managed_fields| Ok(Arc::new(entry.decode::<V>(managed_fields)?)),
        }
    }

    pub fn decode(&self, entry: &Entry) -> Result<AnyView> {
        (self.decode)(entry, self.id.1)
    }
}

/// An object's metadata alone. While this is the only view of a kind, only metadata is watched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    /// The standard metadata.
    #[serde(default)]
    pub metadata: ObjectMeta,
}

/// A whole object as untyped JSON. It dereferences to a `serde_json::Value`: `job["status"]["active"]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Dynamic(pub Value);

impl Deref for Dynamic {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl DerefMut for Dynamic {
    fn deref_mut(&mut self) -> &mut Value {
        &mut self.0
    }
}

impl From<Value> for Dynamic {
    fn from(value: Value) -> Self {
        Self(value)
    }
}

/// Names the type of a view's `status`, for [`Client::edit_status`](crate::Client::edit_status).
///
/// Custom resources, built-in types and [`Dynamic`] have it. For a partial view, write
/// `impl HasStatus for MyView { type Status = MyStatus; }`. The parameter is inferred; it only
/// keeps these implementations apart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no status to edit",
    note = "add `status = \"MyStatus\"` to `#[kube(..)]` and derive `Default` for it, or implement `HasStatus`"
)]
pub trait HasStatus<Source = ()> {
    /// The type of the `status` field. An object without one starts from the default.
    type Status: View + Serialize + Default;
}

#[doc(hidden)]
pub enum Derived {}

#[diagnostic::do_not_recommend]
impl<K: kube::core::object::HasStatus<Status: View + Serialize + Default>> HasStatus<Derived> for K {
    type Status = K::Status;
}

impl HasStatus for Dynamic {
    type Status = Value;
}

macro_rules! built_in_status {
    ($($group:ident::$version:ident { $($kind:ident: $status:ident),* $(,)? })*) => {$($(
        impl HasStatus for api::$group::$version::$kind {
            type Status = api::$group::$version::$status;
        }
    )*)*};
}

built_in_status! {
    apps::v1 {
        DaemonSet: DaemonSetStatus, Deployment: DeploymentStatus,
        ReplicaSet: ReplicaSetStatus, StatefulSet: StatefulSetStatus,
    }
    autoscaling::v2 { HorizontalPodAutoscaler: HorizontalPodAutoscalerStatus }
    batch::v1 { CronJob: CronJobStatus, Job: JobStatus }
    certificates::v1 { CertificateSigningRequest: CertificateSigningRequestStatus }
    core::v1 {
        Namespace: NamespaceStatus, Node: NodeStatus, PersistentVolume: PersistentVolumeStatus,
        PersistentVolumeClaim: PersistentVolumeClaimStatus, Pod: PodStatus,
        ReplicationController: ReplicationControllerStatus, ResourceQuota: ResourceQuotaStatus,
        Service: ServiceStatus,
    }
    networking::v1 { Ingress: IngressStatus }
    policy::v1 { PodDisruptionBudget: PodDisruptionBudgetStatus }
    storage::v1 { VolumeAttachment: VolumeAttachmentStatus }
}
