use std::{any::TypeId, marker::PhantomData, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, future::BoxFuture, stream, stream::BoxStream};

use super::{
    Action, AnyWatch, Ctx, Predicate, Watch,
    context::AnyState,
    handlers::{self, Handler, ObjectHandler},
    watch::Role,
};
use crate::{
    client::Client,
    error::BoxError,
    object::{Decoder, Key, Kind, KindSpec, Obj, View},
    queue::{Backoff, CustomKey, Job},
    rbac::Permit,
};

/// What a controller reconciles: an [`Obj`], or a [`Keyed`] key.
pub trait Subject {
    /// The type of the keys in its queue.
    type Key: CustomKey;
}

impl<V> Subject for Obj<V> {
    type Key = Key;
}

/// Marks a [`Controller::keyed`].
pub struct Keyed<K>(PhantomData<K>);

impl<K: CustomKey> Subject for Keyed<K> {
    type Key = K;
}

/// A reconcile function, and what wakes it. It is plain data until a manager starts it.
///
/// ```
/// use k8s_openapi::api::core::v1::{ConfigMap, Secret};
/// use steersman::prelude::*;
///
/// async fn reconcile(map: Obj<ConfigMap>, cx: Ctx) -> steersman::Result<Action> {
///     // Runs again when this Secret appears, changes or goes.
///     let secret = cx.get_opt::<Secret>(map.sibling("credentials")).await?;
///     Ok(Action::Done)
/// }
///
/// let controller = Controller::new("maps", kind::<ConfigMap>(), reconcile).follows(kind::<Secret>());
/// ```
///
/// A key never runs twice at once. An error or a panic harms only its own key, which is retried.
#[must_use = "a controller does nothing until a manager starts it"]
pub struct Controller<T, S = ()>(pub(super) AnyController, PhantomData<fn(T, S)>);

/// A [`Controller`] that has its state, and so is ready for a manager.
#[must_use = "a controller does nothing until a manager starts it"]
pub struct AnyController {
    pub(crate) name: String,
    /// The primary kind comes first.
    pub(crate) watches: Vec<AnyWatch>,
    pub(crate) permits: Vec<Permit>,
    pub(super) handlers: Handlers,
    pub(super) sources: Vec<BoxStream<'static, Job>>,
    pub(super) setup: Setup,
    pub(super) settings: Settings,
}

type Setup = Box<dyn FnOnce(Client) -> BoxFuture<'static, Result<AnyState, BoxError>> + Send>;

pub(super) enum Handlers {
    Objects(ObjectHandlers),
    Keys(Handler<Job>),
}

pub(super) struct ObjectHandlers {
    pub decoder: Decoder,
    pub reconcile: ObjectHandler,
    pub finalizers: Vec<(String, ObjectHandler)>,
    pub on_gone: Option<ObjectHandler>,
    pub while_deleting: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub concurrency: usize,
    pub timeout: Duration,
    pub(super) debounce: Duration,
    pub(super) resync: Duration,
    pub(super) backoff: Backoff,
    pub(super) key_type: TypeId,
}

