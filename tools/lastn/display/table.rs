//! Draws rows as a table that fits the terminal, a page at a time.
//!
//! A table that is too wide first wraps its long cells. If that is not enough, its columns go into several
//! blocks, one under the other. Nothing is ever cut off.

use std::ops::Range;

use jiff::tz::TimeZone;
use lastn::Result;
use lastn::unstable::client::Reply;
use lastn::unstable::query::ColumnSpec;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{Screen, Style, escape};

/// Wrapping to fit the table makes no column narrower than this, which holds a timestamp with its offset.
const WRAPPED_WIDTH_MIN: usize = 29;
/// When piped, one long value must not pad every row to its length.
const PADDED_WIDTH_MAX: usize = 200;
const GAP: usize = " | ".len();

pub struct TextColumn {
    pub name: String,
    pub is_number: bool,
}

pub struct Table {
    columns: Vec<TextColumn>,
    /// Whether each column gets a line of its own, as after `EXPAND ON`.
    expand: bool,
    /// The width of each column. A later page can only widen one, and the header is then drawn again.
    widths: Vec<usize>,
    rows_drawn: u64,
}

type StyledText = (String, Style);

impl Table {
    pub fn new(columns: impl IntoIterator<Item = TextColumn>, expand: bool) -> Self {
        let escaped = |column: TextColumn| TextColumn { name: escape(&column.name).into_owned(), ..column };
        let columns: Vec<_> = columns.into_iter().map(escaped).collect();
        Self {
            widths: columns.iter().map(|column| column.name.width()).collect(),
            columns,
            expand,
            rows_drawn: 0,
        }
    }

    /// Draws a page of rows, in which `None` is null. An empty first page draws the header alone.
    pub fn draw(&mut self, rows: &[Vec<Option<String>>], screen: &mut Screen) -> Result<()> {
        let cell = |value: &Option<String>| match value {
            Some(text) => (escape(text).into_owned(), Style::Plain),
            None => ("null".to_owned(), Style::Dim),
        };
        let rows: Vec<Vec<StyledText>> = rows.iter().map(|row| row.iter().map(cell).collect()).collect();
        let lines =
            if self.expand { self.expanded_lines(&rows, screen) } else { self.table_lines(&rows, screen) };
        self.rows_drawn += rows.len() as u64;
        lines.iter().try_for_each(|line| screen.line(line.trim_end()))
    }

    fn expanded_lines(&self, rows: &[Vec<StyledText>], screen: &Screen) -> Vec<String> {
        let name_width = self.columns.iter().map(|column| column.name.width()).max().unwrap_or(0);
        let room =
            screen.size().map_or(usize::MAX, |(width, _)| width.saturating_sub(name_width + GAP + 1).max(8));
        let mut lines = Vec::new();
        for (number, row) in (self.rows_drawn + 1..).zip(rows) {
            lines.push(screen.paint(Style::Dim, format_args!("@ Row {number}")));
            for (column, (text, style)) in self.columns.iter().zip(row) {
                for (index, piece) in wrap(text, room).into_iter().enumerate() {
                    let name = pad(if index == 0 { &column.name } else { "" }, name_width, false);
                    lines.push(format!(
                        " {} | {}",
                        screen.paint(Style::Bold, name),
                        screen.paint(*style, piece)
                    ));
                }
            }
        }
        lines
    }

    fn table_lines(&mut self, rows: &[Vec<StyledText>], screen: &Screen) -> Vec<String> {
        let before = self.widths.clone();
        for (index, (text, _)) in rows.iter().flat_map(|row| row.iter().enumerate()) {
            self.widths[index] = self.widths[index].max(text.width().min(PADDED_WIDTH_MAX));
        }
        let (widths, blocks) = fit(&self.widths, screen.size().map(|(width, _)| width));
        let mut lines = Vec::new();
        let mut draw = |rows: &[Vec<StyledText>], block: &Range<usize>, has_header: bool| {
            if has_header {
                let names: Vec<_> =
                    self.columns.iter().map(|column| (column.name.clone(), Style::Bold)).collect();
                let rule: Vec<_> = widths[block.clone()].iter().map(|width| "-".repeat(width + 2)).collect();
                lines.extend((self.rows_drawn > 0 || !lines.is_empty()).then(String::new));
                lines.extend(self.row_lines(&names, block, &widths, screen));
                lines.push(screen.paint(Style::Dim, rule.join("+")));
            }
            lines.extend(rows.iter().flat_map(|row| self.row_lines(row, block, &widths, screen)));
        };
        match (&blocks[..], screen.size()) {
            // All the blocks of a row stay on one screen.
            ([_, _, ..], Some((_, height))) if !rows.is_empty() => {
                for rows in rows.chunks((height / blocks.len()).saturating_sub(3).max(5)) {
                    blocks.iter().for_each(|block| draw(rows, block, true));
                }
            }
            _ => blocks
                .iter()
                .for_each(|block| draw(rows, block, self.rows_drawn == 0 || before != self.widths)),
        }
        lines
    }

