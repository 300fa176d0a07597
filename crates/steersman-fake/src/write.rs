//! Create and update, in the order of the real server's steps, which decides the error that a client sees.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    call::Call,
    crd,
    edit::Edit,
    fields::keep_times_if_unchanged,
    json::{Json, new_uid, same_except, time_in},
    kinds, metadata,
    resource::{CONDITIONAL, CRDS, GENERATION, Resource, STATUS, UPSERT},
    status::{Failure, Result, invalid},
    store::{Object, key_of},
};

/// How often a write starts again because another came first while it waited for a webhook.
pub(crate) const ATTEMPTS: usize = 100;
pub(crate) const MODIFIED: &str =
    "the object has been modified; please apply your changes to the latest version and try again";
/// etcd's default limit.
const MOST_OBJECT_BYTES: usize = 3 << 19;

/// The kinds that a CustomResourceDefinition serves. Other objects have none.
type Served = Option<Vec<Arc<Resource>>>;

impl Call {
    pub(crate) async fn create(&self) -> Result<Value> {
        self.check_options("CreateOptions")?;
        let mut object = self.sent_object()?;
        wipe_system_fields(&mut object);
        self.manager().update(&self.resource.shape(), None, &mut object);
        self.check_home(object.name())?;
        self.mutate(&mut object, None).await?;
        let versioned = !["", "0"].contains(&object.meta("resourceVersion").text());
        let served = self.prepare_create(&mut object).await?;
        if versioned && !self.is_dry_run() {
            return Err(Failure::unclassified("resourceVersion should not be set on objects to be created"));
        }
        let (key, name) = (key_of(&object), object.name().to_owned());
        self.commit(None, object, served).await?.ok_or_else(|| {
            let state = self.server.state.lock();
            let deleting =
                state.store.get(&self.resource.table, &key).is_some_and(|found| found.is_deleting());
            let prefix = if deleting { "object is being deleted: " } else { "" };
            let message = format!("{prefix}{} {name:?} already exists", self.resource);
            Failure::new(409, "AlreadyExists", message).about(&self.resource, &name)
        })
    }

    pub(crate) async fn replace(&self) -> Result<(u16, Value)> {
        self.check_options("UpdateOptions")?;
        self.update(&Edit::Replace(self.sent_object()?)).await
    }

    pub(crate) async fn update(&self, edit: &Edit) -> Result<(u16, Value)> {
        for _ in 0..ATTEMPTS {
            let outcome = match self.stored() {
                Some(stored) => self.change(edit, &stored).await?.map(|object| (200, object)),
                None => self.upsert(edit).await?.map(|object| (201, object)),
            };
            if let Some(outcome) = outcome {
                return Ok(outcome);
            }
        }
        Err(self.conflict(MODIFIED))
    }

    async fn upsert(&self, edit: &Edit) -> Result<Option<Value>> {
        let creates = match edit {
            Edit::Replace(_) => self.resource.is(UPSERT),
            edit => matches!(edit, Edit::Apply(_)),
        };
        if !creates || !self.subresource.is_empty() {
            return Err(self.not_found());
        }
        let mut object = self.edited(edit, None)?;
        self.authorize("create")?;
        self.check_home(&self.name)?;
        self.mutate(&mut object, None).await?;
        wipe_system_fields(&mut object);
        let served = self.prepare_create(&mut object).await?;
        self.commit(None, object, served).await
    }

    async fn change(&self, edit: &Edit, stored: &Object) -> Result<Option<Value>> {
        let (resource, old) = (&self.resource, self.present(stored).await?);
        let mut new = self.edited(edit, Some(&old))?;
        self.mutate(&mut new, Some(&old)).await?;
        keep_times_if_unchanged(&old, &mut new);
        match new.meta("resourceVersion").text() {
            "" | "0" if resource.is(CONDITIONAL) => {
                let cause = invalid("metadata.resourceVersion", 0, "must be specified for an update");
                return Err(Failure::invalid(&resource.group, &resource.plural, &self.name, &[cause]));
            }
            "" | "0" => new.put_meta("resourceVersion", old.meta("resourceVersion").clone()),
            version if old.meta("resourceVersion") != version => return Err(self.conflict(MODIFIED)),
            _ => {}
        }
        self.prepare_update(&mut new, &old);
        let served = self.validate(&new, Some(&old))?;
        self.admit(&new, Some(&old)).await?;
        let released = old.is_deleting()
            && old.meta("deletionGracePeriodSeconds").as_i64().unwrap_or(0) == 0
            && !self.is_held(&new);
        if released {
            return Ok(self.discard(stored).then_some(new));
        }
        self.commit(Some(stored), new, served).await
    }

    /// Whether a finalizer keeps the object.
    pub(crate) fn is_held(&self, object: &Value) -> bool {
        !object.meta("finalizers").items().is_empty()
            || self.resource.built_in_kind() == "Namespace"
                && !object["spec"]["finalizers"].items().is_empty()
    }