impl<V: View, S: Send + Sync + 'static> Controller<Obj<V>, S> {
    /// A controller that reconciles each object of a kind: when it is first seen, and when it changes.
    ///
    /// The name must be unique in its manager. It labels logs and metrics and is part of the field
    /// manager's name, so keep it once it has written anything. `reconcile` is not called for an
    /// object that is being deleted or is gone; see [`finalizer`](Self::finalizer).
    pub fn new<F, E>(
        name: &str,
        kind: Kind<V>,
        reconcile: impl Fn(Obj<V>, Ctx<S>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let handlers = ObjectHandlers {
            decoder: Decoder::of::<V>(kind.spec.options().managed_fields),
            reconcile: handlers::of_object(reconcile),
            finalizers: Vec::new(),
            on_gone: None,
            while_deleting: false,
        };
        let mut controller = AnyController::new(name, Handlers::Objects(handlers), TypeId::of::<Key>());
        controller.watches.push(AnyWatch::new(kind.spec, Role::Primary));
        Self(controller, PhantomData)
    }

    fn handlers(mut self, change: impl FnOnce(&mut ObjectHandlers)) -> Self {
        if let Handlers::Objects(handlers) = &mut self.0.handlers {
            change(handlers);
        }
        self
    }

    /// Watches a kind of child, and wakes the object that controls the one that changed.
    pub fn owns<W>(self, kind: Kind<W>) -> Self {
        self.watches(Watch::owned(kind))
    }

    /// Only changes of the controller's own kind that pass wake it. Repeated calls must all pass.
    pub fn filter(mut self, predicate: Predicate<V>) -> Self {
        self.0.watches[0].tests.push(predicate.into_test());
        self
    }

    /// Puts this finalizer on each object before `reconcile` first sees it, and calls `clean_up`
    /// once the object is being deleted. `Action::Done` then removes the finalizer.
    ///
    /// The name, such as `example.com/buckets`, is stored on the objects, so do not change it. An
    /// object that leaves the controller's selector keeps the finalizer, with nobody to remove it.
    pub fn finalizer<F, E>(
        self,
        name: &str,
        clean_up: impl Fn(Obj<V>, Ctx<S>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.handlers(|handlers| handlers.finalizers.push((name.to_owned(), handlers::of_object(clean_up))))
    }

    /// Calls `handler` with the last known version of an object that has been deleted or replaced,
    /// but not of one that has only left the selector.
    ///
    /// It misses deletions while the controller is not running, so use it for state in memory.
    /// An error or a requeue has it called again.
    pub fn on_gone<F, E>(self, handler: impl Fn(Obj<V>, Ctx<S>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.handlers(|handlers| handlers.on_gone = Some(handlers::of_object(handler)))
    }

    /// Calls `reconcile` also for objects that are being deleted and have none of this controller's finalizers.
    pub fn while_deleting(self) -> Self {
        self.handlers(|handlers| handlers.while_deleting = true)
    }
}

impl<K: CustomKey, S: Send + Sync + 'static> Controller<Keyed<K>, S> {
    /// A controller for keys of any type, which come from its watches, sources and timers.
    pub fn keyed<F, E>(name: &str, reconcile: impl Fn(K, Ctx<S>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self(
            AnyController::new(name, Handlers::Keys(handlers::of_key(reconcile)), TypeId::of::<K>()),
            PhantomData,
        )
    }
}

impl<T: Subject, S: Send + Sync + 'static> Controller<T, S> {
    /// Adds a watch. [`owns`](Self::owns), [`reads`](Self::reads) and [`follows`](Self::follows) are short for the common ones.
    pub fn watches<W>(mut self, watch: Watch<W, T::Key>) -> Self {
        self.0.watches.push(watch.into_any());
        self
    }

    /// Caches a kind, so that a reconcile which gets or lists it runs again when the answer changes.
    pub fn reads<W>(self, kind: Kind<W>) -> Self {
        self.watches(Watch::read(kind))
    }

    /// Like [`reads`](Self::reads), but caches only the objects that are got by name. See [`Watch::followed`].
    pub fn follows<W>(self, kind: Kind<W>) -> Self {
        self.watches(Watch::followed(kind))
    }

    /// Wakes each key that a stream gives. The stream is polled only while this replica leads.
    pub fn source(mut self, keys: impl Stream<Item = T::Key> + Send + 'static) -> Self {
        self.0.sources.push(keys.map(Job::new).boxed());
        self
    }

    /// Wakes a key at the start, and then after each `period`.
    pub fn timer(self, period: Duration, key: T::Key) -> Self {
        self.source(
            stream::once(async {})
                .chain(stream::repeat(period).then(tokio::time::sleep))
                .map(move |()| key.clone()),
        )
    }

    fn set(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.0.settings);
        self
    }

    /// How many keys may run at once. The default is 8, and the least 1.
    pub fn concurrency(self, workers: usize) -> Self {
        self.set(|settings| settings.concurrency = workers.max(1))
    }

    /// How long a reconcile may take before it is cancelled and retried. The default is 10 minutes;
    /// `Duration::MAX` lifts the limit.
    pub fn timeout(self, limit: Duration) -> Self {
        self.set(|settings| settings.timeout = limit)
    }

    /// Holds a key back for this long after the first change, so that a burst makes one reconcile.
    pub fn debounce(self, window: Duration) -> Self {
        self.set(|settings| settings.debounce = window)
    }

    /// Reconciles everything again after about this long, from the cache and at low priority.
    /// The default is 10 hours, give or take a tenth; zero turns it off.
    pub fn resync(self, period: Duration) -> Self {
        self.set(|settings| settings.resync = period)
    }

    /// The delay after a key's first failure, and the most that it doubles to. The defaults are 5 ms and 1000 s.
    pub fn backoff(self, first: Duration, most: Duration) -> Self {
        self.set(|settings| settings.backoff = Backoff { first, most })
    }

    /// Gives the handlers their state, as `cx.state()`. This is the last call on the builder.
    pub fn state(self, state: S) -> AnyController {
        self.setup(|_| async { Ok::<_, BoxError>(state) })
    }

    /// Like [`state`](Self::state), but makes it only when the controller starts, which fails if this does.
    pub fn setup<F, E>(mut self, make: impl FnOnce(Client) -> F + Send + 'static) -> AnyController
    where
        F: Future<Output = Result<S, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.0.setup = Box::new(|client| {
            Box::pin(async { Ok(Arc::new(make(client).await.map_err(Into::into)?) as AnyState) })
        });
        self.0
    }
}

impl<T> From<Controller<T, ()>> for AnyController {
    fn from(controller: Controller<T, ()>) -> Self {
        controller.0
    }
}

impl AnyController {
    /// The kinds that it watches from the start.
    pub(crate) fn watched(&self) -> impl Iterator<Item = &KindSpec> {
        self.watches.iter().filter(|watch| !matches!(watch.role, Role::Followed)).map(|watch| &watch.spec)
    }

    fn new(name: &str, handlers: Handlers, key_type: TypeId) -> Self {
        Self {
            name: name.to_owned(),
            watches: Vec::new(),
            permits: Vec::new(),
            handlers,
            sources: Vec::new(),
            setup: Box::new(|_| Box::pin(async { Ok(Arc::new(()) as AnyState) })),
            settings: Settings {
                concurrency: 8,
                timeout: Duration::from_secs(10 * 60),
                debounce: Duration::ZERO,
                resync: Duration::from_secs(10 * 3600),
                backoff: Backoff::RECONCILE,
                key_type,
            },
        }
    }
}
