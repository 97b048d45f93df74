//! `lastn demo` loads real rows into a temporary store, and shows how much of it each kind of query reads.

mod serve;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Instant;

use jiff::tz::TimeZone;
use lastn::Result;
use lastn::unstable::client::Parameters;
use lastn::unstable::error;

use crate::catalog::TableName;
use crate::connect::{Client, ConnectionArgs};
use crate::display::{Chart, Screen, Style, Table, count, text_columns, text_rows};
use crate::{import, shell};

const FLIGHTS: &[u8] = include_bytes!("flights.csv.gz");

const KEYSPACE: &str =
    "CREATE KEYSPACE demo WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}";
const TABLE: &str = "CREATE TABLE flights (
  dest text, departs timestamp, carrier text, flight int,
  origin text, plane text, delay int,
  PRIMARY KEY (dest, departs, carrier, flight)
) WITH CLUSTERING ORDER BY (departs DESC, carrier ASC, flight ASC)
  AND compaction = {'class': 'TimeWindowCompactionStrategy',
    'compaction_window_unit': 'DAYS', 'compaction_window_size': 7};";
const INDEX: &str = "CREATE INDEX ON flights (plane);";

/// A question, and the query that answers it.
const TOUR: [(&str, &str); 10] = [
    ("The latest flights to Boston", "SELECT * FROM flights WHERE dest = 'BOS' LIMIT 3;"),
    (
        "The first ones, at the same cost",
        "SELECT * FROM flights WHERE dest = 'BOS' ORDER BY departs ASC LIMIT 3;",
    ),
    (
        "The latest to Nantucket, where flights stop in the autumn",
        "SELECT * FROM flights WHERE dest = 'ACK' LIMIT 3;",
    ),
    ("The latest to anywhere, across all partitions", "SELECT * FROM flights ORDER BY departs DESC LIMIT 3;"),
    (
        "The latest to any of three airports, as of the Fourth of July",
        "SELECT * FROM flights WHERE dest IN ('SFO', 'OAK', 'SJC')\n  AND departs < '2013-07-04' ORDER BY departs DESC LIMIT 3;",
    ),
    (
        "The latest that left over seven hours late, with no time range to guess",
        "SELECT * FROM flights WHERE delay > 420\n  ORDER BY departs DESC LIMIT 3 ALLOW FILTERING;",
    ),
    (
        "The latest of one rarely seen plane, through the index",
        "SELECT * FROM flights WHERE plane = 'N658UA' ORDER BY departs DESC LIMIT 3;",
    ),
    ("The worst delays of the year", "SELECT * FROM flights ORDER BY delay DESC LIMIT 3;"),
    ("A page far from the first", "SELECT * FROM flights WHERE dest = 'BOS' LIMIT 3 OFFSET 3000;"),
    (
        "A rolling average over the latest thousand",
        "SELECT avg(delay), max(delay), count(*)\n  FROM (SELECT delay FROM flights ORDER BY departs DESC LIMIT 1000);",
    ),
];

/// The questions of a dashboard, whose answers are drawn as charts.
const DASHBOARD: [(&str, &str); 3] = [
    (
        "Delays on each of the latest thirty days, which reads only those days",
        "SELECT time_bucket(1d, departs, 'America/New_York') AS day,\n    percentile(delay, 0.9) AS p90_delay\n  FROM flights GROUP BY day ORDER BY day DESC LIMIT 30;",
    ),
    (
        "Cancelled flights by airline and week, in the first half of the year",
        "SELECT time_bucket(1w, departs) AS week, carrier,\n    count(*) FILTER (WHERE delay IS NULL) AS cancelled\n  FROM flights WHERE departs < '2013-07-01' GROUP BY week, carrier;",
    ),
    (
        "The airports with the most flights that left over an hour late",
        "SELECT dest, count(*) AS late FROM flights WHERE delay > 60\n  GROUP BY dest HAVING late > 100 ORDER BY late DESC LIMIT 5;",
    ),
];

#[derive(clap::Args)]
pub struct Args {
    /// Keep the store in this directory, to explore it afterwards
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Instead of the tour, serve the flights and a live feed, with the console, until Ctrl-C
    #[arg(long)]
    serve: bool,
    /// The address for drivers
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9042", requires = "serve")]
    listen: SocketAddr,
    /// The address of the console
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9043", requires = "serve")]
    http_listen: SocketAddr,
}

