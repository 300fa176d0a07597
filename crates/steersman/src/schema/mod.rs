//! CustomResourceDefinitions from Rust types: the job of controller-gen's `crd` generator.
//!
//! [`Crd`] takes names, columns and subresources from `#[derive(CustomResource)]`, and rewrites the
//! type's `JsonSchema` into the structural schema that Kubernetes demands. [`breaking_changes`] compares
//! two definitions. The other functions stand in for markers that neither kube nor schemars has.
//!
//! ```
//! use kube::{CustomResource, KubeSchema};
//! use serde::{Deserialize, Serialize};
//! use steersman::{Quantity, schema::{self, Crd}};
//!
//! #[derive(CustomResource, KubeSchema, Clone, Debug, Serialize, Deserialize)]
//! #[kube(group = "example.com", version = "v1", kind = "Disk", namespaced)]
//! struct DiskSpec {
//!     #[x_kube(validation = schema::immutable())]
//!     class: String,
//!     size: Option<Quantity>,
//! }
//!
//! let crd = Crd::of::<Disk>().build()?;
//! assert_eq!(crd.metadata.name.as_deref(), Some("disks.example.com"));
//! # Ok::<(), steersman::Error>(())
//! ```

mod breaking;
mod builtin;
mod crd;
mod generate;
mod markers;
mod narrowing;
mod node;
mod structural;
mod union;

pub use breaking::{BreakingChange, breaking_changes};
pub use crd::Crd;
pub use markers::{at_least_one_of, at_most_one_of, exactly_one_of, immutable, schemaless};
