use std::{
    any::TypeId,
    sync::{Arc, OnceLock},
};

use futures::stream::{self, BoxStream, SelectAll};
use hashbrown::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio_util::task::AbortOnDropHandle;

use super::{
    AnyController, AnyWatch,
    builder::{Handlers, Settings},
    context::AnyState,
    handlers::Handler,
    history::History,
    mapper::Mapper,
    primary::Primary,
    report::Counters,
    sink::{Waker, WatchSink},
    watch::Role,
};
use crate::{
    cache::{Subscription, Via},
    client::{Client, Declared, Reads},
    error::{Error, Result, describe},
    events::Recorder,
    object::{Key, KindSpec, Namespaces},
    queue::{Job, Queue},
};

/// A started controller. Its watches run from the start; its workers only during a [term](super::Term).
pub(crate) struct Runner {
    pub name: Arc<str>,
    pub settings: Settings,
    pub(super) client: Client,
    pub(super) recorder: Recorder,
    pub(super) waker: Waker,
    pub(super) keyed: Option<Handler<Job>>,
    pub(super) state: AnyState,
    pub(super) declared: Arc<Declared>,
    /// What wakes each key, but for the keys that are running, whose passes hold it.
    pub(super) reads: Mutex<HashMap<Job, Reads>>,
    pub(super) sources: tokio::sync::Mutex<SelectAll<BoxStream<'static, Job>>>,
    pub(super) counters: Counters,
    /// Set only while an inspector runs.
    pub history: OnceLock<Mutex<History>>,
    namespaces: Namespaces,
    /// The primary kind comes first. `None` once the controller has stopped.
    watches: RwLock<Option<Vec<Attached>>>,
}

struct Attached {
    watch: AnyWatch,
    subscription: Option<Arc<Subscription>>,
    _mapper: Option<AbortOnDropHandle<()>>,
}

pub(super) fn stopped() -> Error {
    Error::usage("the controller has stopped")
}

impl Runner {
    /// `namespaces` holds for the kinds that name none of their own.
    pub async fn start(
        controller: AnyController,
        client: Client,
        namespaces: Namespaces,
        recorder: &Recorder,
    ) -> Result<Arc<Self>> {
        let AnyController { name, watches, handlers, sources, setup, settings, .. } = controller;
        let state = setup(client.clone()).await;
        let state = state.map_err(|error| {
            Error::config(format!("cannot set up controller {name}: {}", describe(&*error)))
        })?;
        let queue =
            Arc::new(Queue::new(&name, client.options.clock.clone(), settings.backoff, settings.debounce));
        let (primary, keyed) = match handlers {
            Handlers::Keys(handler) => (None, Some(handler)),
            Handlers::Objects(handlers) => {
                let spec = &watches[0].spec;
                (Some(Arc::new(Primary::new(spec, client.cache.watched(&spec.gvk), handlers))), None)
            }
        };
        let name = Arc::<str>::from(name);
        let runner = Arc::new(Self {
            counters: Counters::new(&name, settings.concurrency),
            waker: Waker { controller: name.clone(), queue, primary },
            sources: stream::select_all(sources).into(),
            recorder: recorder.through(&client),
            declared: Arc::default(),
            reads: Mutex::default(),
            history: OnceLock::new(),
            watches: RwLock::new(Some(Vec::new())),
            name,
            settings,
            client,
            keyed,
            state,
            namespaces,
        });
        watches.into_iter().try_for_each(|watch| runner.attach(watch, false))?;
        Ok(runner)
    }

    pub fn queue(&self) -> &Queue {
        &self.waker.queue
    }

    /// Adds a watch to a running controller, unless it has the same.
    pub fn add(&self, watch: AnyWatch) -> Result<()> {
        self.attach(watch, true)
    }

