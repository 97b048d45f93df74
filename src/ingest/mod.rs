//! CSV and JSON records to rows.
