//! The in-memory server, most of it beside a real one.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod clients;
mod differential;
mod memory;
mod scripts;
mod support;
mod webhooks;
