//! Waiting for objects, events and quiet.

use std::{fmt, sync::atomic::Ordering, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::events::v1::Event;
use serde_json::Value;
use steersman::{Dynamic, Gvk, Key, Kind, Obj, Query, Running, Typed, View, kind};
use tokio::time::{sleep, timeout};

use super::Run;
use crate::{
    error::{Error, Result},
    proxy::Request,
};

/// A watch says when to look again. This is for when it fails.
const LOOK_ANYWAY: Duration = Duration::from_secs(1);

/// An entry of `status.conditions` to [wait for](Run::wait_for).
#[derive(Clone, Debug)]
#[must_use]
pub struct Condition {
    name: String,
    status: &'static str,
    reason: Option<String>,
}

/// The condition of this type is `True`, and does not date from an earlier generation of the object.
pub fn condition(name: &str) -> Condition {
    Condition { name: name.to_owned(), status: "True", reason: None }
}

impl Condition {
    /// It is `False` instead.
    pub fn is_false(mut self) -> Self {
        self.status = "False";
        self
    }

    /// It also has this reason.
    pub fn reason(mut self, reason: &str) -> Self {
        self.reason = Some(reason.to_owned());
        self
    }

    fn holds(&self, object: &Obj<Dynamic>) -> bool {
        let status = &object["status"];
        let observed = |of: &Value| of["observedGeneration"].as_i64();
        status["conditions"].as_array().into_iter().flatten().any(|found| {
            found["type"] == *self.name
                && found["status"] == self.status
                && self.reason.as_ref().is_none_or(|reason| found["reason"] == **reason)
                && observed(found).or(observed(status)).is_none_or(|seen| seen >= object.generation())
        })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.status)?;
        self.reason.iter().try_for_each(|reason| write!(f, " ({reason})"))
    }
}

/// Every wait ends after the cluster's [patience](crate::TestCluster::patience) with [`Error::Unmet`],
/// which shows the object, its events, its last reconciles and the operator's problems.
impl Run {
    /// Waits until an object has a [`condition`], and returns it as it then is.
    pub async fn wait_for<V: View>(&self, object: &Obj<V>, condition: Condition) -> Result<Obj<V>> {
        let check = |now: Option<&Obj<Dynamic>>| now.filter(|now| condition.holds(now)).map(Obj::view);
        self.observe(object.gvk(), object.key(), &format!("to have {condition}"), check).await
    }

    /// Waits until an object passes a test, and returns it as it then is. `what` completes "waited for it".
    pub async fn wait_until<V: View>(
        &self,
        object: &Obj<V>,
        what: &str,
        mut test: impl FnMut(&Obj<V>) -> bool,
    ) -> Result<Obj<V>> {
        let check =
            |now: Option<&Obj<Dynamic>>| Some(now?.view()).filter(|v| v.as_ref().map_or(true, &mut test));
        self.observe(object.gvk(), object.key(), what, check).await
    }

    /// Waits until an object with this name exists, such as a child that the operator is to make.
    pub async fn wait_present<K: Typed>(&self, name: &str) -> Result<Obj<K>> {
        let key = Key::new(self.namespace(), name);
        self.observe(kind::<K>().gvk(), key, "to exist", |now| now.map(Obj::view)).await
    }

    /// Waits until this object is gone, even if another has taken its name.
    pub async fn wait_gone<V>(&self, object: &Obj<V>) -> Result<()> {
        let check =
            |now: Option<&Obj<Dynamic>>| now.is_none_or(|n| n.uid() != object.uid()).then_some(Ok(()));
        self.observe(object.gvk(), object.key(), "to be gone", check).await
    }

    /// Waits for an event with this reason about an object.
    pub async fn wait_for_event<V>(&self, regarding: &Obj<V>, reason: &str) -> Result<Obj<Event>> {
        let find = async || {
            let events = self.events(regarding).await?;
            Ok::<_, Error>(events.into_iter().find(|event| event.reason.as_deref() == Some(reason)))
        };
        match crate::Wait::up_to(self.cluster().patience).until(reason, find).await {
            Ok(event) => Ok(event),
            Err(_) => Err(self
                .unmet(regarding.gvk(), &regarding.key(), &format!("to get the event {reason}"))
                .await),
        }
    }

    async fn observe<T>(
        &self,
        gvk: &Gvk,
        key: Key,
        what: &str,
        mut check: impl FnMut(Option<&Obj<Dynamic>>) -> Option<steersman::Result<T>>,
    ) -> Result<T> {
        let api = self.0.admin.of(Kind::from(gvk.clone()));
        let only = Query::namespace(key.namespace().unwrap_or_default()).field("metadata.name", key.name());
        let mut changes = api.watch(only).chain(futures::stream::pending());
        let wait = async {
            loop {
                // A failed read is tried again. If it lasts, the report shows it.
                if let Some(found) = api.get_opt(&key).await.ok().and_then(|now| check(now.as_ref())) {
                    return found;
                }
                let _ = timeout(LOOK_ANYWAY, changes.next()).await;
            }
        };
        match timeout(self.cluster().patience, wait).await {
            Ok(found) => Ok(found?),
            Err(_) => Err(self.unmet(gvk, &key, what).await),
        }
    }

    /// Waits until the operator has nothing left to do but requeues that are not yet due.
    ///
    /// That is when no reconcile runs or awaits a retry, and no request has been made for a moment:
    /// 1 ms in memory, 250 ms on the real control plane, 1 s on an existing cluster.
    pub async fn settle(&self) -> Result<()> {
        let is_idle = || {
            self.disturbances().load(Ordering::SeqCst) == 0
                && self.manager().is_some_and(|manager| manager.controllers().iter().all(Running::is_idle))
        };
        let quiet = async {
            loop {
                let before = (is_idle(), self.traffic().next_id());
                sleep(self.cluster().quiet).await;
                if before == (true, self.traffic().next_id()) && is_idle() {
                    return;
                }
            }
        };
        let patience = self.cluster().patience;
        let late = |_| self.trouble(format!("waited {patience:?} for the operator to settle"));
        timeout(patience, quiet).await.map_err(late)
    }

    /// Lets the operator [settle](Self::settle), reconciles everything again, and fails if that writes.
    ///
    /// A write counts even if it changed nothing. Events and dry runs do not.
    pub async fn assert_stable(&self) -> Result<()> {
        self.settle().await?;
        let first = self.traffic().next_id();
        self.running()?.controllers().iter().for_each(Running::wake_all);
        let counts = |r: &Request| {
            r.id >= first && r.is_write() && r.resource() != "events" && r.param("dryRun").is_none()
        };
        let settled = self.settle().await;
        let writes = self.traffic().matching(counts);
        if writes.is_empty() {
            return settled;
        }
        let listed: String = writes.iter().take(10).map(|write| format!("\n  {write:?}")).collect();
        Err(self.trouble(format!("the operator is not stable: another pass wrote{listed}")))
    }
}
