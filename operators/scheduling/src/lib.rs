//! The PodGroup and ElasticQuota controllers of scheduler-plugins.

#![allow(clippy::duplicated_attributes, reason = "it mistakes two columns of one type for a repeat")]

pub mod elastic_quota;
pub mod pod_group;

use steersman::{LeaderElection, prelude::*};

/// Both controllers, each reconciling up to `workers` objects at once. They share one watch on Pods.
pub fn operator(workers: usize) -> Operator {
    Operator::new("scheduling")
        .lease(LeaderElection::new("sched-plugins-controllers"))
        .crd::<pod_group::PodGroup>()
        .crd::<elastic_quota::ElasticQuota>()
        .controller(pod_group::controller().concurrency(workers))
        .controller(elastic_quota::controller().concurrency(workers))
}
