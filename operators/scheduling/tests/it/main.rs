//! The operator on a real API server. There is no kubelet, so the tests set the Pods' phases.

#![allow(clippy::unwrap_used, reason = "helpers fail their tests this way")]

mod binary;
mod elastic_quota;
mod manifests;
mod pod_group;
mod support;
