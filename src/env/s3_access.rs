//! How to reach an S3 server. These hold secrets, so they have no `Debug`.

use std::io;
use std::sync::Arc;

use super::Bucket;

pub struct S3Access {
    /// `None` for Amazon's own.
    pub endpoint: Option<String>,
    pub region: String,
    pub credentials: S3Credentials,
}

pub enum S3Credentials {
    Key {
        id: String,
        secret: String,
        session_token: Option<String>,
    },
    /// Those of the machine's role, from the cloud's metadata address.
    InstanceRole,
}

impl S3Access {
    /// `place` is `bucket` or `bucket/prefix`.
    #[cfg(feature = "s3")]
    pub fn open(&self, place: &str) -> io::Result<Arc<dyn Bucket>> {
        Ok(Arc::new(super::s3_bucket::S3Bucket::new(place, self)?))
    }

    #[cfg(not(feature = "s3"))]
    pub fn open(&self, _: &str) -> io::Result<Arc<dyn Bucket>> {
        Err(io::Error::other("this lastn was built without S3; build it with `--features s3`"))
    }
}