    fn attach(&self, watch: AnyWatch, once: bool) -> Result<()> {
        let key_type = match watch.role {
            Role::Owned { .. } if self.waker.primary.is_none() => {
                return Err(Error::usage(format!(
                    "controller {} has no kind of its own to own {}",
                    self.name, watch.spec.gvk
                )));
            }
            Role::Owned { .. } => Some(TypeId::of::<Key>()),
            _ => watch.mapping.map(|(_, key_type)| key_type),
        };
        if key_type.is_some_and(|key_type| key_type != self.settings.key_type) {
            return Err(Error::usage(format!(
                "the watch on {} gives keys of another type than controller {}'s",
                watch.spec.gvk, self.name
            )));
        }
        let repeated = |watches: &Option<Vec<Attached>>| {
            once && watches.iter().flatten().any(|other| watch.repeats(&other.watch))
        };
        if repeated(&self.watches.read()) {
            return Ok(());
        }

        // Subscribing replays the cached objects through users' functions, so no lock is held meanwhile.
        let mapper = match &watch.role {
            Role::MappedAsync(map) => Some(Arc::new(Mapper::new(
                map.clone(),
                self.waker.clone(),
                self.client.clone(),
                watch.spec.gvk.kind(),
            ))),
            _ => None,
        };
        let _mapper = mapper.clone().map(|mapper| AbortOnDropHandle::new(tokio::spawn(mapper.run())));
        let sink = WatchSink { watch: watch.clone(), waker: self.waker.clone(), mapper };
        let subscription = (!matches!(watch.role, Role::Followed)).then(|| {
            Arc::new(Subscription::new(
                &self.client.cache,
                &watch.spec,
                &self.namespaces,
                Arc::new(move |change| sink.take(change)),
            ))
        });
        let mut watches = self.watches.write();
        if !repeated(&watches) {
            watches.as_mut().ok_or_else(stopped)?.push(Attached { watch, subscription, _mapper });
            self.declare(&watches);
        }
        Ok(())
    }

    /// Removes the watches on a kind with these selectors, but never the primary one. Returns whether there were any.
    pub fn remove(&self, spec: &KindSpec) -> bool {
        let mut watches = self.watches.write();
        let unwanted = |attached: &mut Attached| {
            !matches!(attached.watch.role, Role::Primary) && attached.watch.is_on(spec)
        };
        let removed = watches.as_mut().map_or(0, |watches| watches.extract_if(.., unwanted).count());
        self.declare(&watches);
        removed > 0
    }

    fn declare(&self, watches: &Option<Vec<Attached>>) {
        let having = |role: fn(&Role) -> bool| {
            watches.iter().flatten().map(|a| &a.watch).filter(move |watch| role(&watch.role))
        };
        *self.declared.owned.write() =
            having(|role| matches!(role, Role::Owned { .. })).map(|w| w.spec.gvk.clone()).collect();
        *self.declared.followed.write() =
            having(|role| matches!(role, Role::Followed)).map(|w| w.spec.clone()).collect();
    }

    pub fn subscriptions(&self) -> Vec<Arc<Subscription>> {
        self.watches.read().iter().flatten().filter_map(|attached| attached.subscription.clone()).collect()
    }

    pub(super) fn first_subscription(&self) -> Option<Arc<Subscription>> {
        self.watches.read().as_ref()?.first()?.subscription.clone()
    }

    /// Waits until each watch has listed, or failed to.
    pub async fn attempted(&self) {
        for subscription in self.subscriptions() {
            subscription.attempted().await;
        }
    }

    /// The watches whose changes wake keys by themselves.
    pub(super) fn waking(&self) -> Vec<Arc<Subscription>> {
        let waking = |attached: &&Attached| !matches!(attached.watch.role, Role::Read);
        self.watches.read().iter().flatten().filter(waking).filter_map(|a| a.subscription.clone()).collect()
    }

    /// Wakes the key of every cached object.
    pub(super) fn replay(&self, via: Via) {
        let subscriptions = self.waking();
        let own = subscriptions.first().filter(|_| self.waker.primary.is_some()).map(|own| own.informers());
        self.queue().reserve(own.iter().flatten().map(|informer| informer.size().0).sum());
        subscriptions.iter().for_each(|subscription| subscription.replay(via));
    }

    /// Lets go of every watch, even while handles to the controller remain.
    pub fn close(&self) {
        self.queue().set_open(false);
        self.watches.write().take();
        self.reads.lock().clear();
    }
}
