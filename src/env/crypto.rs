//! Chooses the cryptography behind TLS, in one place for the server, the tools and the S3 client.

use std::sync::Arc;

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is a far smaller build than aws-lc")]
pub(crate) fn crypto_provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

/// Bytes that nobody can guess.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    crypto_provider().secure_random.fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
