//! Tests of the public API.

#![allow(clippy::unwrap_used, clippy::panic)]

mod damage;
mod decode;
mod errors;
mod fixtures;
mod samples;
mod stream;
mod table;
