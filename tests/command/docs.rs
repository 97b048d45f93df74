//! Runs the commands that the README and the tutorial show, and the examples of summaries.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::common::{self, Served};
use crate::{Bench, Ran};

/// Each fenced block's language and text.
fn blocks(page: &str) -> Vec<(String, String)> {
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    fenced.map(|(language, text)| (language.into(), text.into())).collect()
}

/// A command goes on over lines that are indented.
fn commands(block: &str) -> Vec<String> {
    let marked = block.replace("\n ", "\0 ");
    marked
        .lines()
        .map(|command| command.replace('\0', "\n").replace("cargo run --release --", "lastn"))
        .collect()
}

/// Runs a page from top to bottom. `lastn serve` listens on a free port, and each `text` block must be
/// what came before it printed, with `…` for anything. Gives how many commands ran.
fn follow(page: &str, python: Option<&str>) -> usize {
    let directory = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tools"),
        directory.path().join("tools"),
    )
    .unwrap();
    let bin = Path::new(env!("CARGO_BIN_EXE_lastn")).parent().unwrap();
    let in_directory = |script: &str, server: Option<&Served>| {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(&directory).env_clear().env("TZ", "UTC");
        command.env("PATH", format!("{}:{}", bin.display(), env::var("PATH").unwrap()));
        // Port 0 is no server's, so a page that forgets to start one reaches nobody else's.
        command
            .env("LASTN_CONNECT", server.map_or("127.0.0.1:0".into(), |server| server.address.to_string()));
        command.env("LASTN_LISTEN", "127.0.0.1:0");
        command
    };
    let (mut server, mut printed, mut count) = (None, None, 0);
    for (language, text) in blocks(page) {
        let mut run = |script: &str, input: &str, server: Option<&Served>| {
            let ran = Ran::of(&mut in_directory(script, server), input.as_bytes()).ok();
            count += 1;
            Some(ran.out + &ran.err)
        };
        match (&*language, python) {
            ("sh", _) => {
                printed = None;
                for command in commands(&text).iter().filter(|command| command.starts_with("lastn ")) {
                    if command.starts_with("lastn serve") {
                        let command = command.split(['&', '#']).next().unwrap();
                        server = Some(Served::spawn(&mut in_directory(
                            &format!("exec {command} 2>/dev/null"),
                            None,
                        )));
                    } else {
                        printed = run(command, "", server.as_ref());
                    }
                }
            }
            ("sql", _) if page != "README.md" => printed = run("lastn shell -k nyc", &text, server.as_ref()),
            ("python", Some(python)) => {
                let port = server.as_ref().unwrap().address.port().to_string();
                assert!(text.contains("port=9042"));
                printed = run(python, &text.replace("9042", &port), None);
            }
            ("text", _) if let Some(printed) = printed.take() => {
                for piece in text.lines().flat_map(|line| line.split('…')) {
                    assert!(
                        printed.contains(piece.trim()),
                        "{page} shows {piece:?}, but it printed:\n{printed}"
                    );
                }
            }
            _ => printed = None,
        }
    }
    count
}

#[test]
fn the_readme_works() {
    assert!(follow("README.md", None) >= 1);
}

#[test]
fn the_tutorial_works() {
    assert!(follow("docs/tutorial.md", None) >= 8);
}

#[test]
#[ignore = "needs python3 with cassandra-driver"]
fn the_tutorial_works_with_its_python_client() {
    assert!(follow("docs/tutorial.md", Some("python3")) >= 9);
}

/// The page's first block creates the table that the others read.
#[test]
fn the_examples_of_summaries_find_rows() {
    let bench = Bench::new();
    let blocks = blocks("docs/summaries.md").into_iter().filter(|(language, _)| language == "sql");
    let script: String = blocks.map(|(_, text)| text).collect();
    let mut statements = script.split_terminator(";\n");
    bench.cql(statements.next().unwrap());
    let insert = |n: u32| {
        format!(
            "INSERT INTO logs (host, ts, path, client, status, ms, message) VALUES ('web1', \
             currentTimestamp() - {n}m, '/cart', '10.0.0.{n}', {}, {n}.5, 'a timeout');",
            [200, 503][n as usize % 2]
        )
    };
    bench.cql(&(1..=20).map(insert).collect::<String>());
    let mut queries = 0;
    for statement in statements {
        let answer = bench.cql(statement);
        if statement.trim_start().starts_with("SELECT") {
            assert!(answer.lines().count() > 1, "{statement} found no rows");
            queries += 1;
        }
    }
    assert!(queries >= 9);
}

#[test]
fn the_demo_reads_little_and_leaves_nothing_behind() {
    let bench = Bench::new();
    fs::create_dir(bench.path("tmp")).unwrap();
    let mut demo = common::lastn();
    let ran = Ran::of(demo.arg("demo").current_dir(&bench.directory).env("TMPDIR", bench.path("tmp")), b"");
    let ran = ran.ok().prints("Loaded 113,300 rows").prints("53 SSTables").prints("|   502 |");
    let strips: Vec<_> = ran.out.lines().filter(|line| line.starts_with(" oldest ")).collect();
    let read: Vec<_> = strips.iter().map(|strip| strip.matches('█').count()).collect();
    assert_eq!(read, [1, 1, 2, 1, 1, 3, 3, 3, 1, 1, 5, 27, 53], "{}", ran.out);
    let ran = ran.prints("p90_delay  min 19.3, max 129").prints("cancelled: UA").prints(" 150 ┤");
    assert!(ran.out.contains("dest late\n") && ran.out.contains("████████\n"), "{}", ran.out);
    assert_eq!(fs::read_dir(bench.path("tmp")).unwrap().count(), 0);
}
