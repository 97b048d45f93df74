//! The settings of the archive and of followers.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use lastn::Result;
use lastn::unstable::error;
use lastn::unstable::storage::{ArchiveOptions, ArchiveRole};

use super::units::{size, time};
use crate::bucket::S3Settings;

#[derive(clap::Args)]
#[command(next_help_heading = "Archive")]
#[group(skip)]
pub struct ArchiveSettings {
    /// Publishes to s3://BUCKET/PREFIX or to a directory
    #[arg(long, env = "LASTN_ARCHIVE", value_name = "URL", value_parser = NonEmptyStringValueParser::new())]
    archive: Option<String>,
    /// Replaces the archive's writer, or a cluster's lost topics. What was not published is then lost
    #[arg(long)]
    take_over: bool,
    /// Serves reads from what a writer publishes there
    #[arg(long, env = "LASTN_FOLLOW", value_name = "URL", value_parser = NonEmptyStringValueParser::new())]
    follow: Option<String>,
    /// How often the writer publishes [default: 5s, or 5min in a cluster]
    #[arg(long, env = "LASTN_PUBLISH_INTERVAL", value_name = "TIME", value_parser = time)]
    publish_interval: Option<Duration>,
    /// Removes the local copy of an SSTable whose newest write is this old [default: never]
    #[arg(long, env = "LASTN_ARCHIVE_LOCAL_AGE", value_name = "TIME", value_parser = time)]
    archive_local_age: Option<Duration>,
    /// Disk space for local copies of SSTables; those with the oldest writes leave [default: no limit]
    #[arg(long, env = "LASTN_ARCHIVE_LOCAL_SIZE", value_name = "SIZE", value_parser = size)]
    archive_local_size: Option<usize>,
    /// Disk space for what is read from the archive
    #[arg(long, env = "LASTN_ARCHIVE_CACHE_SIZE", value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    archive_cache_size: usize,
    #[command(flatten)]
    pub s3: S3Settings,
}

impl ArchiveSettings {
    pub fn is_follower(&self) -> bool {
        self.follow.is_some()
    }

    /// A cluster's writes are safe in Kafka, so it publishes seldom, and makes fewer small SSTables.
    pub fn publish_interval(&self, is_in_cluster: bool) -> Duration {
        self.publish_interval.unwrap_or(Duration::from_secs(if is_in_cluster { 300 } else { 5 }))
    }

    pub fn options(&self, is_in_cluster: bool) -> Result<Option<ArchiveOptions>> {
        let (url, role) = match (&self.archive, &self.follow) {
            (Some(url), None) => (url, ArchiveRole::Writer),
            (None, _) if self.archive_local_age.is_some() || self.archive_local_size.is_some() => {
                return Err(error::config("local copies can leave only with --archive"));
            }
            (None, _) if self.take_over => return Err(error::config("--take-over needs --archive")),
            (None, Some(url)) => (url, ArchiveRole::Follower),
            (Some(_), Some(_)) => return Err(error::config("give --archive or --follow, not both")),
            (None, None) => return Ok(None),
        };
        Ok(Some(ArchiveOptions {
            may_take_over: self.take_over,
            publish_interval: self.publish_interval(is_in_cluster),
            local_age: self.archive_local_age,
            local_bytes: self.archive_local_size.map(|bytes| bytes as u64),
            cache_bytes: self.archive_cache_size as u64,
            ..ArchiveOptions::new(self.s3.bucket(url)?, role)
        }))
    }
}
