//! Native-protocol frames and messages, in both directions.
