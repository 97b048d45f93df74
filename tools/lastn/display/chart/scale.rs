//! The y axis of a line chart, with round numbers at its ticks, and the short form of a number.

/// Values that differ by less than this share of their size are drawn as level. Their ticks would need labels
/// of too many digits.
const SPREAD_MIN: f64 = 1e-7;
/// Smaller powers of ten lose precision as floats.
const EXPONENT_MIN: i32 = -300;
const FACTORS: [i64; 4] = [1, 2, 3, 5];
const INTERVALS_MAX: usize = 6;

/// The ticks lie at `n * factor * 10^exponent`, for each `n` from `bottom` to `top`. They are never worked out
/// as floats, since the tick above the greatest float would be infinite.
pub struct Scale {
    factor: i64,
    exponent: i32,
    bottom: i64,
    top: i64,
    rows_an_interval: usize,
}

impl Scale {
    /// Covers the values, which must be finite, in at most `rows` rows. There must be room for three.
    pub fn new(values: impl Iterator<Item = f64> + Clone, rows: usize) -> Self {
        assert!(rows >= 3, "an axis through zero needs three ticks");
        let mut low = values.clone().reduce(f64::min).unwrap_or(0.0);
        let mut high = values.clone().reduce(f64::max).unwrap_or(0.0);
        // The axis reaches zero unless that would squeeze the line into less than half of the height.
        let (size, spread) = (low.abs().max(high.abs()), high - low);
        if spread >= size / 2.0 || spread <= size * SPREAD_MIN {
            (low, high) = (low.min(0.0), high.max(0.0));
        }
        if low == high {
            high = 1.0;
        }
        let intervals_max = (rows - 1).min(INTERVALS_MAX) as i64;
        let exponent_min =
            if values.into_iter().all(|value| value.fract() == 0.0) { 0 } else { EXPONENT_MIN };
        let finest = ((high / 10.0 - low / 10.0).log10().floor() as i32).max(exponent_min);
        let candidates = (finest..).flat_map(|exponent| FACTORS.map(|factor| (factor, exponent)));
        let scales = candidates.map(|(factor, exponent)| {
            // The margin keeps a rounding error from adding an empty interval.
            let bottom = (in_steps(low, factor, exponent) + 1e-6).floor() as i64;
            let top = ((in_steps(high, factor, exponent) - 1e-6).ceil() as i64).max(bottom + 1);
            Self { factor, exponent, bottom, top, rows_an_interval: (rows - 1) / (top - bottom) as usize }
        });
        // Of the finest steps that fit, the one that spreads the values over the most rows is taken.
        let fitting =
            scales.filter(|scale| scale.top - scale.bottom <= intervals_max).take(FACTORS.len() - 1);
        let half_rows = |scale: &Self| ((scale.depth(low) - scale.depth(high)) * 2.0).round() as i64;
        fitting.max_by_key(half_rows).expect("some step is wide enough")
    }

    pub fn rows(&self) -> usize {
        (self.top - self.bottom) as usize * self.rows_an_interval + 1
    }

    /// How many rows the value lies below the top tick.
    pub fn depth(&self, value: f64) -> f64 {
        (self.top as f64 - in_steps(value, self.factor, self.exponent)) * self.rows_an_interval as f64
    }

    /// The label of a row that has a tick. Rows count from the top.
    pub fn label(&self, row: usize) -> Option<String> {
        if !row.is_multiple_of(self.rows_an_interval) {
            return None;
        }
        let digits = (self.top - (row / self.rows_an_interval) as i64) * self.factor;
        // All labels share the unit that suits the largest.
        let magnitude = (self.top.abs().max(self.bottom.abs()) * self.factor).ilog10() as i32 + self.exponent;
        let (unit, suffix) = match magnitude {
            _ if digits == 0 => return Some("0".into()),
            -4..=3 => (0, String::new()),
            4..=14 => (magnitude / 3 * 3, ["k", "M", "G", "T"][magnitude as usize / 3 - 1].into()),
            _ => (magnitude, format!("e{magnitude}")),
        };
        let decimals = (unit - self.exponent).max(0) as usize;
        Some(format!("{:.decimals$}{suffix}", digits as f64 * 10_f64.powi(self.exponent - unit)))
    }
}

/// The power of ten is divided out in two halves, since the whole of it may be too great for a float.
fn in_steps(value: f64, factor: i64, exponent: i32) -> f64 {
    value / 10_f64.powi(exponent / 2) / 10_f64.powi(exponent - exponent / 2) / factor as f64
}

/// A number with four significant digits, or with all of its whole digits if it has up to ten.
pub fn number_text(value: f64) -> String {
    let (size, sign) = (value.abs(), if value < 0.0 { "-" } else { "" });
    let trimmed = |digits: &str| digits.trim_end_matches('0').trim_end_matches('.').to_owned();
    match size {
        0.0 => "0".into(),
        f64::INFINITY => format!("{sign}Infinity"),
        1e-3..1e3 => trimmed(&format!("{value:.*}", (3 - size.log10().floor() as i32).max(1) as usize)),
        1e3..1e10 => format!("{sign}{}", indicatif::HumanCount(size.round() as u64)),
        _ => match format!("{value:.3e}").split_once('e') {
            Some((digits, exponent)) => format!("{}e{exponent}", trimmed(digits)),
            None => "NaN".into(),
        },
    }
}
