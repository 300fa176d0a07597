//! An in-memory Kubernetes API server, for tests and for trying things out. Never for production.
//!
//! ```no_run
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

mod auth;
mod fields;
mod listen;
mod patch;
mod schema;
mod server;
mod service;

pub use auth::User;
pub use listen::Endpoint;
pub use service::{Body, FakeServer, FakeService};
