//! A throwaway certificate authority.

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, SigningKey,
};
use yasna::models::ObjectIdentifier;

use crate::error::{Context, Result};

const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const ORGANIZATION: &[u64] = &[2, 5, 4, 10];

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its private key, as PEM.
pub(crate) struct Identity {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Authority {
    pub(crate) fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "steersman-test");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        CertifiedIssuer::self_signed(params, new_key()?).map(Self).cannot("create a certificate authority")
    }

    pub(crate) fn pem(&self) -> String {
        self.0.pem()
    }

    /// Settings for reaching a loopback server that this authority vouches for, without credentials.
    pub(crate) fn config(&self, scheme: &str, port: u16) -> Result<kube::Config> {
        let mut config =
            kube::Config::new(format!("{scheme}://127.0.0.1:{port}").parse().cannot("form a URL")?);
        config.root_cert = Some(vec![self.0.der().to_vec()]);
        Ok(config)
    }

    pub(crate) fn server(&self) -> Result<Identity> {
        let action = "issue a serving certificate";
        let mut params = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).cannot(action)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.0).cannot(action)?.pem();
        Ok(Identity { certificate, key: key.serialize_pem() })
    }

    pub(crate) fn user(&self, name: &str, groups: &[&str]) -> Result<kube::config::AuthInfo> {
        let action = format!("issue a certificate for {name}");
        let mut params = CertificateParams::default();
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let key = new_key()?;
        let template = params.signed_by(&key, &self.0).cannot(&action)?;
        let der = self.with_subject(template.der(), subject(name, groups)).cannot(&action)?;
        let certificate = pem::encode(&pem::Pem::new("CERTIFICATE", der));
        Ok(kube::config::AuthInfo {
            client_certificate_data: Some(BASE64_STANDARD.encode(certificate)),
            client_key_data: Some(BASE64_STANDARD.encode(key.serialize_pem()).into()),
            ..Default::default()
        })
    }

    /// Kubernetes reads each group from an organization attribute, and rcgen cannot repeat an attribute.
    fn with_subject(
        &self,
        certificate: &[u8],
        subject: Vec<u8>,
    ) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
        // Positions are those of RFC 5280, section 4.1.
        let mut parts = split(certificate)?;
        let mut fields = split(&parts[0])?;
        fields[5] = subject;
        parts[0] = join(&fields);
        let signature = self.0.key().sign(&parts[0])?;
        parts[2] = yasna::construct_der(|der| der.write_bitvec_bytes(&signature, signature.len() * 8));
        Ok(join(&parts))
    }
}

pub(crate) fn new_key() -> Result<KeyPair> {
    KeyPair::generate().cannot("generate a key")
}

fn subject(name: &str, groups: &[&str]) -> Vec<u8> {
    let attributes = groups.iter().map(|group| (ORGANIZATION, *group)).chain([(COMMON_NAME, name)]);
    let encode = |(oid, value)| {
        yasna::construct_der(|der| {
            der.write_set(|set| {
                set.next().write_sequence(|pair| {
                    pair.next().write_oid(&ObjectIdentifier::from_slice(oid));
                    pair.next().write_utf8_string(value);
                });
            });
        })
    };
    join(&attributes.map(encode).collect::<Vec<_>>())
}

fn split(sequence: &[u8]) -> yasna::ASN1Result<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |der| der.collect_sequence_of(|item| item.read_der()))
}

fn join(items: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|der| {
        der.write_sequence(|seq| items.iter().for_each(|item| seq.next().write_der(item)))
    })
}
