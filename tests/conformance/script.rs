//! The script files.
//!
//! ```text
//! # A comment.
//! @page 2                      directives, for the next statement
//! SELECT v FROM t              a statement starts in the first column,
//!   WHERE p = ?                and goes on in indented lines
//! > v int                      Cassandra's answer; no line at all means that it was done
//! > 7
//! < error 0x2200 invalid       lastn's answer, after `@addition` or `@differs`
//! ```
//!
//! | directive | meaning |
//! |---|---|
//! | `@bind A; B` | prepares the statement, and runs it with these values: JSON, `unset` or `bytes 0x…` |
//! | `@page N` | reads in pages of N rows |
//! | `@shape` | compares the columns and the number of rows, as the values vary |
//! | `@after N` | lets N seconds pass first |
//! | `@addition` | lastn answers what Cassandra refuses, because the statement uses one of its additions |
//! | `@differs WORDS` | lastn answers differently, for the reason under these words in docs/differences.md |
//!
//! A script runs in a new keyspace that has the name of its file.

use std::fmt::{self, Display};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::peer::Question;

pub struct Script {
    pub path: PathBuf,
    pub keyspace: String,
    pub steps: Vec<Step>,
}

#[derive(Default)]
pub struct Step {
    pub line: usize,
    /// The comments, directives and statement, as written.
    source: Vec<String>,
    pub question: Question,
    pub delay: Duration,
    pub recorded: Vec<String>,
    pub difference: Option<Difference>,
}

pub struct Difference {
    /// `None` for an addition.
    pub documented_as: Option<String>,
    pub answer: Vec<String>,
}

/// Every script, or those named in `SCRIPTS`, which is a list with commas.
pub fn load() -> Vec<Script> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance/scripts");
    let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let mut scripts: Vec<_> = paths.into_iter().map(Script::read).collect();
    if let Ok(names) = std::env::var("SCRIPTS") {
        scripts.retain(|script| names.split(',').any(|name| name == script.keyspace));
        assert!(!scripts.is_empty(), "no script is called {names}");
    }
    scripts
}

impl Script {
    fn read(path: PathBuf) -> Self {
        let mut steps: Vec<Step> = Vec::new();
        let mut next = Step::default();
        for (line, number) in fs::read_to_string(&path).unwrap().lines().zip(1..) {
            let rest = line.get(2..).unwrap_or_default();
            match (line.chars().next(), steps.last_mut()) {
                (Some('>'), Some(last)) => last.recorded.push(rest.into()),
                (Some('<'), Some(Step { difference: Some(difference), .. })) => {
                    difference.answer.push(rest.into())
                }
                (Some(' '), Some(last)) => {
                    last.question.text.extend(["\n", line]);
                    last.source.push(line.into());
                }
                (None | Some('#'), _) => next.source.push(line.into()),
                (Some('@'), _) => next.direct(line),
                _ => {
                    next.source.push(line.into());
                    (next.line, next.question.text) = (number, line.into());
                    steps.push(std::mem::take(&mut next));
                }
            }
        }
        Self { keyspace: path.file_stem().unwrap().to_str().unwrap().into(), path, steps }
    }
}

impl Step {
    fn direct(&mut self, line: &str) {
        self.source.push(line.into());
        match line.split_once(' ').unwrap_or((line, "")) {
            ("@bind", values) => {
                self.question.values = values.split("; ").map(String::from).collect();
                self.question.with_routing = true;
            }
            ("@page", rows) => self.question.page_size = Some(rows.parse().unwrap()),
            ("@shape", "") => self.question.shape_only = true,
            ("@after", seconds) => self.delay = Duration::from_secs(seconds.parse().unwrap()),
            ("@addition", "") => {
                self.difference = Some(Difference { documented_as: None, answer: Vec::new() })
            }
            ("@differs", words) => {
                self.difference = Some(Difference { documented_as: Some(words.into()), answer: Vec::new() })
            }
            _ => panic!("unknown directive: {line}"),
        }
    }
}

impl Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for step in &self.steps {
            step.source.iter().try_for_each(|line| writeln!(f, "{line}"))?;
            f.write_str(&marked('>', &step.recorded))?;
            step.difference
                .iter()
                .try_for_each(|difference| f.write_str(&marked('<', &difference.answer)))?;
        }
        Ok(())
    }
}

/// The lines of an answer, as a script has them.
pub fn marked(mark: char, lines: &[String]) -> String {
    lines.iter().map(|line| format!("{}\n", format!("{mark} {line}").trim_end())).collect()
}