pub fn run(args: Args) -> Result<()> {
    let scratch = tempfile::tempdir().map_err(|cause| error::io("write to", &std::env::temp_dir(), cause))?;
    let directory = args.data_dir.clone().unwrap_or_else(|| scratch.path().into());
    let config = args.serve.then(|| serve::config(args.listen, args.http_listen)).transpose()?;
    let connection = ConnectionArgs {
        data_dir: Some(directory.clone()),
        timezone: Some(TimeZone::UTC),
        ..ConnectionArgs::default()
    };
    let (mut client, mut screen) = (connection.open_or_create()?, Screen::new());
    load(&mut client, &mut screen)?;
    if let Some(config) = config {
        drop(client);
        return serve::run(&directory, config, &mut screen);
    }
    screen.line("Under each answer is a strip with a mark for each SSTable, from its trace.")?;
    for (number, (question, query)) in (1..).zip(TOUR.into_iter().chain(DASHBOARD)) {
        screen.line(format_args!("\n{}", screen.paint(Style::Bold, format_args!("{number}. {question}"))))?;
        show(query, number > TOUR.len(), &mut client, &mut screen)?;
    }
    let advice = match args.data_dir {
        Some(path) => {
            format!("Ask your own questions: lastn shell --data-dir {} -k demo --trace", path.display())
        }
        None => "To keep this store and ask your own questions: lastn demo --data-dir DIR".into(),
    };
    screen.line(format_args!("\n{advice}\nTo see it in a browser, with live data: lastn demo --serve"))?;
    screen.flush()
}

fn load(client: &mut Client, screen: &mut Screen) -> Result<()> {
    screen.line(screen.paint(Style::Bold, "Every JetBlue and United flight from New York in 2013"))?;
    screen.line(
        screen
            .paint(Style::Dim, "From nycflights13 (CC0), after the US Bureau of Transportation Statistics\n"),
    )?;
    [KEYSPACE, "USE demo", TABLE, INDEX].iter().try_for_each(|statement| client.run(statement).map(drop))?;
    [TABLE, INDEX].iter().try_for_each(|statement| screen.line(screen.paint(Style::Keyword, statement)))?;
    screen.flush()?;

    let started = Instant::now();
    let table = TableName { keyspace: "demo".into(), table: "flights".into() };
    let options = import::Options { write_time_from: Some("departs".into()), ..Default::default() };
    let rows = count(import::import_bytes(client, &table, FLIGHTS, &options)?.written, "row");
    client.run("COMPACT flights")?;
    let sizes = client
        .select(&format!("SELECT bytes FROM system_views.catalog WHERE {}", table.condition()), |row| {
            row.integer(0).unwrap_or(0).unsigned_abs()
        })?;
    let (files, bytes) = (count(sizes.len() as u64, "SSTable"), indicatif::HumanBytes(sizes.iter().sum()));
    let seconds = started.elapsed().as_secs_f64();
    screen.line(format_args!("\nLoaded {rows} in {seconds:.1} s: {files} by week, {bytes} in all."))
}

fn show(query: &str, as_chart: bool, client: &mut Client, screen: &mut Screen) -> Result<()> {
    screen.line(format_args!("{}\n", screen.paint(Style::Keyword, query)))?;
    let reply = client.query(query, Parameters { tracing: true, ..Parameters::default() })?;
    let (Some(page), Some(trace_id)) = (reply.page(), reply.trace_id) else {
        return Err(error::protocol("the server sent no rows or no trace"));
    };
    if as_chart {
        let mut chart = Chart::new(&page.columns.specs, &client.zone);
        reply.rows().for_each(|values| chart.add_row(&values));
        chart.lines(screen).map_err(error::invalid)?.iter().try_for_each(|line| screen.line(line))?;
    } else {
        Table::new(text_columns(&page.columns.specs), false)
            .draw(&text_rows(&reply, &client.zone), screen)?;
    }
    let trace = shell::fetch_trace(client, trace_id)?;
    screen.line("")?;
    trace.strip(screen).iter().try_for_each(|line| screen.line(line))?;
    let counted = |name, noun| count(trace.counter(name).unwrap_or(0), noun);
    let cost = format!(
        "{} and {} looked at, {} µs",
        counted("blocks_read", "block"),
        counted("rows_scanned", "row"),
        trace.duration_micros
    );
    screen.line(format_args!("          {}", screen.paint(Style::Dim, cost)))?;
    screen.flush()
}
