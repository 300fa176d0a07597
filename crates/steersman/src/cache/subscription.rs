use std::{collections::BTreeSet, sync::Arc};

use hashbrown::HashMap;
use k8s_openapi::api::core::v1::Namespace;
use parking_lot::RwLock;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Cache, Health, Hold, Informer, Sink, Via, Watched,
    informer::Subscriber,
    reflector::{AWAIT_KIND, RETRY},
};
use crate::object::{Filter, Key, KindSpec, Metadata, NamespaceSource, Namespaces, Selector, kind};

/// One user's watch on a kind, across a set of namespaces that may change. Dropping it lets go.
pub(crate) struct Subscription {
    state: Arc<State>,
    _task: AbortOnDropHandle<()>,
}

struct State {
    cache: Cache,
    spec: KindSpec,
    watched: Arc<Watched>,
    subscriber: Arc<Subscriber>,
    /// By namespace; the empty one stands for all. `None` once the subscription is dropped.
    links: RwLock<Option<HashMap<String, Link>>>,
    /// Whether the set of namespaces is known.
    health: watch::Sender<Health>,
}

struct Link {
    hold: Hold,
    subscriber: Arc<Subscriber>,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.hold.informer.unsubscribe(&self.subscriber);
    }
}

impl Subscription {
    /// `sink` is shown every object that is or comes to be cached, and every change.
    pub fn new(cache: &Cache, spec: &KindSpec, default: &Namespaces, sink: Sink) -> Self {
        let options = spec.options();
        let state = Arc::new(State {
            cache: cache.clone(),
            spec: spec.clone(),
            watched: cache.watched(&spec.gvk),
            subscriber: Arc::new(Subscriber {
                filter: options.filter.clone(),
                detail: spec.detail().clone(),
                sink,
            }),
            links: RwLock::new(Some(HashMap::new())),
            health: watch::Sender::new(Health::Starting),
        });
        let namespaces = options.namespaces.as_ref().unwrap_or(default).clone();
        // At once, so that watches are shared in the order in which they were asked for.
        match (namespaces.source(), spec.namespaced) {
            (NamespaceSource::All, _) | (_, Some(false)) => state.cover(&everywhere()),
            (NamespaceSource::Named(names), Some(true)) => state.cover(&names),
            _ => {}
        }
        Self { _task: AbortOnDropHandle::new(tokio::spawn(state.clone().follow(namespaces))), state }
    }

    pub fn spec(&self) -> &KindSpec {
        &self.state.spec
    }

    pub fn watched(&self) -> &Arc<Watched> {
        &self.state.watched
    }

    /// The watch that covers a key's namespace.
    pub fn informer_for(&self, key: &Key) -> Option<Arc<Informer>> {
        let links = self.state.links.read();
        let link = |namespace| links.as_ref()?.get(namespace);
        Some(link("").or_else(|| link(key.namespace()?))?.hold.informer.clone())
    }

    pub fn informers(&self) -> Vec<Arc<Informer>> {
        self.state.links.read().iter().flatten().map(|(_, link)| link.hold.informer.clone()).collect()
    }

    /// Shows the sink every cached object again.
    pub fn replay(&self, via: Via) {
        self.informers().iter().for_each(|informer| informer.replay(&self.state.subscriber, via));
    }

    /// The worst health among its parts.
    pub fn health(&self) -> Health {
        let own = self.state.health.borrow().clone();
        let all = self.informers().into_iter().map(|informer| informer.health.borrow().clone()).chain([own]);
        let rank = |health: &Health| match health {
            Health::Current => 0,
            Health::Failing(_) => 1,
            Health::Starting => 2,
        };
        all.max_by_key(rank).unwrap_or(Health::Current)
    }

    /// Waits until every watch has listed, or failed to.
    pub async fn attempted(&self) -> Health {
        let settled = |health: &Health| !matches!(health, Health::Starting);
        let _ = self.state.health.subscribe().wait_for(settled).await;
        for informer in self.informers() {
            // A namespace may leave the set, and its watch stop, while it is waited for.
            while self.informers().iter().any(|other| Arc::ptr_eq(other, &informer))
                && !settled(&informer.health.borrow())
            {
                let _ = timeout(RETRY.most, informer.health.subscribe().wait_for(settled)).await;
            }
        }
        self.health()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.state.links.write().take();
    }
}

fn everywhere() -> BTreeSet<String> {
    BTreeSet::from([String::new()])
}

impl State {
    async fn follow(self: Arc<Self>, namespaces: Namespaces) {
        let mut changes = namespaces.0.subscribe();
        loop {
            let source = changes.borrow_and_update().clone();
            let keep_up = async {
                match source {
                    NamespaceSource::Named(names) if self.is_namespaced().await => self.cover(&names),
                    NamespaceSource::Labelled(selector) if self.is_namespaced().await => {
                        self.cover_labelled(selector).await
                    }
                    _ => self.cover(&everywhere()),
                }
                std::future::pending().await
            };
            tokio::select! {
                () = keep_up => {}
                _ = changes.changed() => {}
            }
        }
    }

    async fn is_namespaced(&self) -> bool {
        let mut failures = 0;
        loop {
            match self.cache.transport.resolve(&self.spec.gvk).await {
                Ok(resource) => return resource.namespaced,
                Err(error) => {
                    let error = error.context(format_args!("cannot watch {}", self.spec.gvk));
                    if failures == 0 {
                        tracing::warn!(%error, "retrying");
                    }
                    self.health.send_replace(Health::Failing(error));
                }
            }
            sleep(AWAIT_KIND.jittered(failures)).await;
            failures += 1;
        }
    }

    async fn cover_labelled(&self, selector: Selector) {
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        let spec = kind::<Namespace>().labels(selector).view::<Metadata>().spec;
        let source =
            Subscription::new(&self.cache, &spec, &Namespaces::all(), Arc::new(move |_| notify.notify_one()));
        loop {
            let health = source.attempted().await;
            let informers = source.informers();
            if informers.iter().all(|informer| informer.has_synced()) {
                let entries =
                    informers.iter().flat_map(|informer| informer.entries(&source.state.subscriber));
                self.cover(&entries.map(|entry| entry.name().to_owned()).collect());
            }
            self.health.send_replace(health);
            let _ = timeout(AWAIT_KIND.most, changed.notified()).await;
        }
    }

    fn cover(&self, namespaces: &BTreeSet<String>) {
        let mut guard = self.links.write();
        let Some(links) = &mut *guard else { return };
        let removed: Vec<_> = links.extract_if(|namespace, _| !namespaces.contains(namespace)).collect();
        let mut added = Vec::new();
        for namespace in namespaces {
            let mut scope = Filter::in_namespace(Some(namespace.clone()).filter(|name| !name.is_empty()));
            if !links.contains_key(namespace) && scope.has_valid_namespace() {
                scope.extend(&self.subscriber.filter);
                let hold = self.watched.hold(&self.cache.transport, &self.spec, scope, None);
                hold.informer.subscribe(&self.subscriber);
                added.push(hold.informer.clone());
                links.insert(namespace.clone(), Link { hold, subscriber: self.subscriber.clone() });
            }
        }
        drop(guard);
        removed.iter().for_each(|(_, link)| link.hold.informer.replay(&self.subscriber, Via::Left));
        added.iter().for_each(|informer| informer.replay(&self.subscriber, Via::Start));
        self.health.send_replace(Health::Current);
    }
}
