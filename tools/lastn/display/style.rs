//! The colours of the command's output, named by what they mark.

use std::fmt::Display;

use anstream::stream::RawStream;
use anstream::{AutoStream, ColorChoice};
use anstyle::AnsiColor;

pub const SERIES_COLOURS: [AnsiColor; 6] = [
    AnsiColor::Cyan,
    AnsiColor::Yellow,
    AnsiColor::Magenta,
    AnsiColor::Green,
    AnsiColor::Red,
    AnsiColor::BrightBlue,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Plain,
    Bold,
    Dim,
    Error,
    Good,
    Warning,
    Keyword,
    Number,
    /// A line or a set of bars in a chart, by its number.
    Series(usize),
}

impl Style {
    /// Returns the text in this style, or as it is if `colour` is off. It does not escape the text.
    pub fn paint(self, text: impl Display, colour: bool) -> String {
        let style = match self {
            _ if !colour => return text.to_string(),
            Self::Plain => return text.to_string(),
            Self::Bold => anstyle::Style::new().bold(),
            Self::Dim => anstyle::Style::new().dimmed(),
            Self::Error => AnsiColor::Red.on_default().bold(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Keyword => AnsiColor::Cyan.on_default(),
            Self::Number => AnsiColor::Magenta.on_default(),
            Self::Series(number) => SERIES_COLOURS[number % SERIES_COLOURS.len()].on_default(),
        };
        format!("{style}{text}{style:#}")
    }
}

/// Whether the stream is a terminal, and variables such as `NO_COLOR` and `TERM` allow colour on it.
///
/// `anstream` only makes this choice, and no output goes through it. It strips escape sequences from what goes
/// to a pipe, and would thereby change exported values that contain one.
pub fn takes_colour(stream: &impl RawStream) -> bool {
    stream.is_terminal() && AutoStream::choice(stream) != ColorChoice::Never
}
