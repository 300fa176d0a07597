//! Choosing loopback ports.

use std::net::{Ipv4Addr, TcpListener};

use crate::error::{Context, Result};

/// Listens below the range that the kernel hands out, so that no outgoing connection takes the port of a
/// server that is stopped for a while.
pub(crate) fn listen() -> Result<(TcpListener, u16)> {
    let bind = || {
        let port = fastrand::u16(12_000..30_000);
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map(|listener| (listener, port))
    };
    (0..100).fold(bind(), |found, _| found.or_else(|_| bind())).cannot("find a free loopback port")
}

/// A port that was free a moment ago.
pub(crate) fn free() -> Result<u16> {
    listen().map(|(_, port)| port)
}
