//! Buffered standard output. On a terminal it also has colour, a size, and a pager that pauses after each
//! screenful.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use lastn::unstable::error;
use lastn::{Error, ErrorKind, Result};
use rustix::termios::{self, OptionalActions};

use super::style::{Style, takes_colour};

// `anstyle` has codes for the look of text only, and none that move the cursor or erase.
const ERASE_LINE: &str = "\r\x1b[K";
const ERASE_SCREEN: &str = "\x1b[H\x1b[2J";

const CTRL_C: u8 = 0x03;
const CTRL_D: u8 = 0x04;

pub struct Screen {
    out: BufWriter<Stdout>,
    pub is_terminal: bool,
    pub colour: bool,
    /// How many lines may be written before the next pause. It is `None` while the pager is off.
    lines_left: Option<usize>,
}

impl Screen {
    pub fn new() -> Self {
        let out = io::stdout();
        Self {
            is_terminal: out.is_terminal(),
            colour: takes_colour(&out),
            out: BufWriter::new(out),
            lines_left: None,
        }
    }

    /// The terminal's width and height in characters, or `None` if the output is not a terminal.
    pub fn size(&self) -> Option<(usize, usize)> {
        let size = termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0)?;
        Some((usize::from(size.ws_col).max(20), usize::from(size.ws_row).max(5)))
    }

    /// The width and height that a chart may fill. In a pipe they come from `COLUMNS` and `LINES`, which `watch`
    /// sets, or are those of a classic terminal.
    pub fn drawing_size(&self) -> (usize, usize) {
        let variable = |name, default: usize| {
            std::env::var(name).ok().and_then(|text| text.parse().ok()).unwrap_or(default).clamp(20, 1000)
        };
        self.size().unwrap_or_else(|| (variable("COLUMNS", 80), variable("LINES", 24)))
    }

    pub fn paint(&self, style: Style, text: impl Display) -> String {
        style.paint(text, self.colour)
    }

    /// Turns the pager on or off, and starts counting a new screenful.
    pub fn set_pauses(&mut self, pauses: bool) {
        self.lines_left = self.size().filter(|_| pauses).map(|(_, rows)| rows - 1);
    }

    /// Writes a line as it is, so the caller must have escaped any text from outside. Fails with
    /// `output_closed` if the user quits the pager or the pipe is closed.
    pub fn line(&mut self, text: impl Display) -> Result<()> {
        if self.lines_left == Some(0) {
            self.pause()?;
        }
        self.lines_left = self.lines_left.map(|left| left - 1);
        writeln!(self.out, "{text}").map_err(write_failed)
    }

    /// Writes a line that is meant for people. It is escaped even in a pipe, which may well end at a
    /// terminal.
    pub fn text_line(&mut self, text: &str) -> Result<()> {
        self.line(super::escape(text))
    }

    /// Writes a line of CSV or JSON. It is escaped on a terminal, and exact in a pipe.
    pub fn data_line(&mut self, text: &str) -> Result<()> {
        if self.is_terminal { self.line(super::escape(text)) } else { self.line(text) }
    }

    /// Clears a terminal, and writes nothing to a pipe.
    pub fn clear(&mut self) -> Result<()> {
        if self.is_terminal { self.line(ERASE_SCREEN) } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.out.flush().map_err(write_failed)
    }

    /// The error for a user who quit the pager or closed the pipe. Its message is empty, and it is never
    /// shown.
    pub fn output_closed() -> Error {
        error::new(ErrorKind::Io, "")
    }

    pub fn is_output_closed(error: &Error) -> bool {
        error.to_string().is_empty()
    }

    fn pause(&mut self) -> Result<()> {
        let prompt = self.paint(Style::Dim, "-- more: Space for a page, Enter for a line, q to stop --");
        match self.key_after(&prompt).map_err(write_failed)? {
            b'q' | b'Q' | CTRL_C | CTRL_D => return Err(Self::output_closed()),
            b'\r' | b'\n' => self.lines_left = Some(1),
            _ => self.set_pauses(true),
        }
        Ok(())
    }

    /// Shows the prompt, waits for one key, and erases the prompt.
    fn key_after(&mut self, prompt: &str) -> io::Result<u8> {
        self.out.flush()?;
        let cooked = termios::tcgetattr(io::stdin())?;
        let mut raw = cooked.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        // The buffer has room for all of an arrow key's bytes, so that none reaches the next prompt. The end
        // of the input leaves it unchanged, and so counts as Ctrl-D.
        let mut key = [CTRL_D; 8];
        let asked = write!(self.out, "{prompt}").and_then(|()| self.out.flush());
        let read = rustix::io::read(io::stdin(), &mut key);
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &cooked)?;
        asked.and(read.map_err(io::Error::from))?;
        write!(self.out, "{ERASE_LINE}")?;
        Ok(key[0])
    }
}

fn write_failed(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => Screen::output_closed(),
        _ => error::new(ErrorKind::Io, format_args!("cannot write the output: {cause}")),
    }
}
