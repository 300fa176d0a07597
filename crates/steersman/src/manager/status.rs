//! What is wrong right now, for `/statusz`.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};

use super::{Manager, Running};
use crate::cache::Health;

/// A reconcile is reported after this long, or after half its timeout.
const SLOW: Duration = Duration::from_secs(60);
/// Conflicts make a failure or two routine.
const MANY_FAILURES: u32 = 3;
const NAMED_KEYS: usize = 5;

impl Manager {
    /// Everything that is wrong now, each with its cause: failing watches and tasks, missing
    /// permissions, slow and failing reconciles, and a Lease that cannot be reached.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = BTreeSet::new();
        let mut note = |health: Health| {
            if let Health::Failing(error) = health {
                problems.insert(error.to_string());
            }
        };
        let controllers = self.controllers();
        self.0.client.cache.informers().iter().for_each(|informer| note(informer.health.borrow().clone()));
        controllers.iter().flat_map(|running| running.runner.subscriptions()).for_each(|s| note(s.health()));
        let election = self.0.leadership.iter().filter_map(|own| own.standing.lock().problem.clone());
        problems.extend(election.map(|error| error.to_string()));
        problems.extend(self.0.troubles.lock().values().cloned());
        problems.extend(controllers.iter().flat_map(Running::problems));
        for task in self.0.tasks.lock().iter().map(|task| &task.supervisor) {
            problems.extend(
                task.problem.lock().iter().map(|cause| format!("task {} failed: {cause}", task.name)),
            );
        }
        for denial in self.0.client.transport.denials() {
            if !problems.iter().any(|problem| problem.contains(&denial)) {
                problems.insert(format!("a permission is missing: {denial}"));
            }
        }
        problems.into_iter().collect()
    }

    /// Names, counts and [`problems`](Self::problems), and nothing from inside an object.
    pub(crate) fn status(&self) -> Value {
        let election = self.0.leadership.as_ref().map(|leadership| {
            let standing = leadership.standing.lock();
            json!({"lease": standing.lease, "identity": standing.identity, "holder": standing.holder})
        });
        let controller = |running: &Running| {
            let ((ready, delayed), active) =
                running.runner.queue().inspect(|s, _| (s.depth(), s.running().count()));
            json!({"name": running.name(), "running": active, "ready": ready, "delayed": delayed})
        };
        let mut informers = self.0.client.cache.informers();
        informers.sort_by_cached_key(|informer| (informer.gvk.to_string(), informer.scope.namespace.clone()));
        let watches = informers.iter().map(|informer| {
            let ((objects, bytes), state) = (informer.size(), informer.health.borrow().name());
            let (kind, namespace) = (informer.gvk.to_string(), &informer.scope.namespace);
            let selector = informer.scope.to_string();
            json!({"kind": kind, "namespace": namespace, "selector": selector, "state": state, "objects": objects, "bytes": bytes})
        });
        json!({
            "operator": self.0.name,
            "problems": self.problems(),
            "leading": self.is_leader(),
            "stopping": self.0.stopping.is_cancelled(),
            "election": election,
            "controllers": self.controllers().iter().map(controller).collect::<Value>(),
            "watches": watches.collect::<Value>(),
        })
    }
}

impl Running {
    /// The keys, the longest running first, and their times.
    pub(super) fn running_longer_than(&self, limit: Duration) -> Vec<(String, Duration)> {
        let mut keys: Vec<_> = self.runner.queue().inspect(|schedule, now| {
            let times = schedule.running().map(|(job, since)| (job, now - since));
            times.filter(|(_, time)| *time > limit).map(|(job, time)| (job.to_string(), time)).collect()
        });
        keys.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
        keys
    }

    fn problems(&self) -> Vec<String> {
        let name = self.name();
        let slow = self.running_longer_than(SLOW.min(self.runner.settings.timeout / 2));
        let slow = slow.iter().take(NAMED_KEYS).map(|(key, time)| {
            format!("controller {name} has been reconciling {key} for {} s", time.as_secs())
        });
        let failing = self.runner.queue().inspect(|schedule, _| {
            let mut keys = schedule.queued().filter(|(.., failures)| *failures >= MANY_FAILURES);
            let named: Vec<_> = keys.by_ref().take(NAMED_KEYS).map(|(job, ..)| job.to_string()).collect();
            let more =
                Some(keys.count()).filter(|n| *n > 0).map_or_else(String::new, |n| format!(" and {n} more"));
            (!named.is_empty())
                .then(|| format!("controller {name} keeps failing on {}{more}", named.join(", ")))
        });
        slow.chain(failing).collect()
    }
}
