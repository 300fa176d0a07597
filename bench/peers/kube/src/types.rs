//! The kinds of `bench/crds.yaml`.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "bench.example.com", version = "v1", kind = "Widget", namespaced)]
#[kube(status = "WidgetStatus", schema = "disabled")]
pub struct WidgetSpec {
    image: String,
    replicas: i32,
    hosts: Vec<String>,
    settings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WidgetStatus {
    phase: String,
    conditions: Vec<Condition>,
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "bench.example.com", version = "v1", kind = "Owner", namespaced)]
#[kube(status = "OwnerStatus", schema = "disabled")]
pub struct OwnerSpec {
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnerStatus {
    pub config_map: String,
    pub observed_generation: Option<i64>,
}
