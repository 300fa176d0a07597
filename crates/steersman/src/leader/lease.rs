//! One Lease: the requests for it, and what its record means.

use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use steersman_wire::{DecodeOptions, EventType, Object};
use tokio::time::{Instant, timeout};

use crate::{
    error::{Error, Reason, Result},
    transport::{Call, Events, JSON, Lane, Transport},
};

const WATCH_LASTS: Duration = Duration::from_secs(300);
/// Pings take longer than the renew deadline to find a dead connection. So for this long after a
/// timeout, requests use HTTP/1.1, where a timeout closes its connection.
const DETOUR: Duration = Duration::from_secs(15);

/// A Lease as JSON, so that a write keeps the fields that others have put there.
#[derive(Clone)]
pub(super) struct Record(Value);

impl Record {
    pub fn new(name: &str) -> Self {
        Self(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}}))
    }

    /// `None` if it is free.
    pub fn holder(&self) -> Option<&str> {
        self.0["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty())
    }

    pub fn duration(&self) -> Option<Duration> {
        self.0["spec"]["leaseDurationSeconds"].as_u64().map(|s| Duration::from_secs(s.min(u32::MAX.into())))
    }

    /// An edit of its labels is no sign of life.
    pub fn says_the_same(&self, other: &Record) -> bool {
        self.0["spec"] == other.0["spec"]
    }

    fn version(&self) -> Option<&str> {
        self.0["metadata"]["resourceVersion"].as_str()
    }

    pub fn held_by(mut self, identity: &str, duration: Duration) -> Self {
        if self.holder() != Some(identity) {
            let before = self.0["spec"]["leaseTransitions"].as_i64().unwrap_or(0);
            let transitions = self.version().map_or(0, |_| before.saturating_add(1).min(i32::MAX.into()));
            self.set(
                json!({"holderIdentity": identity, "acquireTime": now(), "leaseTransitions": transitions}),
            );
        }
        self.set(json!({"renewTime": now(), "leaseDurationSeconds": duration.as_secs_f64().ceil() as u64}));
        self
    }

    pub fn released(mut self) -> Self {
        self.set(json!({"holderIdentity": "", "leaseDurationSeconds": 1, "acquireTime": now(), "renewTime": now()}));
        self
    }

    fn set(&mut self, fields: Value) {
        for (name, value) in fields.as_object().into_iter().flatten() {
            self.0["spec"][name] = value.clone();
        }
    }

    fn checked(value: Value) -> Result<Self> {
        let fits = value["metadata"].is_object() && matches!(value["spec"], Value::Object(_) | Value::Null);
        fits.then_some(Self(value)).ok_or_else(not_a_lease)
    }
}

fn not_a_lease() -> Error {
    Error::new(Reason::Undecodable, "the server's reply is not a Lease")
}

fn now() -> String {
    format!("{:.6}", Timestamp::now())
}

pub(super) struct Lease {
    pub transport: Transport,
    pub namespace: String,
    pub name: String,
    pub patience: Duration,
    /// When a request last went unanswered.
    pub timed_out: Option<Instant>,
}

impl Lease {
    /// The path is known, so that no call waits for discovery.
    fn call(&self, method: Method) -> Call {
        let mut call = Call::get("/apis/coordination.k8s.io/v1/namespaces");
        let suspect = self.timed_out.is_some_and(|at| at.elapsed() < DETOUR);
        (call.method, call.lane) = (method, if suspect { Lane::Bulk } else { Lane::Lease });
        call.segment(&self.namespace).segment("leases")
    }

    async fn send(&mut self, call: Call) -> Result<Record> {
        let Ok(reply) = timeout(self.patience, self.transport.fetch(&call)).await else {
            self.timed_out = Some(Instant::now());
            return Err(Error::new(Reason::Timeout, format!("no answer within {:?}", self.patience)));
        };
        Record::checked(reply?.json()?)
    }

    pub async fn get(&mut self) -> Result<Option<Record>> {
        match self.send(self.call(Method::GET).segment(&self.name)).await {
            Err(error) if error.reason() == Reason::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// Creates a record that is new. Any other is written only if nobody has changed it.
    pub async fn put(&mut self, record: Record) -> Result<Record> {
        let call = match record.version() {
            Some(_) => self.call(Method::PUT).segment(&self.name),
            None => self.call(Method::POST),
        };
        self.send(call.body(JSON, record.0.to_string())).await
    }

    /// It begins with the record as it is now.
    pub async fn watch(&self) -> Result<Changes> {
        let mut call = self
            .call(Method::GET)
            .param("watch", "true")
            .param("fieldSelector", &format!("metadata.name={}", self.name))
            .param("timeoutSeconds", &WATCH_LASTS.as_secs().to_string());
        call.lane = Lane::Lease;
        self.transport.watch(&call, WATCH_LASTS).await.map(Changes)
    }
}

pub(super) struct Changes(Events);

impl Changes {
    /// The latest state, which is `None` after a deletion. Fails when the watch ends.
    pub async fn next(&mut self) -> Result<Option<Record>> {
        let options =
            DecodeOptions { api_version: "coordination.k8s.io/v1", kind: "Lease", managed_fields: false };
        loop {
            let mut latest = None;
            let mut take = |kind, object: Object<'_>| {
                let record = Record::checked(object.decode(&options).map_err(|_| not_a_lease())?)?;
                latest = Some((kind != EventType::Deleted).then_some(record));
                Ok(())
            };
            if !self.0.read(&mut take).await? {
                return Err(Error::new(Reason::Expired, "the watch has ended"));
            }
            if let Some(latest) = latest {
                return Ok(latest);
            }
        }
    }
}
