//! A grid of dots, drawn with Braille characters. Each character is two dots wide and four high.

use crate::display::{Screen, Style};

pub const DOTS_ACROSS: usize = 2;
pub const DOTS_DOWN: usize = 4;

const BRAILLE_BLANK: u32 = 0x2800;
/// The bit that Unicode gives each dot of a character, by its column and its row.
const DOT_BITS: [[u8; DOTS_DOWN]; DOTS_ACROSS] = [[0x01, 0x02, 0x04, 0x40], [0x08, 0x10, 0x20, 0x80]];

/// A position in dots, from the left and from the top.
pub type Dot = (usize, usize);

#[derive(Clone, Copy)]
struct Cell {
    dots: u8,
    has_marker: bool,
    /// A character has one colour, so where series cross, the one that was drawn last gives it.
    style: Style,
}

pub struct Canvas {
    rows: Vec<Vec<Cell>>,
}

impl Canvas {
    /// The size is in characters.
    pub fn new(width: usize, height: usize) -> Self {
        Self { rows: vec![vec![Cell { dots: 0, has_marker: false, style: Style::Plain }; width]; height] }
    }

    fn cell(&mut self, (x, y): Dot, style: Style) -> &mut Cell {
        let cell = &mut self.rows[y / DOTS_DOWN][x / DOTS_ACROSS];
        cell.style = style;
        cell
    }

    /// Marks a point that no line touches, since a single dot is easy to miss.
    pub fn marker(&mut self, dot: Dot, style: Style) {
        self.cell(dot, style).has_marker = true;
    }

    pub fn line(&mut self, from: Dot, to: Dot, style: Style) {
        let steps = from.0.abs_diff(to.0).max(from.1.abs_diff(to.1)).max(1);
        for step in 0..=steps {
            let between = |from: usize, to: usize| (from * (steps - step) + to * step + steps / 2) / steps;
            let (x, y) = (between(from.0, to.0), between(from.1, to.1));
            self.cell((x, y), style).dots |= DOT_BITS[x % DOTS_ACROSS][y % DOTS_DOWN];
        }
    }

    /// The rows from the top, with no spaces at their ends.
    pub fn text_rows(&self, screen: &Screen) -> impl Iterator<Item = String> {
        let character = |cell: &Cell| match cell.dots {
            _ if cell.has_marker => '•',
            0 => ' ',
            dots => char::from_u32(BRAILLE_BLANK + u32::from(dots)).expect("Braille has all 256 patterns"),
        };
        self.rows.iter().map(move |row| {
            let runs = row.chunk_by(|left, right| left.style == right.style);
            let painted =
                runs.map(|run| screen.paint(run[0].style, run.iter().map(character).collect::<String>()));
            painted.collect::<String>().trim_end().to_owned()
        })
    }
}
