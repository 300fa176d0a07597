//! A framework for Kubernetes controllers.
//!
//! - A [`Client`] reads and writes any [`Kind`], known at compile time or not, through any [`View`].
//! - A [`Controller`] calls an async function for each object, and again when anything that it read changes.
//! - A [`Manager`] runs controllers on one shared cache.
//! - An [`Operator`] makes a program of them, with flags, logs, probes, metrics, a lease and signals.
//!
//! The repository's README has a whole operator, and `docs/` the manual.

mod cache;
mod client;
mod clock;
mod conditions;
mod controller;
mod error;
mod events;
mod inspect;
mod leader;
mod manager;
mod manifests;
pub mod metrics;
mod object;
mod operator;
mod quantity;
mod queue;
mod rbac;
pub mod schema;
mod server;
mod transport;
pub mod webhook;

pub use client::{
    Api, CacheGuard, Client, Deleted, Outcome, Patch, Propagation, Subresource, Validation, WatchEvent,
};
pub use clock::Clock;
pub use conditions::{Conditions, Why};
pub use controller::{Action, AnyController, Controller, Ctx, Keyed, Predicate, Subject, Watch};
pub use error::{BoxError, Error, Reason, Result, terminal};
pub use events::{Event, Recorder};
pub use leader::LeaderElection;
pub use manager::{Manager, ManagerBuilder, Running, Task, TaskCtx};
pub use manifests::Manifests;
pub use object::{
    Dynamic, Gvk, HasStatus, Index, Key, Kind, List, Listing, Metadata, Namespaces, Obj, Owner, Query,
    Selector, Typed, View, kind,
};
pub use operator::{Flags, Operator};
pub use quantity::Quantity;
pub use queue::CustomKey;
pub use rbac::Access;
pub use server::BindAddress;
pub use transport::load_config;
pub use webhook::{Admission, Conversion, Webhook};

/// What nearly every operator needs, with the derives for a custom resource.
pub mod prelude {
    pub use kube::CustomResource;
    pub use schemars::JsonSchema;
    pub use serde::{Deserialize, Serialize};

    pub use crate::{
        Action, Admission, Client, Conditions, Controller, Conversion, Ctx, Dynamic, Event, Key, Kind,
        Manager, Metadata, Obj, Operator, Predicate, Query, Watch, Webhook, kind,
    };
}

/// Has the manual's examples compiled and run.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal),* $(,)?) => {$(
            #[doc = include_str!(concat!("../../../", $path))]
            mod $name {}
        )*};
    }

    pages! {
        readme: "README.md",
        controllers: "docs/controllers.md",
        events: "docs/events.md",
        reading: "docs/reading.md",
        schemas: "docs/schemas.md",
        testing: "docs/testing.md",
        webhooks: "docs/webhooks.md",
        writing: "docs/writing.md",
    }
}
