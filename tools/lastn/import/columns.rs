//! Checks that the file's columns and the flags suit the table, before any row is written.

use lastn::Result;
use lastn::unstable::error;
use lastn::unstable::ingest::{
    Format, Profiler, Reader, RowEncoder, Target, looks_like_data, same_name, unknown_columns,
};
use lastn::unstable::types::DataType;

use super::Options;
use crate::catalog::list;
use crate::display::nearest;

/// Fails if the file cannot fill the table. Otherwise it returns remarks on how the file will be read.
pub fn check(
    reader: &Reader,
    profiler: &Profiler,
    mut encoder: RowEncoder,
    options: &Options,
) -> Result<Vec<String>> {
    let names = reader.names();
    let (mut remarks, mut unknown_names) = (reader.remarks().to_vec(), Vec::new());
    for (index, name) in names.iter().enumerate().filter(|(_, name)| reader.is_picked(name)) {
        let is_declared = reader.format() != Format::Json && !reader.is_unnamed(index);
        match encoder.connect(index, name, &profiler.parse_options(index), reader.stated_type(index)) {
            Some(data_type) => remarks.extend(profiler.check(index, name, &data_type)?),
            None if is_declared || profiler.has_values(index) => unknown_names.push(&**name),
            None => {}
        }
    }
    // No line of this JSON could be read. Checking the first row will report why.
    if names.is_empty() && reader.dialect().is_none() {
        return Ok(remarks);
    }
    let missing = |wanted: &str, purpose: &str| {
        let near = nearest(wanted, names.iter().map(String::as_str));
        let advice = match near {
            Some(near) => format!("did you mean {near}?"),
            None if reader.format() == Format::Json => {
                "if the rows are inside one of those, name it with --records".into()
            }
            None if reader.format() == Format::Parquet => "rename one".into(),
            None if names.iter().any(|name| looks_like_data(name)) => {
                "if it has no header, name its columns with --columns".into()
            }
            None => "rename one, or name them all with --header-line and --columns".into(),
        };
        let found =
            list(names.iter().take(30).map(|name| format!("{:.40}", name.escape_debug().to_string())));
        error::invalid(format_args!("there is no column {wanted}, {purpose}. The file has {found}; {advice}"))
    };
    if let Some(key) = encoder.unfed().find(|column| column.is_key()) {
        return Err(missing(&key.name, "which is in the table's key"));
    }
    for (wanted, flag) in [(&options.write_time_from, "--write-time-from"), (&options.ttl_from, "--ttl-from")]
    {
        let is_there =
            |wanted: &&String| names.iter().any(|name| same_name(name, wanted) && reader.is_picked(name));
        if let Some(wanted) = wanted.as_ref().filter(|wanted| !is_there(wanted)) {
            return Err(missing(wanted, &format!("which {flag} names")));
        }
    }
    if !unknown_names.is_empty() && !options.ignore_unknown_columns {
        return Err(error::invalid(unknown_columns(&unknown_names, &encoder)));
    }
    let unfed = list(encoder.unfed().map(|column| &column.name));
    if !unfed.is_empty() && options.columns.is_empty() && reader.format() != Format::Json {
        remarks.push(format!("the file has no values for {unfed}"));
    }
    Ok(remarks)
}

/// Fails if the flags give a write time or a TTL to a table of counters.
pub fn check_stamps(columns: &[Target], options: &Options) -> Result<()> {
    if has_counters(columns) && (options.write_time_from.is_some() || options.ttl_from.is_some()) {
        return Err(error::invalid("counters take no write time and no TTL"));
    }
    Ok(())
}

pub fn has_counters(columns: &[Target]) -> bool {
    columns.iter().any(|column| column.data_type == DataType::Counter)
}