    async fn prepare_create(&self, object: &mut Value) -> Result<Served> {
        let (resource, kind) = (&self.resource, self.resource.built_in_kind());
        object.put_meta("uid", new_uid());
        object.put_meta("creationTimestamp", time_in(0));
        if object.name().is_empty() && !object.meta("generateName").text().is_empty() {
            let random = std::iter::repeat_with(|| {
                fastrand::choice("bcdfghjklmnpqrstvwxz2456789".chars().collect::<Vec<_>>())
            });
            let name: String =
                object.meta("generateName").text().chars().take(58).chain(random.flatten().take(5)).collect();
            object.put_meta("name", name);
        }
        self.place(object)?;
        if resource.is(STATUS) && kind != "Node" {
            object.take_field("status");
            if resource.custom.is_none() {
                self.normalize(object).map_err(Failure::internal)?;
            }
        }
        if resource.is(GENERATION) {
            object.put_meta("generation", 1);
        }
        kinds::prepare_create(kind, object, self.server.state.lock().store.revision());
        drop_repeated_owners(object);
        let served = self.validate(object, None)?;
        self.admit(object, None).await?;
        Ok(served)
    }

    fn prepare_update(&self, new: &mut Value, old: &Value) {
        let (resource, kind) = (&self.resource, self.resource.built_in_kind());
        let keep = |new: &mut Value, path: &[&str]| new.put(path, old.at(path).clone());
        keep(new, &["metadata", "generation"]);
        match self.subresource.as_str() {
            "status" if resource.custom.is_some() => {
                let mut sent = std::mem::replace(new, old.clone());
                new.take_field("status");
                // A null is kept, for validation to refuse.
                if let Some(status) = sent.get_mut("status") {
                    new["status"] = status.take();
                }
                new.put_meta("managedFields", sent.meta("managedFields").clone());
            }
            "status" => {
                keep(new, &["spec"]);
                match kind {
                    "Deployment" => keep(new, &["metadata", "labels"]),
                    "Pod" => keep(new, &["metadata", "ownerReferences"]),
                    _ => {}
                }
            }
            "finalize" => keep(new, &["status"]),
            _ => {
                if resource.is(STATUS) {
                    keep(new, &["status"]);
                }
                let changed = !same_except(new, old, &["metadata"])
                    || kind == "Deployment" && new.meta("annotations") != old.meta("annotations");
                if changed && resource.is(GENERATION) {
                    new.put_meta("generation", old.meta("generation").as_i64().unwrap_or(0) + 1);
                }
                kinds::prepare_update(kind, new, old);
            }
        }
        keep(new, &["metadata", "creationTimestamp"]);
        if old.is_deleting() {
            keep(new, &["metadata", "deletionTimestamp"]);
        }
        for field in ["uid", "deletionGracePeriodSeconds"] {
            new.fill(&["metadata", field], old.meta(field).clone());
        }
        drop_repeated_owners(new);
    }

    fn validate(&self, new: &Value, old: Option<&Value>) -> Result<Served> {
        let resource = &self.resource;
        let mut causes = metadata::validate(resource, new, old);
        match resource.schema(&resource.api_version) {
            Some(schema) => {
                causes.extend(schema.validate(new, old));
                causes.extend(self.check_replicas(new));
            }
            None => causes.extend(kinds::validate(&resource.kind, new, old)),
        }
        let redefines = *resource.table == *CRDS && old.is_none_or(|old| old["spec"] != new["spec"]);
        let served =
            redefines.then(|| crd::compile(new).map_err(|found| causes.extend(found)).ok()).flatten();
        if !causes.is_empty() {
            return Err(Failure::invalid(&resource.group, &resource.kind, new.name(), &causes));
        }
        Ok(served)
    }

    /// Stores the object and returns it as the client is to see it, unless `seen` is no longer what is stored.
    pub(crate) async fn commit(
        &self,
        seen: Option<&Object>,
        object: Value,
        served: Served,
    ) -> Result<Option<Value>> {
        let table = &self.resource.table;
        let object = self.convert(object, &self.resource.stored_as).await?;
        if self.body.len() > 1024 && object.to_string().len() > MOST_OBJECT_BYTES {
            return Err(Failure::unclassified("etcdserver: request is too large"));
        }
        let stored = {
            let mut state = self.server.state.lock();
            if !state.holds(table, &key_of(&object), seen) {
                return Ok(None);
            }
            if self.is_dry_run() || seen.is_some_and(|seen| **seen == object) {
                Arc::new(object)
            } else {
                state.custom.extend(served.map(|served| (object.name().to_owned(), served)));
                state.put(table, object)
            }
        };
        self.present(&stored).await.map(Some)
    }
}

fn wipe_system_fields(object: &mut Value) {
    for field in ["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"] {
        object.put_meta(field, Value::Null);
    }
}

fn drop_repeated_owners(object: &mut Value) {
    if let Some(Value::Array(owners)) = object.pointer_mut("/metadata/ownerReferences") {
        let mut seen = std::collections::HashSet::new();
        owners.retain(|owner| seen.insert(owner.to_string()));
    }
}
