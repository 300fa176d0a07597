//! Users' async functions, with their types erased so that the loop around them is compiled once.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::{Action, Ctx, context::Run};
use crate::{
    error::BoxError,
    object::{AnyView, Entry, Obj, View},
    queue::{CustomKey, Job},
};

pub(super) type Handled = Result<Action, BoxError>;
pub(super) type Handler<T> = Box<dyn Fn(T, Arc<Run>) -> BoxFuture<'static, Handled> + Send + Sync>;
pub(super) type ObjectHandler = Handler<(Arc<Entry>, AnyView)>;

fn erase<T, A, S, F, E>(
    convert: fn(T) -> A,
    handler: impl Fn(A, Ctx<S>) -> F + Send + Sync + 'static,
) -> Handler<T>
where
    T: 'static,
    A: 'static,
    S: Send + Sync + 'static,
    F: Future<Output = Result<Action, E>> + Send + 'static,
    E: Into<BoxError>,
{
    Box::new(move |subject, run| {
        let handling = handler(convert(subject), Ctx::new(run));
        Box::pin(async move { handling.await.map_err(Into::into) })
    })
}

pub(super) fn of_object<V: View, S: Send + Sync + 'static, F, E>(
    handler: impl Fn(Obj<V>, Ctx<S>) -> F + Send + Sync + 'static,
) -> ObjectHandler
where
    F: Future<Output = Result<Action, E>> + Send + 'static,
    E: Into<BoxError>,
{
    erase(Obj::from_any, handler)
}

pub(super) fn of_key<K: CustomKey, S: Send + Sync + 'static, F, E>(
    handler: impl Fn(K, Ctx<S>) -> F + Send + Sync + 'static,
) -> Handler<Job>
where
    F: Future<Output = Result<Action, E>> + Send + 'static,
    E: Into<BoxError>,
{
    erase(|job: Job| job.key::<K>().expect("every source was checked for the key's type").clone(), handler)
}
