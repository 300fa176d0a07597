//! Declaring a defaulting or validating webhook.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use serde::Serialize;

use super::{
    Admission, AnyWebhook, Operation, Sort,
    admission::{Edit, Handler, Refusal},
    context::{AnyState, Call, decode},
};
use crate::{
    client::Client,
    error::BoxError,
    object::{Kind, KindSpec, View},
};

pub(super) type Setup = Box<dyn FnOnce(Client) -> BoxFuture<'static, Result<AnyState, BoxError>> + Send>;

/// An admission handler, and the requests that it is for. It is plain data until an operator starts.
///
/// The kind's label selector and namespaces narrow the requests. A handler refuses one by returning an
/// error (403) or through [`Admission::invalid`] (422). A panic, a timeout or a failed call of the
/// client is a failure (500), which refuses the request too unless [failures are ignored](Self::ignore_failures).
#[must_use = "a webhook does nothing until an operator serves it"]
pub struct Webhook<S = ()>(Admitter, PhantomData<fn(S)>);

pub(super) struct Admitter {
    pub rule: Rule,
    pub handler: Handler,
    pub setup: Setup,
}

/// All that the API server is told about a webhook.
#[derive(Clone)]
pub(super) struct Rule {
    pub mutating: bool,
    pub kind: KindSpec,
    pub subresource: Option<String>,
    pub operations: Vec<Operation>,
    pub path: Option<String>,
    pub timeout: Duration,
    pub ignore_failures: bool,
    pub reinvoke: bool,
    pub conditions: Vec<(String, String)>,
    pub reads: Vec<KindSpec>,
}

impl Rule {
    pub fn verb(&self) -> &'static str {
        if self.mutating { "mutate" } else { "validate" }
    }

    pub fn path(&self) -> String {
        let gvk = &self.kind.gvk;
        let (group, kind) = (gvk.group().replace('.', "-"), gvk.kind().to_ascii_lowercase());
        let subresource = self.subresource.as_ref().map(|name| format!("-{name}")).unwrap_or_default();
        let usual = || format!("/{}-{group}-{}-{kind}{subresource}", self.verb(), gvk.version());
        self.path.clone().unwrap_or_else(usual)
    }
}

impl<S: Send + Sync + 'static> Webhook<S> {
    /// Has `handler` change objects as they are created and updated.
    ///
    /// The server is sent only what the handler changed, so fields that `V` lacks survive.
    pub fn defaulting<V, F, E>(
        kind: Kind<V>,
        handler: impl Fn(V, Admission<S>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        V: View + Serialize,
        F: Future<Output = Result<V, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let handler = move |call: Arc<Call>| -> Result<BoxFuture<'static, _>, Refusal> {
            let object: V = decode(&call.object, call.managed_fields)?;
            let before = serde_json::to_vec(&object)?;
            let running = handler(object, Admission::new(call));
            Ok(Box::pin(async move {
                let object = running.await.map_err(|error| Refusal::of(error.into()))?;
                Ok(Some(Edit { before, after: serde_json::to_vec(&object)? }))
            }))
        };
        Self::new(true, kind.spec, Box::new(handler))
    }

    /// Has `handler` judge objects as they are created and updated.
    ///
    /// It gets the new object, or for a [deletion](Self::operations) the one that goes.
    /// [`Admission::old`] has what an update replaces.
    pub fn validating<V, F, E>(
        kind: Kind<V>,
        handler: impl Fn(V, Admission<S>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        V: View,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let handler = move |call: Arc<Call>| -> Result<BoxFuture<'static, _>, Refusal> {
            let running = handler(decode(&call.object, call.managed_fields)?, Admission::new(call));
            Ok(Box::pin(async { running.await.map(|()| None).map_err(|error| Refusal::of(error.into())) }))
        };
        Self::new(false, kind.spec, Box::new(handler))
    }

    fn new(mutating: bool, kind: KindSpec, handler: Handler) -> Self {
        let rule = Rule {
            mutating,
            kind,
            subresource: None,
            operations: vec![Operation::Create, Operation::Update],
            path: None,
            timeout: Duration::from_secs(10),
            ignore_failures: false,
            reinvoke: false,
            conditions: Vec::new(),
            reads: Vec::new(),
        };
        let setup: Setup = Box::new(|_| Box::pin(async { Ok(Arc::new(()) as AnyState) }));
        Self(Admitter { rule, handler, setup }, PhantomData)
    }

    fn with(mut self, change: impl FnOnce(&mut Rule)) -> Self {
        change(&mut self.0.rule);
        self
    }

    /// The operations to handle, in place of create and update. A defaulter cannot have `Delete`.
    pub fn operations(self, operations: impl IntoIterator<Item = Operation>) -> Self {
        self.with(|rule| rule.operations = operations.into_iter().collect())
    }

    /// The resource of a kind that was named at run time, such as `tfjobs`. Its configuration needs one.
    pub fn plural(self, plural: &str) -> Self {
        self.with(|rule| rule.kind.plural = Some(plural.to_owned().into()))
    }

    /// Handles a subresource, such as `status` or `exec`, in place of the object. The view must fit its body.
    pub fn subresource(self, name: &str) -> Self {
        self.with(|rule| rule.subresource = Some(name.to_owned()))
    }

    /// Where it is served. The default is controller-runtime's, such as `/mutate-apps-v1-deployment`.
    pub fn path(self, path: &str) -> Self {
        self.with(|rule| rule.path = Some(path.to_owned()))
    }

    /// How long the API server waits: whole seconds from 1 to 30, by default 10.
    ///
    /// The handler is dropped after nine tenths of it, so that the sender learns why.
    pub fn timeout(self, limit: Duration) -> Self {
        self.with(|rule| rule.timeout = limit)
    }

    /// Lets requests through while the webhook is down or fails. Its denials still hold.
    pub fn ignore_failures(self) -> Self {
        self.with(|rule| rule.ignore_failures = true)
    }

    /// Runs a defaulter again if a later one changes the object.
    pub fn reinvoke(self) -> Self {
        self.with(|rule| rule.reinvoke = true)
    }

    /// Has the API server call only if this CEL expression holds. The name appears in its errors.
    pub fn only_if(self, name: &str, expression: &str) -> Self {
        self.with(|rule| rule.conditions.push((name.to_owned(), expression.to_owned())))
    }

    /// Keeps a kind cached on every replica, so that the handler's reads of it need no request.
    pub fn reads<W>(self, kind: Kind<W>) -> Self {
        self.with(|rule| rule.reads.push(kind.spec))
    }

    /// Gives the handler its state, as `cx.state()`. This is the last call on the builder.
    pub fn state(self, state: S) -> AnyWebhook {
        self.setup(|_| async { Ok::<_, BoxError>(state) })
    }

    /// Like [`state`](Self::state), but makes it only when the operator starts, which fails if this does.
    ///
    /// No webhook is served until then, so it cannot read a kind that this operator converts.
    pub fn setup<F, E>(mut self, make: impl FnOnce(Client) -> F + Send + 'static) -> AnyWebhook
    where
        F: Future<Output = Result<S, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.0.setup = Box::new(|client| {
            Box::pin(async { Ok(Arc::new(make(client).await.map_err(Into::into)?) as AnyState) })
        });
        AnyWebhook(Sort::Admission(Box::new(self.0)))
    }
}

impl From<Webhook> for AnyWebhook {
    fn from(webhook: Webhook) -> Self {
        Self(Sort::Admission(Box::new(webhook.0)))
    }
}
