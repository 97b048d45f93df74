//! Charts in the shell, as they come through a pipe: with no colour, and of the size that the variables give.

use crate::{Bench, Ran};

const START_MILLIS: i64 = 1_767_225_600_000;

/// Loads `t (host, ts, n, v)`. Each row is a host, its minute of the year 2026, and its `v` as CSV has it. The
/// column `n` is the minute too.
fn with_rows<V: ToString>(rows: impl IntoIterator<Item = (impl ToString, i64, V)>) -> Bench {
    let bench = Bench::new();
    bench.cql("CREATE TABLE t (host text, ts timestamp, n int, v double, PRIMARY KEY (host, ts))");
    let line = |(host, minute, value): (String, i64, V)| {
        let time = jiff::Timestamp::from_millisecond(START_MILLIS + minute * 60_000).unwrap();
        format!("\"{host}\",{time},{minute},{}\n", value.to_string())
    };
    let lines: String = rows.into_iter().map(|row| line((row.0.to_string(), row.1, row.2))).collect();
    bench.pipe(lines, &["import", "ks.t", "-", "--columns", "host,ts,n,v"]).ok();
    bench
}

#[track_caller]
fn draw(bench: &Bench, width: usize, script: &str) -> Ran {
    let mut shell = bench.command(&["shell", "-k", "ks", "--format", "chart"]);
    Ran::of(shell.env("COLUMNS", width.to_string()).env("LINES", "20"), script.as_bytes()).ok()
}

/// The rows of the panels, without the y axis.
fn plot(chart: &str) -> Vec<Vec<char>> {
    chart.lines().filter_map(|line| Some(line.split_once(['┤', '│'])?.1.chars().collect())).collect()
}

/// The first character that is drawn in each column of the plot.
fn outline(chart: &str) -> String {
    let rows = plot(chart);
    let first = |x| rows.iter().filter_map(|row| row.get(x).copied()).find(|c| *c != ' ').unwrap_or(' ');
    (0..rows.iter().map(Vec::len).max().unwrap()).map(first).collect()
}

#[test]
fn time_runs_to_the_right_whatever_the_order_of_the_rows() {
    let bench = with_rows((0..=30).map(|minute| ("a", minute, minute * 2)));
    let expected = " v  min 0, max 60, last 60
 60 ┤                                          ⢀⡠⠔
    │                                      ⣀⠤⠒⠉⠁
    │                                 ⢀⡠⠔⠊⠉
    │                             ⣀⠤⠒⠉⠁
    │                        ⢀⡠⠔⠊⠉
 30 ┤                    ⢀⡠⠔⠊⠁
    │                ⣀⠤⠒⠉⠁
    │           ⢀⡠⠔⠊⠉
    │       ⣀⠤⠒⠉⠁
    │  ⢀⡠⠔⠊⠉
  0 ┤⠒⠉⠁
    └┬──────────────┬─────────────┬──────────────┬
     Jan 1        00:10         00:20        00:30
 ts from 2026-01-01 00:00:00.000Z to 2026-01-01
 00:30:00.000Z

(31 rows)
";
    for order in ["ASC", "DESC"] {
        assert_eq!(draw(&bench, 50, &format!("SELECT ts, v FROM t ORDER BY ts {order}")).out, expected);
    }
    let script = "FORMAT CHART\nSELECT v, ts FROM t";
    bench.pipe(script, &["shell", "-k", "ks", "--timezone", "+05:30"]).ok().prints("05:40").prints(" 60 ┤");
}

#[test]
fn a_line_breaks_where_a_bucket_or_its_value_is_missing() {
    let value = |minute| match minute {
        4 => "",
        8 => "NaN",
        10 => "Infinity",
        _ => "5",
    };
    let bench = with_rows((0..=20).filter(|minute| *minute != 15).map(|minute| ("a", minute, value(minute))));
    let chart = draw(&bench, 80, "SELECT ts, v FROM t").prints("max 5, last 5, 2 NaN or infinite").out;
    let outline = outline(&chart);
    let pieces: Vec<_> = outline.split_whitespace().collect();
    assert_eq!((pieces.len(), pieces[2]), (5, "•"), "{chart}");
}

#[test]
fn one_spike_shows_among_thousands_of_buckets() {
    let bench = with_rows((0..12_000).map(|minute| ("a", minute, if minute == 9000 { 600 } else { 1 })));
    let chart = draw(&bench, 46, "SELECT ts, v FROM t").prints(" 600 ┤").prints("(12,000 rows)").out;
    let top = &plot(&chart)[0];
    assert_eq!((top.len(), top.iter().filter(|c| **c != ' ').count()), (30, 1), "{chart}");
}

#[test]
fn each_number_column_has_a_scale_which_its_series_share() {
    let rows = (0..10).flat_map(|minute| [("small", minute, minute), ("large", minute, minute * 100_000)]);
    let bench = with_rows(rows);
    let chart = draw(&bench, 80, "SELECT ts, host, n, v FROM t").out;
    let titles: Vec<_> = chart.lines().filter_map(|line| Some(line.split_once("  min")?.0)).collect();
    assert_eq!(titles, [" n: large", " n: small", " v: large", " v: small"], "{chart}");
    assert_eq!((chart.matches(" 10 ┤").count(), chart.matches(" 1M ┤").count()), (2, 2), "{chart}");
}

