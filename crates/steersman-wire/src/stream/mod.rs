//! Cuts lists and watches into objects as their bytes arrive.

mod json_list;
mod list;
mod pending;
mod protobuf_list;
mod watch;

pub use list::{ListMeta, ListReader};
pub use watch::{EventType, WatchReader};
