use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::{
    Stream, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use steersman_wire::EventType;
use tokio::time::Instant;

use super::Client;
use crate::{
    cache::{Health, Subscription},
    error::{Error, Reason, Result},
    object::{Entry, KindSpec, Namespaces, Obj, Origin, Query, View},
    transport::{Collection, Events},
};

const LASTING: Duration = Duration::from_secs(300);

/// One event of [`Api::watch`](super::Api::watch).
#[derive(Debug)]
pub enum WatchEvent<V> {
    /// The object was there, was created, or came to match.
    Added(Obj<V>),
    /// The object changed.
    Modified(Obj<V>),
    /// The object was deleted, or ceased to match.
    Deleted(Obj<V>),
}

/// Keeps a kind cached until it is dropped. See [`Api::cache`](super::Api::cache).
#[must_use = "the watch closes when this is dropped"]
pub struct CacheGuard(#[expect(dead_code, reason = "held for its drop")] Subscription);

struct RawWatch {
    client: Client,
    spec: KindSpec,
    query: Query,
    version: Option<String>,
    open: Option<(Events, Instant)>,
    pending: VecDeque<(EventType, Arc<Entry>)>,
}

impl RawWatch {
    async fn next(&mut self) -> Result<(EventType, Arc<Entry>)> {
        let resource = self.client.transport.resolve(&self.spec.gvk).await?;
        let origin = Origin::new(&resource, self.spec.detail().on_the_wire());
        let query = self.client.narrowed(&self.spec, self.query.clone(), resource.namespaced)?;
        let whole = self.client.namespaces(&self.spec, query.filter.namespace.as_deref()).await?
            == [query.filter.namespace.clone()];
        if query.has_local_parts() || query.limit.is_some() || !query.filter.has_valid_namespace() || !whole {
            return Err(Error::usage(
                "a raw watch takes one namespace or all, and label and field selectors",
            ));
        }
        loop {
            if let Some(event) = self.pending.pop_front() {
                return Ok(event);
            }
            let Some(version) = &mut self.version else {
                let (entries, version) = self.client.list_pages(&resource, &query, &origin.detail).await?;
                self.pending = entries.into_iter().map(|entry| (EventType::Added, entry)).collect();
                self.version = Some(version);
                continue;
            };
            let Some((events, since)) = &mut self.open else {
                let call = Collection { resource: &resource, filter: &query.filter, detail: &origin.detail }
                    .watch(version, LASTING);
                self.open = Some((self.client.transport.watch(&call, LASTING).await?, Instant::now()));
                continue;
            };
            let protobuf = resource.speaks_protobuf();
            let read = events
                .read(&mut |kind, object| {
                    let entry = Entry::plain(&origin, object)?;
                    entry.resource_version().clone_into(version);
                    self.pending.extend((kind != EventType::Bookmark).then_some((kind, entry)));
                    Ok(())
                })
                .await;
            match read {
                Ok(true) => {}
                Ok(false) if since.elapsed() > Duration::from_secs(1) => self.open = None,
                Ok(false) => {
                    return Err(Error::new(Reason::Unreachable, "the server ended the watch at once"));
                }
                // What came before the error is handed over, and the next watch meets it again if it lasts.
                Err(_) if !self.pending.is_empty() || protobuf != resource.speaks_protobuf() => {
                    self.open = None
                }
                Err(error) => return Err(error),
            }
        }
    }
}

impl Client {
    pub(super) fn watch_as<V: View>(
        &self,
        spec: KindSpec,
        query: Query,
    ) -> impl Stream<Item = Result<WatchEvent<V>>> + Send + Unpin + use<V> {
        let managed_fields = spec.options().managed_fields;
        self.watch_entries(spec, query).map(move |event| {
            let (kind, entry) = event?;
            let object = Obj::decode(entry, managed_fields)?;
            Ok(match kind {
                EventType::Added => WatchEvent::Added(object),
                EventType::Deleted => WatchEvent::Deleted(object),
                _ => WatchEvent::Modified(object),
            })
        })
    }

    fn watch_entries(
        &self,
        spec: KindSpec,
        query: Query,
    ) -> BoxStream<'static, Result<(EventType, Arc<Entry>)>> {
        let watch = RawWatch {
            client: self.clone(),
            spec,
            query,
            version: None,
            open: None,
            pending: VecDeque::new(),
        };
        Box::pin(stream::try_unfold(watch, |mut watch| async move {
            match watch.next().await {
                Ok(event) => Ok(Some((event, watch))),
                Err(error) => Err(error.context(format_args!("cannot watch {}", watch.spec.gvk))),
            }
        }))
    }

    pub(super) fn keep_cached<'a>(&'a self, spec: &'a KindSpec) -> BoxFuture<'a, Result<CacheGuard>> {
        Box::pin(async move {
            let namespaces =
                self.options.namespace.as_ref().map_or_else(Namespaces::all, |own| Namespaces::named([own]));
            let subscription = Subscription::new(&self.cache, spec, &namespaces, Arc::new(|_| {}));
            match subscription.attempted().await {
                Health::Failing(error) => Err(error),
                _ => Ok(CacheGuard(subscription)),
            }
        })
    }
}
