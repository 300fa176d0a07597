//! The named checks behind `/healthz` and `/readyz`.

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::timeout;

use super::{Manager, Running};
use crate::{
    cache::{Health, Subscription},
    error::{BoxError, Error, Reason, Result, describe, describe_panic},
};

const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// A reconcile that runs this far past its timeout has blocked its thread, and cannot be cancelled.
const OVERDUE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Probe {
    Liveness,
    Readiness,
}

type Test = Arc<dyn Fn(Manager) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Check {
    probe: Probe,
    name: String,
    test: Test,
}

impl Check {
    pub fn new<F, E>(probe: Probe, name: &str, test: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let test: Test =
            Arc::new(move |_| test().map(|ended| ended.map_err(|e| describe(&*e.into()))).boxed());
        Self { probe, name: name.to_owned(), test }
    }

    fn built_in(
        probe: Probe,
        name: &str,
        test: impl Fn(&Manager) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let test: Test =
            Arc::new(move |manager| std::future::ready(test(&manager).map_or(Ok(()), Err)).boxed());
        Self { probe, name: name.to_owned(), test }
    }
}

pub(super) struct Checks(BTreeMap<(Probe, String), Test>);

impl Checks {
    /// With webhooks, waiting for the caches would cut off the conversions that they need.
    pub fn new(users: Vec<Check>, webhooks: bool) -> Result<Self> {
        let synced = AtomicBool::new(false);
        let first_sync = move |manager: &Manager| {
            let waiting = (!synced.load(Relaxed)).then(|| manager.awaited_sync()).flatten();
            synced.fetch_or(waiting.is_none(), Relaxed);
            waiting
        };
        let built_in = [
            Some(Check::built_in(Probe::Liveness, "workers", Manager::blocked_workers)),
            Some(Check::built_in(Probe::Readiness, "running", move |manager| {
                manager.phase_problem(webhooks)
            })),
            (!webhooks).then(|| Check::built_in(Probe::Readiness, "informer-sync", first_sync)),
        ];
        let mut all = BTreeMap::new();
        for Check { probe, name, test } in built_in.into_iter().flatten().chain(users) {
            if name.is_empty()
                || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
            {
                return Err(Error::usage(format!(
                    "the check {name:?} needs a name of letters, digits and -_."
                )));
            }
            if all.insert((probe, name.clone()), test).is_some() {
                return Err(Error::usage(format!("there are two checks named {name:?}")));
            }
        }
        Ok(Self(all))
    }
}

impl Manager {
    /// A probe's checks in the order of their names. Each runs only if it is awaited.
    pub(crate) fn checks(&self, probe: Probe) -> Vec<(&str, BoxFuture<'_, Result<(), String>>)> {
        let run = async |test: &Test| {
            let caught = AssertUnwindSafe(async { test(self.clone()).await }).catch_unwind();
            let ended = timeout(CHECK_TIMEOUT, caught)
                .await
                .map_err(|_| format!("no answer in {CHECK_TIMEOUT:?}"))?;
            ended.map_err(|panic| format!("panicked: {}", describe_panic(&*panic)))?
        };
        let own = self.0.checks.0.iter().filter(|((of, _), _)| *of == probe);
        own.map(|((_, name), test)| (name.as_str(), async move { run(test).await }.boxed())).collect()
    }

    fn phase_problem(&self, webhooks: bool) -> Option<String> {
        if self.0.stopping.is_cancelled() {
            return Some("the operator is stopping".to_owned());
        }
        // A controller's set-up may itself need a webhook.
        let started = if webhooks { self.0.serving.load(Relaxed) } else { self.0.living.is_open() };
        (!started).then(|| "the operator is starting".to_owned())
    }

    fn awaited_sync(&self) -> Option<String> {
        if !self.0.living.is_open() {
            return Some("the watches have not started".to_owned());
        }
        let waiting = |subscription: Arc<Subscription>| {
            let informers = subscription.informers();
            match subscription.health() {
                Health::Current => None,
                Health::Starting => Some(format!("{} is being listed", subscription.spec().gvk)),
                Health::Failing(error) if error.reason() == Reason::UnknownKind => None,
                Health::Failing(_) if !informers.is_empty() && informers.iter().all(|i| i.has_synced()) => {
                    None
                }
                Health::Failing(error) => Some(error.to_string()),
            }
        };
        self.controllers().iter().flat_map(|running| running.runner.subscriptions()).find_map(waiting)
    }

    /// A restart helps only if blocked reconciles keep a whole controller, or the next campaign, from going on.
    fn blocked_workers(&self) -> Option<String> {
        let blocked = |running: &Running| {
            let settings = &running.runner.settings;
            let overdue = running.running_longer_than(settings.timeout.saturating_add(OVERDUE));
            let (key, _) = overdue.first()?;
            (overdue.len() >= settings.concurrency || !self.is_leader()).then(|| {
                format!(
                    "controller {} is blocked by the reconcile of {key}, past its timeout",
                    running.name()
                )
            })
        };
        self.controllers().iter().find_map(blocked)
    }
}
