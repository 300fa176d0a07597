//! The one client: reads from the cache or the server, and writes that keep the cache in step.

mod api;
mod apply;
mod delete;
mod edit;
mod fieldset;
mod merge;
mod options;
mod owner;
mod pass;
mod read;
mod subresource;
mod watch;
mod write;

use std::{fmt, sync::Arc};

use serde::Serialize;

use self::options::Options;
pub use self::{
    api::Api,
    delete::Deleted,
    edit::Outcome,
    options::{Propagation, Validation},
    subresource::Subresource,
    watch::{CacheGuard, WatchEvent},
    write::Patch,
};
pub(crate) use self::{
    merge::{carry_over, merge_patch},
    pass::{Declared, Pass, Reads, Written},
};
use crate::{
    cache::Cache,
    error::{BoxError, Result},
    object::{HasStatus, Key, Kind, List, Obj, Query, Typed, View, kind},
    transport::{Carrier, Transport, load_config},
};

/// Reads and writes any kind in one cluster. Clones share their connections and their cache.
///
/// A read comes from the cache when a watch is sure of the answer, and from the server when not;
/// it never starts a watch. Either way it reflects every write that this client has finished.
///
/// The methods here are for Rust types that know their kind. [`Client::of`] has the same for any
/// [`Kind`], and the rarer verbs. Options are methods that return another handle:
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # async fn example() -> steersman::Result<()> {
/// let client = steersman::Client::connect().await?;
/// let settings = client.get::<ConfigMap>(("shop", "settings")).await?;
/// client.dry_run().edit(&settings, |s| s.immutable = Some(true)).await?;
/// # Ok(()) }
/// ```
///
/// Any call may be cancelled by dropping it. A cancelled write may still take effect, and until
/// the cache has found out, reads of that object go to the server.
#[derive(Clone)]
pub struct Client {
    pub(crate) transport: Transport,
    pub(crate) cache: Cache,
    pub(crate) options: Arc<Options>,
    /// The reconcile that this handle belongs to.
    pub(crate) pass: Option<Arc<Pass>>,
}

impl Client {
    /// A client for the cluster that [`load_config`] finds. Nothing is sent yet.
    pub async fn connect() -> Result<Self> {
        Self::new(load_config(None, None).await?)
    }

    /// A client for this configuration. Fails if its credentials cannot be read; nothing is sent yet.
    pub fn new(config: kube::Config) -> Result<Self> {
        Transport::new(config).map(Self::on)
    }

    /// A client whose requests go to a tower service, such as an in-memory server, and carry no credentials.
    ///
    /// Retries, limits, leadership and metrics work as over the network. An error of the service counts
    /// as a broken connection, so the request may have taken effect.
    pub fn over<S, B>(service: S, default_namespace: &str) -> Result<Self>
    where
        S: tower::Service<http::Request<kube::client::Body>, Response = http::Response<B>>,
        S: Clone + Send + Sync + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send,
        B: hyper::body::Body<Data = bytes::Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Transport::over(Carrier::service(service), default_namespace).map(Self::on)
    }

    fn on(transport: Transport) -> Self {
        Self { cache: Cache::new(transport.clone()), transport, options: Arc::default(), pass: None }
    }

    /// A `kube::Client` on the same connections, for exec, logs and port-forward.
    ///
    /// Leadership guards its writes too, but they reach the cache only through the watch.
    pub fn kube(&self) -> kube::Client {
        self.transport.kube()
    }

    /// The namespace of the kubeconfig's context, or of this Pod.
    pub fn default_namespace(&self) -> &str {
        self.transport.default_namespace()
    }

    /// Every verb for one kind, which may have been named at run time.
    pub fn of<V: View>(&self, kind: impl Into<Kind<V>>) -> Api<V> {
        Api { client: self.clone(), kind: kind.into() }
    }

    /// One object, by `(namespace, name)` or [`Key`]. Fails with `NotFound` if there is none.
    pub async fn get<K: Typed>(&self, key: impl Into<Key>) -> Result<Obj<K>> {
        self.require_as(&kind::<K>().spec, key.into()).await
    }

    /// One object, or `None` if it does not exist. A 403 or a missing CRD is an error.
    pub async fn get_opt<K: Typed>(&self, key: impl Into<Key>) -> Result<Option<Obj<K>>> {
        self.get_as(&kind::<K>().spec, key.into()).await
    }

    /// The objects that match. From the server they come in pages of 500, as one consistent list.
    pub async fn list<K: Typed>(&self, query: impl Into<Query>) -> Result<List<K>> {
        self.list_as(&kind::<K>().spec, query.into()).await
    }

    /// Creates an object. Fails with `AlreadyExists` if its name is taken.
    pub async fn create<K: Typed + Serialize>(&self, object: K) -> Result<Obj<K>> {
        self.of(kind::<K>()).create(object).await
    }

    /// Makes the fields that are set in `object` have these values, creating it if need be.
    /// See [`Api::apply`].
    pub async fn apply<K: Typed + Serialize>(&self, object: K) -> Result<Obj<K>> {
        self.of(kind::<K>()).apply(object).await
    }

    /// Applies an object that `owner` controls. See [`Api::apply_owned`].
    pub async fn apply_owned<K: Typed + Serialize, O>(&self, owner: &Obj<O>, object: K) -> Result<Obj<K>> {
        self.of(kind::<K>()).apply_owned(owner, object).await
    }

    /// Changes an object, and sends only the difference; nothing, if there is none.
    ///
    /// Fields that `V` lacks survive, also inside list items that were moved. Fails with `Conflict`
    /// if anyone else has changed the object since it was read. Within a reconcile, `change`
    /// starts from that reconcile's own latest write. A change of the status is a second request.
    pub async fn edit<V: View + Serialize>(
        &self,
        object: &Obj<V>,
        change: impl FnOnce(&mut V),
    ) -> Result<Obj<V>> {
        let base = self.rebased(&object.entry);
        let edit = self.run_edit(&base, base.decode(false)?, change)?;
        self.save_as(object, base, edit).await
    }

    /// [`edit`](Self::edit) for the status, which starts from its default if there is none yet.
    pub async fn edit_status<V: View + HasStatus<M>, M>(
        &self,
        object: &Obj<V>,
        change: impl FnOnce(&mut V::Status),
    ) -> Result<Obj<V>> {
        let base = self.rebased(&object.entry);
        let status = base.decode::<edit::StatusOf<V::Status>>(false)?.status;
        let absent = status.is_none();
        let edit = self.run_edit(&base, status.unwrap_or_default(), change)?.of_status(absent);
        self.save_as(object, base, edit).await
    }

    /// Patches this object, and never another that has since taken its name.
    pub async fn patch<V: View>(&self, object: &Obj<V>, patch: Patch) -> Result<Obj<V>> {
        Obj::decode(self.patch_entry(write::Target::read(&object.entry), patch).await?, false)
    }

    /// Deletes this object, and never another that has since taken its name: that is a `Conflict`.
    ///
    /// Its dependants follow in the background, unless [`propagation`](Self::propagation) says otherwise.
    pub async fn delete<V>(&self, object: &Obj<V>) -> Result<Deleted> {
        self.delete_entry(write::Target::read(&object.entry)).await
    }

    /// A subresource of this object, such as `status`, `scale`, `eviction` or `token`.
    pub fn subresource<V>(&self, object: &Obj<V>, name: &str) -> Subresource {
        Subresource::new(self, write::Target::read(&object.entry), name)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("field_manager", &self.options.field_manager).finish_non_exhaustive()
    }
}
