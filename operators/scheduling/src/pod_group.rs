//! A PodGroup's phase follows its Pods.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Time, jiff::SignedDuration};
use steersman::{Quantity, prelude::*};

/// The label by which a Pod names its group.
pub const LABEL: &str = "scheduling.x-k8s.io/pod-group";
const TIMEOUT: SignedDuration = SignedDuration::from_hours(48);

/// Pods that are scheduled together or not at all.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "scheduling.x-k8s.io", version = "v1alpha1", kind = "PodGroup", namespaced)]
#[kube(status = "PodGroupStatus", shortname = "pg", shortname = "pgs")]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "MinMember", type_ = "integer", json_path = ".spec.minMember"))]
#[kube(printcolumn(name = "Running", type_ = "integer", json_path = ".status.running"))]
#[serde(rename_all = "camelCase")]
pub struct PodGroupSpec {
    /// How many Pods the group needs.
    #[schemars(range(min = 1))]
    pub min_member: Option<i32>,
    /// What must be free before the scheduler starts any of them.
    pub min_resources: Option<BTreeMap<String, Quantity>>,
    /// How long the scheduler waits for all of them.
    pub schedule_timeout_seconds: Option<i32>,
}

/// How far a group has come. Counts of zero are left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodGroupStatus {
    /// Pending, Scheduling, Running, Finished or Failed.
    #[schemars(with = "Option<String>")]
    pub phase: Option<Phase>,
    /// The owners of the first Pod, as `namespace/name`, joined by commas.
    pub occupied_by: Option<String>,
    /// The number of Pods that are running.
    pub running: Option<i32>,
    /// The number of Pods that have succeeded.
    pub succeeded: Option<i32>,
    /// The number of Pods that have failed.
    pub failed: Option<i32>,
    /// When the scheduler began on the group.
    pub schedule_start_time: Option<Time>,
}

/// The phase of a [`PodGroup`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// The same as none.
    #[serde(rename = "")]
    Unset,
    /// It has too few Pods.
    Pending,
    /// It has enough Pods, but too few are running.
    Scheduling,
    /// Enough Pods are running or have succeeded.
    Running,
    /// Enough Pods have succeeded. This is final.
    Finished,
    /// A Pod has failed. This is final.
    Failed,
    /// Anything else, such as a phase that older versions of scheduler-plugins wrote.
    #[serde(other)]
    Unknown,
}

/// All that is decoded of a Pod.
#[derive(Deserialize)]
struct Member {
    #[serde(default)]
    status: MemberStatus,
}

#[derive(Default, Deserialize)]
struct MemberStatus {
    #[serde(default)]
    phase: String,
}

pub(crate) fn controller() -> Controller<Obj<PodGroup>> {
    Controller::new("podgroup", kind::<PodGroup>(), reconcile).reads(kind::<Pod>())
}

async fn reconcile(group: Obj<PodGroup>, cx: Ctx) -> steersman::Result<Action> {
    let status = group.status.clone().unwrap_or_default();
    if matches!(status.phase, Some(Phase::Finished | Phase::Failed)) {
        return Ok(Action::Done);
    }
    if has_timed_out(&group, &status) {
        cx.event(&group, Event::warning("Timeout", "scheduling began more than 48 hours after creation"));
        return Ok(Action::Done);
    }
    // Runs again when a Pod joins or leaves this list, or changes within it.
    let query = Query::namespace(group.namespace()).label(LABEL, group.name());
    let members = cx.of(kind::<Pod>().view::<Member>()).list(query).await?;
    // The write wakes the group for its next step.
    cx.edit_status(&group, |status| step(status, group.spec.min_member.unwrap_or(0), &members)).await?;
    Ok(Action::Done)
}

fn has_timed_out(group: &PodGroup, status: &PodGroupStatus) -> bool {
    let times = status.schedule_start_time.as_ref().zip(group.metadata.creation_timestamp.as_ref());
    matches!(status.phase, Some(Phase::Pending | Phase::Scheduling))
        && status.running.unwrap_or(0) == 0
        && times.is_some_and(|(started, created)| started.0.duration_since(created.0) > TIMEOUT)
}

fn step(status: &mut PodGroupStatus, needed: i32, members: &[Obj<Member>]) {
    let enough = members.len() as i32 >= needed;
    match status.phase {
        None | Some(Phase::Unset) => status.phase = Some(Phase::Pending),
        Some(Phase::Pending) if enough => {
            status.phase = Some(Phase::Scheduling);
            status.occupied_by = members.first().and_then(owners).or(status.occupied_by.take());
        }
        Some(Phase::Pending) => {}
        Some(_) => {
            let counts = ["Running", "Succeeded", "Failed"]
                .map(|phase| members.iter().filter(|pod| pod.status.phase == phase).count() as i32);
            status.phase = Some(if enough { phase(needed, counts) } else { Phase::Pending });
            [status.running, status.succeeded, status.failed] = counts.map(|n| (n > 0).then_some(n));
        }
    }
}

/// For a group that has enough Pods.
fn phase(needed: i32, [running, succeeded, failed]: [i32; 3]) -> Phase {
    if succeeded >= needed {
        Phase::Finished
    } else if failed > 0 && running + succeeded + failed >= needed {
        Phase::Failed
    } else if running + succeeded >= needed {
        Phase::Running
    } else {
        Phase::Scheduling
    }
}

fn owners(pod: &Obj<Member>) -> Option<String> {
    let mut owners: Vec<_> =
        pod.owners().map(|owner| format!("{}/{}", pod.namespace(), owner.name)).collect();
    owners.sort();
    (!owners.is_empty()).then(|| owners.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_phase_wins() {
        for (counts, expected) in [
            ([0, 2, 1], Phase::Finished),
            ([2, 0, 1], Phase::Failed),
            ([0, 1, 1], Phase::Failed),
            ([0, 0, 1], Phase::Scheduling),
            ([1, 1, 0], Phase::Running),
            ([1, 0, 0], Phase::Scheduling),
        ] {
            assert_eq!(phase(2, counts), expected, "{counts:?}");
        }
    }
}
