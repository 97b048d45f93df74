//! A bucket behind the S3 protocol.

use std::ops::Range;
use std::time::Duration;
use std::{fmt, io};

use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use tokio::runtime::Runtime;

use super::bucket::pieces;
use super::{Bucket, DiskFile, S3Access, S3Credentials, crypto_provider};

/// S3 takes 10,000 parts of at least 5 MiB.
const PART_BYTES: u64 = 8 << 20;
/// The engine tries again by itself, so the client need only ride out a dropped connection.
const RETRIES: usize = 2;
const RETRY_TIME: Duration = Duration::from_secs(5);

pub struct S3Bucket {
    store: AmazonS3,
    prefix: Path,
    url: String,
    /// The engine is synchronous, so the client has a runtime of its own. `None` only while dropping.
    runtime: Option<Runtime>,
}

impl S3Bucket {
    /// `place` is `bucket` or `bucket/prefix`. This makes no request.
    pub fn new(place: &str, access: &S3Access) -> io::Result<Self> {
        // Failure means that a provider is installed already.
        let _ = crypto_provider().as_ref().clone().install_default();
        let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
        let is_plain = access.endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http://"));
        let retry = RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_TIME, ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(name)
            .with_region(&access.region)
            .with_client_options(ClientOptions::new().with_allow_http(is_plain))
            .with_disable_bulk_delete(true)
            .with_retry(retry);
        if let Some(endpoint) = &access.endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        // With no key, the client asks the cloud's metadata address.
        if let S3Credentials::Key { id, secret, session_token } = &access.credentials {
            builder = builder.with_access_key_id(id).with_secret_access_key(secret);
            builder = session_token.iter().fold(builder, AmazonS3Builder::with_token);
        }
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .thread_name("lastn-bucket")
            .worker_threads(1)
            .enable_all()
            .build()?;
        Ok(Self {
            store: builder.build().map_err(io::Error::other)?,
            prefix: Path::parse(prefix).map_err(io::Error::other)?,
            url: format!("s3://{}", place.trim_end_matches('/')),
            runtime: Some(runtime),
        })
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(name.split('/').map(Into::into)).collect()
    }

    fn wait<T>(&self, request: impl Future<Output = T>) -> T {
        self.runtime.as_ref().expect("it lasts as long as the bucket").block_on(request)
    }

    fn ask<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        self.wait(request).map_err(|cause| match cause {
            object_store::Error::NotFound { .. } => io::Error::new(io::ErrorKind::NotFound, cause),
            object_store::Error::AlreadyExists { .. } => io::Error::new(io::ErrorKind::AlreadyExists, cause),
            _ => io::Error::other(cause),
        })
    }
}

impl Bucket for S3Bucket {
    fn url(&self) -> &str {
        &self.url
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let listed = self.ask(self.store.list_with_delimiter(Some(&self.path(folder))))?;
        Ok(listed.objects.iter().filter_map(|object| object.location.filename().map(String::from)).collect())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.ask(async { self.store.get(&self.path(name)).await?.bytes().await }).map(Vec::from)
    }

    fn read_range(&self, name: &str, range: Range<u64>, patience: Duration) -> io::Result<Vec<u8>> {
        let path = self.path(name);
        let request =
            async { tokio::time::timeout(patience, self.store.get_range(&path, range.clone())).await };
        let answer = self.wait(request).map_err(|_| io::ErrorKind::TimedOut)?;
        match self.ask(std::future::ready(answer))? {
            bytes if bytes.len() as u64 == range.end - range.start => Ok(bytes.into()),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    fn create(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        self.ask(self.store.put_opts(&self.path(name), bytes.into(), PutMode::Create.into())).map(drop)
    }

    fn upload(&self, name: &str, file: &dyn DiskFile) -> io::Result<()> {
        let (path, mut parts) = (self.path(name), pieces(file, PART_BYTES)?);
        if file.size()? <= PART_BYTES {
            return self
                .ask(self.store.put(&path, parts.next().transpose()?.unwrap_or_default().into()))
                .map(drop);
        }
        let mut upload = self.ask(self.store.put_multipart(&path))?;
        let sent = parts.try_for_each(|part| self.ask(upload.put_part(part?.into())));
        let completed = sent.and_then(|()| self.ask(upload.complete()));
        if completed.is_err() {
            // If this fails too, the parts stay until the bucket's own rules remove them.
            let _ = self.ask(upload.abort());
        }
        completed.map(drop)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        match self.ask(self.store.delete(&self.path(name))) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}

impl Drop for S3Bucket {
    fn drop(&mut self) {
        // A plain drop would panic on another runtime's thread.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl fmt::Debug for S3Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}
