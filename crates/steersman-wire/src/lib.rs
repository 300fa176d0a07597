//! Framing and decoding of what a Kubernetes API server sends, without I/O.
//!
//! [`ListReader`], [`WatchReader`] and [`reply`] cut response bodies into [`Object`]s, which are the
//! server's own bytes. An object gives its [`Header`] cheaply, and decodes into any `Deserialize` type.
//! Protobuf needs no types of its own: a generated table ([`Schema`]) says what JSON the server would
//! have written, and the type is shown that.
//!
//! ```
//! use steersman_wire::{DecodeOptions, Format, reply};
//!
//! #[derive(serde::Deserialize)]
//! struct Settings {
//!     data: std::collections::BTreeMap<String, String>,
//! }
//!
//! let body = b"k8s\0\x0a\x0f\x0a\x02v1\x12\x09ConfigMap\x12\x16\x0a\x05\x0a\x03web\
//!              \x12\x0d\x0a\x05theme\x12\x04dark";
//! let object = reply(Format::Protobuf, body)?.object;
//! object.check()?;
//! assert_eq!(object.header()?.name, "web");
//!
//! let options = DecodeOptions { api_version: "v1", kind: "ConfigMap", managed_fields: false };
//! assert_eq!(object.decode::<Settings>(&options)?.data["theme"], "dark");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod decode_error;
mod error;
mod header;
mod json;
mod object;
mod protobuf;
mod stream;
mod table;
mod text;

pub use decode_error::DecodeError;
pub use error::{Error, MAX_DEPTH, MAX_OBJECT_BYTES};
pub use header::{Header, Owner};
pub use object::{DecodeOptions, Encoding, Format, Object, Reply, reply};
pub use stream::{EventType, ListMeta, ListReader, WatchReader};
pub use table::{FieldInfo, Schema, Shape, ValueType};
