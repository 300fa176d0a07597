use std::sync::Arc;

use futures::future::BoxFuture;
use http::Method;
use serde::Serialize;
use serde_json::{Value, json};
use steersman_wire::{DecodeOptions, Encoding, Object};

use super::{
    Client,
    fieldset::{Managed, is_applied, is_zero},
    owner::claim,
    write::{APPLY_PATCH, JSON_PATCH, Located, Target, address, key_of, not_owned, set_metadata, to_json},
};
use crate::{
    cache::Read,
    error::{Error, Reason, Result},
    metrics,
    object::{Entry, Gvk, Key, Kind, View, hash},
};

/// The fields that a value sets.
pub(super) fn applied_body<V: View + Serialize>(object: &V) -> Result<Value> {
    let mut body = to_json(object)?;
    drop_nulls(&mut body);
    // Only there is a field that is not an `Option` one that the user had no way to leave out.
    if std::any::type_name::<V>().starts_with("k8s_openapi::") {
        drop_defaults(&mut body, |bytes| {
            let options = DecodeOptions { api_version: "", kind: "", managed_fields: false };
            to_json(&Object { encoding: Encoding::Json, bytes }.decode::<V>(&options).ok()?).ok()
        });
    }
    Ok(body)
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Removes each empty field for which `remove`, given the same place in `other`, says so. Returns whether any went.
fn remove_zeros(value: &mut Value, other: &Value, remove: fn(&Value) -> bool) -> bool {
    match value {
        Value::Object(fields) => {
            let count = fields.len();
            fields.retain(|name, field| !(is_zero(field) && remove(&other[name])));
            let deeper = fields.iter_mut().map(|(name, field)| remove_zeros(field, &other[name], remove));
            deeper.fold(false, |any, removed| any | removed) | (fields.len() < count)
        }
        Value::Array(items) => {
            (0..).zip(items).fold(false, |any, (i, item)| any | remove_zeros(item, &other[i], remove))
        }
        _ => false,
    }
}

/// `Some(0)` and a required `0` serialize alike. But take both out and read the rest back, and only
/// the required one returns. Emptying a struct can make it such a field in turn, hence the loop.
fn drop_defaults(body: &mut Value, round_trip: fn(&[u8]) -> Option<Value>) {
    loop {
        let mut probe = body.clone();
        let returned = remove_zeros(&mut probe, &Value::Null, |_| true)
            .then(|| round_trip(probe.to_string().as_bytes()));
        if !returned.flatten().is_some_and(|returned| remove_zeros(body, &returned, |back| !back.is_null())) {
            return;
        }
    }
}

impl Client {
    pub(super) fn apply_entry<'a>(
        &'a self,
        gvk: &'a Gvk,
        body: Value,
        owner: Option<Arc<Entry>>,
    ) -> BoxFuture<'a, Result<Arc<Entry>>> {
        Box::pin(async move {
            let mut key = key_of(&body)?;
            if let Some(owner) = owner.as_ref().filter(|_| key.namespace().is_none()) {
                key = Key::new(owner.namespace(), key.name());
            }
            let named = Target::named(gvk, key);
            let apply = async { self.apply_to(self.locate(&named).await?, body, owner.as_ref(), None).await };
            apply.await.map_err(|error| self.failure(error, "apply", gvk, &named.key))
        })
    }

    pub(super) async fn apply_to(
        &self,
        mut target: Located,
        mut body: Value,
        owner: Option<&Arc<Entry>>,
        subresource: Option<&str>,
    ) -> Result<Arc<Entry>> {
        let (gvk, manager) = (&target.resource.gvk.clone(), &self.options.field_manager);
        set_metadata(&mut body, "name", target.key.name())?;
        address(&mut body, &target.resource, &target.key)?;
        strip_unclaimable(&mut body, target.resource.has_status && subresource.is_none());
        if let Some(owner) = owner {
            claim(owner, &mut body["metadata"], self.options.by_annotation)?;
        }
        self.pass.iter().for_each(|pass| pass.mark_applied(gvk, &target.key));

        let mut current = self.current(&target, owner.is_some()).await?;
        if let (Some(owner), Some(current)) = (owner, &current) {
            self.check_control(owner, current)?;
        }
        if let Some(existing) = current.as_ref().filter(|_| !self.options.predecessors.is_empty()) {
            current = Some(self.take_over(&target, existing, subresource).await?);
            target.read = target.read.map(|read| self.rebased(&read));
        }
        let fingerprint = hash(&(manager, subresource, &body));
        let same_object = |current: &&Arc<Entry>| {
            let guarded =
                |field, value: &str| body["metadata"][field].as_str().is_none_or(|wanted| wanted == value);
            target.read.as_ref().is_none_or(|read| read.uid() == current.uid())
                && guarded("uid", current.uid())
                && guarded("resourceVersion", current.resource_version())
        };
        if let Some(current) = current.as_ref().filter(same_object)
            && (current.is_result_of(fingerprint)
                || is_applied(&body, &current.json(true)?, manager, subresource))
        {
            current.note_result_of(fingerprint);
            metrics::skipped_writes(gvk).inc();
            return Ok(current.clone());
        }

        self.guards(&target, subresource)
            .iter()
            .try_for_each(|(field, value)| set_metadata(&mut body, field, value))?;
        if let Some(owner) = owner {
            // The check above must hold for what the write hits. The server ignores a version when it
            // creates an object, and no existing one has version 1, so that makes it create or fail.
            set_metadata(&mut body, "uid", current.as_ref().map_or("", |current| current.uid()))?;
            let version = current
                .as_ref()
                .map_or("1", |c| if c.is_controlled_by(owner) { "" } else { c.resource_version() });
            set_metadata(&mut body, "resourceVersion", version)?;
        }
        let force = if self.options.force || owner.is_some() { "true" } else { "" };
        let call =
            target.call(Method::PATCH, subresource).param("force", force).body(APPLY_PATCH, body.to_string());
        let entry = self
            .write(if subresource.is_some() { "apply status" } else { "apply" }, &target, call, false)
            .await?;
        if let Ok(cached) = self.cache.watched(gvk).get(&target.key, &Kind::from(gvk.clone()).spec)
            && let Some(cached) =
                cached.found.filter(|cached| cached.is_same_version(&entry) && !self.options.dry_run)
        {
            cached.note_result_of(fingerprint);
        }
        Ok(entry)
    }

    /// The object as it is now. Unless that must be known, only the cache is asked.
    async fn current(&self, target: &Located, owned: bool) -> Result<Option<Arc<Entry>>> {
        let (gvk, key) = (&target.resource.gvk, &target.key);
        let (spec, watched) = (Kind::from(gvk.clone()).spec, self.cache.watched(gvk));
        // An owner hears of its children anyway, and through the predicates that it chose.
        if !(owned && self.pass.as_ref().is_some_and(|pass| pass.owns(gvk))) {
            self.track(&watched, gvk, || Read::Get(key.clone()));
        }
        match self.unless_live(|| watched.get(key, &spec)) {
            Ok(cached) => Ok(cached.found),
            Err(cause) if owned || !self.options.predecessors.is_empty() => {
                self.get_live(&watched, &spec, key, cause).await
            }
            Err(_) => Ok(None),
        }
    }

    fn check_control(&self, owner: &Entry, child: &Entry) -> Result<()> {
        match child.shape.owners().find(|named| named.controller) {
            _ if child.is_controlled_by(owner) => Ok(()),
            // Garbage collection will remove it, and that wakes the owner.
            Some(other)
                if other.is_kind(&owner.resource().gvk)
                    && other.name == owner.name()
                    && other.uid.is_some() =>
            {
                Err(not_owned(format!("it is left over from an earlier {owner}")))
            }
            Some(other) => {
                Err(not_owned(format!("it is controlled by {} {}, not by {owner}", other.kind, other.name)))
            }
            None if self.options.adopt => Ok(()),
            None => {
                Err(not_owned(format!("it exists, and {owner} does not control it; `adopt()` would take it")))
            }
        }
    }

    async fn take_over(
        &self,
        target: &Located,
        current: &Arc<Entry>,
        subresource: Option<&str>,
    ) -> Result<Arc<Entry>> {
        let (options, mut managed) = (&self.options, Managed::of(current)?);
        if !managed.take_over(
            &options.predecessors,
            &options.field_manager,
            &target.resource.api_version,
            subresource,
        ) {
            return Ok(current.clone());
        }
        if target.read.as_ref().is_some_and(|read| read.uid() != current.uid()) {
            return Err(Error::new(Reason::Conflict, "it has been replaced since it was read"));
        }
        let patch = json!([
            {"op": "replace", "path": "/metadata/managedFields", "value": managed.0},
            {"op": "replace", "path": "/metadata/resourceVersion", "value": current.resource_version()},
        ]);
        self.write(
            "take over",
            target,
            target.call(Method::PATCH, None).body(JSON_PATCH, patch.to_string()),
            true,
        )
        .await
    }
}

/// Takes out what the server would refuse, or ignore.
fn strip_unclaimable(body: &mut Value, status: bool) {
    if let Some(fields) = body.as_object_mut().filter(|_| status) {
        fields.remove("status");
    }
    if let Some(metadata) = body["metadata"].as_object_mut() {
        metadata.retain(|field, _| {
            !matches!(field.as_str(), "managedFields" | "creationTimestamp" | "generation")
        });
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::apps::v1::StatefulSet;

    use super::*;

    #[test]
    fn only_fields_that_were_set_are_sent() {
        let spec = json!({"replicas": 0, "template": {"spec": {"volumes": [{"name": "v", "emptyDir": {}}]}}});
        for spec in [json!({"replicas": 3}), spec] {
            let metadata = json!({"name": "db", "labels": {"blank": ""}});
            let set =
                json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec});
            assert_eq!(
                applied_body(&serde_json::from_value::<StatefulSet>(set.clone()).unwrap()).unwrap(),
                set
            );
        }
    }
}
