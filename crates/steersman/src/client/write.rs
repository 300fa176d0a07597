use std::sync::Arc;

use futures::future::BoxFuture;
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Client, Written, read::checked_entry};
use crate::{
    cache::Exchange,
    error::{Error, Reason, Result},
    object::{Detail, Entry, Gvk, Key, Origin, Resource},
    transport::{Call, JSON, Reply},
};

pub(super) const MERGE_PATCH: &str = "application/merge-patch+json";
pub(super) const JSON_PATCH: &str = "application/json-patch+json";
pub(super) const APPLY_PATCH: &str = "application/apply-patch+yaml";

/// A patch written by hand. [`Client::edit`] works one out for you, and [`Client::apply`] is the fourth type.
#[derive(Clone)]
pub enum Patch {
    /// A JSON merge patch (RFC 7386): `null` removes a field, and lists are replaced whole.
    Merge(Value),
    /// A strategic merge patch, which merges lists by key. Only built-in kinds take it.
    Strategic(Value),
    /// A JSON patch (RFC 6902): an array of operations.
    Json(Value),
}

impl Patch {
    /// The content type and the body, with these fields of `metadata` as preconditions.
    pub(super) fn guarded(self, guards: &[(&str, &str)]) -> Result<(&'static str, Value)> {
        let (content_type, mut body) = match self {
            Patch::Merge(body) => (MERGE_PATCH, body),
            Patch::Strategic(body) => ("application/strategic-merge-patch+json", body),
            Patch::Json(Value::Array(mut operations)) => {
                // Unlike `test`, these fail as conflicts, and can be told from the caller's own tests.
                let guard = |(field, value): &(_, _)| json!({"op": "add", "path": format!("/metadata/{field}"), "value": value});
                operations.extend(guards.iter().map(guard));
                return Ok((JSON_PATCH, operations.into()));
            }
            Patch::Json(_) => return Err(Error::usage("a JSON patch is an array of operations")),
        };
        guards.iter().try_for_each(|(field, value)| set_metadata(&mut body, field, value))?;
        Ok((content_type, body))
    }
}

/// The object that a call is about, as the caller named it.
#[derive(Clone)]
pub(super) struct Target {
    pub gvk: Gvk,
    pub key: Key,
    read: Option<Arc<Entry>>,
}

impl Target {
    pub fn named(gvk: &Gvk, key: Key) -> Self {
        Self { gvk: gvk.clone(), key, read: None }
    }

    pub fn read(entry: &Arc<Entry>) -> Self {
        Self { gvk: entry.resource().gvk.clone(), key: entry.key(), read: Some(entry.clone()) }
    }
}

/// A [`Target`] once its kind has been looked up.
pub(super) struct Located {
    pub resource: Arc<Resource>,
    pub key: Key,
    /// The version on which the caller's decision rests.
    pub read: Option<Arc<Entry>>,
}

impl Located {
    pub fn call(&self, method: Method, subresource: Option<&str>) -> Call {
        let call = Call::to(method, &self.resource, self.key.namespace()).segment(self.key.name());
        subresource.into_iter().fold(call, Call::segment)
    }
}

pub(super) fn to_json(value: &impl Serialize) -> Result<Value> {
    serde_json::to_value(value)
        .map_err(|error| Error::usage(format!("the object cannot be written as JSON: {error}")))
}

fn metadata_text<'a>(body: &'a Value, field: &str) -> &'a str {
    body["metadata"][field].as_str().unwrap_or_default()
}

pub(super) fn key_of(body: &Value) -> Result<Key> {
    let (namespace, name) = (metadata_text(body, "namespace"), metadata_text(body, "name"));
    if namespace.contains('/') {
        return Err(Error::usage(format!("{namespace:?} cannot be a namespace")));
    }
    Ok(Key::new(namespace, name))
}

/// Sets a field of `metadata`, unless the caller has.
pub(super) fn set_metadata(body: &mut Value, field: &str, value: &str) -> Result<()> {
    if !body.is_object() || !matches!(body["metadata"], Value::Object(_) | Value::Null) {
        return Err(Error::usage("the object and its metadata must be JSON objects"));
    }
    if metadata_text(body, field).is_empty() && !value.is_empty() {
        body["metadata"][field] = value.into();
    }
    Ok(())
}

