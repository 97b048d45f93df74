//! Draws numbers over time, in panels that lie one above the other on one time axis.
//!
//! Each number column has its own scale, since a count of errors and a latency have no unit in common. A few
//! series share a panel if colour can tell them apart. Otherwise each has a panel, on its column's scale.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use lastn::unstable::types::DataType;
use unicode_width::UnicodeWidthStr;

use super::canvas::{Canvas, DOTS_DOWN};
use super::scale::{Scale, number_text};
use super::time_axis::TimeAxis;
use super::{Chart, Refusal, Roles, shorten, wrapped};
use crate::display::style::SERIES_COLOURS;
use crate::display::{Screen, Style, count};

const SERIES_MAX: usize = 12;
const PANEL_ROWS_MIN: usize = 3;
const PANEL_ROWS_MAX: usize = 13;
/// The lines below the panels: the axis, its labels, two for its range, two for the count of rows, and the
/// next prompt.
const FOOTER_ROWS: usize = 7;

/// The rows that have one key.
struct Series {
    label: String,
    /// Each row's time and its index in the result, in order of time.
    rows: Vec<(i64, usize)>,
}

/// One number column of a series.
struct Line<'a> {
    label: &'a str,
    style: Style,
    points: Vec<(i64, Option<f64>)>,
}

pub(super) fn draw(
    chart: &Chart,
    time_column: usize,
    roles: &Roles,
    screen: &Screen,
) -> Result<Vec<String>, Refusal> {
    let (width, height) = screen.drawing_size();
    let mut series = split(chart, roles);
    let left_out = series.len().saturating_sub(SERIES_MAX);
    if left_out > 0 {
        keep_highest(&mut series, |row| chart.number(row, roles.numbers[0]));
    }
    let rows = series.iter().flat_map(|series| &series.rows);
    let (first, last) = match (rows.clone().min(), rows.max()) {
        (Some(&first), Some(&last)) if first.0 < last.0 => (first, last),
        _ => return Err("too many series have a single row; select fewer keys".into()),
    };
    let interval = interval(&series);

    let lines_a_panel = if screen.colour && series.len() <= SERIES_COLOURS.len() { series.len() } else { 1 };
    let panels = roles.numbers.len() * series.len() / lines_a_panel;
    let panel_rows = (height.saturating_sub(FOOTER_ROWS) / panels).saturating_sub(lines_a_panel);
    let measure = |(index, &column): (usize, &usize)| {
        let lines = series.iter().enumerate().map(|(place, one)| Line {
            label: &one.label,
            style: Style::Series(if series.len() > 1 { place } else { index }),
            points: one.rows.iter().map(|&(time, row)| (time, chart.number(row, column))).collect(),
        });
        let lines: Vec<_> = lines.collect();
        let values = lines.iter().flat_map(Line::finite_values);
        let scale = Scale::new(values, panel_rows.clamp(PANEL_ROWS_MIN, PANEL_ROWS_MAX));
        (chart.heading(&[column]), scale, lines)
    };
    let columns: Vec<_> = roles.numbers.iter().enumerate().map(measure).collect();

    let labels =
        columns.iter().flat_map(|(_, scale, _)| (0..scale.rows()).filter_map(|row| scale.label(row)));
    let margin = labels.map(|label| label.len() + 1).max().unwrap_or(0);
    let axis = TimeAxis { first: first.0, last: last.0, width: width.saturating_sub(margin + 2).max(2) };
    let mut text = Vec::new();
    for (name, scale, lines) in &columns {
        for panel in lines.chunks(lines_a_panel) {
            text.extend(panel.iter().flat_map(|line| line.legend(name, width, screen)));
            let mut canvas = Canvas::new(axis.width, scale.rows());
            panel.iter().for_each(|line| line.plot(&mut canvas, &axis, scale, interval));
            text.extend(canvas.text_rows(screen).enumerate().map(|(row, dots)| {
                let (label, tick) = scale.label(row).map_or((String::new(), '│'), |label| (label, '┤'));
                screen.paint(Style::Dim, format_args!("{label:>margin$} {tick}")) + &dots
            }));
        }
    }

    // A date is the same in every zone.
    let time_type = &chart.columns[time_column].data_type;
    let zone = if *time_type == DataType::Date { TimeZone::UTC } else { chart.zone.clone() };
    let [ticks, tick_labels] = axis.lines(interval, &zone);
    let time_text = |(millis, row): (i64, usize)| match time_type {
        DataType::TimeUuid => DataType::Timestamp.to_text(&millis.to_be_bytes(), &zone),
        _ => chart.label(row, &[time_column]),
    };
    let name = chart.heading(&[time_column]);
    let mut remarks = vec![format!("{name} from {} to {}", time_text(first), time_text(last))];
    let timeless = chart.times.iter().filter(|time| time.is_none()).count() as u64;
    if timeless > 0 {
        remarks.push(format!("Not drawn: {} whose time is null or out of range.", count(timeless, "row")));
    }
    if left_out > 0 {
        remarks.push(format!("Not drawn: {left_out} more series, with lower peaks of {}.", columns[0].0));
    }
    let footer = [format!("{:margin$} └{ticks}", ""), format!("{:margin$}  {tick_labels}", "")];
    let footer = footer.into_iter().chain(remarks.iter().flat_map(|remark| wrapped(remark, width)));
    text.extend(footer.map(|line| screen.paint(Style::Dim, line.trim_end())));
    Ok(text)
}

