//! `lastn convert` copies a single node's store, or a backup, into the bucket of a new cluster.

use std::path::PathBuf;

use lastn::Result;
use lastn::unstable::cluster::{self, Ring};
use lastn::unstable::env::Env;
use lastn::unstable::error;
use lastn::unstable::storage::{self, ArchiveOptions, ArchiveRole, Engine, EngineOptions};

use crate::bucket::S3Settings;
use crate::display;

#[derive(clap::Args)]
pub struct Args {
    /// A data directory that no server has open, or a backup
    #[arg(value_name = "DIR")]
    from: PathBuf,
    /// How many shards the cluster has, and so how many nodes at most
    #[arg(long, env = "LASTN_SHARDS", value_name = "N", default_value_t = Ring::DEFAULT.count())]
    shards: u16,
    /// Where the cluster will keep its data: s3://BUCKET/PREFIX or a directory, which must be empty
    #[arg(long, value_name = "URL", help_heading = "Archive")]
    archive: String,
    #[command(flatten)]
    s3: S3Settings,
}

pub fn run(mut args: Args) -> Result<()> {
    args.s3.read_secrets_from_variables();
    let (ring, bucket) = (Ring::new(args.shards)?, args.s3.bucket(&args.archive)?);
    // The store's own archive may have SSTables that its directory lacks.
    let own = storage::archive_url(Env::real(), &args.from)?.map(|url| args.s3.bucket(&url)).transpose()?;
    let archive = own.map(|own| ArchiveOptions::new(own, ArchiveRole::Writer));
    let tool = EngineOptions { background: false, is_tool: true, ..EngineOptions::default() };
    let store = Engine::open(Env::real(), &args.from, EngineOptions { archive, ..tool.clone() })?;

    let scratch = tempfile::tempdir().map_err(|cause| error::io("write to", &std::env::temp_dir(), cause))?;
    let options = EngineOptions { archive: Some(ArchiveOptions::new(bucket, ArchiveRole::Writer)), ..tool };
    cluster::convert(&Env::real(), &store, ring, &options, scratch.path())?;
    display::say(format_args!(
        "Converted. Start each node with: lastn serve --cluster NAME --kafka BROKERS --archive {}",
        args.archive
    ));
    Ok(())
}
