//! Users' own long-running work.

use std::{
    ops::Deref,
    panic::AssertUnwindSafe,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{Inner, Manager, work::Work};
use crate::{
    client::Client,
    controller::{CANCEL_GRACE, Term},
    error::{BoxError, Error, Reason, Result, describe, describe_panic},
    queue::Backoff,
};

const RESTART: Backoff = Backoff { first: Duration::from_millis(100), most: Duration::from_secs(60) };

type Body = Box<dyn Fn(TaskCtx) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

/// Work that runs beside the controllers, such as a poller or a server: Go's `Runnable`.
///
/// ```
/// # async fn sweep(_: &steersman::Client) -> steersman::Result<()> { Ok(()) }
/// let sweeper = steersman::Task::leader("sweeper", |cx| async move {
///     loop {
///         sweep(&cx).await?;
///         tokio::select! {
///             () = tokio::time::sleep(std::time::Duration::from_secs(60)) => {}
///             () = cx.cancelled() => return steersman::Result::<()>::Ok(()),
///         }
///     }
/// });
/// ```
///
/// It starts once the controllers' watches have listed or failed to. After an error or a panic it
/// starts again, with a delay that doubles from 0.1 s to 60 s. A [terminal](crate::terminal) error
/// stops the operator.
#[must_use = "a task does nothing until a manager starts it"]
pub struct Task {
    name: String,
    needs_leadership: bool,
    body: Body,
}

impl Task {
    /// A task that runs only while this replica leads, afresh in each term. Its client writes only then.
    pub fn leader<F, E>(name: &str, run: impl Fn(TaskCtx) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let body: Body = Box::new(move |cx| run(cx).map_err(E::into).boxed());
        Self { name: name.to_owned(), needs_leadership: true, body }
    }

    /// A task that runs on every replica, and may always write.
    pub fn everywhere<F, E>(name: &str, run: impl Fn(TaskCtx) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        Self { needs_leadership: false, ..Self::leader(name, run) }
    }
}

/// The context of a [`Task`]. It dereferences to a [`Client`] that reads from the manager's cache.
#[derive(Clone)]
pub struct TaskCtx {
    client: Client,
    manager: Weak<Inner>,
    cancel: CancellationToken,
}

impl TaskCtx {
    /// Ends when the task should return. On shutdown it then has until the shutdown timeout, and on
    /// lost leadership one second, before it is dropped.
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + use<> {
        self.cancel.clone().cancelled_owned()
    }

    /// Records an event from `<operator>/<task>`. See [`Recorder::event`](crate::Recorder::event).
    pub fn event<V>(&self, regarding: &crate::Obj<V>, event: crate::Event) {
        if let Some(manager) = self.manager() {
            manager.recorder().through(&self.client).event(regarding, event);
        }
    }

    /// The manager, for starting controllers. `None` once it has been dropped.
    pub fn manager(&self) -> Option<Manager> {
        self.manager.upgrade().map(Manager)
    }
}

impl Deref for TaskCtx {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

#[derive(Clone)]
pub(super) struct Started {
    pub supervisor: Arc<Supervisor>,
    pub work: Work,
}

pub(super) struct Supervisor {
    pub name: String,
    pub needs_leadership: bool,
    /// How its last run failed, until one has lasted.
    pub problem: Mutex<Option<String>>,
    body: Body,
    client: Client,
    manager: Weak<Inner>,
}

impl Manager {
    /// Starts a task, which runs until the manager stops. Fails if the name is in use, or if the manager is stopping.
    pub fn spawn_task(&self, task: Task) -> Result<()> {
        let Task { name, needs_leadership, body } = task;
        let mut all = self.0.tasks.lock();
        self.0.refuse_if_stopping()?;
        if all.iter().any(|other| other.supervisor.name == name) {
            return Err(Error::usage(format!("a task named {name:?} is running already")));
        }
        let (client, terms) = match needs_leadership {
            true => (&self.0.fenced, &self.0.leading),
            false => (&self.0.client, &self.0.living),
        };
        let client = client.field_manager(&format!("{}/{name}", self.0.name));
        let (manager, problem) = (Arc::downgrade(&self.0), Mutex::default());
        let supervisor = Arc::new(Supervisor { name, needs_leadership, problem, body, client, manager });
        let own = supervisor.clone();
        let work = Work::start(terms, Arc::new(move |term| own.clone().shift(term).boxed()));
        all.push(Started { supervisor, work });
        Ok(())
    }
}

impl Started {
    pub async fn halt(&self, limit: Duration) -> Result<()> {
        let name = &self.supervisor.name;
        let late = || format!("task {name} was still running after {limit:?}, and was cancelled");
        self.work.halt(limit).await.then_some(()).ok_or_else(|| Error::new(Reason::Timeout, late()))
    }
}

impl Supervisor {
    async fn shift(self: Arc<Self>, term: Term) {
        let cx = TaskCtx {
            client: self.client.clone(),
            manager: self.manager.clone(),
            cancel: term.draining.clone(),
        };
        let warm = cx.manager().map(|manager| manager.synced());
        let work = async {
            if let Some(warm) = warm {
                term.draining.run_until_cancelled(warm).await;
            }
            self.keep_running(&cx).await;
            term.draining.cancelled().await;
        };
        tokio::select! {
            () = work.instrument(tracing::info_span!("task", task = self.name)) => {}
            () = term.cancelled.cancelled().then(|()| sleep(CANCEL_GRACE)) => {}
        }
        self.problem.lock().take();
    }

    async fn keep_running(&self, cx: &TaskCtx) {
        let mut failures = 0;
        while !cx.cancel.is_cancelled() {
            let began = Instant::now();
            let recovered = async {
                sleep(RESTART.most).await;
                self.problem.lock().take();
                std::future::pending().await
            };
            let ended = tokio::select! {
                ended = AssertUnwindSafe(async { (self.body)(cx.clone()).await }).catch_unwind() => ended,
                never = recovered => never,
            };
            let error = match ended {
                Ok(Ok(())) => return drop(self.problem.lock().take()),
                Ok(Err(error)) if Reason::of(&*error) == Some(Reason::Terminal) => {
                    return self.give_up(describe(&*error));
                }
                Ok(Err(error)) => describe(&*error),
                Err(panic) => format!("panicked: {}", describe_panic(&*panic)),
            };
            tracing::error!(error, restarting = !cx.cancel.is_cancelled(), "task failed");
            *self.problem.lock() = Some(error);
            failures = if began.elapsed() > RESTART.most { 0 } else { failures };
            cx.cancel.run_until_cancelled(sleep(RESTART.jittered(failures))).await;
            failures = failures.saturating_add(1);
        }
    }

    fn give_up(&self, cause: String) {
        let error = Error::new(Reason::Terminal, format!("task {} failed: {cause}", self.name));
        *self.problem.lock() = Some(cause);
        if let Some(manager) = self.manager.upgrade() {
            manager.failure.send_modify(|first| _ = first.get_or_insert(error));
        }
    }
}