/// The series come in the order of their keys, so that each keeps its colour when a query is run again.
fn split(chart: &Chart, roles: &Roles) -> Vec<Series> {
    let mut by_key = BTreeMap::new();
    for (row, time) in chart.times.iter().enumerate() {
        let Some(time) = *time else { continue };
        let new = || Series { label: chart.label(row, &roles.keys), rows: Vec::new() };
        by_key.entry(chart.key(row, &roles.keys)).or_insert_with(new).rows.push((time, row));
    }
    by_key.values_mut().for_each(|series| series.rows.sort_unstable());
    by_key.into_values().collect()
}

/// Keeps the series whose values get furthest from zero.
fn keep_highest(series: &mut Vec<Series>, value: impl Fn(usize) -> Option<f64>) {
    // The bits of floats that have no sign sort as the floats do.
    let peak = |series: &Series| {
        let values = series.rows.iter().filter_map(|&(_, row)| value(row));
        values.filter(|value| value.is_finite()).map(|value| value.abs().to_bits()).max()
    };
    series.sort_by_cached_key(|series| std::cmp::Reverse(peak(series)));
    series.truncate(SERIES_MAX);
    series.sort_by(|left, right| left.label.cmp(&right.label));
}

/// The usual time from one row of a series to the next. Buckets start on whole seconds, and the closest two
/// give their width. Raw samples jitter, so for them it is the median.
fn interval(series: &[Series]) -> i64 {
    let pairs = series.iter().flat_map(|series| series.rows.windows(2));
    let mut gaps: Vec<_> = pairs.map(|pair| pair[1].0 - pair[0].0).filter(|&gap| gap > 0).collect();
    gaps.sort_unstable();
    let are_buckets = gaps.iter().all(|gap| gap % 1000 == 0);
    gaps.get(if are_buckets { 0 } else { gaps.len() / 2 }).copied().unwrap_or(0)
}

impl Line<'_> {
    fn finite_values(&self) -> impl Iterator<Item = f64> + Clone {
        self.points.iter().filter_map(|point| point.1).filter(|value| value.is_finite())
    }

    /// The line's name and its figures, which go below the name if the two do not fit side by side.
    fn legend(&self, column: &str, width: usize, screen: &Screen) -> Vec<String> {
        let name = if self.label.is_empty() { column.into() } else { format!("{column}: {}", self.label) };
        let name = shorten(&name, width - 1);
        let values = self.finite_values();
        let named = [
            ("min", values.clone().reduce(f64::min)),
            ("max", values.clone().reduce(f64::max)),
            ("last", values.last()),
        ];
        let mut figures: Vec<_> = named
            .iter()
            .filter_map(|(name, value)| Some(format!("{name} {}", number_text((*value)?))))
            .collect();
        match self.points.iter().filter(|point| point.1.is_some_and(|value| !value.is_finite())).count() {
            0 if figures.is_empty() => figures.push("all null".into()),
            0 => {}
            others => figures.push(format!("{others} NaN or infinite")),
        }
        let (figures, title) = (figures.join(", "), format!(" {}", screen.paint(self.style, &name)));
        if name.width() + figures.len() + 3 <= width {
            return vec![format!("{title}  {}", screen.paint(Style::Dim, figures))];
        }
        [title]
            .into_iter()
            .chain(wrapped(&figures, width).map(|line| screen.paint(Style::Dim, line)))
            .collect()
    }

    /// Every point is drawn, however many share a column of dots, so no spike is lost. The line breaks at a
    /// value that is not finite, and where a bucket is missing.
    fn plot(&self, canvas: &mut Canvas, axis: &TimeAxis, scale: &Scale, interval: i64) {
        let dot = |&(time, value): &(i64, Option<f64>)| {
            let depth = scale.depth(value.filter(|value| value.is_finite())?);
            // A tick is in the middle of its row.
            Some((axis.dot(time), ((depth + 0.5) * DOTS_DOWN as f64 - 0.25) as usize))
        };
        let are_joined = |left: &(i64, Option<f64>), right: &(i64, Option<f64>)| {
            right.0 - left.0 <= interval * 3 / 2 && dot(left).is_some() && dot(right).is_some()
        };
        for run in self.points.chunk_by(are_joined) {
            match run.iter().filter_map(dot).collect::<Vec<_>>()[..] {
                // Markers are larger than dots, and would blot out a crowd of points.
                [alone] if self.points.len() <= axis.width => canvas.marker(alone, self.style),
                [alone] => canvas.line(alone, alone, self.style),
                ref dots => dots.windows(2).for_each(|pair| canvas.line(pair[0], pair[1], self.style)),
            }
        }
    }
}
