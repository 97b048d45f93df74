//! Shows results and messages: colours, tables, charts, CSV and JSON, and traces.
//!
//! A stored value or a name can contain escape sequences, which a terminal would obey. So text from a user, a
//! file or the server goes through `escape` first, and colour is added afterwards. Only CSV and JSON that go
//! to a pipe or a file are left exact.

mod chart;
mod screen;
mod style;
mod table;
pub mod trace;

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write;

use lastn::unstable::ingest;
use lastn::unstable::types::DataType;

pub use chart::Chart;
pub use lastn::unstable::ingest::{RecordFormat, RecordWriter, nearest};
pub use screen::Screen;
pub use style::{Style, takes_colour};
pub use table::{Table, TextColumn, text_columns, text_rows};

/// Spells out control characters and bidirectional overrides, as in `\u{1b}`, so that the text cannot move
/// the cursor, change colours or reorder what follows it.
pub fn escape(text: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// As `escape`, but line breaks are kept.
pub fn escape_lines(text: &str) -> String {
    text.lines().map(escape).collect::<Vec<_>>().join("\n")
}

/// Escapes a message and writes it to standard error, where everything but results goes.
pub fn say(message: impl Display) {
    // With standard error gone there is nobody left to tell.
    let _ = writeln!(std::io::stderr(), "{}", escape_lines(&message.to_string()));
}

/// As `say`, after a coloured label such as `error:`.
pub fn say_labelled(label: &str, style: Style, message: impl Display) {
    let mut stderr = std::io::stderr();
    let label = style.paint(label, style::takes_colour(&stderr));
    let _ = write!(stderr, "{label} ");
    say(message);
}

pub fn note(message: impl Display) {
    say_labelled("note:", Style::Dim, message);
}

pub fn warn(message: impl Display) {
    say_labelled("warning:", Style::Warning, message);
}

/// A number with its noun, as in `1 row` or `1,024 rows`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// Formats milliseconds since 1970, as in `2026-01-31T18:30:00Z`.
pub fn utc(millis: i64) -> String {
    let mut text = String::new();
    ingest::write_text(&DataType::Timestamp, &millis.to_be_bytes(), &mut text);
    text
}

/// The ending `; did you mean x?` for a message. It is empty if no candidate is near.
pub fn suggestion<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, candidates).map(|near| format!("; did you mean {near}?")).unwrap_or_default()
}

/// A bar on standard error, drawn only on a terminal. With no `length` it is a spinner.
pub fn progress(length: Option<u64>) -> indicatif::ProgressBar {
    let template =
        if length.is_some() { "{bar:30.green} {percent:>3}% {msg}, {eta} left" } else { "{spinner} {msg}" };
    let style = indicatif::ProgressStyle::with_template(template).expect("the template is sound");
    let bar = length.map_or_else(indicatif::ProgressBar::new_spinner, indicatif::ProgressBar::new);
    bar.with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}
