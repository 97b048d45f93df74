//! Sends rows to the server, many at a time, and keeps account of each.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::mem;
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use lastn::unstable::client::{Command, Parameters, Source, Statement, Values};
use lastn::unstable::cql::quote_name;
use lastn::unstable::env::{Clock, SystemClock};
use lastn::unstable::error;
use lastn::unstable::ingest::{
    Encoded, LINE_COLUMN, Reader, Record, RepeatedKeys, Role, RowEncoder, Survey, Target,
};
use lastn::unstable::types::DataType;
use lastn::{ErrorKind, Result};

use crate::catalog::{TableName, insert_statement, key_markers, list};
use crate::connect::{Client, explained};
use crate::display::{self, count, suggestion};

/// Enough to fill the time of one fsync, and what a server takes by default.
const IN_FLIGHT_ROWS: usize = 2048;
const IN_FLIGHT_BYTES: usize = 8 << 20;
/// A record's buffers are reused, unless a long row has made them large.
const REUSED_BYTES_MAX: usize = 8 << 10;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub written: u64,
    pub refused: u64,
}

/// A prepared write, and which of an encoded row's values it takes.
struct Insert {
    statement: Statement,
    values: Vec<usize>,
}

impl Insert {
    fn prepare(client: &mut Client, table: &TableName, columns: &[Target], roles: &[Role]) -> Result<Self> {
        let chosen = || columns.iter().enumerate().filter(|(_, column)| roles.contains(&column.role));
        let (text, values) = if has_counters(columns) {
            let (keys, counters): (Vec<_>, Vec<_>) = chosen().partition(|(_, column)| column.is_key());
            let sums =
                list(counters.iter().map(|(_, column)| format!("{0} = {0} + ?", quote_name(&column.name))));
            let text =
                format!("UPDATE {table} SET {sums} WHERE {}", key_markers(keys.iter().map(|key| key.1)));
            (text, counters.iter().chain(&keys).map(|(index, _)| *index).collect())
        } else {
            let values = chosen().map(|(index, _)| index).chain([columns.len(), columns.len() + 1]);
            (insert_statement(table, chosen().map(|(_, column)| column)), values.collect())
        };
        Ok(Self { statement: client.prepare(&text)?, values })
    }
}

fn has_counters(columns: &[Target]) -> bool {
    columns.iter().any(|column| column.data_type == DataType::Counter)
}

pub struct Loader<'a> {
    client: &'a mut Client,
    encoder: RowEncoder,
    survey: Survey,
    /// How many of the file's columns the encoder has been told of.
    connected: usize,
    whole_rows: Insert,
    static_rows: Option<Insert>,
    /// By stream id.
    in_flight: Vec<Record>,
    in_flight_bytes: usize,
    /// None where rows with one key add up.
    keys: Option<RepeatedKeys>,
    rejects: Option<(PathBuf, BufWriter<File>)>,
    bar: ProgressBar,
    pub tally: Tally,
}

impl<'a> Loader<'a> {
    pub fn new(
        client: &'a mut Client,
        table: &TableName,
        encoder: RowEncoder,
        survey: Survey,
        bar: ProgressBar,
    ) -> Result<Self> {
        let columns = encoder.targets();
        if has_counters(columns) && encoder.has_stamps() {
            return Err(error::invalid("counters take no write time and no TTL"));
        }
        let all = [Role::PartitionKey, Role::Clustering, Role::Static, Role::Regular];
        let whole_rows = Insert::prepare(client, table, columns, &all)?;
        let static_rows = (columns.iter().any(|column| column.role == Role::Static))
            .then(|| Insert::prepare(client, table, columns, &[Role::PartitionKey, Role::Static]))
            .transpose()?;
        Ok(Self {
            client,
            keys: (!has_counters(columns)).then(RepeatedKeys::default),
            encoder,
            survey,
            connected: 0,
            whole_rows,
            static_rows,
            in_flight: Vec::new(),
            in_flight_bytes: 0,
            rejects: None,
            bar,
            tally: Tally::default(),
        })
    }

    /// Bad rows go there as they were, under the header, so that the file can be mended and imported.
    pub fn keep_rejects(&mut self, path: &Path, header: Option<&Record>) -> Result<()> {
        let file = File::create(path).map_err(|cause| error::io("create", path, cause))?;
        self.rejects = Some((path.into(), BufWriter::new(file)));
        header.map_or(Ok(()), |header| {
            self.write_rejects(|file| file.write_all(&[&header.raw[..], b"\n"].concat()))
        })
    }

