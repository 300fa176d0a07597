use std::{panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, field};

use super::{
    Action, Runner,
    context::Run,
    handlers::Handled,
    report::{Ending, Report},
};
use crate::{
    cache::{Read, Subscription, Via},
    client::{Client, Pass, Reads},
    error::{Reason, describe_panic},
    queue::{Cause, Job, Started, Wake},
};

/// How long a cancelled reconcile has to stop its outside work.
pub(crate) const CANCEL_GRACE: Duration = Duration::from_secs(1);

/// A stretch of time during which a controller may work.
#[derive(Clone, Default)]
pub(crate) struct Term {
    /// No more reconciles start.
    pub draining: CancellationToken,
    /// The running ones are cancelled too.
    pub cancelled: CancellationToken,
}

impl Term {
    async fn ending(&self) {
        tokio::select! {
            () = self.draining.cancelled() => {}
            () = self.cancelled.cancelled() => {}
        }
    }

    pub fn is_ending(&self) -> bool {
        self.draining.is_cancelled() || self.cancelled.is_cancelled()
    }
}

impl Runner {
    /// Reconciles until the term ends, and returns when the last reconcile has.
    pub async fn work(self: &Arc<Self>, term: &Term) {
        tokio::select! {
            () = self.attempted() => {}
            () = term.ending() => return,
        }
        // Whatever happened while the queue was closed is made up for by waking everything.
        self.queue().set_open(true);
        self.wake_all();

        let mut workers = JoinSet::new();
        for _ in 0..self.settings.concurrency {
            workers.spawn(self.clone().take_keys(term.clone()));
        }
        tokio::select! {
            _ = async { tokio::join!(self.queue().run_timers(), self.feed(), self.resync(), self.gauge_running()) } => {}
            () = async { while workers.join_next().await.is_some() {} } => {}
        }
        self.queue().set_open(false);
        self.counters.running([]);
    }

    pub fn wake_all(&self) {
        self.replay(Via::Start);
        self.reads.lock().keys().for_each(|job| self.queue().wake(job.clone(), Wake::new(Cause::Start)));
    }

