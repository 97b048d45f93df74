//! The storage engine on a simulated disk and clock.
//!
//! `LASTN_SEEDS=10000 cargo test --release --test engine` runs the seeded tests for longer.

mod cache;
mod concurrency;
mod cost;
mod crashes;
mod damage;
mod deletions;
mod density;
mod directory;
mod full_disk;
mod harness;
mod history;
mod naive;
mod properties;
mod retention;
mod totals;
