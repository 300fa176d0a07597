//! Test Kubernetes operators in memory and on a real API server, with faults on demand.
//!
//! ```no_run
//! # fn operator() -> steersman::Operator { steersman::Operator::new("sites") }
//! use steersman_test::{Error, TestCluster, condition, on_both};
//!
//! async fn publishes(cluster: TestCluster) -> Result<(), Error> {
//!     let run = cluster.start(operator()).await?; // its CRDs, its webhooks, and only its own role
//!     let site = run.apply_yaml("{apiVersion: example.com/v1, kind: Site, metadata: {name: blog}}").await?;
//!     run.wait_for(&site[0], condition("Ready")).await?;
//!     run.assert_stable().await // another pass writes nothing
//! }
//!
//! on_both!(publishes);
//! # fn main() {}
//! ```
//!
//! - A [`TestCluster`] starts an operator, and the [`Run`] has the helpers.
//! - An [`Exploration`] repeats a scenario under crashes and failing calls.
//! - Below them, [`ControlPlane`] runs etcd and kube-apiserver on loopback, as Go's envtest does. A [`Proxy`]
//!   in front of it records requests and injects faults, and [`eventually`] waits for the outcome.
//!
//! Linux and macOS are supported.

mod assets;
mod cluster;
mod collector;
mod error;
mod explore;
mod kubeconfig;
mod manifest;
mod pki;
mod plane;
mod port;
mod process;
pub mod proxy;
mod run;
mod wait;

pub use cluster::TestCluster;
pub use collector::Collector;
pub use error::Error;
pub use explore::{Exploration, Explored, Trial};
pub use plane::{Builder, ControlPlane, WebhookHost};
pub use proxy::Proxy;
pub use run::{Condition, DeploymentState, JobState, PodState, Run, StandIn, condition};
pub use wait::{Outcome, Wait, eventually};
