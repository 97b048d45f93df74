//! What the user sees: colours, tables, CSV and JSON, and traces.

mod records;
mod screen;
mod table;
pub mod trace;

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write;

use lastn::unstable::ingest;
use lastn::unstable::types::DataType;

pub use records::{RecordFormat, RecordWriter};
pub use screen::{Screen, Style};
pub use table::{Table, TextColumn};

/// Text that cannot move the cursor, change colours or reorder what follows it.
pub fn escape(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// As `escape`, for text that has lines.
pub fn escape_lines(text: &str) -> String {
    text.lines().map(escape).collect::<Vec<_>>().join("\n")
}

/// A line for standard error, where everything but results goes.
pub fn say(message: impl Display) {
    // With standard error gone there is nobody left to tell.
    let _ = writeln!(std::io::stderr(), "{}", escape_lines(&message.to_string()));
}

pub fn tell(label: &str, style: Style, message: impl Display) {
    let _ = write!(std::io::stderr(), "{} ", style.paint(label, screen::takes_colour(&std::io::stderr())));
    say(message);
}

pub fn note(message: impl Display) {
    tell("note:", Style::Dim, message);
}

pub fn warn(message: impl Display) {
    tell("warning:", Style::Warning, message);
}

/// `1 row`, `1,024 rows`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// `2026-01-31T18:30:00Z`.
pub fn utc(millis: i64) -> String {
    let mut text = String::new();
    ingest::write_text(&DataType::Timestamp, &millis.to_be_bytes(), &mut text);
    text
}

/// `; did you mean x?`, or nothing.
pub fn suggestion<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, candidates).map(|near| format!("; did you mean {near}?")).unwrap_or_default()
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |candidate: &str| strsim::osa_distance(&word.to_lowercase(), &candidate.to_lowercase());
    let near = candidates.into_iter().map(|candidate| (distance(candidate), candidate));
    near.filter(|&(distance, _)| distance <= (word.len() + 1) / 3).min().map(|(_, candidate)| candidate)
}

/// A bar on standard error, drawn only on a terminal. With no `length` it is a spinner.
pub fn progress(length: Option<u64>) -> indicatif::ProgressBar {
    let template =
        if length.is_some() { "{bar:30.green} {percent:>3}% {msg}, {eta} left" } else { "{spinner} {msg}" };
    let style = indicatif::ProgressStyle::with_template(template).expect("the template is sound");
    let bar = length.map_or_else(indicatif::ProgressBar::new_spinner, indicatif::ProgressBar::new);
    bar.with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}
