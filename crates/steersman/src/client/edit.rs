use std::sync::Arc;

use futures::future::BoxFuture;
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    Client,
    merge::{carry_over, merge_patch},
    write::{Located, MERGE_PATCH, Target, is_gone, key_of, set_metadata, to_json},
};
use crate::{
    conditions::during_edit,
    error::{Error, Reason, Result},
    metrics,
    object::{Entry, Gvk, Key, Obj, View},
};

/// What [`Api::create_or_edit`](super::Api::create_or_edit) did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The object did not exist.
    Created,
    /// The object, or its status, was changed.
    Updated,
    /// The object was already as wanted.
    Unchanged,
}

#[derive(Deserialize)]
pub(super) struct StatusOf<S> {
    pub status: Option<S>,
}

/// An object as a view showed it before and after the user's change.
pub(super) struct Edit {
    before: Value,
    after: Value,
}

impl Edit {
    pub fn of_status(self, was_absent: bool) -> Self {
        let before = if was_absent { json!({}) } else { json!({"status": self.before}) };
        let blank =
            was_absent && self.after.as_object().is_some_and(|fields| fields.values().all(Value::is_null));
        Self { after: if blank { json!({}) } else { json!({"status": self.after}) }, before }
    }
}

impl Client {
    pub(super) fn run_edit<T: Serialize>(
        &self,
        base: &Entry,
        mut value: T,
        change: impl FnOnce(&mut T),
    ) -> Result<Edit> {
        let before = to_json(&value)?;
        during_edit(base.generation, self.options.clock.now(), || change(&mut value));
        Ok(Edit { before, after: to_json(&value)? })
    }

    pub(super) fn run_new<T: Serialize>(&self, mut value: T, change: impl FnOnce(&mut T)) -> Result<Value> {
        during_edit(1, self.options.clock.now(), || change(&mut value));
        to_json(&value)
    }

    pub(super) async fn save_as<V: View>(
        &self,
        object: &Obj<V>,
        base: Arc<Entry>,
        edit: Edit,
    ) -> Result<Obj<V>> {
        let saved = self.save(base, edit).await?;
        if Arc::ptr_eq(&saved, &object.entry) { Ok(object.clone()) } else { Obj::decode(saved, false) }
    }

    fn save(&self, base: Arc<Entry>, edit: Edit) -> BoxFuture<'_, Result<Arc<Entry>>> {
        Box::pin(async move {
            let named = Target::read(&base);
            self.save_difference(base, edit)
                .await
                .map_err(|error| self.failure(error, "edit", &named.gvk, &named.key))
        })
    }

    async fn save_difference(
        &self,
        mut entry: Arc<Entry>,
        Edit { before, after }: Edit,
    ) -> Result<Arc<Entry>> {
        let stored = if before == after { Value::Null } else { entry.json(false)? };
        let mut patch = match merge_patch(&stored, &carry_over(&stored, &before, &after)) {
            Some(Value::Object(patch)) => patch,
            Some(_) => return Err(Error::usage("the edited object is no longer a JSON object")),
            None => {
                metrics::skipped_writes(&entry.resource().gvk).inc();
                return Ok(entry);
            }
        };
        let identity = ["name", "namespace", "uid", "resourceVersion"];
        if patch
            .get("metadata")
            .is_some_and(|m| m.is_null() || identity.iter().any(|field| m.get(field).is_some()))
        {
            return Err(Error::usage("an edit cannot change the name, namespace, UID or resource version"));
        }

        // A CRD can gain or lose its status subresource at any time, so a surprise has discovery asked again.
        let gvk = entry.resource().gvk.clone();
        let has_status = async |fresh: bool| {
            fresh.then(|| self.transport.forget(&gvk));
            self.transport.resolve(&gvk).await.map(|resource| resource.has_status)
        };
        let Some(status) =
            patch.get("status").map(|status| Map::from_iter([("status".to_owned(), status.clone())]))
        else {
            return self.merge(&entry, patch, None).await;
        };
        if has_status(false).await? {
            patch.remove("status");
            if !patch.is_empty() {
                entry = self.merge(&entry, patch, None).await?;
            }
        } else {
            entry = self.merge(&entry, patch, None).await?;
            if entry.json(false)?["status"] != stored["status"] || !has_status(true).await? {
                return Ok(entry);
            }
        }
        if is_gone(&entry, false) {
            return Ok(entry);
        }
        match self.merge(&entry, status.clone(), Some("status")).await {
            Err(error) if error.reason() == Reason::NotFound && !has_status(true).await? => {
                self.merge(&entry, status, None).await
            }
            result => result,
        }
    }

    /// A merge patch that applies only to this version, which no other object of its name can have.
    async fn merge(
        &self,
        base: &Arc<Entry>,
        patch: Map<String, Value>,
        subresource: Option<&str>,
    ) -> Result<Arc<Entry>> {
        let target = Located { read: Some(base.clone()), ..self.locate(&Target::read(base)).await? };
        let mut patch = Value::Object(patch);
        set_metadata(&mut patch, "resourceVersion", base.resource_version())?;
        let call = target.call(Method::PATCH, subresource).body(MERGE_PATCH, patch.to_string());
        self.write(
            if subresource.is_some() { "edit status" } else { "edit" },
            &target,
            call,
            subresource.is_none(),
        )
        .await
    }

    /// Adds or removes a finalizer, unless that has been done.
    pub(crate) async fn set_finalizer(
        &self,
        entry: &Arc<Entry>,
        name: &str,
        present: bool,
    ) -> Result<Arc<Entry>> {
        let base = self.rebased(entry);
        if base.has_finalizer(name) == present {
            return Ok(base);
        }
        let others = base.shape.finalizers().filter(|other| *other != name);
        let finalizers: Vec<_> = others.chain(present.then_some(name)).collect();
        let patch = Map::from_iter([("metadata".to_owned(), json!({"finalizers": finalizers}))]);
        let verb = if present { "add the finalizer to" } else { "remove the finalizer from" };
        self.merge(&base, patch, None)
            .await
            .map_err(|error| self.failure(error, verb, &base.resource().gvk, &base.key()))
    }

    /// The server drops the status of a new object, so that takes a second request.
    pub(super) fn create_with_status<'a>(
        &'a self,
        gvk: &'a Gvk,
        key: Key,
        body: Value,
    ) -> BoxFuture<'a, Result<Arc<Entry>>> {
        Box::pin(async move {
            if key_of(&body)? != key {
                return Err(Error::usage(format!("the change to {} {key} cannot rename it", gvk.kind())));
            }
            let edit = Edit { before: Value::Null, after: body["status"].clone() }.of_status(true);
            let created = self.create_entry(gvk, body).await?;
            if edit.after["status"].is_null() || self.options.dry_run {
                Ok(created)
            } else {
                self.save(created, edit).await
            }
        })
    }
}
