//! Syntax tree and schema to plan, and its execution.
