use std::{sync::Arc, time::Duration};

use super::Client;
use crate::{
    clock::Clock,
    transport::{RateLimit, program_name},
};

/// What becomes of a deleted object's dependants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Propagation {
    /// They are deleted after it. This is the default, also for Jobs.
    Background,
    /// They are deleted before it.
    Foreground,
    /// They stay.
    Orphan,
}

/// What the server does about unknown or repeated fields in a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Validation {
    /// Drops them silently.
    Ignore,
    /// Drops them with a warning, which is logged. This is the server's default.
    Warn,
    /// Refuses the write.
    Strict,
}

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub field_manager: String,
    pub predecessors: Vec<String>,
    pub clock: Clock,
    pub namespace: Option<String>,
    pub validation: Option<Validation>,
    pub propagation: Option<Propagation>,
    pub grace_period: Option<Duration>,
    pub live: bool,
    pub untracked: bool,
    pub dry_run: bool,
    pub force: bool,
    pub adopt: bool,
    pub by_annotation: bool,
    pub if_unchanged: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            field_manager: program_name(),
            predecessors: Vec::new(),
            clock: Clock::default(),
            namespace: None,
            validation: None,
            propagation: None,
            grace_period: None,
            live: false,
            untracked: false,
            dry_run: false,
            force: false,
            adopt: false,
            by_annotation: false,
            if_unchanged: false,
        }
    }
}

/// Options. Each returns a new handle, and leaves this one as it is.
impl Client {
    pub(crate) fn with(&self, change: impl FnOnce(&mut Options)) -> Client {
        let mut client = self.clone();
        change(Arc::make_mut(&mut client.options));
        client
    }

    /// Reads from the server even where the cache could answer.
    pub fn live(&self) -> Client {
        self.with(|options| options.live = true)
    }

    /// Reads without being woken when what was read changes.
    pub fn untracked(&self) -> Client {
        self.with(|options| options.untracked = true)
    }

    /// Stays in one namespace: fills it in where none is given, and refuses any other.
    pub fn namespaced(&self, namespace: &str) -> Client {
        self.with(|options| options.namespace = Some(namespace.to_owned()))
    }

    /// Has the server check and answer writes without storing them.
    pub fn dry_run(&self) -> Client {
        self.with(|options| options.dry_run = true)
    }

    /// The name under which the server records the fields that this handle writes.
    ///
    /// The default is `<operator>/<controller>` in a reconcile, and the program's name elsewhere.
    pub fn field_manager(&self, name: &str) -> Client {
        self.with(|options| options.field_manager = name.to_owned())
    }

    /// Makes an apply first take over the fields of earlier field managers, such as the Go operator
    /// that this one replaces (usually `manager`). Fields that they set and the apply leaves out are then removed.
    pub fn succeeding(&self, managers: impl IntoIterator<Item = impl Into<String>>) -> Client {
        self.with(|options| options.predecessors = managers.into_iter().map(Into::into).collect())
    }

    /// How the server treats unknown fields in writes.
    pub fn field_validation(&self, validation: Validation) -> Client {
        self.with(|options| options.validation = Some(validation))
    }

    /// Makes an apply take fields from other managers, instead of failing with `FieldConflict`.
    pub fn force(&self) -> Client {
        self.with(|options| options.force = true)
    }

    /// Lets `apply_owned` take an existing object that has no controller.
    pub fn adopt(&self) -> Client {
        self.with(|options| options.adopt = true)
    }

    /// Makes `apply_owned` record the owner in annotations, which also works across namespaces and
    /// for cluster-scoped children. Kubernetes does not collect such children; use a finalizer.
    pub fn by_annotation(&self) -> Client {
        self.with(|options| options.by_annotation = true)
    }

    /// Makes a patch or delete of an object that was read fail with `Conflict` if it has changed since.
    pub fn if_unchanged(&self) -> Client {
        self.with(|options| options.if_unchanged = true)
    }

    /// What deletes do to dependants.
    pub fn propagation(&self, propagation: Propagation) -> Client {
        self.with(|options| options.propagation = Some(propagation))
    }

    /// How long deletes give an object to shut down, in place of its own setting.
    pub fn grace_period(&self, period: Duration) -> Client {
        self.with(|options| options.grace_period = Some(period))
    }

    /// Limits this handle and its clones to `per_second` requests, after a burst. Watches are not counted.
    ///
    /// There is no limit by default: the server's priority and fairness rules do it better.
    pub fn rate_limit(&self, per_second: u32, burst: u32) -> Client {
        let mut client = self.clone();
        client.transport.rate_limit = Some(Arc::new(RateLimit::new(per_second, burst)));
        client
    }
}
