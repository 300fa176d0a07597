//! Tests on a real API server, which all of them share unless they must restart it.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail their tests this way")]

mod client;
mod events;
mod faults;
mod inspect;
mod manifests;
mod production;
mod quantity;
mod schema;
mod support;
mod webhook;
