//! What is measured. Each suite loads its own data, and fills one section of the docs.

pub mod analytic;
pub mod baseline;
pub mod cluster;
pub mod embedded;
pub mod growth;
pub mod hosts;
pub mod import;
pub mod kafka;
pub mod live;
pub mod orders;
pub mod protocol;
pub mod rollup;
pub mod shapes;
pub mod sizing;
pub mod stress;
pub mod vectors;
pub mod wire;

use crate::report::{Goal, Section};

/// Sets a peak of resident memory against what the default memtable and cache sizes add up to.
fn add_peak_memory(section: &mut Section, measure: &str, mib: f64) {
    section.compare(measure, "MiB", mib, ("the configured budget", 512.0), Goal::Within(1.25));
}
