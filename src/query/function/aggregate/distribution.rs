//! How values are spread: their standard deviation and their percentiles.

use serde::{Deserialize, Serialize};
use sketches_ddsketch::{Config, DDSketch};

/// The relative error of an approximate percentile.
const SKETCH_ERROR: f64 = 0.01;
/// A sketch counts the values of each sign in bins whose bounds are 2% apart. This many span 35 powers of ten.
const SKETCH_BINS_MAX: u32 = 4096;
/// Values nearer to zero than this count as zero.
const SKETCH_LEAST_VALUE: f64 = 1e-9;

/// The mean and the sum of squared distances from it, by Welford's algorithm. Summing the squares of the values
/// instead would lose every digit when they are large and close together.
#[derive(Default, Serialize, Deserialize)]
pub struct Moments {
    count: u64,
    mean: f64,
    squares: f64,
}

impl Moments {
    pub fn add(&mut self, value: f64) {
        self.count += 1;
        let distance = value - self.mean;
        self.mean += distance / self.count as f64;
        self.squares += distance * (value - self.mean);
    }

    /// By the formula of Chan, Golub and LeVeque.
    pub fn merge(&mut self, other: Self) {
        if self.count == 0 {
            *self = other;
        } else if other.count > 0 {
            let (distance, share) =
                (other.mean - self.mean, other.count as f64 / (self.count + other.count) as f64);
            self.squares += other.squares + distance * distance * self.count as f64 * share;
            (self.mean, self.count) = (self.mean + distance * share, self.count + other.count);
        }
    }

    pub fn sample_deviation(&self) -> Option<f64> {
        (self.count > 1).then(|| (self.squares / (self.count - 1) as f64).sqrt())
    }
}

/// The value that lies this fraction of the way through the sorted values. It reorders them, in linear time.
pub fn percentile(values: &mut [f64], fraction: f64) -> Option<f64> {
    let place = values.len().checked_sub(1)? as f64 * fraction;
    let order = |a: &f64, b: &f64| a.partial_cmp(b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
    let (_, &mut lower, later) = values.select_nth_unstable_by(place as usize, order);
    let upper = later.iter().copied().min_by(order).filter(|upper| place.fract() > 0.0 && *upper != lower);
    Some(upper.map_or(lower, |upper| lower * (1.0 - place.fract()) + upper * place.fract()))
}

#[derive(Serialize, Deserialize)]
pub struct Sketch(DDSketch);

impl Default for Sketch {
    fn default() -> Self {
        Self(DDSketch::new(Config::new(SKETCH_ERROR, SKETCH_BINS_MAX, SKETCH_LEAST_VALUE)))
    }
}

impl Sketch {
    pub fn add(&mut self, value: f64) {
        if value.is_finite() {
            self.0.add(value);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.merge(&other.0).expect("all sketches have the same bins");
    }

    pub fn percentile(&self, fraction: f64) -> Option<f64> {
        // The middle of a bin may lie beyond all the values in it.
        Some(self.0.quantile(fraction).ok()??.clamp(self.0.min()?, self.0.max()?))
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.0.length() * size_of::<u64>()
    }
}
