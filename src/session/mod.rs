//! `Database` and `Session`.
