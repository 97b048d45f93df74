//! Opens the bucket that an archive's URL names, with the settings for S3.

use std::path::Path;
use std::sync::Arc;

use clap::builder::BoolishValueParser;
use lastn::Result;
use lastn::unstable::env::{Bucket, DirectoryBucket, RealDisk, S3Access, S3Credentials};
use lastn::unstable::error;

#[derive(clap::Args)]
#[command(next_help_heading = "Archive")]
#[group(skip)]
pub struct S3Settings {
    /// The S3 server, as in https://s3.example.org [default: Amazon's]
    #[arg(long, env = "LASTN_S3_ENDPOINT", value_name = "URL", value_parser = endpoint)]
    s3_endpoint: Option<String>,
    /// The bucket's region
    #[arg(long, env = "LASTN_S3_REGION", value_name = "NAME", default_value = "us-east-1", value_parser = word)]
    s3_region: String,
    /// The id of the key for the bucket
    #[arg(long, env = "LASTN_S3_ACCESS_KEY_ID", value_name = "ID", value_parser = word)]
    s3_access_key_id: Option<String>,
    #[arg(skip)]
    pub s3_secret_access_key: Option<String>,
    #[arg(skip)]
    pub s3_session_token: Option<String>,
    /// Instead of a key, asks the cloud's metadata address for the credentials of the machine's role
    #[arg(long, env = "LASTN_S3_INSTANCE_ROLE", value_parser = BoolishValueParser::new())]
    s3_instance_role: bool,
}

impl S3Settings {
    pub fn read_secrets_from_variables(&mut self) {
        self.s3_secret_access_key = std::env::var("LASTN_S3_SECRET_ACCESS_KEY").ok();
        self.s3_session_token = std::env::var("LASTN_S3_SESSION_TOKEN").ok();
    }

    pub fn bucket(&self, url: &str) -> Result<Arc<dyn Bucket>> {
        let place = match url.split_once("://") {
            None if !url.starts_with("s3:") => {
                return Ok(Arc::new(DirectoryBucket::new(Arc::new(RealDisk), Path::new(url))));
            }
            Some(("s3", place)) if word(place.split('/').next().unwrap_or_default()).is_ok() => place,
            _ => {
                return Err(error::config("an archive is s3://BUCKET/PREFIX, or the path of a directory"));
            }
        };
        let session_token = self.s3_session_token.as_deref().map(word).transpose();
        let session_token =
            session_token.map_err(|problem| error::config(format_args!("the S3 token: {problem}")))?;
        let key = (self.s3_access_key_id.clone(), self.s3_secret_access_key.clone());
        let credentials = match (key, self.s3_instance_role) {
            ((Some(id), Some(secret)), false) => S3Credentials::Key { id, secret, session_token },
            ((None, None), true) => S3Credentials::InstanceRole,
            _ => {
                return Err(error::config(
                    "S3 needs either LASTN_S3_ACCESS_KEY_ID and LASTN_S3_SECRET_ACCESS_KEY, or --s3-instance-role",
                ));
            }
        };
        let access =
            S3Access { endpoint: self.s3_endpoint.clone(), region: self.s3_region.clone(), credentials };
        access.open(place).map_err(|cause| error::config(format_args!("cannot use {url}: {cause}")))
    }
}

/// Accepts only text that is safe in a request's address or headers.
fn word(text: &str) -> Result<String, &'static str> {
    let is_word = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_word.then(|| text.to_owned()).ok_or("write it in ASCII, with no space or line break")
}

fn endpoint(text: &str) -> Result<String, &'static str> {
    let has_scheme = ["http://", "https://"].iter().any(|scheme| text.starts_with(scheme));
    if has_scheme { word(text) } else { Err("start it with https:// or http://") }
}
