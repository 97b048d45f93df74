//! The commands `lastn backup`, `lastn restore` and `lastn verify`.
//!
//! A backup is made by the server, through CQL. The other two work on the files directly.

use std::path::{self, Path, PathBuf};

use indicatif::HumanBytes;
use lastn::unstable::cql::quote_string;
use lastn::unstable::env::Env;
use lastn::unstable::error;
use lastn::unstable::storage::{self, ArchiveOptions, ArchiveRole, Engine, EngineOptions};
use lastn::{Error, ErrorKind, Result};

use crate::bucket::S3Settings;
use crate::connect::ConnectionArgs;
use crate::display::{self, Screen, count};

#[derive(clap::Args)]
pub struct Backup {
    /// A new or empty directory, on the server's machine
    #[arg(value_name = "DIR")]
    to: PathBuf,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::Args)]
pub struct Restore {
    /// The backup
    #[arg(value_name = "DIR")]
    from: PathBuf,
    /// The data directory to make, which must be new or empty
    #[arg(long, env = "LASTN_DATA_DIR", value_name = "DIR", default_value = "lastn-data")]
    data_dir: PathBuf,
}

#[derive(clap::Args)]
pub struct Verify {
    /// A data directory that no server has open, or a backup
    #[arg(long, env = "LASTN_DATA_DIR", value_name = "DIR", default_value = "lastn-data")]
    data_dir: PathBuf,
    /// Keep what can be read and give up the rest, so that the store opens again
    #[arg(long)]
    salvage: bool,
    /// Where the archive is [default: where the store last wrote to it]
    #[arg(long, env = "LASTN_ARCHIVE", value_name = "URL", help_heading = "Archive")]
    archive: Option<String>,
    /// Do not read the SSTables that only the archive has
    #[arg(long, help_heading = "Archive")]
    local_only: bool,
    #[command(flatten)]
    s3: S3Settings,
}

pub fn backup(args: Backup) -> Result<()> {
    let path = path::absolute(&args.to).map_err(|cause| error::io("find", &args.to, cause))?;
    let name = path.to_str().ok_or_else(|| error::config("the directory's name must be UTF-8"))?;
    args.connection.open()?.run(&format!("BACKUP TO {}", quote_string(name)))?;
    display::say(format_args!("Backed up to {name}."));
    Ok(())
}

pub fn restore(args: Restore) -> Result<()> {
    if args.data_dir.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        let taken = args.data_dir.display();
        return Err(error::config(format_args!(
            "{taken} is not empty; name a new directory with --data-dir"
        )));
    }
    let damage = check(&args.from, None)?;
    if !damage.is_empty() {
        return Err(error::new(ErrorKind::Corrupt, "the backup is damaged, and nothing was restored"));
    }
    let options = EngineOptions { background: false, is_tool: true, ..EngineOptions::default() };
    Engine::open(Env::real(), &args.from, options)?.restore_to(&args.data_dir)?;
    display::say(format_args!("Restored. Start it with: lastn serve --data-dir {}", args.data_dir.display()));
    Ok(())
}

pub fn verify(mut args: Verify) -> Result<()> {
    args.s3.read_secrets_from_variables();
    let archive = Some(&args).filter(|args| !args.local_only);
    if check(&args.data_dir, archive)?.is_empty() {
        return Ok(());
    }
    if !args.salvage {
        let advice = "restore a backup, or keep what can be read with --salvage";
        return Err(error::new(
            ErrorKind::Corrupt,
            format_args!("{} is damaged; {advice}", args.data_dir.display()),
        ));
    }
    storage::salvage(Env::real(), &args.data_dir)?;
    display::warn(format_args!(
        "what the damaged parts held is lost, and where that was a deletion or a newer value, older data is back. \
         The files as they were are in {}",
        args.data_dir.join("damaged").display()
    ));
    match &check(&args.data_dir, archive)?[..] {
        [] => Ok(()),
        _ => Err(error::new(ErrorKind::Corrupt, "some damage remains")),
    }
}

/// Reads every file of the store, prints a report, and returns an error for each damaged place.
fn check(directory: &Path, archive: Option<&Verify>) -> Result<Vec<Error>> {
    let cache = tempfile::tempdir().map_err(|cause| error::io("write to", &std::env::temp_dir(), cause))?;
    let (mut why_not, url) = (String::new(), storage::archive_url(Env::real(), directory)?);
    let bucket = match archive.zip(url) {
        Some((Verify { archive: Some(url), s3, .. }, _)) => Some(s3.bucket(url)?),
        Some((Verify { s3, .. }, url)) => {
            s3.bucket(&url).inspect_err(|cause| why_not = format!(" {cause}.")).ok()
        }
        None => None,
    };
    let options = bucket.map(|bucket| ArchiveOptions {
        cache_directory: Some(cache.path().into()),
        cache_bytes: 64 << 20,
        ..ArchiveOptions::new(bucket, ArchiveRole::Follower)
    });
    let verified = storage::verify_with_archive(Env::real(), directory, options)?;
    let mut screen = Screen::new();
    verified.damage.iter().try_for_each(|damage| screen.text_line(&damage.to_string()))?;
    for damage in &verified.damaged_directories {
        screen.text_line(&format!(
            "{damage}. It holds no data of its own: delete it, and it is built again."
        ))?;
    }
    let verdict = match verified.damage.len() {
        0 => "no damage".into(),
        places => format!("damage in {}", count(places as u64, "place")),
    };
    let (files, rows) = (count(verified.sstables, "SSTable"), count(verified.rows, "row"));
    screen.line(format_args!(
        "Checked the manifest, the log and {files} ({rows}, {}): {verdict}.",
        HumanBytes(verified.bytes)
    ))?;
    if verified.archived > 0 {
        screen.line(format_args!(
            "Not checked: {} that only the archive has.{why_not}",
            count(verified.archived, "SSTable")
        ))?;
    }
    screen.flush().map(|()| verified.damage)
}
