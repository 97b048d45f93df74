//! CQL on a simulated disk and clock, with no server. What Cassandra can answer is in `conformance`; these
//! tests cover what it cannot: the additions, what queries cost, and limits.

mod access;
mod additions;
mod aggregates;
mod archive;
mod archive_faults;
mod bucket;
mod bug_shapes;
mod cancellation;
mod clock;
mod concurrency;
mod cost;
mod embedded;
mod fixtures;
mod fuzz;
mod grouping;
mod growth;
mod harness;
mod insert_select;
mod limits;
mod memory;
mod model;
mod parser;
mod power_loss;
mod retention;
mod retention_cases;
mod rollups;
mod shapes;
mod shared_times;
mod statements;
mod summaries;
mod tail;
mod upgrade;
mod user_cases;
mod wrong_unit;
