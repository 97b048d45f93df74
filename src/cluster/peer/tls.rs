//! The dialer's side of TLS. It accepts any certificate, since the [handshake](super::handshake) proves who has its key.

use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme, version};

use crate::env::crypto_provider;

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

/// In TLS 1.2, two sessions can be made to export the same key, so only 1.3 is offered.
pub fn connector() -> TlsConnector {
    let verifier = Arc::new(AnyCertificate(crypto_provider().signature_verification_algorithms));
    let builder =
        ClientConfig::builder_with_provider(crypto_provider()).with_protocol_versions(&[&version::TLS13]);
    let builder =
        builder.expect("the provider has TLS 1.3").dangerous().with_custom_certificate_verifier(verifier);
    Arc::new(builder.with_no_client_auth()).into()
}

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::General("nodes use TLS 1.3".into()))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
