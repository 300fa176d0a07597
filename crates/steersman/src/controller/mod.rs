//! Controllers: what wakes them, and the loop that runs their handlers.

mod builder;
mod context;
mod handlers;
pub(crate) mod history;
mod mapper;
mod predicate;
mod primary;
mod report;
mod rights;
mod runner;
mod sink;
mod watch;
mod worker;

pub use self::{
    builder::{AnyController, Controller, Keyed, Subject},
    context::{Action, Ctx},
    predicate::Predicate,
    watch::Watch,
};
pub(crate) use self::{
    runner::Runner,
    watch::AnyWatch,
    worker::{CANCEL_GRACE, Term},
};
