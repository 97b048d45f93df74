//! The `lastn` command.

fn main() {}
