mod found;
mod request;
mod stats;
pub use found::Found;
pub use request::{Columns, Order, Partitions, Read};
pub use stats::{ReadStats, Visit};
