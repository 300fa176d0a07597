//! Test Kubernetes controllers against a real API server.
//!
//! [`ControlPlane`] runs etcd and kube-apiserver on loopback, as Go's envtest does. A [`Proxy`] in
//! front of it records requests and injects faults, and [`eventually`] waits for the outcome.
//!
//! ```no_run
//! # async fn test() -> Result<(), Box<dyn std::error::Error>> {
//! let plane = steersman_test::ControlPlane::shared().await?;
//! plane.install_crd_files("config/crd").await?;
//! let namespace = plane.namespace("blog").await?;
//! plane.apply_yaml(&namespace, "{apiVersion: v1, kind: ConfigMap, metadata: {name: theme}}").await?;
//! let client = kube::Client::try_from(plane.config())?;
//! # Ok(()) }
//! ```
//!
//! Linux and macOS are supported.

mod assets;
mod error;
mod kubeconfig;
mod manifest;
mod pki;
mod plane;
mod port;
mod process;
pub mod proxy;
mod wait;

pub use error::Error;
pub use plane::{Builder, ControlPlane, WebhookHost};
pub use proxy::Proxy;
pub use wait::{Outcome, Wait, eventually};
