//! The certificates of a job's mutual TLS.
//!
//! The key of a job's certificate authority is derived from the job's token. Each process that has the token derives
//! the same authority, and issues itself a certificate for a key of its own. Nothing is stored, renewed or sent in
//! advance, and the certificates do not expire, since the authority ends with its job.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ED25519};
use ring::hmac;
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};

use crate::credentials::CONNECT_TIMEOUT;

/// The name in every certificate. A job's processes trust each other alike, so they need no names of their own.
const NAME: &str = "rljob";
/// The bytes that precede the seed of an Ed25519 key in PKCS #8 (RFC 8410).
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

#[derive(Clone)]
pub struct Certificates {
    authority: Arc<Certificate>,
    own: Arc<Identity>,
}

impl Certificates {
    pub fn issue(token: &str) -> Result<Self, rcgen::Error> {
        let seed = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes()), b"rljob certificate authority");
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "rljob certificate authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::try_from([&PKCS8_PREFIX, seed.as_ref()].concat())?)?;

        let key = KeyPair::generate_for(&PKCS_ED25519)?;
        let certificate = CertificateParams::new([NAME.into()])?.signed_by(&key, &authority)?;
        let own = Identity::from_pem(certificate.pem(), key.serialize_pem());
        Ok(Self { authority: Certificate::from_pem(authority.pem()).into(), own: own.into() })
    }

    pub fn client(&self) -> ClientTlsConfig {
        ClientTlsConfig::new().ca_certificate((*self.authority).clone()).identity((*self.own).clone()).domain_name(NAME)
    }

    pub fn server(&self) -> ServerTlsConfig {
        ServerTlsConfig::new()
            .client_ca_root((*self.authority).clone())
            .identity((*self.own).clone())
            .timeout(CONNECT_TIMEOUT)
    }
}
