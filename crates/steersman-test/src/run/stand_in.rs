//! Playing the kubelet and the workload controllers, as far as a status goes.

use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job, core::v1::Pod};
use serde_json::{Value, json};
use steersman::{
    Action, Client, Controller, Ctx, Dynamic, Manager, Namespaces, Obj, Patch, Running, Typed, kind,
};

use super::Run;
use crate::error::Result;

/// A state that [`Run::bring`] and [`Run::keep`] can put an object in. Implement it for other kinds.
pub trait StandIn: Clone + Send + Sync + 'static {
    /// The kind that has this state.
    type Kind: Typed;

    /// A merge patch for the status of `object`. `now` is the run's time, in RFC 3339.
    fn status(&self, object: &Value, now: &str) -> Value;
}

/// What a kubelet would report of a Pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PodState {
    /// Its containers run, but are not ready.
    Running,
    /// Its containers run and are ready.
    Ready,
    /// Its containers wait in `CrashLoopBackOff`.
    Crashing,
    /// Its containers ended with 0.
    Succeeded,
    /// Its containers ended with 1.
    Failed,
}

/// What the Job controller would report. No Pods are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobState {
    /// As many Pods as its parallelism are running.
    Active,
    /// It has all its completions.
    Complete,
    /// It is past its back-off limit.
    Failed,
}

/// What the Deployment controller would report of the current generation. No ReplicaSets or Pods are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeploymentState {
    /// Every replica is updated, and none is ready yet.
    Progressing,
    /// Every replica is updated and available.
    Available,
    /// None is ready, and the progress deadline has passed.
    Stalled,
}

/// A condition keeps its time for as long as it keeps its status.
fn conditions(object: &Value, now: &str, wanted: &[(&str, bool, &str)]) -> Value {
    let entry = |&(name, holds, reason): &(&str, bool, &str)| {
        let status = if holds { "True" } else { "False" };
        let mut earlier = object["status"]["conditions"].as_array().into_iter().flatten();
        let same = earlier.find(|c| c["type"] == name && c["status"] == status);
        let since = same.and_then(|c| c["lastTransitionTime"].as_str()).unwrap_or(now);
        let mut entry = json!({"type": name, "status": status, "lastTransitionTime": since});
        if !reason.is_empty() {
            entry["reason"] = reason.into();
        }
        entry
    };
    wanted.iter().map(entry).collect()
}

fn first<'a>(object: &'a Value, field: &str, now: &'a str) -> &'a str {
    object["status"][field].as_str().unwrap_or(now)
}

/// The server leaves out a count of zero.
fn count(n: i64) -> Option<i64> {
    (n > 0).then_some(n)
}

impl StandIn for PodState {
    type Kind = Pod;

    fn status(&self, pod: &Value, now: &str) -> Value {
        let (ready, started) = (*self == Self::Ready, first(pod, "startTime", now));
        let ended = |code, reason| json!({"terminated": {"exitCode": code, "reason": reason}});
        let (phase, state) = match self {
            Self::Running | Self::Ready => ("Running", json!({"running": {"startedAt": started}})),
            Self::Crashing => ("Running", json!({"waiting": {"reason": "CrashLoopBackOff"}})),
            Self::Succeeded => ("Succeeded", ended(0, "Completed")),
            Self::Failed => ("Failed", ended(1, "Error")),
        };
        let containers = pod["spec"]["containers"].as_array().into_iter().flatten().map(|container| {
            json!({
                "name": container["name"], "image": container["image"], "imageID": "", "ready": ready,
                "restartCount": i32::from(*self == Self::Crashing), "state": state,
            })
        });
        let wanted = [
            ("PodScheduled", true, ""),
            ("Initialized", true, ""),
            ("ContainersReady", ready, ""),
            ("Ready", ready, ""),
        ];
        json!({
            "phase": phase, "startTime": started, "conditions": conditions(pod, now, &wanted),
            "containerStatuses": containers.collect::<Value>(),
        })
    }
}

impl StandIn for JobState {
    type Kind = Job;

