//! Draws a bar for each row, in the order of the rows. Each number column has its own bars and its own scale.

use unicode_width::UnicodeWidthStr;

use super::scale::number_text;
use super::{Chart, Roles, shorten};
use crate::display::table::pad;
use crate::display::{Screen, Style};

/// The ends of a bar that are one to seven eighths of a character long.
const EIGHTHS: [char; 7] = ['▏', '▎', '▍', '▌', '▋', '▊', '▉'];
const LENGTH_MAX: usize = 100;

pub(super) fn draw(chart: &Chart, roles: &Roles, screen: &Screen) -> Vec<String> {
    let (width, _) = screen.drawing_size();
    let rows = 0..chart.rows.len();
    let labels: Vec<_> = rows.clone().map(|row| chart.label(row, &roles.keys)).collect();
    let heading = chart.heading(&roles.keys);
    let widest_label = labels.iter().chain([&heading]).map(|label| label.width()).max().unwrap_or(0);

    let mut lines = Vec::new();
    for (index, &column) in roles.numbers.iter().enumerate() {
        let values: Vec<_> = rows.clone().map(|row| chart.number(row, column)).collect();
        let texts: Vec<_> = values.iter().map(|value| value.map_or("null".into(), number_text)).collect();
        let text_width = texts.iter().map(String::len).max().unwrap_or(0);
        // A space comes before each of the three parts. The labels take at most two thirds of what is left.
        let room = width.saturating_sub(text_width + 3).max(3);
        let label_width = widest_label.min((room - 1) * 2 / 3);
        let label = |text: &str| pad(&shorten(text, label_width), label_width, false);
        let bars = Bars::new(&values, (room - label_width).min(LENGTH_MAX));

        let name = pad(&shorten(&chart.heading(&[column]), width - label_width - 2), text_width, true);
        lines.extend((index > 0).then(String::new));
        lines.push(screen.paint(Style::Bold, format_args!(" {} {name}", label(&heading))));
        for row in rows.clone() {
            let line = format!(" {} {}", label(&labels[row]), pad(&texts[row], text_width, true));
            lines.push(match values[row].and_then(|value| bars.bar(value)) {
                Some(bar) => format!("{line} {}", screen.paint(Style::Series(index), bar)),
                None => line,
            });
        }
    }
    lines
}

/// The scale of one column's bars. They start at zero, and those of negative numbers run to the left.
struct Bars {
    /// The greatest magnitude. Values are divided by it first, so that no sum or product overflows.
    unit: f64,
    characters_a_unit: f64,
    /// How many characters lie to the left of zero.
    zero: usize,
}

impl Bars {
    fn new(values: &[Option<f64>], length: usize) -> Self {
        let finite = values.iter().flatten().copied().filter(|value| value.is_finite());
        let (below, above) = (-finite.clone().fold(0.0, f64::min), finite.fold(0.0, f64::max));
        let unit = below.max(above).max(f64::MIN_POSITIVE);
        // Zero lies between two characters, so bars on both sides may need one to spare.
        let length = length - usize::from(below > 0.0 && above > 0.0);
        let characters_a_unit = length as f64 / (below / unit + above / unit).max(1.0);
        let zero = ((below / unit * characters_a_unit).ceil() as usize).max(usize::from(below > 0.0));
        Self { unit, characters_a_unit, zero }
    }

    /// Zero, NaN and the infinities have no bar. Any other value has at least a sliver.
    fn bar(&self, value: f64) -> Option<String> {
        if value == 0.0 || !value.is_finite() {
            return None;
        }
        let length = value.abs() / self.unit * self.characters_a_unit;
        if value < 0.0 {
            // Unicode has only a half block and a sliver that cling to the right.
            let halves = (length * 2.0).round() as usize;
            let end = if halves == 0 { "▕" } else { ["", "▐"][halves % 2] };
            return Some(pad(&format!("{end}{}", "█".repeat(halves / 2)), self.zero, true));
        }
        let eighths = ((length * 8.0).round() as usize).max(1);
        let mut bar = " ".repeat(self.zero) + &"█".repeat(eighths / 8);
        bar.extend((eighths % 8).checked_sub(1).map(|index| EIGHTHS[index]));
        Some(bar)
    }
}
