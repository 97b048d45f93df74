//! `lastn migrate`: a keyspace out of a running Cassandra, cell by cell.
//!
//! Copying a page twice does no harm, so progress needs no transaction: it is noted after each page.

mod cells;
mod checkpoint;
mod scan;
mod schema;
mod table;

use std::path::PathBuf;

use lastn::Result;
use lastn::unstable::client::Consistency;
use lastn::unstable::cql::{self, quote_name};
use lastn::unstable::error;

use self::checkpoint::{Checkpoint, Progress, Step};
use self::scan::{RANGES, Scan};
use self::table::TableCopy;
use crate::catalog::TableName;
use crate::connect::{Client, Destination, explained};
use crate::display::{self, Screen, count};

#[derive(clap::Args)]
pub struct Args {
    /// The keyspace, which keeps its name
    keyspace: String,
    /// A node of the Cassandra cluster
    #[arg(long, value_name = "HOST:PORT")]
    from: String,
    /// The role to log in to Cassandra as
    #[arg(long, value_name = "ROLE", env = "LASTN_FROM_USER")]
    from_user: Option<String>,
    /// Its password, which is asked for if this is left out
    #[arg(long, value_name = "PASSWORD", env = "LASTN_FROM_PASSWORD", hide_env_values = true)]
    from_password: Option<String>,
    /// Use TLS to Cassandra, and trust the certificates in this PEM file
    #[arg(long, value_name = "FILE", env = "LASTN_FROM_TLS_CA")]
    from_tls_ca: Option<PathBuf>,
    /// The level at which Cassandra is read
    #[arg(long, value_name = "LEVEL", default_value = "LOCAL_QUORUM", value_parser = parse_level)]
    consistency: Consistency,
    /// The rows in each read; fewer suit large rows
    #[arg(long, value_name = "ROWS", default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..))]
    page_size: u32,
    /// Where progress is kept until the end [default: lastn-migrate-KEYSPACE.json]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Copy, and do not compare afterwards
    #[arg(long)]
    no_verify: bool,
    /// Compare, and write nothing
    #[arg(long, conflicts_with = "no_verify")]
    verify_only: bool,
    #[command(flatten)]
    destination: Destination,
}

fn parse_level(name: &str) -> Result<Consistency, &'static str> {
    Consistency::from_name(name).ok_or("expected a level such as ONE, LOCAL_QUORUM or ALL")
}

pub fn run(args: Args) -> Result<()> {
    let parsed = cql::parse_table_name(&args.keyspace).ok().filter(|name| name.keyspace.is_none());
    let keyspace = parsed
        .ok_or_else(|| error::invalid(format_args!("{:?} is not a keyspace's name", args.keyspace)))?
        .name;
    let from = Destination {
        connect: Some(args.from.clone()),
        user: args.from_user.clone(),
        password: args.from_password.clone(),
        tls_ca: args.from_tls_ca.clone(),
        ..Destination::default()
    };
    let mut source = from.open()?;
    let definitions = schema::read(&mut source, &keyspace)?;
    let mut target = args.destination.open_or_create()?;
    schema::check_servers(&mut source, &mut target)?;
    source.consistency = args.consistency;

    let path = args.state.clone().unwrap_or_else(|| format!("lastn-migrate-{keyspace}.json").into());
    let route = format!("{} from {} to {}", quote_name(&keyspace), source.address, args.destination.place());
    let mut checkpoint =
        if args.verify_only { Checkpoint::unsaved() } else { Checkpoint::open(path, route)? };
    let tables: Vec<_> = definitions
        .tables()
        .map(|table| TableName { keyspace: keyspace.clone(), table: table.into() })
        .collect();
    if !args.verify_only {
        for table in &tables {
            // What the checkpoint says was copied is gone with the table.
            if table.find(&mut target)?.is_none() {
                checkpoint.save(&table.table, Progress::default())?;
            }
        }
        definitions.create(&mut target)?;
    }

    let (mut screen, mut differences) = (Screen::new(), 0);
    for table in &tables {
        let progress =
            migrate_table(table, &mut source, &mut target, &mut checkpoint, &args).map_err(|error| {
                let advice =
                    if args.verify_only { "" } else { "\nRun the same command again to go on from here." };
                explained(&error, format_args!("{table}: {error}{advice}"))
            })?;
        let copied = (!args.verify_only).then(|| format!("{} copied", count(progress.copied, "row")));
        let verified = (!args.no_verify).then(|| match progress.different {
            0 => format!("{} verified", count(progress.compared, "row")),
            different => format!("{different} of {} DIFFERENT", count(progress.compared, "row")),
        });
        screen.line(format_args!("{table}: {}", crate::catalog::list(copied.into_iter().chain(verified))))?;
        screen.flush()?;
        differences += progress.different;
    }
    checkpoint.remove()?;
    if differences > 0 {
        return Err(error::invalid(format_args!(
            "the copy differs in {}. If Cassandra is still taking writes, stop them and run this again; \
             what was deleted there since the first run must be deleted here too",
            count(differences, "row")
        )));
    }
    Ok(())
}

fn migrate_table(
    table: &TableName,
    source: &mut Client,
    target: &mut Client,
    checkpoint: &mut Checkpoint,
    args: &Args,
) -> Result<Progress> {
    let copy = TableCopy::prepare(table, source, target)?;
    let mut progress = checkpoint.progress(&table.table);
    if progress != Progress::default() && progress.position.range < RANGES {
        display::note(format_args!("{table}: going on after {} copied", count(progress.copied, "row")));
    }
    for (step, is_wanted) in [(Step::Copy, !args.verify_only), (Step::Verify, !args.no_verify)] {
        if progress.step > step || !is_wanted {
            continue;
        }
        if progress.step < step {
            (progress.step, progress.position) = (step, Default::default());
        }
        let bar = display::progress(Some(RANGES));
        bar.set_position(progress.position.range);
        let mut scan = Scan::start(source, copy.scan.clone(), progress.position.clone(), args.page_size)?;
        while let Some((page, next)) = scan.next_page()? {
            let rows = page.reply.page().map_or(0, |page| u64::from(page.row_count));
            if step == Step::Copy {
                progress.undated += copy.copy(&page, target)?;
                progress.copied += rows;
                bar.set_message(format!("{table}: {} copied", count(progress.copied, "row")));
            } else {
                for difference in copy.compare(&page, target)? {
                    progress.different += 1;
                    if progress.different <= 10 {
                        bar.suspend(|| display::warn(format_args!("{table}: {difference}")));
                    }
                }
                progress.compared += rows;
                bar.set_message(format!("{table}: {} compared", count(progress.compared, "row")));
            }
            bar.set_position(next.range);
            progress.position = next;
            if rows > 0 || progress.position.range == RANGES {
                checkpoint.save(&table.table, progress.clone())?;
            }
        }
    }
    if progress.undated > 0 {
        display::warn(format_args!(
            "{table}: {} with only a key, whose write time and TTL CQL cannot read, took the present time and the \
             table's default TTL",
            count(progress.undated, "row")
        ));
    }
    if !args.no_verify {
        let extra = copy.count_rows(target)?.saturating_sub(progress.compared);
        if extra > 0 {
            display::warn(format_args!("{table}: the copy has {} more than Cassandra", count(extra, "row")));
        }
    }
    Ok(progress)
}