    fn status(&self, job: &Value, now: &str) -> Value {
        let spec = |field: &str, default| job["spec"][field].as_i64().unwrap_or(default);
        let mut status = json!({"startTime": first(job, "startTime", now), "active": null, "ready": 0});
        // The server takes a final condition only together with the one that announces it.
        let mut end = |interim, last, reason| {
            status["conditions"] = conditions(job, now, &[(interim, true, reason), (last, true, reason)]);
        };
        match self {
            Self::Active => {
                status["active"] = count(spec("parallelism", 1)).into();
                status["ready"] = spec("parallelism", 1).into();
            }
            Self::Complete => {
                end("SuccessCriteriaMet", "Complete", "CompletionsReached");
                status["succeeded"] = count(spec("completions", 1)).into();
                status["completionTime"] = first(job, "completionTime", now).into();
            }
            Self::Failed => {
                end("FailureTarget", "Failed", "BackoffLimitExceeded");
                status["failed"] = spec("backoffLimit", 6).saturating_add(1).min(i32::MAX.into()).into();
            }
        }
        status
    }
}

impl StandIn for DeploymentState {
    type Kind = Deployment;

    fn status(&self, deployment: &Value, now: &str) -> Value {
        let replicas = deployment["spec"]["replicas"].as_i64().unwrap_or(1);
        let ready = if *self == Self::Available { replicas } else { 0 };
        let progress = match self {
            Self::Progressing => ("Progressing", true, "ReplicaSetUpdated"),
            Self::Available => ("Progressing", true, "NewReplicaSetAvailable"),
            Self::Stalled => ("Progressing", false, "ProgressDeadlineExceeded"),
        };
        let enough = ready == replicas;
        let reason = if enough { "MinimumReplicasAvailable" } else { "MinimumReplicasUnavailable" };
        json!({
            "observedGeneration": deployment["metadata"]["generation"], "replicas": count(replicas),
            "updatedReplicas": count(replicas), "readyReplicas": count(ready), "availableReplicas": count(ready),
            "unavailableReplicas": count(replicas - ready),
            "conditions": conditions(deployment, now, &[("Available", enough, reason), progress]),
        })
    }
}

async fn put(
    state: &impl StandIn,
    object: &Obj<Dynamic>,
    client: &Client,
    now: jiff::Timestamp,
) -> steersman::Result<()> {
    let patch = Patch::Merge(json!({"status": state.status(object, &format!("{now:.0}"))}));
    client
        .of(steersman::Kind::from(object.gvk().clone()))
        .subresource(object, "status")
        .patch::<Dynamic>(patch)
        .await
        .map(drop)
}

impl Run {
    /// Waits until the object with this name exists, puts it in a state, and returns it.
    ///
    /// The real server refuses to move a Job out of a final state.
    pub async fn bring<S: StandIn>(&self, name: &str, state: S) -> Result<Obj<S::Kind>> {
        let object = self.wait_present::<S::Kind>(name).await?;
        put(&state, &object.view()?, self, self.0.clock.now()).await?;
        Ok(self.get(name).await?)
    }

    /// Keeps every object of a kind in the run's namespace in a state, until the handle's `stop`.
    ///
    /// Fails if a stand-in for the kind is running already.
    pub async fn keep<S: StandIn>(&self, state: S) -> Result<Running> {
        let start = async || {
            // With a cache of its own, so that the test's reads still go to the server.
            let builder = Manager::builder("steersman-test", self.cluster().client()?);
            let builder =
                builder.namespaces(Namespaces::named([self.namespace()])).clock(self.0.clock.clone());
            Ok::<_, crate::Error>(builder.start().await?)
        };
        let manager = self.0.stand_ins.get_or_try_init(start).await?;
        let hold = |object: Obj<Dynamic>, cx: Ctx<S>| async move {
            put(cx.state(), &object, &cx, cx.now()).await.map(|()| Action::Done)
        };
        let kind = kind::<S::Kind>().view::<Dynamic>();
        let name = format!("stand-in-{}", kind.gvk().kind().to_lowercase());
        Ok(manager.spawn(Controller::new(&name, kind, hold).state(state)).await?)
    }
}
