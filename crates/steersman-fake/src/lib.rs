//! An in-memory Kubernetes API server, for tests and for trying things out. Never for production.
//!
//! ```
//! use k8s_openapi::api::core::v1::Namespace;
//! use steersman_fake::{FakeServer, User};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> anyhow::Result<()> {
//! let server = FakeServer::new();
//! let client = kube::Client::new(server.service(User::admin()), "default");
//! kube::Api::<Namespace>::all(client).get("default").await?;
//! # Ok(())
//! # }
//! ```
//!
//! A call that the server does not model gets status 501 with the reason.

mod admission;
mod auth;
mod call;
mod convert;
mod crd;
mod delete;
mod discovery;
mod edit;
mod fields;
mod json;
mod kinds;
mod listen;
mod metadata;
mod patch;
mod rbac;
mod read;
mod resource;
mod schema;
mod selector;
mod server;
mod service;
mod state;
mod status;
mod store;
mod subresource;
mod view;
mod watch;
mod webhook;
mod write;

pub use auth::User;
pub use listen::Endpoint;
pub use service::{Body, FakeServer, FakeService};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/fake-server.md")]
struct Manual;