/// Gives a body its kind and namespace.
pub(super) fn address(body: &mut Value, resource: &Resource, key: &Key) -> Result<()> {
    set_metadata(body, "namespace", key.namespace().unwrap_or_default())?;
    if let Some(metadata) =
        body.get_mut("metadata").and_then(Value::as_object_mut).filter(|_| !resource.namespaced)
    {
        metadata.remove("namespace");
    }
    for (field, value) in [("apiVersion", &*resource.api_version), ("kind", resource.gvk.kind())] {
        // Any other that is already there is for the server to refuse.
        if matches!(body[field].as_str(), None | Some("meta.k8s.io/v1" | "PartialObjectMetadata")) {
            body[field] = value.into();
        }
    }
    Ok(())
}

/// Whether the server let go of the object in answering with it, rather than keeping it to finalize.
pub(super) fn is_gone(entry: &Entry, on_delete: bool) -> bool {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Part {
        deletion_grace_period_seconds: i64,
        finalizers: Vec<String>,
    }
    #[derive(Deserialize)]
    struct Lingering {
        metadata: Part,
    }
    #[derive(Deserialize)]
    struct Namespace {
        spec: Option<Part>,
    }
    if !entry.deleting {
        return on_delete;
    }
    let held_by_spec =
        || entry.decode::<Namespace>(false).is_ok_and(|ns| ns.spec.is_some_and(|s| !s.finalizers.is_empty()));
    entry.shape.finalizers().next().is_none()
        && entry
            .decode::<Lingering>(false)
            .is_ok_and(|object| object.metadata.deletion_grace_period_seconds == 0)
        && !(entry.resource().gvk.is_core("Namespace") && held_by_spec())
}

impl Client {
    pub(super) async fn locate(&self, target: &Target) -> Result<Located> {
        let resource = self.transport.resolve(&target.gvk).await?;
        let key = self.full_key(&target.key, resource.namespaced)?;
        if !key.is_valid() {
            return Err(Error::usage("a name cannot be empty, `.` or `..`, or hold `/` or `%`"));
        }
        let read = target.read.clone().or_else(|| self.pass.as_ref()?.known(&target.gvk, &key));
        Ok(Located { resource, key, read: read.map(|entry| self.rebased(&entry)) })
    }

    pub(super) fn rebased(&self, entry: &Arc<Entry>) -> Arc<Entry> {
        self.pass.as_ref().and_then(|pass| pass.rebase(entry)).unwrap_or_else(|| entry.clone())
    }