#[test]
fn an_integer_is_a_key_if_it_tells_rows_apart() {
    let bench = Bench::new();
    bench.cql("CREATE TABLE t (status int, day date, hits int, PRIMARY KEY (status, day))");
    for (status, day, hits) in [(200, 1, 70), (200, 2, 80), (500, 1, 3), (500, 2, 4)] {
        bench.cql(&format!("INSERT INTO t (status, day, hits) VALUES ({status}, '1969-12-0{day}', {hits})"));
    }
    let ran = draw(&bench, 80, "SELECT day, status, hits FROM t");
    ran.prints("hits: 200  min 70").prints("hits: 500  min 3").prints("Dec 2\n");
    draw(&bench, 80, "SELECT status, max(hits) FROM t GROUP BY status").prints(" 500 ").prints(" 4 ███▌\n");
}

#[test]
fn only_the_highest_of_many_series_are_drawn() {
    let bench = with_rows((0..40).map(|row| (format!("h{:02}", row / 2), row % 2, row)));
    let chart = draw(&bench, 80, "SELECT ts, host, v FROM t").prints("Not drawn: 8 more series").out;
    assert!(chart.starts_with(" v: h08 ") && chart.contains("v: h19 "), "{chart}");
}

#[test]
fn labels_and_numbers_are_bars_from_zero() {
    let rows = [("/cart", "30"), ("/", "2.5"), ("/tiny", "0.001"), ("/zero", "0"), ("/refund", "-10")];
    let bench = with_rows(rows.into_iter().chain([("/none", "")]).map(|(path, value)| (path, 0, value)));
    let expected = " host        v
 /cart      30      ███████████████
 /         2.5      █▎
 /tiny   0.001      ▏
 /zero       0
 /refund   -10 █████
 /none    null

(6 rows)
";
    assert_eq!(draw(&bench, 36, "SELECT host, v FROM t ORDER BY v DESC LIMIT 9").out, expected);
    draw(&bench, 36, "SELECT ts, v FROM t WHERE host = '/'").prints(" 2.5 ████");
}

#[test]
fn any_values_fit_any_window_and_no_control_code_gets_through() {
    let values = [
        ["-1.7976931348623157e308", "1.7976931348623157e308"],
        ["1.7976931348623157e308", "1.7e308"],
        ["5e-324", "1e-323"],
        ["-5e-324", "0"],
        ["0", "0"],
        ["-7", "-7"],
        ["1000000000000000000", "1000000000000000512"],
        ["1000000.1", "1000000.3"],
        ["-0.00002", "-0.00003"],
        ["-9999999999", "NaN"],
    ];
    let host = |index: usize| format!("{index}\u{1b}[2J\u{202e}\n{}", "日本語".repeat(index * 2));
    let rows =
        (0..values.len()).flat_map(|index| [0, 1].map(|at| (host(index), at as i64, values[index][at])));
    let bench = with_rows(rows);
    let conditions = (0..values.len()).map(|index| format!("WHERE host = '{}'", host(index)));
    let queries = |condition: String| {
        ["ts, host", "host"]
            .map(|keys| format!("SELECT {keys}, v AS \"v\u{7}\" FROM t {condition};"))
            .concat()
    };
    let script: String = conditions.chain([String::new()]).map(queries).collect();
    for width in [20, 21, 33, 200] {
        let ran = draw(&bench, width, &script).prints("v\\u{7}").prints("0\\u{1b}[2J");
        assert_eq!((ran.err.as_str(), ran.out.matches('└').count()), ("", values.len() + 1));
        for line in ran.out.lines() {
            let wide = line.matches(['日', '本', '語']).count();
            assert!(line.chars().count() + wide <= width, "{line:?} is wider than {width}");
            assert!(!line.contains(|c: char| c.is_control() || c == '\u{202e}'), "{line:?}");
        }
    }
}

#[test]
fn rows_with_no_place_in_time_are_counted() {
    let bench = Bench::new();
    bench.cql("CREATE TABLE t (k int PRIMARY KEY, at timestamp, v int)");
    for (k, at) in ["null", "9000000000000000000", "'0001-01-01'", "'9000-01-01'"].iter().enumerate() {
        bench.cql(&format!("INSERT INTO t (k, at, v) VALUES ({k}, {at}, {k})"));
    }
    draw(&bench, 80, "SELECT at, v FROM t").prints(" 5000").prints("Not drawn: 2 rows whose time is null");
}

#[test]
fn a_result_that_cannot_be_drawn_says_why_and_shows_its_rows() {
    let bench = with_rows((0..6000).map(|minute| ("a", minute, "")));
    for (query, reason) in [
        ("SELECT host, ts FROM t", "no column is a number"),
        ("SELECT n FROM t", "the numbers have no time or label"),
        ("SELECT ts, v FROM t", "every number is null"),
    ] {
        let ran = draw(&bench, 80, query).says(&format!("note: no chart, since {reason}"));
        assert_eq!(ran.err.lines().count(), 1);
        let rows = |table: &str| table.lines().filter(|line| line.starts_with(' ')).count();
        assert_eq!(rows(&ran.prints("(6,000 rows)").out), 6001);
    }
    assert_eq!(draw(&bench, 80, "SELECT ts, v FROM t WHERE host = 'b'").prints("(0 rows)").err, "");
    draw(&bench, 80, "DESCRIBE t").prints("CREATE TABLE ks.t (");
}

#[test]
fn a_result_that_is_too_long_to_gather_goes_on_as_a_table() {
    let bench = with_rows((0..110_000).map(|minute| ("a", minute, 1)));
    let ran =
        draw(&bench, 80, "SELECT ts, v FROM t").says("more than 100,000 rows; group them by time_bucket");
    assert_eq!(ran.out.matches("Z | 1.0\n").count(), 110_000);
}
