//! The CronJob API of kubebuilder's tutorial. Version 1 has a cron line, and version 2 its five fields.

use k8s_openapi::{
    api::{batch::v1::JobTemplateSpec, core::v1::ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use steersman::{Conditions, schema::Crd};

/// Both versions, without descriptions: those of the Job template are too long for `kubectl apply`.
pub fn crd() -> Crd {
    Crd::of::<v1::CronJob>().version::<v2::CronJob>().storage("v1").max_description(0)
}

/// What the versions have in common: everything but the schedule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Runs {
    /// The Job to create for each run.
    pub job_template: JobTemplateSpec,
    /// How late a run may start before it counts as missed.
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub starting_deadline_seconds: Option<i64>,
    /// What to do when a run is due and the last one has not ended.
    #[serde(default)]
    pub concurrency_policy: ConcurrencyPolicy,
    /// Starts no further runs. Those under way continue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspend: Option<bool>,
    /// How many successful Jobs to keep.
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successful_jobs_history_limit: Option<i32>,
    /// How many failed Jobs to keep.
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_jobs_history_limit: Option<i32>,
}

/// How overlapping runs are treated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ConcurrencyPolicy {
    /// Both run.
    #[default]
    Allow,
    /// The new one is skipped.
    Forbid,
    /// The old one is stopped.
    Replace,
}

/// What a CronJob has done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CronJobStatus {
    /// The Jobs that are running.
    #[schemars(length(min = 1, max = 10))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub active: Vec<ObjectReference>,
    /// When a Job was last started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_schedule_time: Option<Time>,
    /// The CronJob's state.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub conditions: Conditions,
}

/// The storage version, and the hub of conversions.
pub mod v1 {
    use super::*;

    /// Runs a Job on a schedule.
    #[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "batch.tutorial.example.com", version = "v1", kind = "CronJob", namespaced)]
    #[kube(status = "CronJobStatus", derive = "PartialEq")]
    pub struct CronJobSpec {
        /// When to run, as a line of a crontab.
        pub schedule: String,
        /// What to run, and how.
        #[serde(flatten)]
        pub runs: Runs,
    }
}

/// The version with a structured schedule.
pub mod v2 {
    use super::*;

    /// Runs a Job on a schedule.
    #[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "batch.tutorial.example.com", version = "v2", kind = "CronJob", namespaced)]
    #[kube(status = "CronJobStatus", derive = "PartialEq")]
    pub struct CronJobSpec {
        /// When to run.
        pub schedule: Schedule,
        /// What to run, and how.
        #[serde(flatten)]
        pub runs: Runs,
    }

    /// The fields of a cron line. One that is left out means `*`.
    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
    #[serde(rename_all = "camelCase")]
    pub struct Schedule {
        /// 0 to 59.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub minute: Option<String>,
        /// 0 to 23.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub hour: Option<String>,
        /// 1 to 31.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub day_of_month: Option<String>,
        /// 1 to 12.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub month: Option<String>,
        /// 0 to 6, from Sunday.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub day_of_week: Option<String>,
    }
}

/// Converts to version 1.
pub fn to_v1(v2::CronJob { metadata, spec, status }: v2::CronJob) -> v1::CronJob {
    let v2::Schedule { minute, hour, day_of_month, month, day_of_week } = spec.schedule;
    let fields = [minute, hour, day_of_month, month, day_of_week];
    let schedule = fields.map(|field| field.unwrap_or_else(|| "*".into())).join(" ");
    v1::CronJob { metadata, spec: v1::CronJobSpec { schedule, runs: spec.runs }, status }
}

/// Converts to version 2. Fails unless the schedule has five fields.
pub fn to_v2(v1::CronJob { metadata, spec, status }: v1::CronJob) -> anyhow::Result<v2::CronJob> {
    let fields = spec.schedule.split_whitespace().map(|field| (field != "*").then(|| field.to_owned()));
    let Ok([minute, hour, day_of_month, month, day_of_week]) = <[_; 5]>::try_from(Vec::from_iter(fields))
    else {
        anyhow::bail!("the schedule {:?} does not have five fields", spec.schedule);
    };
    let schedule = v2::Schedule { minute, hour, day_of_month, month, day_of_week };
    Ok(v2::CronJob { metadata, spec: v2::CronJobSpec { schedule, runs: spec.runs }, status })
}
