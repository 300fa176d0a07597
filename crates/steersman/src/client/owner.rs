use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::Value;

use super::write::{not_owned, to_json};
use crate::{
    error::{Error, Result},
    object::{Entry, OWNER_ANNOTATION, OWNER_TYPE_ANNOTATION, Obj},
};

/// Ownership. These change only the metadata that they are given; create or edit the child to store it.
impl<V> Obj<V> {
    /// Makes this object the controller of `child`, which is then deleted with it.
    ///
    /// Fails with `NotOwned` if the child has another controller, and with `Usage` unless this
    /// object is cluster-scoped or the child's metadata names its namespace.
    pub fn control(&self, child: &mut ObjectMeta) -> Result<()> {
        refer(&self.entry, child, true)
    }

    /// Makes this object one of the owners of `child`, which is deleted when the last of them is.
    /// The rule on namespaces is that of [`control`](Self::control).
    pub fn own(&self, child: &mut ObjectMeta) -> Result<()> {
        refer(&self.entry, child, false)
    }

    /// Makes this object the controller of `child` through annotations, which work across namespaces.
    ///
    /// `owns` and [`Query::owned_by`](crate::Query::owned_by) see such children, but Kubernetes does
    /// not delete them with their owner.
    pub fn control_by_annotation(&self, child: &mut ObjectMeta) {
        annotate(&self.entry, child);
    }

    /// Removes this object from the owners of `child`. Returns whether it was one.
    pub fn disown(&self, child: &mut ObjectMeta) -> bool {
        let before = child.clone();
        child.owner_references.iter_mut().for_each(|all| all.retain(|other| !names(&self.entry, other)));
        if let Some(all) = &mut child.annotations
            && annotations(&self.entry).iter().all(|(key, value)| all.get(*key) == Some(value))
        {
            all.retain(|key, _| key != OWNER_ANNOTATION && key != OWNER_TYPE_ANNOTATION);
        }
        *child != before
    }
}

/// By name rather than UID, so that a recreated owner replaces its stale reference.
fn names(owner: &Entry, reference: &OwnerReference) -> bool {
    let gvk = &owner.resource().gvk;
    let group = reference.api_version.split_once('/').map_or("", |(group, _)| group);
    (group, &*reference.kind, &*reference.name) == (gvk.group(), gvk.kind(), owner.name())
}

fn refer(owner: &Entry, child: &mut ObjectMeta, controller: bool) -> Result<()> {
    if !owner.namespace().is_empty() && child.namespace.as_deref() != Some(owner.namespace()) {
        return Err(Error::usage(format!(
            "{owner} can own only objects in its namespace, except by annotation"
        )));
    }
    let references = child.owner_references.get_or_insert_default();
    let rival = references.iter().find(|other| other.controller == Some(true) && !names(owner, other));
    if let Some(rival) = rival.filter(|_| controller) {
        return Err(not_owned(format!(
            "the object is controlled by {} {}, not by {owner}",
            rival.kind, rival.name
        )));
    }
    let reference = OwnerReference {
        api_version: owner.resource().api_version.clone(),
        kind: owner.resource().gvk.kind().to_owned(),
        name: owner.name().to_owned(),
        uid: owner.uid().to_owned(),
        controller: controller.then_some(true),
        block_owner_deletion: controller.then_some(true),
    };
    match references.iter_mut().find(|other| names(owner, other)) {
        Some(earlier) => *earlier = reference,
        None => references.push(reference),
    }
    Ok(())
}

fn annotations(owner: &Entry) -> [(&'static str, String); 2] {
    [(OWNER_ANNOTATION, owner.path().to_owned()), (OWNER_TYPE_ANNOTATION, owner.resource().group_kind())]
}

fn annotate(owner: &Entry, child: &mut ObjectMeta) {
    child
        .annotations
        .get_or_insert_default()
        .extend(annotations(owner).map(|(key, value)| (key.to_owned(), value)));
}

/// Makes `owner` the controller in metadata that is held as JSON.
pub(super) fn claim(owner: &Entry, metadata: &mut Value, by_annotation: bool) -> Result<()> {
    let mut typed =
        serde_json::from_value(metadata.take()).map_err(|_| Error::usage("its metadata is not valid"))?;
    if by_annotation {
        annotate(owner, &mut typed);
    } else {
        refer(owner, &mut typed, true)?;
    }
    *metadata = to_json(&typed)?;
    Ok(())
}
