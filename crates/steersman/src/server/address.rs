use std::{
    fmt, io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use tokio::net::TcpListener;

use crate::error::Error;

/// Where a server listens, as Go's flags write it: `host:port`, `:port` for every interface, or `0`
/// for nowhere, which is the default. Port 0 takes any free one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BindAddress(Option<(String, u16)>);

impl BindAddress {
    /// Whether the server is turned off.
    pub fn is_off(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn host_and_port(&self) -> Option<(&str, u16)> {
        self.0.as_ref().map(|(host, port)| (&**host, *port))
    }

    pub(super) async fn listen(&self) -> io::Result<Option<TcpListener>> {
        let listener = match &self.0 {
            None => return Ok(None),
            // An IPv6 socket takes IPv4 too, but some nodes have no IPv6.
            Some((host, port)) if host.is_empty() => {
                let everywhere: [SocketAddr; 2] =
                    [(Ipv6Addr::UNSPECIFIED, *port).into(), (Ipv4Addr::UNSPECIFIED, *port).into()];
                TcpListener::bind(&everywhere[..]).await
            }
            Some((host, port)) => TcpListener::bind((host.trim_matches(['[', ']']), *port)).await,
        };
        listener.map(Some)
    }
}

impl From<SocketAddr> for BindAddress {
    fn from(address: SocketAddr) -> Self {
        let host = if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() };
        Self(Some((host, address.port())))
    }
}

impl FromStr for BindAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if matches!(text, "" | "0") {
            return Ok(Self(None));
        }
        let is_host = |host: &str| match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ip) => ip.parse::<Ipv6Addr>().is_ok(),
            None => host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)),
        };
        let parts = text.rsplit_once(':').filter(|(host, _)| is_host(host));
        match parts.map(|(host, port)| (host, port.parse())) {
            Some((host, Ok(port))) => Ok(Self(Some((host.to_owned(), port)))),
            _ => Err(Error::config(format!(
                "{text:?} is not an address such as :8080 or 127.0.0.1:8080, or 0"
            ))),
        }
    }
}

impl fmt::Display for BindAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some((host, port)) => write!(f, "{host}:{port}"),
            None => f.write_str("0"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_as_in_go() {
        for text in ["0", ":8080", "127.0.0.1:0", "localhost:80", "[::1]:8443"] {
            assert_eq!(text.parse::<BindAddress>().unwrap().to_string(), text);
        }
        for text in ["8080", ":http", ":65536", "::1:80", "http://host:80", "[nope]:80"] {
            assert!(text.parse::<BindAddress>().is_err(), "{text}");
        }
    }
}
