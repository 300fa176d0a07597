//! The client, with and without a cache.

mod apply;
mod reads;
mod transport;
mod wire;
mod writes;
