//! Runs Jobs on a schedule: a controller, and a defaulting, a validating and a conversion webhook.

pub mod api;

use anyhow::Result;
use api::{ConcurrencyPolicy, v1::CronJob, v2};
use croner::Cron;
use jiff::{Timestamp, tz::TimeZone};
use k8s_openapi::{api::batch::v1::Job, apimachinery::pkg::apis::meta::v1::Time};
use kube::Resource;
use steersman::prelude::*;

/// A Job's name can have 63 characters, and the time of its run takes 11.
const LONGEST_NAME: usize = 52;

async fn default(mut cron: CronJob, _: Admission) -> Result<CronJob> {
    let runs = &mut cron.spec.runs;
    runs.suspend.get_or_insert(false);
    runs.successful_jobs_history_limit.get_or_insert(3);
    runs.failed_jobs_history_limit.get_or_insert(1);
    Ok(cron)
}

async fn validate(cron: CronJob, cx: Admission) -> Result<()> {
    if cx.name().len() > LONGEST_NAME {
        cx.invalid("metadata.name", format!("must have at most {LONGEST_NAME} characters"));
    }
    // Version 2 has no other form, and one object that does not convert fails every list.
    if cron.spec.schedule.split_whitespace().count() != 5 {
        cx.invalid("spec.schedule", "must have five fields");
    } else if let Err(error) = cron.spec.schedule.parse::<Cron>() {
        cx.invalid("spec.schedule", error);
    }
    Ok(())
}

/// Version 1 is the hub.
pub fn conversion() -> Conversion<CronJob> {
    Conversion::hub(kind::<CronJob>()).spoke(kind::<v2::CronJob>(), api::to_v1, api::to_v2)
}

fn has_ended(job: &Job, how: &str) -> bool {
    let mut conditions = job.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == how && condition.status == "True")
}

async fn reconcile(cron: Obj<CronJob>, cx: Ctx) -> Result<Action> {
    let runs = &cron.spec.runs;
    // By name, which is by time.
    let jobs = cx.list::<Job>(Query::children(&cron)).await?;
    for (how, limit) in
        [("Complete", runs.successful_jobs_history_limit), ("Failed", runs.failed_jobs_history_limit)]
    {
        let kept = limit.map_or(usize::MAX, |limit| limit.max(0) as usize);
        for job in jobs.iter().rev().filter(|job| has_ended(job, how)).skip(kept) {
            cx.delete(job).await?;
        }
    }
    let mut active: Vec<_> =
        jobs.into_iter().filter(|job| !has_ended(job, "Complete") && !has_ended(job, "Failed")).collect();

    let schedule: Cron = cron.spec.schedule.parse().map_err(steersman::terminal)?;
    let now = Timestamp::from_second(cx.now().as_second())?.to_zoned(TimeZone::UTC);
    let due = schedule.find_previous_occurrence(&now, true).map_err(steersman::terminal)?.timestamp();
    let next = schedule.find_next_occurrence(&now, false).map_err(steersman::terminal)?;
    let mut last = cron.status.as_ref().and_then(|status| status.last_schedule_time.clone());

    let is_new = last.as_ref().or(cron.metadata.creation_timestamp.as_ref()).is_none_or(|time| time.0 < due);
    let lateness = now.timestamp().as_second() - due.as_second();
    let in_time = runs.starting_deadline_seconds.is_none_or(|deadline| lateness <= deadline);
    // Named for its time, so that a pass which is repeated starts no second Job.
    let named = cron.child(&due.as_second().to_string());
    let is_other = |job: &Obj<Job>| job.metadata.name != named.name;
    let held_up = runs.concurrency_policy == ConcurrencyPolicy::Forbid && active.iter().any(is_other);
    if is_new && in_time && !held_up && runs.suspend != Some(true) {
        active.retain(is_other);
        if runs.concurrency_policy == ConcurrencyPolicy::Replace {
            for job in active.drain(..) {
                cx.delete(&job).await?;
            }
        }
        let mut metadata = runs.job_template.metadata.clone().unwrap_or_default();
        (metadata.name, metadata.namespace) = (named.name, named.namespace);
        let job = Job { metadata, spec: runs.job_template.spec.clone(), status: None };
        active.push(cx.apply_owned(&cron, job).await?);
        last = Some(Time(due));
    }

    cx.edit_status(&cron, |status| {
        status.active = active.iter().rev().take(10).map(|job| job.object_ref(&())).collect();
        status.last_schedule_time = last;
    })
    .await?;
    Ok(Action::RequeueAfter(now.duration_until(&next).unsigned_abs()))
}

/// All that it is made of.
pub fn operator() -> Operator {
    Operator::new("cronjob")
        .defines(api::crd())
        .controller(Controller::new("cronjob", kind::<CronJob>(), reconcile).owns(kind::<Job>()))
        .webhook(Webhook::defaulting(kind::<CronJob>(), default))
        .webhook(Webhook::validating(kind::<CronJob>(), validate))
        .webhook(conversion())
}

#[tokio::main]
async fn main() -> Result<()> {
    Ok(operator().main().await?)
}
