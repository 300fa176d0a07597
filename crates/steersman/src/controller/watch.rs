use std::{any::TypeId, marker::PhantomData, mem::discriminant, sync::Arc};

use futures::future::BoxFuture;

use super::{Predicate, predicate::Test};
use crate::{
    client::Client,
    error::{BoxError, Result},
    object::{Entry, Key, Kind, KindSpec, Obj, View},
    queue::{CustomKey, Job},
};

pub(super) type Map = Arc<dyn Fn(&Arc<Entry>) -> Result<Vec<Job>> + Send + Sync>;
/// Fails at once if the object does not decode, which no retry would mend.
pub(super) type AsyncMap =
    Arc<dyn Fn(Arc<Entry>, Client) -> Result<BoxFuture<'static, Result<Vec<Job>, BoxError>>> + Send + Sync>;

#[derive(Clone)]
pub(crate) enum Role {
    Primary,
    Owned { every_owner: bool },
    Read,
    Followed,
    Mapped(Map),
    MappedAsync(AsyncMap),
}

/// A [`Watch`] without its types.
#[derive(Clone)]
pub(crate) struct AnyWatch {
    pub spec: KindSpec,
    pub role: Role,
    pub(super) tests: Vec<Test>,
    pub(super) priority: Option<i32>,
    /// The types of its mapping function and of the keys that it gives.
    pub(super) mapping: Option<(TypeId, TypeId)>,
}

impl AnyWatch {
    pub(super) fn new(spec: KindSpec, role: Role) -> Self {
        Self { spec, role, tests: Vec::new(), priority: None, mapping: None }
    }

    pub(super) fn is_on(&self, spec: &KindSpec) -> bool {
        self.spec.gvk == spec.gvk && self.spec.options().filter == spec.options().filter
    }

    pub(super) fn repeats(&self, other: &AnyWatch) -> bool {
        let namespaces = |watch: &AnyWatch| watch.spec.options().namespaces.as_ref().map(|set| set.source());
        self.is_on(&other.spec)
            && other.spec.detail().covers(self.spec.detail())
            && namespaces(self) == namespaces(other)
            && discriminant(&self.role) == discriminant(&other.role)
            && self.mapping == other.mapping
    }
}

/// A kind that a controller watches beside its own, and which keys `K` its changes wake.
///
/// A watch waits for its CRD and its permissions without holding up anything else, is shared with
/// every other user of the same objects, and closes with the last of them.
pub struct Watch<V, K = Key>(AnyWatch, PhantomData<fn(V) -> K>);

impl<V> Watch<V, Key> {
    /// Wakes the object that controls the changed one, by owner reference or by annotation.
    pub fn owned(kind: Kind<V>) -> Self {
        Self::new(kind, Role::Owned { every_owner: false })
    }

    /// Wakes every owner of the changed object, and not only its controller.
    pub fn co_owned(kind: Kind<V>) -> Self {
        Self::new(kind, Role::Owned { every_owner: true })
    }
}

impl<V, K> Watch<V, K> {
    fn new(kind: Kind<V>, role: Role) -> Self {
        Self(AnyWatch::new(kind.spec, role), PhantomData)
    }

    /// Caches the kind, and wakes the keys that got, looked for or listed the changed object.
    pub fn read(kind: Kind<V>) -> Self {
        Self::new(kind, Role::Read)
    }

    /// Like [`read`](Self::read), but caches only the objects that reconciles get by name.
    ///
    /// Each has a watch of its own for as long as some key depends on it, so this suits a few
    /// objects among many. Lists go to the server and wake nothing.
    pub fn followed(kind: Kind<V>) -> Self {
        Self::new(kind, Role::Followed)
    }

    /// Only changes that pass wake owners or mapped keys. Repeated calls must all pass.
    pub fn filter(mut self, predicate: Predicate<V>) -> Self {
        self.0.tests.push(predicate.into_test());
        self
    }

    /// The priority of the keys that its changes wake. Higher runs first; the default is 0, and
    /// objects that are merely found at the start have -100.
    pub fn priority(mut self, priority: i32) -> Self {
        self.0.priority = Some(priority);
        self
    }

    pub(crate) fn into_any(self) -> AnyWatch {
        self.0
    }
}

impl<V: View, K: CustomKey> Watch<V, K> {
    /// Wakes the keys that `map` gives for the object before the change, and after it.
    pub fn mapped<F, I>(kind: Kind<V>, map: F) -> Self
    where
        F: Fn(&Obj<V>) -> I + Send + Sync + 'static,
        I: IntoIterator<Item = K>,
    {
        let managed_fields = kind.spec.options().managed_fields;
        let map = move |entry: &Arc<Entry>| Ok(jobs(map(&Obj::decode(entry.clone(), managed_fields)?)));
        Self::new(kind, Role::Mapped(Arc::new(map))).mapping::<F>()
    }

    /// Like [`mapped`](Self::mapped), for a function that needs to look things up.
    /// A failure is retried with back-off, while other objects' changes go on.
    pub fn mapped_async<F, Fut, I, E>(kind: Kind<V>, map: F) -> Self
    where
        F: Fn(Obj<V>, Client) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = K>,
        E: Into<BoxError>,
    {
        let managed_fields = kind.spec.options().managed_fields;
        let map: AsyncMap = Arc::new(move |entry, client| {
            let mapping = map(Obj::decode(entry, managed_fields)?, client);
            Ok(Box::pin(async move { mapping.await.map(jobs).map_err(Into::into) }))
        });
        Self::new(kind, Role::MappedAsync(map)).mapping::<F>()
    }

    fn mapping<F: 'static>(mut self) -> Self {
        self.0.mapping = Some((TypeId::of::<F>(), TypeId::of::<K>()));
        self
    }
}

fn jobs<K: CustomKey>(keys: impl IntoIterator<Item = K>) -> Vec<Job> {
    keys.into_iter().map(Job::new).collect()
}
