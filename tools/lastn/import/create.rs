//! `--create`: a table whose types hold every value in the file.

use lastn::Result;
use lastn::unstable::cql::{quote_name, quote_string};
use lastn::unstable::error;
use lastn::unstable::ingest::{
    LINE_COLUMN, Reader, Record, Role, RowEncoder, Survey, Target, looks_like_data, same_name,
};
use lastn::unstable::types::DataType;

use super::{Input, Options, check_columns};
use crate::catalog::{TableName, joined, list};
use crate::connect::Client;
use crate::display::{self, Screen, suggestion};

struct Column {
    target: Target,
    /// In CQL. The user's may name a type that only the server knows.
    type_name: String,
    descending: bool,
    /// About a type that may surprise.
    remark: Option<String>,
}

/// Reads the whole file, and gives what that showed.
pub fn create_table(
    client: &mut Client,
    table: &TableName,
    input: &Input,
    options: &Options,
) -> Result<Survey> {
    let (mut reader, bar) = input.read(&options.shape(), &[])?;
    bar.set_message("finding the types");
    let mut survey = options.survey(&reader, client);
    let planned =
        observe_all(&mut reader, &mut survey, options).and_then(|()| plan(&reader, &survey, options));
    bar.finish_and_clear();
    let columns = planned.map_err(|error| input.blame(&error))?;

    let targets: Vec<_> = columns.iter().map(|column| column.target.clone()).collect();
    let key = |targets: &[Target]| {
        targets
            .iter()
            .filter(|column| column.is_key())
            .map(|key| (key.name.clone(), key.role))
            .collect::<Vec<_>>()
    };
    match table.find(client)? {
        Some(existing) if key(&existing) == key(&targets) => {
            display::note(format_args!("{table} exists with this key, and is used as it is"));
            return Ok(survey);
        }
        Some(_) => {
            return Err(error::invalid(format_args!(
                "{table} exists with another key; drop it, or choose another name"
            )));
        }
        None => {}
    }
    let encoder = RowEncoder::new(targets, options.stamps());
    check_columns(&reader, &survey, encoder, options).map_err(|error| input.blame(&error))?;

    let keyspace = &table.keyspace;
    let query = format!(
        "SELECT keyspace_name FROM system_schema.keyspaces WHERE keyspace_name = {}",
        quote_string(keyspace)
    );
    let new_keyspace = client.select(&query, |_| ())?.is_empty().then(|| {
        let replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}";
        format!("CREATE KEYSPACE {} WITH replication = {replication};", quote_name(keyspace))
    });
    let mut screen = Screen::new();
    for statement in new_keyspace.into_iter().chain([definition(table, &columns, options.with.as_deref())]) {
        screen.line(display::escape_lines(&statement))?;
        screen.flush()?;
        client.run(&statement)?;
    }
    columns.iter().flat_map(|column| &column.remark).for_each(display::note);
    Ok(survey)
}

fn observe_all(reader: &mut Reader, survey: &mut Survey, options: &Options) -> Result<()> {
    if let (Some(header), None) = (reader.header(), options.header_line)
        && let Some(name) = reader.names().iter().find(|name| reader.is_picked(name) && looks_like_data(name))
    {
        let line = header.line;
        return Err(error::invalid(format_args!(
            "line {line} has {name:?}, which looks like a value and not a column's name; name the columns with \
             --columns, or give the header's line with --header-line"
        )));
    }
    let mut record = Record::default();
    while reader.read(&mut record)? {
        match &record.fault {
            None => survey.observe(&record),
            Some(_) if options.rejects.is_some() => {}
            Some(fault) => return Err(error::invalid(format_args!("line {}: {fault}", record.line))),
        }
    }
    Ok(())
}

