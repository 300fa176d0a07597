//! The contents of the self-managed Secret, and the steps by which they are rotated.
//!
//! Each certificate has a CA of its own, whose key is thrown away. A rotation first adds the next CA to the
//! bundle, then switches to its certificate, and last drops the old CA. Before each later step the
//! Secret rests, so every API server trusts whatever any replica serves.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::{
    RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, UnixTime, pem::PemObject},
};
use serde_json::{Value, json};

use crate::{
    error::{Error, Result},
    server::{Certificate, provider},
};

/// How far the clocks of replicas and API servers may differ.
const SKEW: Duration = Duration::from_secs(3600);

/// A certificate, its key and its CA, as PEM.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Pair {
    pub certificate: String,
    pub key: String,
    ca: String,
}

impl Pair {
    fn issue(host: &str, now: Timestamp, lifetime: Duration) -> Result<Self, rcgen::Error> {
        let params = |names: Vec<String>, subject: String| {
            let mut params = CertificateParams::new(names)?;
            params.distinguished_name.push(DnType::CommonName, subject);
            let now = rcgen::date_time_ymd(1970, 1, 1) + since_epoch(now);
            (params.not_before, params.not_after) = (now - SKEW, now + lifetime);
            Ok::<_, rcgen::Error>(params)
        };
        let mut ca = params(Vec::new(), format!("webhook CA {}", now.as_millisecond()))?;
        ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
        let (mut leaf, key) = (params(vec![host.to_owned()], "webhook".into())?, KeyPair::generate()?);
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        Ok(Self { certificate: leaf.signed_by(&key, &ca)?.pem(), key: key.serialize_pem(), ca: ca.pem() })
    }

    /// Whether a caller that trusts its CA would accept it at this time.
    pub fn works(&self, host: &str, at: Duration) -> bool {
        let verify = || {
            Certificate::default().set(self.certificate.as_bytes(), self.key.as_bytes()).ok()?;
            let mut roots = RootCertStore::empty();
            roots.add(CertificateDer::from_pem_slice(self.ca.as_bytes()).ok()?).ok()?;
            let verifier =
                WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider()).build().ok()?;
            let leaf = CertificateDer::from_pem_slice(self.certificate.as_bytes()).ok()?;
            verifier
                .verify_server_cert(&leaf, &[], &host.try_into().ok()?, &[], UnixTime::since_unix_epoch(at))
                .ok()
        };
        verify().is_some()
    }
}

pub(super) fn since_epoch(time: Timestamp) -> Duration {
    time.as_duration().unsigned_abs()
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Keyring {
    pub current: Pair,
    next: Pair,
    /// The CA of the certificate before, which a slow replica may still be serving.
    previous: String,
}

impl Keyring {
    /// What is missing or garbled reads as empty, and so gets replaced.
    pub fn read(data: &Value) -> Self {
        let text = |key: String| {
            let bytes = BASE64_STANDARD.decode(data[key].as_str()?).ok()?;
            String::from_utf8(bytes).ok()
        };
        let file = |name: &str, ending: &str| text(format!("{name}.{ending}")).unwrap_or_default();
        let pair =
            |name| Pair { certificate: file(name, "crt"), key: file(name, "key"), ca: file(name, "ca") };
        Self { current: pair("tls"), next: pair("next"), previous: file("previous", "ca") }
    }

    /// As a merge patch of a Secret's `data`.
    pub fn write(&self) -> Value {
        let Self { current, next, previous } = self;
        let file = |text: &str| (!text.is_empty()).then(|| BASE64_STANDARD.encode(text));
        json!({
            "tls.crt": file(&current.certificate), "tls.key": file(&current.key), "tls.ca": file(&current.ca),
            "next.crt": file(&next.certificate), "next.key": file(&next.key), "next.ca": file(&next.ca),
            "previous.ca": file(previous),
            "ca.crt": file(&self.bundle()),
        })
    }

    pub fn bundle(&self) -> String {
        [&*self.previous, &self.current.ca, &self.next.ca].concat()
    }

    /// The contents after the step that is due. `serving` is this replica's certificate, and `rested`
    /// says that the present bundle has been in every configuration for long enough.
    pub fn advanced(
        &self,
        host: &str,
        lifetime: Duration,
        now: Timestamp,
        serving: &Pair,
        rested: bool,
    ) -> Result<Self> {
        let works = |pair: &Pair, later: Duration| pair.works(host, since_epoch(now) + later);
        let issue = || {
            let issued = Pair::issue(host, now, lifetime);
            issued.map_err(|error| Error::config(format!("cannot issue a certificate for {host}: {error}")))
        };
        let Self { current, next, previous } = self.clone();
        let (current_works, next_works) = (works(&current, Duration::ZERO), works(&next, Duration::ZERO));
        Ok(match (current_works, next_works) {
            (false, true) => Self { current: next, ..Self::default() },
            // The Secret was deleted or spoilt. What is being served stays until its successor is trusted.
            (false, false) if works(serving, Duration::ZERO) => {
                Self { current: serving.clone(), next: issue()?, ..Self::default() }
            }
            (false, false) => Self { current: issue()?, ..Self::default() },
            (true, true) if rested => Self { current: next, previous: current.ca, ..Self::default() },
            (true, true) => self.clone(),
            (true, false) if !works(&current, lifetime / 3) => Self { current, next: issue()?, previous },
            (true, false) if rested => Self { current, ..Self::default() },
            (true, false) => Self { current, previous, ..Self::default() },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    fn step(ring: &Keyring, day: u32, rested: bool) -> Keyring {
        let now = Timestamp::from_second(1_800_000_000).unwrap() + DAY * day;
        Keyring::read(&ring.advanced("a.b.svc", DAY * 90, now, &Pair::default(), rested).unwrap().write())
    }

    #[test]
    fn a_certificate_is_trusted_before_and_after_it_is_served() {
        let first = step(&Keyring::default(), 0, false);
        assert!(step(&first, 59, true) == first);
        let staged = step(&first, 61, true);
        assert!(staged.current == first.current && staged.bundle().contains(&staged.next.ca));
        assert!(step(&staged, 89, false) == staged, "it waits for as long as the bundle is not in place");
        let switched = step(&staged, 61, true);
        assert!(switched.current == staged.next && switched.bundle() == staged.bundle());
        assert!(step(&switched, 61, false) == switched);
        assert_eq!(step(&switched, 61, true).bundle(), staged.next.ca);
    }

    #[test]
    fn what_cannot_work_is_replaced_at_once() {
        let first = step(&Keyring::default(), 0, false);
        assert!(step(&first, 91, false).current != first.current);
        let mut mismatched = first.clone();
        mismatched.current.key = step(&Keyring::default(), 0, false).current.key;
        assert!(step(&mismatched, 0, false).current.certificate != first.current.certificate);
        assert!(!first.current.works("other.b.svc", Duration::from_secs(1_800_000_000)));
    }
}
