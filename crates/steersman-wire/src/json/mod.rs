//! JSON, read only as far as is needed. `serde_json` does the decoding.

mod cursor;
mod explain;
mod header;
mod prepare;
mod scan;

pub(crate) use cursor::Cursor;
pub(crate) use explain::explain;
pub(crate) use header::{header, is_status};
pub(crate) use prepare::prepare;
pub(crate) use scan::Scanner;
