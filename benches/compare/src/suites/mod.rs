//! What is measured. Each suite loads its own data, and fills one section of the docs.

pub mod analytic;
pub mod embedded;
pub mod growth;
pub mod import;
pub mod orders;
pub mod sizing;
pub mod wire;

/// What the default memtable and cache sizes add up to.
const MEMORY_BUDGET_MIB: f64 = 512.0;
