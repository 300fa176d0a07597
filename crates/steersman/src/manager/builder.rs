use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Check, Checks, Inner, Leadership, Manager, Part, Stage, Task, Terms};
use crate::{
    client::Client,
    clock::Clock,
    controller::AnyController,
    error::Result,
    events::Recorder,
    leader::{Elector, LeaderElection},
    object::Namespaces,
};

/// The settings of a [`Manager`], and the controllers that it starts with.
#[must_use = "nothing runs until `start`"]
pub struct ManagerBuilder {
    name: String,
    client: Client,
    namespaces: Namespaces,
    shutdown_timeout: Duration,
    controllers: Vec<AnyController>,
    parts: Vec<Part>,
    tasks: Vec<Task>,
    pub(crate) checks: Vec<Check>,
    election: Option<LeaderElection>,
    keep_history: bool,
}

impl ManagerBuilder {
    pub(super) fn new(name: &str, client: Client) -> Self {
        Self {
            name: name.to_owned(),
            client: client.field_manager(name),
            namespaces: Namespaces::all(),
            shutdown_timeout: super::SHUTDOWN_TIMEOUT,
            controllers: Vec::new(),
            parts: Vec::new(),
            tasks: Vec::new(),
            checks: Vec::new(),
            election: None,
            keep_history: false,
        }
    }

    /// Adds a controller.
    pub fn controller(mut self, controller: impl Into<AnyController>) -> Self {
        self.controllers.push(controller.into());
        self
    }

    /// Adds a task.
    pub fn task(mut self, task: Task) -> Self {
        self.tasks.push(task);
        self
    }

    /// Lets controllers and leader tasks work, and write, only while this replica holds a Lease.
    /// A standby keeps its watches open. By default there is no election.
    pub fn leader_election(mut self, election: LeaderElection) -> Self {
        self.election = Some(election);
        self
    }

    /// Adds something that starts before the controllers and stops after them.
    pub(crate) fn part(mut self, part: Part) -> Self {
        self.parts.push(part);
        self
    }

    /// The namespaces to watch, for kinds that name none of their own. The default is all.
    pub fn namespaces(mut self, namespaces: Namespaces) -> Self {
        self.namespaces = namespaces;
        self
    }

    /// The clock of `cx.now()`, conditions and requeues. The default is the system's.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.client = self.client.with(|options| options.clock = clock);
        self
    }

    /// Keeps each key's last reconciles for [`Running::history`](super::Running::history), in up to
    /// 8 MiB for each controller. By default they are kept only for an inspector.
    pub fn keep_history(mut self) -> Self {
        self.keep_history = true;
        self
    }

    /// How long stopping waits for running reconciles and tasks. The default is 30 s.
    pub fn shutdown_timeout(mut self, limit: Duration) -> Self {
        self.shutdown_timeout = limit;
        self
    }

    /// Starts servers, webhooks, watches, tasks and the campaign, in that order, and waits for no list.
    ///
    /// Fails as [`Manager::spawn`] does, or if a port or a setting of the election is unusable.
    pub async fn start(self) -> Result<Manager> {
        let Self {
            name,
            client,
            namespaces,
            shutdown_timeout,
            controllers,
            parts,
            tasks,
            checks,
            election,
            keep_history,
        } = self;
        let elector = election.map(|election| Elector::new(election, &client.transport)).transpose()?;
        let mut fenced = client.clone();
        // A client that is already fenced, such as a leader task's, stays so.
        fenced.transport.fence =
            elector.as_ref().map(|elector| elector.fence.clone()).or(fenced.transport.fence);
        let manager = Manager(Arc::new(Inner {
            recorder: Recorder::start(&client),
            name,
            client,
            namespaces,
            shutdown_timeout,
            keep_history,
            fenced,
            leading: Terms::new(),
            living: Terms::new(),
            leadership: elector.as_ref().map(Leadership::new),
            controllers: Mutex::default(),
            tasks: Mutex::default(),
            checks: Checks::new(checks, parts.iter().any(|part| part.stage == Stage::Webhooks))?,
            serving: false.into(),
            failure: watch::Sender::new(None),
            stopped: Default::default(),
            parts: Mutex::default(),
            troubles: Mutex::default(),
            addresses: Mutex::default(),
            stopping: CancellationToken::new(),
        }));
        manager.start_parts(parts).await?;
        manager.spawn_all(controllers).await?;
        tasks.into_iter().try_for_each(|task| manager.spawn_task(task))?;
        manager.0.living.open();
        match elector.zip(manager.0.leadership.as_ref()) {
            Some((elector, leadership)) => leadership.start(elector, &manager),
            None => manager.0.leading.open(),
        }
        Ok(manager)
    }
}