/// The key's columns first.
fn plan(reader: &Reader, survey: &Survey, options: &Options) -> Result<Vec<Column>> {
    let mut columns: Vec<Column> = Vec::new();
    let new = |name: String, data_type: DataType, remark| Column {
        type_name: data_type.to_string(),
        target: Target { name, data_type, role: Role::Regular },
        descending: false,
        remark,
    };
    for (index, header) in reader.names().iter().enumerate().filter(|(_, name)| reader.is_picked(name)) {
        let name = column_name(header);
        if columns.iter().any(|column| column.target.name == name) {
            return Err(error::invalid(format_args!(
                "two columns would be named {name}; rename one in the file"
            )));
        }
        let is_write_time = options.write_time_from.as_ref().is_some_and(|from| same_name(from, header));
        let data_type = match survey.infer(index) {
            counted if is_write_time && counted.is_number() => DataType::Timestamp,
            inferred => inferred,
        };
        let remark = survey.doubt(index, &name).filter(|_| !is_write_time);
        columns.push(new(name, data_type, remark));
    }
    for setting in options.types.iter().flat_map(|types| split_outside(types, '<', '>')) {
        let (name, type_name) = setting.split_once(['=', ':']).ok_or_else(|| {
            error::config(format_args!("--types has {setting:?}, where COLUMN=TYPE is expected"))
        })?;
        let column = find(&mut columns, name.trim(), "--types")?;
        (column.type_name, column.remark) = (type_name.trim().into(), None);
        column.target.data_type = DataType::scalar(type_name.trim()).unwrap_or(DataType::Blob);
    }
    let mut ordered = Vec::new();
    for (name, role, descending) in parse_key(options.key.as_deref().unwrap_or_default())? {
        if name == LINE_COLUMN && columns.iter().all(|column| column.target.name != LINE_COLUMN) {
            columns.push(new(name.into(), DataType::BigInt, None));
        }
        let column = find(&mut columns, name, "--key")?;
        if column.target.is_key() {
            return Err(error::config(format_args!("--key names {name} twice")));
        }
        (column.target.role, column.descending) = (role, descending);
        ordered.push(column.target.name.clone());
    }
    columns.sort_by_key(|column| {
        ordered.iter().position(|name| *name == column.target.name).unwrap_or(usize::MAX)
    });
    Ok(columns)
}

fn find<'a>(columns: &'a mut [Column], name: &str, flag: &str) -> Result<&'a mut Column> {
    let names = || columns.iter().map(|column| &*column.target.name);
    let name = name.trim_matches('"');
    match names().position(|own| own == name).or_else(|| names().position(|own| same_name(own, name))) {
        Some(index) => Ok(&mut columns[index]),
        None => {
            let hint = suggestion(name, names());
            Err(error::config(format_args!(
                "{flag} names {name:?}, but the columns are {}{hint}",
                list(names())
            )))
        }
    }
}

/// `Wind Speed (km/h)` becomes `wind_speed_km_h`, which needs no quotes.
fn column_name(header: &str) -> String {
    let words = header.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let name = joined(words, "_").to_lowercase();
    if name.is_empty() || header == LINE_COLUMN { header.into() } else { name }
}

/// Each column's name, role, and whether it descends.
fn parse_key(key: &str) -> Result<Vec<(&str, Role, bool)>> {
    fn unbracketed(text: &str) -> Option<&str> {
        text.strip_prefix('(')?.strip_suffix(')')
    }
    let mut parts = split_outside(key, '(', ')');
    // A key copied from CQL has brackets around it all.
    if let [whole] = parts[..] {
        parts = unbracketed(whole)
            .filter(|inner| inner.contains('('))
            .map_or(parts, |inner| split_outside(inner, '(', ')'));
    }
    let partition = unbracketed(parts[0]).unwrap_or(parts[0]).split(',');
    let clustering = parts[1..].iter().map(|part| match part.rsplit_once(' ') {
        Some((name, order)) if order.eq_ignore_ascii_case("desc") => (name.trim(), Role::Clustering, true),
        Some((name, order)) if order.eq_ignore_ascii_case("asc") => (name.trim(), Role::Clustering, false),
        _ => (*part, Role::Clustering, false),
    });
    let columns: Vec<_> =
        partition.map(|name| (name.trim(), Role::PartitionKey, false)).chain(clustering).collect();
    if columns.iter().any(|column| column.0.is_empty()) {
        return Err(error::config("--key must be like 'sensor, ts desc' or '(site, day), ts'"));
    }
    Ok(columns)
}

/// Splits at the commas that are outside these brackets.
fn split_outside(text: &str, open: char, close: char) -> Vec<&str> {
    let mut depth = 0;
    let parts = text.split(|c| {
        depth += i32::from(c == open) - i32::from(c == close);
        c == ',' && depth == 0
    });
    parts.map(str::trim).collect()
}

fn definition(table: &TableName, columns: &[Column], with: Option<&str>) -> String {
    let having = |role| columns.iter().filter(move |column| column.target.role == role);
    let name = |column: &Column| quote_name(&column.target.name).into_owned();
    let partition = match list(having(Role::PartitionKey).map(name)) {
        several if having(Role::PartitionKey).count() > 1 => format!("({several})"),
        one => one,
    };
    let key = list([partition].into_iter().chain(having(Role::Clustering).map(name)));
    let order = columns.iter().any(|column| column.descending).then(|| {
        let direction =
            |column: &Column| format!("{} {}", name(column), if column.descending { "DESC" } else { "ASC" });
        format!("CLUSTERING ORDER BY ({})", list(having(Role::Clustering).map(direction)))
    });
    let options = joined(order.as_deref().into_iter().chain(with), "\n  AND ");
    let lines =
        joined(columns.iter().map(|column| format!("    {} {},\n", name(column), column.type_name)), "");
    let with = if options.is_empty() { "" } else { " WITH " };
    format!("CREATE TABLE {table} (\n{lines}    PRIMARY KEY ({key})\n){with}{options};")
}
