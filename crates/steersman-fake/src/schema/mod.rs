//! What the server knows about a type: how it merges, and how its objects are pruned, defaulted and checked.
//!
//! Nothing here limits how deep an object nests: objects come from the JSON and YAML parsers, which do.

mod built_in;
mod cause;
mod cel;
mod formats;
mod node;
mod shape;
mod structural;
mod validate;
pub(crate) mod value;

pub(crate) use built_in::{normalize_built_in, normalize_metadata};
pub(crate) use cause::Cause;
pub(crate) use shape::{Form, Scalar, Shape, Type};
pub(crate) use structural::Structural;
