//! An ElasticQuota's usage is what the running Pods of its namespace request.

use std::{collections::BTreeMap, ops::Add};

use k8s_openapi::api::core::v1::Pod;
use steersman::{Quantity, prelude::*};

/// Amounts by the name of the resource.
pub type Resources = BTreeMap<String, Quantity>;

/// The share of the cluster that a namespace gets.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "scheduling.x-k8s.io", version = "v1alpha1", kind = "ElasticQuota", namespaced)]
#[kube(plural = "elasticquotas", status = "ElasticQuotaStatus", shortname = "eq", shortname = "eqs")]
#[kube(printcolumn(name = "Used", type_ = "string", json_path = ".status.used"))]
#[kube(printcolumn(name = "Max", type_ = "string", json_path = ".spec.max"))]
#[serde(default)]
pub struct ElasticQuotaSpec {
    /// What the namespace is sure to get.
    pub min: Resources,
    /// The most that the scheduler lets it use.
    pub max: Resources,
}

/// What a namespace is using.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ElasticQuotaStatus {
    /// The requests of its running Pods.
    pub used: Resources,
}

/// All that is decoded of a Pod.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Tenant {
    spec: TenantSpec,
    status: TenantStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TenantSpec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    overhead: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TenantStatus {
    phase: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    resources: Requirements,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: Resources,
}

pub(crate) fn controller() -> Controller<Obj<ElasticQuota>> {
    Controller::new("elasticquota", kind::<ElasticQuota>(), reconcile).reads(kind::<Pod>())
}

async fn reconcile(quota: Obj<ElasticQuota>, cx: Ctx) -> steersman::Result<Action> {
    let pods = cx.of(kind::<Pod>().view::<Tenant>()).list(Query::namespace(quota.namespace())).await?;
    let used = usage(&quota.spec, &pods);
    // Quantities compare by value, so `1Ki` is not rewritten as `1024`.
    if used != quota.status.clone().unwrap_or_default().used {
        cx.edit_status(&quota, |status| status.used = used).await?;
        cx.event(&quota, Event::normal("Synced", "updated the namespace's usage"));
    }
    Ok(Action::Done)
}

fn usage(spec: &ElasticQuotaSpec, pods: &[Obj<Tenant>]) -> Resources {
    let mut used =
        spec.min.keys().chain(spec.max.keys()).map(|name| (name.clone(), Quantity::ZERO)).collect();
    for pod in pods.iter().filter(|pod| pod.status.phase == "Running") {
        merge(&mut used, &requests(&pod.spec), Quantity::add);
    }
    used
}

/// Init containers run one at a time, before the others.
fn requests(pod: &TenantSpec) -> Resources {
    let mut total = Resources::new();
    pod.containers.iter().for_each(|c| merge(&mut total, &c.resources.requests, Quantity::add));
    pod.init_containers.iter().for_each(|c| merge(&mut total, &c.resources.requests, Quantity::max));
    merge(&mut total, &pod.overhead, Quantity::add);
    total
}

fn merge(total: &mut Resources, more: &Resources, combine: fn(Quantity, Quantity) -> Quantity) {
    for (name, amount) in more {
        let so_far = total.entry(name.clone()).or_default();
        *so_far = combine(*so_far, *amount);
    }
}
