//! CQL text to syntax tree.
