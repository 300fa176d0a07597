use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::join_all};
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::{sink::Waker, watch::AsyncMap};
use crate::{
    cache::Change,
    client::Client,
    error::{BoxError, describe, describe_panic},
    object::Entry,
    queue::{Backoff, Job, Next, Queue, Wake},
};

const WORKERS: usize = 4;
/// The versions of one object that wait to be mapped: the first, which its dependants last heard of, and the latest.
const MOST_VERSIONS: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(120);

/// Runs an async mapping function, with a queue of its own so that a failure loses no change.
pub(super) struct Mapper {
    map: AsyncMap,
    waker: Waker,
    client: Client,
    queue: Queue,
    pending: Mutex<HashMap<Job, Versions>>,
}

type Versions = Vec<(Arc<Entry>, Wake)>;

fn add(versions: &mut Versions, entry: Arc<Entry>, wake: Wake) {
    match versions.iter_mut().find(|(other, _)| other.is_same_version(&entry)) {
        Some((_, earlier)) => *earlier = wake,
        None => versions.push((entry, wake)),
    }
    if versions.len() > MOST_VERSIONS {
        versions.remove(1);
    }
}

impl Mapper {
    pub fn new(map: AsyncMap, waker: Waker, client: Client, kind: &str) -> Self {
        let name = format!("{}-map-{}", waker.controller, kind.to_lowercase());
        let queue = Queue::new(&name, client.options.clock.clone(), Backoff::RECONCILE, Duration::ZERO);
        queue.set_open(true);
        Self { map, waker, client, queue, pending: Mutex::default() }
    }

    pub fn push(&self, change: &Change, wake: Wake) {
        let Some(job) = change.sides().next().map(|entry| Job::Object(entry.key())) else { return };
        let mut pending = self.pending.lock();
        let versions = pending.entry(job.clone()).or_default();
        change.sides().for_each(|entry| add(versions, entry.clone(), wake.clone()));
        drop(pending);
        self.queue.wake(job, wake);
    }

    pub async fn run(self: Arc<Self>) {
        tokio::join!(self.queue.run_timers(), join_all((0..WORKERS).map(|_| self.work())));
    }

    async fn work(&self) {
        loop {
            let job = self.queue.next().await.job;
            let versions = self.pending.lock().remove(&job).unwrap_or_default();
            let mut failed = Versions::new();
            for (entry, wake) in versions {
                match self.map(&entry).await {
                    Ok(jobs) => jobs.into_iter().for_each(|job| self.waker.wake(job, wake.clone())),
                    Err(error) => {
                        let (controller, error) = (&*self.waker.controller, describe(&*error));
                        tracing::error!(controller, object = %entry, error, "mapping failed; retrying");
                        failed.push((entry, wake));
                    }
                }
            }
            let next = if failed.is_empty() { Next::Done } else { Next::Retry };
            if next == Next::Retry {
                let mut pending = self.pending.lock();
                pending
                    .remove(&job)
                    .into_iter()
                    .flatten()
                    .for_each(|(entry, wake)| add(&mut failed, entry, wake));
                pending.insert(job.clone(), failed);
            }
            self.queue.finish(&job, next, None, Vec::new());
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn map(&self, entry: &Arc<Entry>) -> Result<Vec<Job>, BoxError> {
        let mapping = async {
            match (self.map)(entry.clone(), self.client.clone()).inspect_err(|error| entry.report(error)) {
                Ok(mapping) => tokio::time::timeout(TIMEOUT, mapping).await?,
                Err(_) => Ok(Vec::new()),
            }
        };
        let caught = AssertUnwindSafe(mapping).catch_unwind().await;
        caught.map_err(|panic| format!("it panicked: {}", describe_panic(&*panic)))?
    }
}
