use std::sync::{Arc, atomic::Ordering::Relaxed};

use futures::future::BoxFuture;
use http::Method;
use k8s_openapi::api::core::v1::Namespace;
use steersman_wire::Object;

use super::Client;
use crate::{
    cache::{Cached, Exchange, Read, Uncached, Watched},
    error::{Error, Reason, Result},
    metrics,
    object::{
        AnyView, Decoder, Detail, Entry, Gvk, Key, KindSpec, List, Metadata, NamespaceSource, Obj, Origin,
        Query, Resource, View, kind,
    },
    rbac::hint_for_call,
    transport::{self, Call, Collection, PAGE},
};

type Found = Cached<Option<Arc<Entry>>>;
type Decoded = (Arc<Entry>, AnyView);

fn uncached<T>(found: T) -> Cached<T> {
    Cached { found, keep_decoded: false }
}

/// The typed shells. Everything below them is compiled once.
impl Client {
    pub(super) async fn get_as<V: View>(&self, spec: &KindSpec, key: Key) -> Result<Option<Obj<V>>> {
        let found = match self.get_cached(spec, &key) {
            Some(found) => found,
            None => self.get_entry(spec, key).await?,
        };
        Ok(self.decode_found(found, &Decoder::of::<V>(spec.options().managed_fields))?.map(Obj::from_any))
    }

    pub(super) async fn require_as<V: View>(&self, spec: &KindSpec, key: Key) -> Result<Obj<V>> {
        self.get_as(spec, key.clone()).await?.ok_or_else(|| not_found(&spec.gvk, &key))
    }

    pub(super) async fn list_as<V: View>(&self, spec: &KindSpec, query: Query) -> Result<List<V>> {
        let found = self.list_entries(spec, query).await?;
        let (items, undecodable) = self.decode_all(found, &Decoder::of::<V>(spec.options().managed_fields));
        Ok(List { items: items.into_iter().map(Obj::from_any).collect(), undecodable })
    }
}

fn not_found(gvk: &Gvk, key: &Key) -> Error {
    Error::new(Reason::NotFound, format!("{} {key} does not exist", gvk.kind()))
}

impl Client {
    fn decode_found(
        &self,
        Cached { found, keep_decoded }: Found,
        decoder: &Decoder,
    ) -> Result<Option<Decoded>> {
        let decode = |entry| self.cache.view(&entry, decoder, keep_decoded).map(|value| (entry, value));
        found.map(decode).transpose()
    }

    fn decode_all(
        &self,
        entries: Cached<Vec<Arc<Entry>>>,
        decoder: &Decoder,
    ) -> (Vec<Decoded>, Vec<(Key, Error)>) {
        let (mut items, mut undecodable) = (Vec::with_capacity(entries.found.len()), Vec::new());
        for entry in entries.found {
            match self.cache.view(&entry, decoder, entries.keep_decoded) {
                Ok(value) => items.push((entry, value)),
                Err(error) => {
                    entry.report(&error);
                    undecodable.push((entry.key(), error));
                }
            }
        }
        (items, undecodable)
    }