    pub fn load(&mut self, reader: &mut Reader) -> Result<()> {
        let mut outcome = self.send_all(reader);
        // Even after a failure, so that the tally is true and the connection can be used again.
        while self.client.in_flight() > 0 {
            match self.settle_one() {
                Err(error) if error.kind() == ErrorKind::Io => return outcome.and(Err(error)),
                settled => outcome = outcome.and(settled),
            }
        }
        outcome.and(self.write_rejects(Write::flush))
    }

    fn send_all(&mut self, reader: &mut Reader) -> Result<()> {
        let (mut record, mut row, mut values) = (Record::default(), Encoded::default(), Vec::new());
        let key_columns = self.encoder.targets().iter().filter(|column| column.is_key()).count();
        while reader.read(&mut record)? {
            self.connect_new_columns(reader);
            if let Err(reason) = self.encoder.encode(&record, SystemClock.now(), &mut row) {
                self.refuse(&record, reason)?;
                continue;
            }
            if let Some(keys) = &mut self.keys {
                let noted = keys.add(row.values(0, key_columns - 1), record.line);
                noted.map_err(|cause| error::io("write to", &std::env::temp_dir(), cause))?;
            }
            let insert = self.static_rows.as_ref().filter(|_| row.is_static_only).unwrap_or(&self.whole_rows);
            values.clear();
            insert.values.iter().for_each(|&index| values.extend_from_slice(row.values(index, index)));
            let values = Values::encoded(insert.values.len() as u16, &values);
            let parameters = Parameters { values, ..self.client.parameters() };
            let stream =
                self.client.send(&Command::Run(Source::Id(&insert.statement.id), parameters))? as usize;

            if stream >= self.in_flight.len() {
                self.in_flight.resize_with(stream + 1, Record::default);
            }
            self.in_flight_bytes += record.raw.len();
            mem::swap(&mut self.in_flight[stream], &mut record);
            while self.client.in_flight() >= IN_FLIGHT_ROWS || self.in_flight_bytes > IN_FLIGHT_BYTES {
                self.settle_one()?;
            }
        }
        Ok(())
    }

    /// JSON may bring a new key on any line.
    fn connect_new_columns(&mut self, reader: &Reader) {
        for (index, name) in reader.names().iter().enumerate().skip(self.connected) {
            if reader.is_picked(name)
                && self.encoder.connect(index, name, &self.survey.habits(index)).is_none()
            {
                let hint = suggestion(name, self.encoder.targets().iter().map(|column| &*column.name));
                self.bar.suspend(|| {
                    display::warn(format_args!("{name:?} is left out, as the table has no such column{hint}"))
                });
            }
        }
        self.connected = reader.names().len();
    }

    fn settle_one(&mut self) -> Result<()> {
        let (stream, answer) = self.client.receive()?;
        let record = mem::take(&mut self.in_flight[stream as usize]);
        self.in_flight_bytes -= record.raw.len();
        match answer.into_reply() {
            Ok(_) => self.tally.written += 1,
            Err(error) if error.kind() == ErrorKind::Invalid => {
                self.refuse(&record, format!("line {}: {error}", record.line))?;
            }
            Err(error) => return Err(explained(&error, format_args!("line {}: {error}", record.line))),
        }
        if self.tally.written.is_multiple_of(4096) {
            self.bar.set_message(count(self.tally.written, "row"));
        }
        if record.raw.len() <= REUSED_BYTES_MAX {
            self.in_flight[stream as usize] = record;
        }
        Ok(())
    }

    fn refuse(&mut self, record: &Record, reason: String) -> Result<()> {
        self.tally.refused += 1;
        if self.rejects.is_none() {
            return Err(error::invalid(reason));
        }
        self.bar.suspend(|| display::tell("refused:", display::Style::Warning, reason));
        self.write_rejects(|file| file.write_all(&record.raw).and_then(|()| file.write_all(b"\n")))
    }

    fn write_rejects(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<()> {
        let Some((path, file)) = &mut self.rejects else { return Ok(()) };
        write(file).map_err(|cause| error::io("write", path, cause))
    }

    pub fn report_repeats(self) {
        match self.keys.map_or(Ok(None), RepeatedKeys::finish) {
            Ok(None) => {}
            Ok(Some(repeats)) => display::warn(format_args!(
                "{} had the same key as an earlier row, and overwrote it: the first is line {}, which repeats \
                 line {}. To keep such rows apart, make the table with {LINE_COLUMN} at the end of --key",
                count(repeats.rows, "row"),
                repeats.first_lines.1,
                repeats.first_lines.0,
            )),
            Err(cause) => display::warn(format_args!("cannot tell whether rows share a key: {cause}")),
        }
    }
}
