//! Rollups: tables that hold the result of a grouped query, and that lastn keeps current by itself.
//!
//! The engine's `RollupTracker` says which groups are stale. The code here computes those groups again from the raw
//! rows, so an overwrite or a deletion needs no inverse, and doing the same work twice does no harm.
//!
//! | file | job |
//! |---|---|
//! | `cuts` | keeps rollups right when `TRUNCATE` removes rows of their source |
//! | `round` | takes a rollup's marks, and works through them in steps of bounded size |
//! | `refresh` | computes the groups of one step, and narrows a failure down to the groups that cause it |
//! | `diff` | compares the result with the stored rows, skips the frozen buckets, and writes what differs |
//! | `shared` | the tasks by which one node works on a rollup whose groups span shards |
//! | `shape` | checks a rollup's query, and derives the columns and key of its table |
//! | `group_query` | runs that query on some buckets and partitions |
//! | `times` | turns a range of times into values and slices of a column |

mod cuts;
mod diff;
mod group_query;
mod refresh;
mod round;
mod shape;
mod shared;
mod times;

pub use self::cuts::{AllowCut, CheckCut, LeadCut, MakeCut, Removal, truncate};
pub use self::round::{CatchUp, catch_up_rollups, work_on_rollups};
pub use self::shape::derive_table;
pub use self::shared::{Lend, Settle, WriteRows};