    /// The namespace that a call means, given the kind's scope and this handle's confinement.
    pub(super) fn namespace_for<'a>(
        &'a self,
        asked: Option<&'a str>,
        namespaced: bool,
    ) -> Result<Option<&'a str>> {
        match (asked, self.options.namespace.as_deref()) {
            _ if !namespaced => Ok(None),
            (Some(asked), Some(own)) if asked != own => {
                Err(Error::usage(format!("this client is confined to namespace {own:?}, not {asked:?}")))
            }
            (_, Some("")) => Err(Error::usage("this client is confined to a namespace without a name")),
            _ => Ok(asked.or(self.options.namespace.as_deref())),
        }
    }

    /// The key under which the server knows an object.
    pub(super) fn full_key(&self, key: &Key, namespaced: bool) -> Result<Key> {
        let asked = key.namespace();
        match self.namespace_for(asked, namespaced)? {
            None if namespaced => Err(Error::usage("the kind is namespaced, so it needs a namespace")),
            namespace if namespace == asked => Ok(key.clone()),
            namespace => Ok(Key::new(namespace.unwrap_or_default(), key.name())),
        }
    }

    pub(crate) fn track(&self, watched: &Arc<Watched>, gvk: &Gvk, read: impl FnOnce() -> Read) {
        if let Some(pass) = self.pass.as_ref().filter(|_| !self.options.untracked) {
            pass.track(&self.cache, watched, gvk, read());
        }
    }

    fn saw(&self, gvk: &Gvk, key: &Key, found: &Found) {
        match (&self.pass, &found.found) {
            (Some(pass), Some(entry)) => pass.saw([entry]),
            (Some(pass), None) => pass.saw_none(gvk, key),
            (None, _) => {}
        }
    }

    /// The common case of a get, which needs no future.
    fn get_cached(&self, spec: &KindSpec, key: &Key) -> Option<Found> {
        if self.options.live || spec.options().namespaces.is_some() {
            return None;
        }
        let watched = self.cache.watched(&spec.gvk);
        let key = self.full_key(key, watched.namespaced()?).ok().filter(Key::is_valid)?;
        self.track(&watched, &spec.gvk, || Read::Get(key.clone()));
        watched.get(&key, spec).ok().inspect(|found| self.saw(&spec.gvk, &key, found))
    }

    pub(crate) fn get_entry<'a>(&'a self, spec: &'a KindSpec, key: Key) -> BoxFuture<'a, Result<Found>> {
        Box::pin(async move {
            let get = async {
                let watched = self.cache.watched(&spec.gvk);
                let key = self.full_key(&key, self.is_namespaced(&watched, &spec.gvk).await?)?;
                let namespaces = self.namespaces(spec, key.namespace()).await?;
                // A name from cluster data may be one that no object can have.
                if !key.is_valid() || namespaces.is_empty() {
                    return Ok(uncached(None));
                }
                self.track(&watched, &spec.gvk, || Read::Get(key.clone()));
                let found = match self.unless_live(|| watched.get(&key, spec)) {
                    Ok(found) => found,
                    Err(cause) => uncached(self.get_live(&watched, spec, &key, cause).await?),
                };
                self.saw(&spec.gvk, &key, &found);
                Ok(found)
            };
            get.await.map_err(|error| self.failure(error, "get", &spec.gvk, &key))
        })
    }

    pub(super) fn unless_live<T>(&self, cached: impl FnOnce() -> Result<T, Uncached>) -> Result<T, Uncached> {
        if self.options.live { Err("asked") } else { cached() }
    }

    async fn is_namespaced(&self, watched: &Watched, gvk: &Gvk) -> Result<bool> {
        match watched.namespaced() {
            Some(namespaced) => Ok(namespaced),
            None => Ok(self.transport.resolve(gvk).await?.namespaced),
        }
    }

    /// The namespaces that a read in `asked`, or in all, comes to within the kind's own set.
    pub(super) async fn namespaces(
        &self,
        spec: &KindSpec,
        asked: Option<&str>,
    ) -> Result<Vec<Option<String>>> {
        let source = spec.options().namespaces.as_ref().map(|namespaces| namespaces.source());
        let namespaced = || async { self.is_namespaced(&self.cache.watched(&spec.gvk), &spec.gvk).await };
        let names: Vec<String> = match source {
            Some(NamespaceSource::Named(names)) if namespaced().await? => names.into_iter().collect(),
            Some(NamespaceSource::Labelled(selector)) if namespaced().await? => {
                let spec = kind::<Namespace>().view::<Metadata>().spec;
                let found = self.list_entries(&spec, selector.into()).await?.found;
                found.iter().map(|entry| entry.name().to_owned()).collect()
            }
            _ => return Ok(vec![asked.map(str::to_owned)]),
        };
        Ok(names.into_iter().filter(|name| asked.is_none_or(|asked| asked == name)).map(Some).collect())
    }

    fn count_live(&self, watched: &Watched, gvk: &Gvk, cause: Uncached) {
        metrics::live_reads(gvk, cause).inc();
        let unheard = cause == "not-watched" && self.pass.is_some() && !self.options.untracked;
        if unheard && !watched.mentioned.swap(true, Relaxed) {
            tracing::info!(kind = %gvk, "reading from the server what no watch covers, so its changes wake nothing; declare it with `reads` or `follows`");
        }
    }

    pub(super) async fn get_live(
        &self,
        watched: &Arc<Watched>,
        spec: &KindSpec,
        key: &Key,
        cause: Uncached,
    ) -> Result<Option<Arc<Entry>>> {
        self.count_live(watched, &spec.gvk, cause);
        let resource = self.transport.resolve(&spec.gvk).await?;
        let (filter, detail) = (&spec.options().filter, spec.detail().on_the_wire());
        let exchange = Exchange::read(watched, key);
        let entry = match self.fetch_entry(&resource, key, &detail).await {
            Ok(entry) => entry,
            Err(error) => {
                exchange.failed(&error, true);
                return if error.reason() == Reason::NotFound { Ok(None) } else { Err(error) };
            }
        };
        watched.observe(&entry);
        match filter.admits(&entry) {
            Some(admitted) => Ok(admitted.then_some(entry)),
            None => Ok(self.list_live(watched, &resource, &filter.only(key).into(), &detail).await?.pop()),
        }
    }

    pub(super) async fn fetch_entry(
        &self,
        resource: &Arc<Resource>,
        key: &Key,
        detail: &Detail,
    ) -> Result<Arc<Entry>> {
        let origin = Origin::new(resource, detail.clone());
        again_in_json(resource, || async {
            let call =
                Call::to(Method::GET, resource, key.namespace()).segment(key.name()).accepting(detail, false);
            checked_entry(&origin, self.transport.fetch(&call).await?.content()?.object)
        })
        .await
    }

    /// The query as the server is to see it: with the kind's selectors, in this handle's namespace.
    pub(super) fn narrowed(&self, spec: &KindSpec, mut query: Query, namespaced: bool) -> Result<Query> {
        query.filter.namespace =
            self.namespace_for(query.filter.namespace.as_deref(), namespaced)?.map(str::to_owned);
        query.filter.extend(&spec.options().filter);
        Ok(query)
    }

    pub(crate) fn list_entries<'a>(
        &'a self,
        spec: &'a KindSpec,
        query: Query,
    ) -> BoxFuture<'a, Result<Cached<Vec<Arc<Entry>>>>> {
        Box::pin(async move {
            let place = query
                .filter
                .namespace
                .as_ref()
                .map_or("in all namespaces".to_owned(), |ns| ["in ", ns].concat());
            let list = async {
                let watched = self.cache.watched(&spec.gvk);
                let mut query = self.narrowed(spec, query, self.is_namespaced(&watched, &spec.gvk).await?)?;
                let detail = if query.needs_whole_objects() { &Detail::Full } else { spec.detail() };
                self.track(&watched, &spec.gvk, || Read::List(Arc::new(query.clone())));
                let mut all = uncached(Vec::new());
                let namespaces = self.namespaces(spec, query.filter.namespace.as_deref()).await?;
                let several = namespaces.len() > 1;
                for namespace in namespaces {
                    query.filter.namespace = namespace;
                    let part = match self.unless_live(|| watched.list(&spec.gvk, &query, detail)) {
                        _ if !query.filter.has_valid_namespace() => continue,
                        Ok(part) => part,
                        Err(cause) => {
                            self.count_live(&watched, &spec.gvk, cause);
                            let resource = self.transport.resolve(&spec.gvk).await?;
                            uncached(
                                self.list_live(&watched, &resource, &query, &detail.on_the_wire()).await?,
                            )
                        }
                    };
                    all.found.extend(part.found);
                    all.keep_decoded = part.keep_decoded;
                }
                if several {
                    all.found.sort_by(|a, b| a.path().cmp(b.path()));
                }
                all.found.truncate(query.limit.unwrap_or(usize::MAX));
                self.pass.iter().for_each(|pass| pass.saw(&all.found));
                Ok(all)
            };
            list.await.map_err(|error| self.failure(error, "list", &spec.gvk, &place))
        })
    }

    async fn list_live(
        &self,
        watched: &Watched,
        resource: &Arc<Resource>,
        query: &Query,
        detail: &Detail,
    ) -> Result<Vec<Arc<Entry>>> {
        let (mut entries, version) = self.list_pages(resource, query, detail).await?;
        watched.observe_list(&resource.gvk, query, &entries, version.parse().unwrap_or(0));
        entries.sort_by(|a, b| a.path().cmp(b.path()));
        Ok(entries)
    }

    /// A live list, and the version at which it was taken.
    pub(super) async fn list_pages(
        &self,
        resource: &Arc<Resource>,
        query: &Query,
        detail: &Detail,
    ) -> Result<(Vec<Arc<Entry>>, String)> {
        let origin = Origin::new(resource, detail.clone());
        let collection = Collection { resource, filter: &query.filter, detail };
        let wanted = query.limit.unwrap_or(usize::MAX);
        let read = |page_size: usize| {
            let (origin, collection) = (&origin, &collection);
            again_in_json(resource, move || async move {
                let (mut entries, mut token) = (Vec::new(), None);
                loop {
                    let mut collect = |object: Object<'_>| {
                        entries
                            .extend(Some(checked_entry(origin, object)?).filter(|entry| query.admits(entry)));
                        Ok(())
                    };
                    let page = self
                        .transport
                        .list(collection.list(page_size, token.as_deref()), false, &mut collect)
                        .await?;
                    token = page.continue_token;
                    if token.is_none() || entries.len() >= wanted {
                        return Ok((entries, page.resource_version));
                    }
                }
            })
        };
        match read(if query.has_local_parts() { PAGE } else { wanted.clamp(1, PAGE) }).await {
            // The pages were read too slowly. Going on from a later version would mix two moments.
            Err(error) if error.reason() == Reason::Expired => read(0).await,
            result => result,
        }
    }

    /// Names the call in an error.
    pub(super) fn failure(
        &self,
        error: Error,
        verb: &str,
        gvk: &Gvk,
        subject: &dyn std::fmt::Display,
    ) -> Error {
        hint_for_call(error, verb, gvk).context(format_args!("cannot {verb} {} {subject}", gvk.kind()))
    }
}

pub(super) fn checked_entry(origin: &Arc<Origin>, object: Object<'_>) -> Result<Arc<Entry>> {
    transport::check(Some(&origin.resource), object.check())?;
    Entry::plain(origin, object)
}

/// Repeats a read that failed because it showed that its kind needs JSON.
async fn again_in_json<T, F: Future<Output = Result<T>>>(
    resource: &Resource,
    read: impl Fn() -> F,
) -> Result<T> {
    let protobuf = resource.speaks_protobuf();
    match read().await {
        Err(_) if protobuf && !resource.speaks_protobuf() => read().await,
        result => result,
    }
}
