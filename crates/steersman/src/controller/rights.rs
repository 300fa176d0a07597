//! The requests that a controller's declarations lead to.

use super::{AnyController, Controller, Subject, watch::Role};
use crate::rbac::{Access, Catalogue, Permit, Rights};

impl<T: Subject, S> Controller<T, S> {
    /// Grants verbs in the printed roles, without watching. See [`Operator::permits`](crate::Operator::permits).
    pub fn permits(
        mut self,
        on: impl Into<Access>,
        verbs: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.0.permits.push(Permit::new(on.into(), verbs));
        self
    }
}

impl AnyController {
    /// What its watches need. Its `permits` come on top.
    pub(crate) fn claim(&self, rights: &mut Rights) {
        let primary = self.watches.iter().find(|watch| matches!(watch.role, Role::Primary));
        let primary = primary.map(|watch| &watch.spec);
        rights.record_events(primary);
        if let Some(kind) = primary {
            // Edits and finalizers are patches. Whoever may patch gains nothing by `update`.
            rights.allow(&Access::of(kind), &["patch", "update"]);
            if Catalogue::may_have_status(&kind.gvk) {
                rights.allow(&Access::of(kind).subresource("status"), &["patch", "update"]);
            }
        }
        for watch in &self.watches {
            rights.watch(&watch.spec);
            if matches!(watch.role, Role::Owned { .. }) {
                rights.allow(&Access::of(&watch.spec), &["delete", "patch", "update"]);
                rights.allow(&Access::of(&watch.spec).any_name(), &["create"]);
                rights.record_events(Some(&watch.spec));
                // OwnerReferencesPermissionEnforcement asks for this before it admits `blockOwnerDeletion`.
                if let Some(owner) = primary {
                    rights.allow(&Access::of(owner).subresource("finalizers"), &["update"]);
                }
            }
        }
    }
}
