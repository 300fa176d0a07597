use futures::Stream;
use serde::Serialize;

use super::{
    CacheGuard, Client, Deleted, Outcome, Patch, Subresource, WatchEvent,
    apply::applied_body,
    write::{Target, to_json},
};
use crate::{
    error::Result,
    object::{Entry, Key, Kind, List, Obj, Query, View},
};

/// A [`Client`] for one [`Kind`], from [`Client::of`].
///
/// Reads find only the objects that the kind's selectors and namespaces admit. Objects to be
/// written need no `apiVersion` or `kind`. To change or delete an object that you have, use
/// [`Client::edit`] and [`Client::delete`], which take an [`Obj`] of any kind.
pub struct Api<V> {
    pub(super) client: Client,
    pub(super) kind: Kind<V>,
}

impl<V: View> Api<V> {
    fn view(&self, entry: std::sync::Arc<Entry>) -> Result<Obj<V>> {
        Obj::decode(entry, self.kind.spec.options().managed_fields)
    }

    fn target(&self, key: impl Into<Key>) -> Target {
        Target::named(self.kind.gvk(), key.into())
    }

    /// One object. Fails with `NotFound` if there is none.
    pub async fn get(&self, key: impl Into<Key>) -> Result<Obj<V>> {
        self.client.require_as(&self.kind.spec, key.into()).await
    }

    /// One object, or `None` if it does not exist. A 403 or a missing CRD is an error.
    pub async fn get_opt(&self, key: impl Into<Key>) -> Result<Option<Obj<V>>> {
        self.client.get_as(&self.kind.spec, key.into()).await
    }

    /// The objects that match.
    pub async fn list(&self, query: impl Into<Query>) -> Result<List<V>> {
        self.client.list_as(&self.kind.spec, query.into()).await
    }

    /// Patches an object by name. In a reconcile that has read it, its UID is checked.
    pub async fn patch(&self, key: impl Into<Key>, patch: Patch) -> Result<Obj<V>> {
        self.view(self.client.patch_entry(self.target(key), patch).await?)
    }

    /// Deletes an object by name. In a reconcile that has read it, its UID is checked.
    pub async fn delete(&self, key: impl Into<Key>) -> Result<Deleted> {
        self.client.delete_entry(self.target(key)).await
    }

    /// Deletes every object that matches, in one request. The query needs a namespace for a
    /// namespaced kind, and can have only label and field selectors.
    pub async fn delete_all(&self, query: impl Into<Query>) -> Result<()> {
        self.client.delete_matching(&self.kind.spec, query.into()).await
    }

    /// Deletes the children of this kind that earlier reconciles applied for `owner` and this one has not.
    ///
    /// Call it after the last [`apply_owned`](Self::apply_owned). Children that were created in another
    /// way or by another field manager stay. Returns what it deleted; fails outside a reconcile.
    pub async fn prune<O>(&self, owner: &Obj<O>) -> Result<Vec<Key>> {
        self.client.prune(&self.kind.spec, owner.entry.clone()).await
    }

    /// A subresource of an object, such as `status`, `scale`, `eviction` or `token`.
    pub fn subresource(&self, key: impl Into<Key>, name: &str) -> Subresource {
        Subresource::new(&self.client, self.target(key), name)
    }

    /// The matching objects as `Added` events, and then their changes, straight from the server.
    ///
    /// The query can have only a namespace and selectors. An object that does not fit `V` is an
    /// `Undecodable` item and the stream goes on; any other error ends it. A controller or
    /// [`cache`](Self::cache) recovers by itself.
    pub fn watch<Q: Into<Query>>(
        &self,
        query: Q,
    ) -> impl Stream<Item = Result<WatchEvent<V>>> + Send + Unpin + use<V, Q> {
        self.client.watch_as(self.kind.spec.clone(), query.into())
    }

    /// Watches the kind for as long as the guard lives, so that reads of it come from the cache.
    /// This is for programs without controllers. Fails if the first list does.
    pub async fn cache(&self) -> Result<CacheGuard> {
        self.client.keep_cached(&self.kind.spec).await
    }
}

impl<V: View + Serialize> Api<V> {
    /// Creates an object. Fails with `AlreadyExists` if its name is taken.
    pub async fn create(&self, object: V) -> Result<Obj<V>> {
        self.view(self.client.create_entry(self.kind.gvk(), to_json(&object)?).await?)
    }

    /// Replaces a whole object, so that **fields which `V` lacks are removed**. Prefer [`Client::edit`].
    ///
    /// Fails with `Conflict` unless its `resourceVersion` is the current one.
    pub async fn update(&self, object: V) -> Result<Obj<V>> {
        self.view(self.client.update_entry(self.kind.gvk(), to_json(&object)?).await?)
    }

    /// Makes the fields that are set in `object` have these values, through server-side apply.
    ///
    /// The object is created if need be, and fields that this manager applied before and now leaves
    /// out are removed. `None`s, and the empty required fields of `k8s-openapi`'s types, are not
    /// claimed; `Some(0)` is. Nothing is sent if the cache shows that nothing would change.
    /// Fails with `FieldConflict` if another manager has set a field otherwise; see [`Client::force`].
    pub async fn apply(&self, object: V) -> Result<Obj<V>> {
        self.view(self.client.apply_entry(self.kind.gvk(), applied_body(&object)?, None).await?)
    }

    /// Applies an object with `owner` as its controller, by default in the owner's namespace.
    ///
    /// Its fields are forced. An existing object that `owner` does not control is left alone, and
    /// the call fails with `NotOwned`; see [`Client::adopt`] and [`Client::by_annotation`].
    pub async fn apply_owned<O>(&self, owner: &Obj<O>, object: V) -> Result<Obj<V>> {
        let owner = Some(owner.entry.clone());
        self.view(self.client.apply_entry(self.kind.gvk(), applied_body(&object)?, owner).await?)
    }

    /// [Edits](Client::edit) the object that `initial` names. If there is none, it changes `initial` and creates that.
    pub async fn create_or_edit(&self, initial: V, change: impl FnOnce(&mut V)) -> Result<(Obj<V>, Outcome)> {
        let key = super::write::key_of(&to_json(&initial)?)?;
        // An object that the kind's selectors leave out still takes the name.
        let anywhere = Kind::from(self.kind.gvk().clone()).view::<V>().spec;
        let Some(existing) = self.client.get_as::<V>(&anywhere, key.clone()).await? else {
            let body = self.client.run_new(initial, change)?;
            return Ok((
                self.view(self.client.create_with_status(self.kind.gvk(), key, body).await?)?,
                Outcome::Created,
            ));
        };
        let edited = self.client.edit(&existing, change).await?;
        let unchanged = edited.entry.is_same_version(&existing.entry);
        Ok((edited, if unchanged { Outcome::Unchanged } else { Outcome::Updated }))
    }
}

impl<V> Clone for Api<V> {
    fn clone(&self) -> Self {
        Self { client: self.client.clone(), kind: self.kind.clone() }
    }
}
