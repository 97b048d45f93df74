//! Decides whether a server's certificate is trusted, and says why if it is not.
//!
//! A certificate is trusted if an authority in the user's file has signed it, and it names the host. It is also trusted
//! if it is *pinned*: the file has that very certificate. A pinned one may be marked as an authority and have only a
//! common name, as those of a plain `openssl req -x509` are. Its dates count, and so do its names if it has any.

use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{WebPkiServerVerifier, verify_server_name};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::env::crypto_provider;

#[derive(Debug)]
pub struct Trust {
    pinned: Vec<CertificateDer<'static>>,
    by_authority: Arc<WebPkiServerVerifier>,
}

impl Trust {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        certificates.iter().try_for_each(|it| roots.add(it.clone())).map_err(|cause| cause.to_string())?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), crypto_provider()).build();
        Ok(Self { pinned: certificates, by_authority: verifier.map_err(|_| "it has none in PEM form")? })
    }
}

fn has_no_names(failure: &Error) -> bool {
    matches!(failure, Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }) if presented.is_empty())
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{ExpiredContext, NotValidYetContext, Other, UnknownIssuer};
        let Err(failure) = self.by_authority.verify_server_cert(certificate, intermediates, name, ocsp, now)
        else {
            return Ok(ServerCertVerified::assertion());
        };
        let refusal = |cause: &str| Err(Error::General(format!("the server's certificate {cause}")));
        match &failure {
            // The dates are checked first, so any other failure means that they hold.
            Error::InvalidCertificate(ExpiredContext { .. } | NotValidYetContext { .. }) => Err(failure),
            _ if self.pinned.contains(certificate) => {
                match verify_server_name(&ParsedCertificate::try_from(certificate)?, name) {
                    Err(misnamed) if !has_no_names(&misnamed) => Err(misnamed),
                    _ => Ok(ServerCertVerified::assertion()),
                }
            }
            _ if has_no_names(&failure) => refusal(
                "has no subjectAltName, and a common name is not enough; add one, or trust that very certificate",
            ),
            Error::InvalidCertificate(UnknownIssuer) => {
                refusal("is neither one of the trusted ones nor signed by one")
            }
            Error::InvalidCertificate(Other(cause)) if format!("{cause:?}").contains("CaUsedAsEndEntity") => {
                refusal(
                    "is marked as an authority's, and is not one of the trusted ones; trust that very certificate",
                )
            }
            _ => Err(failure),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_authority.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_authority.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_authority.supported_verify_schemes()
    }
}
