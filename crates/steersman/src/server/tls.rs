use std::{
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    time::Duration,
};

use parking_lot::RwLock;
use prometheus_client::metrics::counter::Counter;
use rustls::{
    RootCertStore, ServerConfig,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

use crate::{
    error::{Error, Result},
    metrics,
};

/// Reading two small files this often costs less than watching for the kubelet's swap of a symlink.
const RELOAD_PERIOD: Duration = Duration::from_secs(2);

static READS: LazyLock<Counter> = LazyLock::new(|| {
    metrics::register("certwatcher_read_certificate", "Reads of a certificate's files", Counter::default())
});
static READ_ERRORS: LazyLock<Counter> = LazyLock::new(|| {
    let help = "Reads of a certificate's files that failed";
    metrics::register("certwatcher_read_certificate_errors", help, Counter::default())
});

/// The certificate that a server presents. Clones share it, and a change holds from the next handshake.
///
/// The default has none, and fails handshakes until it is [`set`](Self::set).
#[derive(Clone, Debug, Default)]
pub(crate) struct Certificate {
    current: Arc<RwLock<Option<Arc<CertifiedKey>>>>,
    files: Option<(PathBuf, PathBuf)>,
}

impl Certificate {
    /// Reads a PEM chain and its key. A server with this certificate keeps reading them, and keeps
    /// the last good pair while they are missing or do not match.
    pub async fn from_files(chain: PathBuf, key: PathBuf) -> Result<Self> {
        let certificate = Self { files: Some((chain.clone(), key.clone())), ..Self::default() };
        certificate.load(&chain, &key).await?;
        Ok(certificate)
    }

    pub fn self_signed(host: &str) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed([host.to_owned(), "127.0.0.1".to_owned()])
            .map_err(|error| Error::config(format!("cannot make a certificate: {error}")))?;
        let certificate = Self::default();
        certificate.set(made.cert.pem().as_bytes(), made.signing_key.serialize_pem().as_bytes())?;
        Ok(certificate)
    }

    /// Takes a PEM chain and its key, unless they do not match. Returns whether the chain is new.
    pub fn set(&self, chain: &[u8], key: &[u8]) -> Result<bool> {
        let chain = certificates(chain)?;
        // The parser's message can quote a line of the key.
        let key =
            PrivateKeyDer::from_pem_slice(key).map_err(|_| Error::config("there is no PEM private key"))?;
        if self.current.read().as_ref().is_some_and(|current| current.cert == chain) {
            return Ok(false);
        }
        let pair = CertifiedKey::from_der(chain, key, &provider())
            .map_err(|error| Error::config(format!("the key does not fit the certificate: {error}")))?;
        *self.current.write() = Some(Arc::new(pair));
        Ok(true)
    }

    async fn load(&self, chain: &Path, key: &Path) -> Result<bool> {
        let read = async |file: &Path| {
            let bytes = tokio::fs::read(file).await;
            bytes.map_err(|error| Error::config(format!("cannot read {}: {error}", file.display())))
        };
        let loaded = async {
            let set = self.set(&read(chain).await?, &read(key).await?);
            set.map_err(|error| {
                error.context(format_args!("cannot use {} and {}", chain.display(), key.display()))
            })
        };
        let loaded = loaded.await;
        READS.inc();
        READ_ERRORS.inc_by(loaded.is_err().into());
        loaded
    }

    pub(super) async fn keep_fresh(&self) {
        let Some((chain, key)) = &self.files else { return };
        let mut failing = false;
        loop {
            tokio::time::sleep(RELOAD_PERIOD).await;
            let loaded = self.load(chain, key).await;
            match &loaded {
                Ok(true) => tracing::info!(file = %chain.display(), "serving a new certificate"),
                Err(error) if !failing => tracing::warn!(%error, "keeping the old certificate"),
                _ => {}
            }
            failing = loaded.is_err();
        }
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current.read().clone()
    }
}

/// How a server speaks TLS.
#[derive(Clone, Default)]
pub(crate) struct Tls {
    pub certificate: Certificate,
    /// PEM. With it, clients must show a certificate that it signed.
    pub client_ca: Option<Vec<u8>>,
    pub http2: bool,
}

impl Tls {
    pub(super) fn acceptor(&self) -> Result<TlsAcceptor> {
        let unusable = |error: &dyn std::fmt::Display| Error::config(format!("cannot set up TLS: {error}"));
        let builder = ServerConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(|error| unusable(&error))?;
        let builder = match &self.client_ca {
            None => builder.with_no_client_auth(),
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(pem).map_err(|e| e.context("the client CA"))?);
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build();
                builder.with_client_cert_verifier(verifier.map_err(|error| unusable(&error))?)
            }
        };
        let mut config = builder.with_cert_resolver(Arc::new(self.certificate.clone()));
        config.alpn_protocols =
            self.http2.then(|| "h2".into()).into_iter().chain(["http/1.1".into()]).collect();
        Ok(Arc::new(config).into())
    }
}

#[allow(deprecated, reason = "the transport has chosen the same, unless the program chose another")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ring::default_provider()))
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let parsed = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    parsed.filter(|all| !all.is_empty()).ok_or_else(|| Error::config("there is no PEM certificate"))
}
