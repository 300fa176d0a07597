//! What an admission handler knows of its request, and says about it.

use std::{any::Any, collections::BTreeMap, marker::PhantomData, ops::Deref, sync::Arc};

use bytes::Bytes;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::core::Status;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use steersman_wire::{DecodeError, DecodeOptions, Encoding, Object};

use crate::{
    client::Client,
    error::{Error, Reason, Result},
    object::View,
};

pub(super) type AnyState = Arc<dyn Any + Send + Sync>;

/// What a request does to its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    /// Creates it.
    Create,
    /// Updates, patches or applies it.
    Update,
    /// Deletes it.
    Delete,
    /// Connects to a subresource such as `exec`.
    Connect,
}

/// The request that a handler is judging. It dereferences to a [`Client`].
///
/// The client works on every replica, leader or not. During a dry run its writes are dry runs too.
pub struct Admission<S = ()>(Arc<Call>, PhantomData<fn() -> S>);

pub(super) struct Call {
    pub operation: Operation,
    pub name: String,
    pub namespace: String,
    pub user: UserInfo,
    pub dry_run: bool,
    /// The new object, or for a deletion the one that goes.
    pub object: Bytes,
    pub old: Option<Bytes>,
    pub options: Option<Bytes>,
    pub managed_fields: bool,
    pub client: Client,
    pub state: AnyState,
    pub remarks: Mutex<Remarks>,
}

#[derive(Default)]
pub(super) struct Remarks {
    pub warnings: Vec<String>,
    pub audit: BTreeMap<String, String>,
    /// Paths and what is wrong there.
    pub invalid: Vec<(String, String)>,
    pub denial: Option<Status>,
}

/// Errors name the field, and never quote a value.
pub(super) fn decode<V: View>(bytes: &[u8], managed_fields: bool) -> Result<V, DecodeError> {
    let options = DecodeOptions { api_version: "", kind: "", managed_fields };
    Object { encoding: Encoding::Json, bytes }.decode(&options)
}

impl<S: 'static> Admission<S> {
    pub(super) fn new(call: Arc<Call>) -> Self {
        Self(call, PhantomData)
    }

    /// What was given to [`Webhook::state`](super::Webhook::state).
    pub fn state(&self) -> &S {
        self.0.state.downcast_ref().expect("a Webhook's state has the type that its handler takes")
    }

    /// What the request does.
    pub fn operation(&self) -> Operation {
        self.0.operation
    }

    /// The object's name; empty while the server has yet to generate it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The request's namespace, which a new object's own metadata may lack.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// Who sent the request.
    pub fn user(&self) -> &UserInfo {
        &self.0.user
    }

    /// Whether nothing will be stored. If so, leave the world outside the cluster alone.
    pub fn is_dry_run(&self) -> bool {
        self.0.dry_run
    }

    /// The object as it is stored, through any view; `None` if it is being created.
    ///
    /// Fails with `Undecodable` if it does not fit `V`.
    pub fn old<V: View>(&self) -> Result<Option<V>> {
        let old = self.0.old.as_ref().map(|old| decode(old, self.0.managed_fields)).transpose();
        old.map_err(|error| Error::new(Reason::Undecodable, format!("cannot read the old object: {error}")))
    }

    /// The request's `CreateOptions`, `UpdateOptions` or `DeleteOptions`; null if it has none.
    pub fn options(&self) -> Value {
        self.0.options.as_ref().and_then(|text| serde_json::from_slice(text).ok()).unwrap_or_default()
    }

    /// Shows the sender a warning, whether or not the request is allowed.
    pub fn warn(&self, text: impl ToString) {
        // The server drops a warning that has a control character.
        self.0.remarks.lock().warnings.push(text.to_string().replace(char::is_control, " "));
    }

    /// Annotates the request's audit event. The server puts the webhook's name before the key.
    pub fn audit(&self, key: &str, value: impl ToString) {
        self.0.remarks.lock().audit.insert(key.to_owned(), value.to_string());
    }

    /// Refuses the request because of a field, such as `spec.ports[0].name`.
    ///
    /// The handler goes on, and the sender gets every such problem in one `Invalid` error (422).
    pub fn invalid(&self, path: impl ToString, problem: impl ToString) {
        self.0.remarks.lock().invalid.push((path.to_string(), problem.to_string()));
    }

    /// Refuses the request with this very status. For a plain 403, return an error instead.
    pub fn deny(&self, status: Status) {
        self.0.remarks.lock().denial = Some(status);
    }
}

impl<S> Deref for Admission<S> {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0.client
    }
}

impl<S> Clone for Admission<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}