    async fn feed(&self) {
        let mut sources = self.sources.lock().await;
        while let Some(job) = sources.next().await {
            self.waker.wake(job, Wake::new(Cause::Source));
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn resync(&self) {
        let period = self.settings.resync;
        while !period.is_zero() {
            sleep((period - period / 10).saturating_add((period / 5).mul_f64(fastrand::f64()))).await;
            self.replay(Via::Resync);
        }
    }

    async fn gauge_running(&self) {
        loop {
            sleep(Duration::from_millis(500)).await;
            self.queue().inspect(|schedule, now| {
                self.counters.running(schedule.running().map(|(_, since)| now - since))
            });
        }
    }

    async fn take_keys(self: Arc<Self>, term: Term) {
        let mut ending = pin!(term.ending());
        while !term.is_ending() {
            let started = tokio::select! {
                biased;
                started = self.queue().next() => started,
                () = &mut ending => return,
            };
            let id = fastrand::u64(..);
            let span = self.span(&started, id);
            self.run(started, id, &term).instrument(span).await;
            // A backlog of reconciles that never wait must not starve the watches.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// The names of the fields are those of controller-runtime's logs.
    fn span(&self, Started { job, causes, .. }: &Started, id: u64) -> tracing::Span {
        let (gvk, key) = (self.waker.primary.as_ref().map(|primary| &primary.gvk), job.key::<crate::Key>());
        tracing::info_span!(
            "reconcile",
            controller = &*self.name,
            controllerGroup = gvk.map(|gvk| gvk.group()),
            controllerKind = gvk.map(|gvk| gvk.kind()),
            namespace = key.and_then(|key| key.namespace()),
            name = key.map(|key| key.name()),
            key = key.is_none().then_some(field::display(job)),
            reconcileID = %format_args!("{id:016x}"),
            causes = %Cause::list(causes),
        )
    }

    async fn run(self: &Arc<Self>, started: Started, id: u64, term: &Term) {
        let (job, began) = (&started.job, Instant::now());
        let earlier = self.reads.lock().remove(job).unwrap_or_default();
        let pass = Arc::new(Pass::new(self.waker.queue.clone(), job.clone(), self.declared.clone(), earlier));
        let run = Arc::new(Run {
            client: Client { pass: Some(pass.clone()), ..self.client.clone() },
            runner: Arc::downgrade(self),
            state: self.state.clone(),
            cancel: CancellationToken::new(),
            failures: started.failures,
            priority: None.into(),
        });

        let active = self.counters.activate();
        let mut exists = true;
        let ending = self.supervise(self.handle(job, &run, &mut exists), &run.cancel, term).await;
        drop(active);
        // A write to an object that has just been deleted is no failure of the reconcile's.
        let ending = match ending {
            Ending::Failed(error)
                if Reason::of(&*error) == Some(Reason::NotFound) && self.has_vanished(job) =>
            {
                Ending::Conflict(error)
            }
            other => other,
        };

        let (reads, stamps, writes) = pass.end(matches!(ending, Ending::Succeeded(_)));
        if exists && !reads.is_empty() && !self.only_missed_itself(job, &reads) {
            self.reads.lock().insert(job.clone(), reads);
        }
        let echoes = self.queue().finish(job, ending.next(), *run.priority.lock(), stamps);
        self.report(Report { id, started, took: began.elapsed(), ending, writes, echoes });
    }

    async fn supervise(
        &self,
        handling: impl Future<Output = Handled>,
        cancel: &CancellationToken,
        term: &Term,
    ) -> Ending {
        let mut handling = pin!(AssertUnwindSafe(handling).catch_unwind());
        let interrupted = tokio::select! {
            biased;
            caught = &mut handling => return match caught {
                Ok(handled) => Ending::of(handled),
                Err(panic) => Ending::Panicked(describe_panic(&*panic).to_owned()),
            },
            () = term.cancelled.cancelled() => Ending::Cancelled,
            // In a block, so that a reconcile which never waits sets no timer.
            () = async { sleep(self.settings.timeout).await } => Ending::TimedOut,
        };
        cancel.cancel();
        let _ = timeout(CANCEL_GRACE, handling).await;
        interrupted
    }

    async fn handle(&self, job: &Job, run: &Arc<Run>, exists: &mut bool) -> Handled {
        if let Some(handler) = &self.keyed {
            return handler(job.clone(), run.clone()).await;
        }
        let (Job::Object(key), Some(primary), Some(subscription)) =
            (job, &self.waker.primary, self.first_subscription())
        else {
            return Ok(Action::Done);
        };
        let informer = subscription.informer_for(key);
        let keep_decoded = informer.as_ref().is_some_and(|informer| informer.keeps_decoded());
        let entry = primary.fetch(informer, subscription.spec(), key, run).await?;
        *exists = entry.is_some();
        primary.pass(key, entry, keep_decoded, run).await
    }

    /// A keyed controller in Go's manner gets the object of its key, and stops if there is none.
    /// The mapping will wake the key if that returns, so keeping the read would only leak it.
    fn only_missed_itself(&self, job: &Job, reads: &Reads) -> bool {
        let (Job::Object(key), Some((kind, Read::Get(read))), 1) = (job, reads.keys().next(), reads.len())
        else {
            return false;
        };
        let misses = |mapped: &Arc<Subscription>| {
            Arc::as_ptr(mapped.watched()) as usize == *kind
                && mapped.informer_for(key).is_some_and(|informer| informer.held(key).is_none())
        };
        self.keyed.is_some() && key == read && self.waking().iter().any(misses)
    }

    fn has_vanished(&self, job: &Job) -> bool {
        let held = |key| self.first_subscription()?.informer_for(key)?.held(key);
        self.waker.primary.is_some() && matches!(job, Job::Object(key) if held(key).is_none())
    }
}
