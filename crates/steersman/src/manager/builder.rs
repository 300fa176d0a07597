use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Inner, Manager, Part};
use crate::{
    client::Client,
    clock::Clock,
    controller::{AnyController, Term},
    error::Result,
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
}

impl ManagerBuilder {
    pub(super) fn new(name: &str, client: Client) -> Self {
        Self {
            name: name.to_owned(),
            client: client.field_manager(name),
            namespaces: Namespaces::all(),
            shutdown_timeout: Duration::from_secs(30),
            controllers: Vec::new(),
            parts: Vec::new(),
        }
    }

    /// Adds a controller.
    pub fn controller(mut self, controller: impl Into<AnyController>) -> Self {
        self.controllers.push(controller.into());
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

    /// How long stopping waits for running reconciles. The default is 30 s.
    pub fn shutdown_timeout(mut self, limit: Duration) -> Self {
        self.shutdown_timeout = limit;
        self
    }

    /// Starts the controllers. Fails as [`Manager::spawn`] does.
    pub async fn start(self) -> Result<Manager> {
        let Self { name, client, namespaces, shutdown_timeout, controllers, parts } = self;
        let manager = Manager(Arc::new(Inner {
            name,
            client,
            namespaces,
            shutdown_timeout,
            term: watch::Sender::new(None),
            controllers: Mutex::new(Some(Vec::new())),
            parts: Mutex::default(),
            addresses: Mutex::default(),
            stopping: CancellationToken::new(),
        }));
        manager.start_parts(parts).await?;
        manager.spawn_all(controllers).await?;
        manager.0.term.send_replace(Some(Term::default()));
        Ok(manager)
    }
}
