//! Protobuf, read through the table.

mod de;
pub(crate) mod envelope;
mod header;
mod node;
pub(crate) mod record;
mod time;
mod walk;

pub(crate) use de::decode;
pub(crate) use header::header;
pub(crate) use walk::check;
