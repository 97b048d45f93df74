//! Two nodes prove to each other that they know the cluster's secret, without sending it.
//!
//! ```text
//! dialer     greeting | nonce
//! listener   nonce | proof
//! dialer     proof
//! ```
//!
//! A proof is an HMAC of the prover's role, both nonces and, under TLS, a key that only this TLS session has. So a relay
//! in the middle of TLS is found out, and a node needs no authority to check another's certificate.

use std::io;

use ring::hmac;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_rustls::rustls::ConnectionCommon;

use crate::env::random_bytes;

/// No version of the native protocol has this number.
pub const FIRST_BYTE: u8 = 0x7F;
/// Its last byte is the version of all messages between nodes.
const GREETING: [u8; 8] = [FIRST_BYTE, b'l', b'a', b's', b't', b'n', b' ', 1];

type Nonce = [u8; 32];

/// The key of a TLS session, or zeros without TLS.
pub type Binding = [u8; 32];

pub fn channel_binding<Side>(session: &ConnectionCommon<Side>) -> io::Result<Binding> {
    session.export_keying_material([0; 32], b"EXPORTER-lastn-peer", None).map_err(io::Error::other)
}

#[derive(Clone)]
pub struct Credentials(hmac::Key);

impl Credentials {
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    async fn check(&self, stream: &mut (impl AsyncRead + Unpin), signed: &[u8]) -> io::Result<()> {
        let mut proof = [0; 32];
        stream.read_exact(&mut proof).await?;
        let refusal = |_| io::Error::new(io::ErrorKind::PermissionDenied, "it is no node of this cluster");
        hmac::verify(&self.0, signed, &proof).map_err(refusal)
    }

    pub(super) async fn dial(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        binding: Binding,
    ) -> io::Result<()> {
        let (own, mut other) = (random_bytes(), Nonce::default());
        stream.write_all(&[&GREETING[..], &own].concat()).await?;
        stream.flush().await?;
        stream.read_exact(&mut other).await?;
        self.check(stream, &signed("listener", [own, other, binding])).await?;
        stream.write_all(hmac::sign(&self.0, &signed("dialer", [own, other, binding])).as_ref()).await?;
        stream.flush().await
    }

    pub(super) async fn listen(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        binding: Binding,
    ) -> io::Result<()> {
        let (mut greeting, mut other, own) = ([0; GREETING.len()], Nonce::default(), random_bytes());
        stream.read_exact(&mut greeting).await?;
        if greeting != GREETING {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "it speaks another version, or is no node",
            ));
        }
        stream.read_exact(&mut other).await?;
        let proof = hmac::sign(&self.0, &signed("listener", [other, own, binding]));
        stream.write_all(&[&own, proof.as_ref()].concat()).await?;
        stream.flush().await?;
        self.check(stream, &signed("dialer", [other, own, binding])).await
    }
}

fn signed(role: &str, parts: [[u8; 32]; 3]) -> Vec<u8> {
    [role.as_bytes(), parts.as_flattened()].concat()
}