    /// The fields of `metadata` that keep a write from hitting anything but what was read.
    pub(super) fn guards<'a>(
        &self,
        target: &'a Located,
        subresource: Option<&str>,
    ) -> Vec<(&'static str, &'a str)> {
        // A custom resource's status ignores the UID that it is sent, but not the version.
        let exact = self.options.if_unchanged || subresource == Some("status");
        let guards = |entry: &'a Arc<Entry>| {
            [Some(("uid", entry.uid())), exact.then(|| ("resourceVersion", entry.resource_version()))]
        };
        target.read.iter().flat_map(guards).flatten().collect()
    }

    pub(crate) fn with_write_params(&self, call: Call) -> Call {
        let validation = self.options.validation.map(|validation| format!("{validation:?}"));
        call.param("fieldManager", &self.options.field_manager)
            .param("fieldValidation", &validation.unwrap_or_default())
            .param("dryRun", if self.options.dry_run { "All" } else { "" })
    }

    /// `None` where nothing will be stored.
    pub(super) fn begin(&self, resource: &Resource, key: Option<&Key>) -> Option<Exchange> {
        (resource.stored && !self.options.dry_run)
            .then(|| Exchange::write(&self.cache.watched(&resource.gvk), key))
    }

    /// Sends a write, telling the cache if it fails. `on_object` says that a 404 would be about the object itself.
    pub(super) async fn send(
        &self,
        call: &Call,
        exchange: &mut Option<Exchange>,
        on_object: bool,
    ) -> Result<Reply> {
        let reply = self.transport.fetch(call).await;
        reply.inspect_err(|error| {
            exchange.take().into_iter().for_each(|exchange| exchange.failed(error, on_object))
        })
    }

    /// Sends a write that is answered with the object, and tells the cache and the pass.
    pub(super) async fn write(
        &self,
        verb: &'static str,
        target: &Located,
        call: Call,
        on_object: bool,
    ) -> Result<Arc<Entry>> {
        let Located { resource, key, read } = target;
        let mut exchange = self.begin(resource, Some(key).filter(|key| !key.name().is_empty()));
        // What is not stored cannot be fetched again, should its protobuf have an unknown field.
        let call = if exchange.is_some() { call.accepting(&Detail::Full, false) } else { call };
        let reply = self.send(&self.with_write_params(call), &mut exchange, on_object).await?;
        let (object, origin) = (reply.content()?.object, Origin::new(resource, Detail::Full));
        let entry = match checked_entry(&origin, object) {
            Err(_) if !resource.speaks_protobuf() && exchange.is_some() => {
                let key = Entry::plain(&origin, object)?.key();
                self.fetch_entry(resource, &key, &Detail::Full)
                    .await
                    .map_err(|error| error.context("it was written, but reading it back failed"))?
            }
            entry => entry?,
        };
        if let Some(exchange) = exchange {
            let before = exchange.held().into_iter().chain(read).max_by_key(|entry| entry.version).cloned();
            let stamps = if is_gone(&entry, false) {
                exchange.gone(Some(entry.uid()))
            } else {
                exchange.stored(&entry)
            };
            let verb = if reply.created { "create" } else { verb };
            self.wrote(
                Written {
                    verb,
                    gvk: resource.gvk.clone(),
                    key: entry.key(),
                    before,
                    after: Some(entry.clone()),
                },
                stamps,
            );
        }
        Ok(entry)
    }

    pub(super) fn wrote(&self, written: Written, stamps: Vec<u64>) {
        tracing::debug!(verb = written.verb, kind = written.gvk.kind(), key = %written.key, "wrote");
        if let Some(pass) = &self.pass {
            pass.wrote(written, stamps);
        }
    }

    pub(super) fn create_entry<'a>(
        &'a self,
        gvk: &'a Gvk,
        mut body: Value,
    ) -> BoxFuture<'a, Result<Arc<Entry>>> {
        Box::pin(async move {
            let named = key_of(&body)?;
            let create = async {
                let resource = self.transport.resolve(gvk).await?;
                let key = self.full_key(&named, resource.namespaced)?;
                if !Key::new(key.namespace().unwrap_or_default(), "any").is_valid() {
                    return Err(Error::usage("that cannot be a namespace"));
                }
                address(&mut body, &resource, &key)?;
                let call = Call::to(Method::POST, &resource, key.namespace()).body(JSON, body.to_string());
                self.write("create", &Located { resource, key, read: None }, call, false).await
            };
            create.await.map_err(|error| self.failure(error, "create", gvk, &named))
        })
    }

    pub(super) fn update_entry<'a>(
        &'a self,
        gvk: &'a Gvk,
        mut body: Value,
    ) -> BoxFuture<'a, Result<Arc<Entry>>> {
        Box::pin(async move {
            let named = Target::named(gvk, key_of(&body)?);
            let update = async {
                let target = self.locate(&named).await?;
                address(&mut body, &target.resource, &target.key)?;
                self.guards(&target, None)
                    .iter()
                    .try_for_each(|(field, value)| set_metadata(&mut body, field, value))?;
                self.write(
                    "update",
                    &target,
                    target.call(Method::PUT, None).body(JSON, body.to_string()),
                    true,
                )
                .await
            };
            update.await.map_err(|error| self.failure(error, "update", gvk, &named.key))
        })
    }

    pub(super) fn patch_entry(&self, named: Target, patch: Patch) -> BoxFuture<'_, Result<Arc<Entry>>> {
        Box::pin(async move {
            let send = async {
                let target = self.locate(&named).await?;
                let (content_type, body) = patch.guarded(&self.guards(&target, None))?;
                self.write(
                    "patch",
                    &target,
                    target.call(Method::PATCH, None).body(content_type, body.to_string()),
                    true,
                )
                .await
            };
            send.await.map_err(|error| self.failure(error, "patch", &named.gvk, &named.key))
        })
    }
}

pub(super) fn not_owned(message: String) -> Error {
    Error::new(Reason::NotOwned, message)
}
