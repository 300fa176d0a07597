//! Defaulting, validating, conversion and authentication webhooks.
//!
//! ```
//! use k8s_openapi::api::apps::v1::Deployment;
//! use steersman::prelude::*;
//!
//! async fn default(mut app: Deployment, _: Admission) -> anyhow::Result<Deployment> {
//!     app.spec.min_ready_seconds.get_or_insert(5);
//!     Ok(app)
//! }
//!
//! async fn validate(app: Deployment, cx: Admission) -> anyhow::Result<()> {
//!     if app.spec.replicas > Some(100) {
//!         cx.invalid("spec.replicas", "must be at most 100");
//!     }
//!     Ok(())
//! }
//!
//! let operator = Operator::new("limits")
//!     .webhook(Webhook::defaulting(kind::<Deployment>(), default))
//!     .webhook(Webhook::validating(kind::<Deployment>(), validate));
//! ```
//!
//! `docs/webhooks.md` covers certificates, flags and testing.

mod admission;
mod builder;
mod configuration;
mod context;
mod conversion;
mod converter;
mod keeper;
mod keyring;
mod migrate;
mod patch;
mod review;
mod router;
mod stats;
mod token;

pub use self::{
    builder::Webhook,
    configuration::{Address, Configurations, Grant, Site},
    context::{Admission, Operation},
    conversion::{Conversion, Converted},
    migrate::migrate,
    token::{Authenticator, Identity, Token},
};
pub(crate) use self::{configuration::Declared, keeper::Keeper, router::Router};

/// A [`Webhook`] that has its state, a [`Conversion`] or an [`Authenticator`].
#[must_use = "a webhook does nothing until an operator serves it"]
pub struct AnyWebhook(Sort);

enum Sort {
    Admission(Box<builder::Admitter>),
    Conversion(conversion::Versions),
    Token(Authenticator),
}

impl AnyWebhook {
    /// The kinds that it keeps cached.
    pub(crate) fn reads(&self) -> &[crate::object::KindSpec] {
        match &self.0 {
            Sort::Admission(admitter) => &admitter.rule.reads,
            _ => &[],
        }
    }
}
