//! Checks a file's rows before they are written, shows the progress of that, and sets bad rows aside.

use indicatif::ProgressBar;
use lastn::Result;
use lastn::unstable::error;
use lastn::unstable::ingest::{
    EncodedRow, Position, Profiler, Reader, Record, RowChecker, RowEncoder, excerpt,
};

use super::Options;
use super::rejects::Rejects;
use super::spool::Spool;
use crate::display::{self, count};

pub struct FileChecker<'a> {
    pub rows: RowChecker,
    options: &'a Options,
    rejects: Option<Rejects>,
    record: Record,
    row: EncodedRow,
    pub bar: ProgressBar,
    pub refused: u64,
}

impl<'a> FileChecker<'a> {
    pub fn new(encoder: RowEncoder, profiler: Profiler, options: &'a Options, bar: ProgressBar) -> Self {
        let rows = RowChecker::new(encoder, profiler, options.ignore_unknown_columns);
        let (record, row) = Default::default();
        Self { rows, options, rejects: None, record, row, bar, refused: 0 }
    }

    pub fn prepare_rejects(&mut self, header: Option<&Record>) -> Result<()> {
        self.rejects = self.options.rejects.as_ref().map(|path| Rejects::new(path, header)).transpose()?;
        Ok(())
    }

    /// Starts writing the file of bad rows. It is called once the import is sure to go ahead.
    pub fn open_rejects(&mut self) -> Result<()> {
        self.rejects.as_mut().map_or(Ok(()), Rejects::open)
    }

    /// For a pipe, which may never end.
    pub fn check_as_rows_come(&mut self) -> Result<()> {
        if self.options.later_wins {
            self.rows.allow_repeats()
        } else {
            self.rows.refuse_repeats_at_once()
        }
        self.open_rejects()
    }

    /// Checks the whole file. Returns its good rows, and whether some of them share a key.
    pub fn check_all(&mut self, reader: &mut Reader) -> Result<(Spool, bool)> {
        let mut spool = Spool::default();
        self.bar.set_message("checking");
        while let Some((position, row)) = self.next(reader)? {
            spool.push_row(position, row)?;
        }
        spool.finish_writing()?;
        self.bar.finish_and_clear();
        self.check_repeats().map(|has_repeats| (spool, has_repeats))
    }

    /// The next good row. A bad one is an error, unless it can be set aside.
    pub fn next(&mut self, reader: &mut Reader) -> Result<Option<(Position, &EncodedRow)>> {
        while reader.read(&mut self.record)? {
            let left_out = |name: &str| {
                self.bar.suspend(|| {
                    display::note(format_args!(
                        "{} is left out, as the table has no such column",
                        excerpt(name)
                    ))
                })
            };
            let Err(reason) = self.rows.check(reader, &self.record, &mut self.row, left_out)? else {
                return Ok(Some((self.record.position, &self.row)));
            };
            self.refused += 1;
            let Some(rejects) = &mut self.rejects else {
                return Err(error::invalid(format_args!("{reason} (--rejects FILE sets bad rows aside)")));
            };
            self.bar.suspend(|| display::say_labelled("refused:", display::Style::Warning, reason));
            reader.fill_raw(&mut self.record);
            rejects.add(&self.record.raw)?;
        }
        self.bar.suspend(|| reader.last_remark().into_iter().for_each(display::note));
        Ok(None)
    }

    /// After the last row, returns whether some rows share a key. Without `--later-wins` that is an error.
    pub fn check_repeats(&mut self) -> Result<bool> {
        let Some((rows, refusal)) = self.rows.find_repeats()? else { return Ok(false) };
        let rows = count(rows, "row");
        if !self.options.later_wins {
            return Err(error::invalid(format_args!("{refusal} ({rows} in all)")));
        }
        display::note(format_args!("{rows} had the same key as an earlier row, and took its place"));
        Ok(true)
    }
}