    fn row_lines(
        &self,
        row: &[StyledText],
        block: &Range<usize>,
        widths: &[usize],
        screen: &Screen,
    ) -> Vec<String> {
        let room = |index: usize| if screen.is_terminal { widths[index] } else { usize::MAX };
        let pieces: Vec<_> = block.clone().map(|index| wrap(&row[index].0, room(index))).collect();
        let line = |depth: usize| {
            let cells = block.clone().zip(&pieces).map(|(index, pieces)| {
                let piece = pieces.get(depth).copied().unwrap_or("");
                screen.paint(row[index].1, pad(piece, widths[index], self.columns[index].is_number))
            });
            format!(" {}", cells.collect::<Vec<_>>().join(&screen.paint(Style::Dim, " | ")))
        };
        (0..pieces.iter().map(Vec::len).max().unwrap_or(0)).map(line).collect()
    }
}

/// Fits columns of these widths into the terminal's width. Returns the width of each column, and the columns
/// of each block.
fn fit(natural: &[usize], room: Option<usize>) -> (Vec<usize>, Vec<Range<usize>>) {
    let room = room.unwrap_or(usize::MAX);
    let total = |widths: &[usize]| widths.iter().map(|width| width + GAP).sum::<usize>().saturating_sub(1);
    let capped = |cap: usize| natural.iter().map(|&width| width.min(cap)).collect::<Vec<_>>();
    let widest = natural.iter().copied().max().unwrap_or(0).max(WRAPPED_WIDTH_MIN);
    let wrapped = (WRAPPED_WIDTH_MIN..=widest).rev().map(capped).find(|widths| total(widths) <= room);
    let widths = wrapped.unwrap_or_else(|| capped(room - 2));
    let mut blocks: Vec<Range<usize>> = Vec::new();
    for index in 0..widths.len() {
        match blocks.last_mut() {
            Some(block) if total(&widths[block.start..=index]) <= room => block.end += 1,
            _ => blocks.push(index..index + 1),
        }
    }
    (widths, blocks)
}

pub(super) fn pad(text: &str, width: usize, to_the_right: bool) -> String {
    let spaces = " ".repeat(width.saturating_sub(text.width()));
    if to_the_right { spaces + text } else { format!("{text}{spaces}") }
}

/// Splits text into pieces that are at most `room` wide, after a space where there is one.
pub(super) fn wrap(mut text: &str, room: usize) -> Vec<&str> {
    let mut pieces = Vec::new();
    // The whole text is measured first, because joined emoji are narrower than the sum of their characters.
    let mut fits = text.width() <= room;
    while !fits {
        let mut used = 0;
        let overflows = |&(at, c): &(usize, char)| {
            used += c.width().unwrap_or(0);
            used > room && at > 0
        };
        match text.char_indices().find(overflows) {
            Some((end, _)) => {
                let (piece, rest) = text.split_at(text[..end].rfind(' ').map_or(end, |space| space + 1));
                pieces.push(piece);
                text = rest;
            }
            None => fits = true,
        }
    }
    pieces.push(text);
    pieces
}

pub fn text_columns(columns: &[ColumnSpec]) -> impl Iterator<Item = TextColumn> {
    columns
        .iter()
        .map(|column| TextColumn { name: column.name.clone(), is_number: column.data_type.is_number() })
}

pub fn text_rows(reply: &Reply, zone: &TimeZone) -> Vec<Vec<Option<String>>> {
    let columns = reply.page().map_or(&[][..], |page| &page.columns.specs);
    let text = |(value, column): (Option<&[u8]>, &ColumnSpec)| Some(column.data_type.to_text(value?, zone));
    reply.rows().map(|values| values.into_iter().zip(columns).map(text).collect()).collect()
}
