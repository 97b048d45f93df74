//! The state that the manifest records, and the edits that change it.
//!
//! A record of the manifest, like a publication in an archive, holds a list of edits. A snapshot is the list
//! that builds the contents from nothing.
//!
//! ```text
//! edits = next file number: varint | (tag: u8 | body: bytes) …
//!
//! tag           body, in which all numbers are varints
//! 3  Remove     table | SSTable
//! 4  Flushed    table | replay from
//! 5  Cuts       table | cuts made | count | (number | cut) …
//! 6  LogFloor   position
//! 7  Claim      publication number | count | epoch … | url: bytes
//! 8  Schema     JSON
//! 9  Add        table | file | count | (column | file of its value filter) … | the SSTable's metadata
//! 10 Rollup     table | its progress
//! 11 SchemaEdits   JSON
//! 12 LoggedCut  table | log position | count | cut …
//! 13 Checkpoint position | what the replicated log needs to go on from there: bytes
//!
//! file = number | size | format version | epoch, or 0 if it is not uploaded
//! ```
//!
//! Tags 1 and 2 are `Schema` and `Add` as format 1 wrote them. A file has no format version there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;

use super::{Cut, Cuts, RollupProgress, Version};
use crate::env::UnixMicros;
use crate::schema::{ColumnId, Schema, SchemaEdit, TableId};
use crate::storage::codec::{self, Decoded, Decoder, Encoder, Malformed};
use crate::storage::files::{Epoch, FileKind, FileStore, StoredFile};
use crate::storage::replicated_log::Checkpoint;
use crate::storage::sstable::{Sstable, SstableId, SstableMeta, ValueFilter};

#[derive(Clone, Default)]
pub struct Contents {
    pub schema: Arc<Schema>,
    /// The files of each table in the schema.
    pub tables: OrdMap<TableId, Arc<TableFiles>>,
    /// The commit log before this position is no longer needed.
    pub log_floor: u64,
    /// The progress of each rollup in the schema.
    pub rollups: BTreeMap<TableId, RollupProgress>,
    pub claim: Option<Claim>,
    /// Only a shard has one.
    pub checkpoint: Option<Checkpoint>,
    /// In the order of their positions.
    pub logged_cuts: Vec<LoggedCut>,
}

/// Cuts that also apply to a table's unflushed writes before a log position, because the disk was too full to flush them.
#[derive(Clone, PartialEq)]
pub struct LoggedCut {
    pub table: TableId,
    pub position: u64,
    pub cuts: Vec<Cut>,
}

/// This data directory's claim to be the writer of an archive. It says that a publication is ours if it has
/// one of these epochs and a number of at most `number`. By that, a writer that restarts tells whether
/// another has taken over.
#[derive(Clone)]
pub struct Claim {
    /// The archive's address when the claim was made. It plays no part in recognizing a publication, since an
    /// archive may move.
    pub url: String,
    /// This is empty once another writer has taken over.
    pub epochs: Vec<Epoch>,
    pub number: u64,
}

#[derive(Clone, Default)]
pub struct TableFiles {
    pub sstables: BTreeMap<SstableId, Arc<Sstable>>,
    pub cuts: Cuts,
    /// The table's writes before this log position are in its SSTables.
    pub replay_from: u64,
}

/// A change makes a new value, so to find the tables whose files have changed, their addresses are enough.
impl PartialEq for TableFiles {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

#[derive(Clone)]
pub enum Edit {
    /// Replaces the schema. A table that is not in the new one loses its files.
    Schema(Arc<Schema>),
    /// Changes parts of the schema, to the same effect.
    SchemaEdits(Vec<SchemaEdit>),
    /// Adds an SSTable, or replaces the one with the same id, as when its value filters change or it is
    /// uploaded.
    Add(TableId, Arc<Sstable>),
    Remove(TableId, SstableId),
    /// Records that the table's writes before `replay_from` are in SSTables.
    Flushed {
        table: TableId,
        replay_from: u64,
    },
    /// Replaces the table's cuts.
    Cuts(TableId, Cuts),
    LoggedCut(LoggedCut),
    LogFloor(u64),
    Claim(Claim),
    /// Also sets the floor of the log.
    Checkpoint(Checkpoint),
    /// Replaces a rollup's progress.
    Rollup(TableId, RollupProgress),
}

const SCHEMA_OF_FORMAT_1: u8 = 1;
const ADD_OF_FORMAT_1: u8 = 2;
const REMOVE: u8 = 3;
const FLUSHED: u8 = 4;
const CUTS: u8 = 5;
const LOG_FLOOR: u8 = 6;
const CLAIM: u8 = 7;
const SCHEMA: u8 = 8;
const ADD: u8 = 9;
const ROLLUP: u8 = 10;
const SCHEMA_EDITS: u8 = 11;
const LOGGED_CUT: u8 = 12;
const CHECKPOINT: u8 = 13;

impl TableFiles {
    pub fn version(&self, earlier: Option<&Version>) -> Version {
        Version::new(self.sstables.values().cloned().collect(), self.cuts.clone(), earlier)
    }
}

impl Contents {
    pub fn files(&self) -> impl Iterator<Item = &StoredFile> {
        self.tables.values().flat_map(|table| table.sstables.values()).flat_map(|sstable| sstable.files())
    }

    /// When the newest SSTable was written.
    pub fn last_flush(&self) -> Option<UnixMicros> {
        let sstables = self.tables.values().flat_map(|files| files.sstables.values());
        sstables.map(|sstable| sstable.meta.origin.created.micros()).max()
    }

    pub fn apply(&mut self, edit: Edit) {
        match edit {
            Edit::Schema(schema) => self.set_schema(schema),
            Edit::SchemaEdits(edits) => {
                let mut schema = Schema::clone(&self.schema);
                edits.into_iter().for_each(|edit| schema.apply(edit));
                self.set_schema(schema.into());
            }
            Edit::Add(table, sstable) => {
                self.change(table, |files| drop(files.sstables.insert(sstable.id(), sstable)))
            }
            Edit::Remove(table, id) => self.change(table, |files| drop(files.sstables.remove(&id))),
            Edit::Flushed { table, replay_from } => {
                self.change(table, |files| files.replay_from = replay_from);
                self.logged_cuts.retain(|cut| cut.table != table || cut.position > replay_from);
            }
            Edit::Cuts(table, cuts) => self.change(table, |files| files.cuts = cuts),
            Edit::LoggedCut(cut) => self.logged_cuts.push(cut),
            Edit::LogFloor(position) => {
                self.log_floor = position;
                self.logged_cuts.retain(|cut| cut.position > position);
            }
            Edit::Claim(claim) => self.claim = Some(claim),
            Edit::Checkpoint(checkpoint) => {
                self.log_floor = self.log_floor.max(checkpoint.position);
                self.checkpoint = Some(checkpoint);
            }
            Edit::Rollup(table, progress) => {
                self.rollups.extend(self.tables.contains_key(&table).then_some((table, progress)))
            }
        }
    }

    fn set_schema(&mut self, schema: Arc<Schema>) {
        let changed = schema.changed_tables(&self.schema);
        let ids =
            |side: usize| BTreeSet::from_iter(changed.iter().filter_map(|it| Some(it[side].as_ref()?.id)));
        let (old, new) = (ids(0), ids(1));
        for dropped in old.difference(&new) {
            self.tables.remove(dropped);
            self.rollups.remove(dropped);
        }
        self.tables.extend(new.difference(&old).map(|id| (*id, Arc::<TableFiles>::default())));
        self.schema = schema;
    }

    /// The SSTables of `before` that these contents may lack, each with its table.
    pub fn sstables_changed_since<'a>(
        &'a self,
        before: &'a Self,
    ) -> impl Iterator<Item = (TableId, &'a Arc<Sstable>)> {
        let changed = before.tables.diff(&self.tables).filter_map(|item| match item {
            DiffItem::Add(..) => None,
            DiffItem::Update { old: (table, files), .. } | DiffItem::Remove(table, files) => {
                Some((*table, files))
            }
        });
        changed.flat_map(|(table, files)| files.sstables.values().map(move |sstable| (table, sstable)))
    }

    fn change(&mut self, table: TableId, change: impl FnOnce(&mut TableFiles)) {
        if let Some(files) = self.tables.get_mut(&table) {
            change(Arc::make_mut(files));
        }
    }

    /// The edits that build these contents from nothing.
    pub fn snapshot(&self) -> Vec<Edit> {
        let mut edits = vec![Edit::Schema(self.schema.clone()), Edit::LogFloor(self.log_floor)];
        edits.extend(self.claim.clone().map(Edit::Claim));
        edits.extend(self.checkpoint.clone().map(Edit::Checkpoint));
        edits.extend(self.logged_cuts.iter().cloned().map(Edit::LoggedCut));
        edits.extend(self.rollups.iter().map(|(table, progress)| Edit::Rollup(*table, progress.clone())));
        for (&table, files) in &self.tables {
            edits.push(Edit::Flushed { table, replay_from: files.replay_from });
            edits.push(Edit::Cuts(table, files.cuts.clone()));
            edits.extend(files.sstables.values().map(|sstable| Edit::Add(table, sstable.clone())));
        }
        edits
    }
}

impl Edit {
    pub fn encode_all(edits: &[Self], store: &FileStore) -> Vec<u8> {
        let (mut out, mut body) = (Vec::new(), Vec::new());
        out.put_varint(store.next_number());
        for edit in edits {
            body.clear();
            out.push(edit.encode(&mut body));
            out.put_bytes(&body);
        }
        out
    }

    /// Decodes a list of edits, and keeps `store` from giving out the file numbers that were in use at the
    /// time.
    pub fn decode_all(payload: &[u8], store: &Arc<FileStore>) -> Decoded<Vec<Self>> {
        let (mut input, mut edits) = (Decoder(payload), Vec::new());
        store.skip_numbers_below(input.varint()?);
        while !input.is_empty() {
            edits.push(Self::decode(input.byte()?, &mut Decoder(input.bytes()?), store)?);
        }
        Ok(edits)
    }

    /// Writes the edit's body, and returns its tag.
    fn encode(&self, out: &mut Vec<u8>) -> u8 {
        let mut put = |numbers: &[u64]| numbers.iter().for_each(|number| out.put_varint(*number));
        match self {
            Self::Schema(schema) => {
                serde_json::to_writer(out, schema).expect("a schema has a JSON form");
                SCHEMA
            }
            Self::SchemaEdits(edits) => {
                serde_json::to_writer(out, edits).expect("a schema has a JSON form");
                SCHEMA_EDITS
            }
            Self::LoggedCut(LoggedCut { table, position, cuts }) => {
                put(&[table.0.into(), *position, cuts.len() as u64]);
                cuts.iter().for_each(|cut| cut.encode(out));
                LOGGED_CUT
            }
            Self::Add(table, sstable) => {
                let file_fields = |file: &StoredFile| {
                    let epoch = file.location.epoch().map_or(0, |epoch| epoch.0);
                    [file.number, file.bytes, file.version.into(), epoch]
                };
                put(&[table.0.into()]);
                put(&file_fields(&sstable.file));
                put(&[sstable.value_filters.len() as u64]);
                for filter in &sstable.value_filters {
                    put(&[filter.column.0.into()]);
                    put(&file_fields(&filter.file));
                }
                sstable.meta.encode(out);
                ADD
            }
            Self::Remove(table, id) => {
                put(&[table.0.into(), id.0]);
                REMOVE
            }
            Self::Flushed { table, replay_from } => {
                put(&[table.0.into(), *replay_from]);
                FLUSHED
            }
            Self::Cuts(table, cuts) => {
                put(&[table.0.into(), cuts.made, cuts.active.len() as u64]);
                for (number, cut) in &cuts.active {
                    out.put_varint(*number);
                    cut.encode(out);
                }
                CUTS
            }
            Self::LogFloor(position) => {
                put(&[*position]);
                LOG_FLOOR
            }
            Self::Claim(Claim { url, epochs, number }) => {
                put(&[*number, epochs.len() as u64]);
                epochs.iter().for_each(|epoch| out.put_varint(epoch.0));
                out.put_bytes(url.as_bytes());
                CLAIM
            }
            Self::Checkpoint(Checkpoint { position, state }) => {
                put(&[*position]);
                out.put_bytes(state);
                CHECKPOINT
            }
            Self::Rollup(table, progress) => {
                put(&[table.0.into()]);
                progress.encode(out);
                ROLLUP
            }
        }
    }

    fn decode(tag: u8, input: &mut Decoder, store: &Arc<FileStore>) -> Decoded<Self> {
        let file = |kind, input: &mut Decoder| {
            let (number, bytes) = (input.varint()?, input.varint()?);
            let version = if tag == ADD_OF_FORMAT_1 { 1 } else { input.number()? };
            let file = StoredFile::existing(store, kind, number, bytes, version);
            file.location.set_epoch(Some(Epoch(input.varint()?)));
            Ok(file)
        };
        let table = |input: &mut Decoder| input.number().map(TableId);
        Ok(match tag {
            SCHEMA_OF_FORMAT_1 => {
                Self::Schema(super::upgrade::from_format_1(codec::from_json(input.0)?).into())
            }
            SCHEMA => Self::Schema(codec::from_json(input.0)?),
            SCHEMA_EDITS => Self::SchemaEdits(codec::from_json(input.0)?),
            LOGGED_CUT => Self::LoggedCut(LoggedCut {
                table: table(input)?,
                position: input.varint()?,
                cuts: input.list(Cut::decode)?,
            }),
            ADD | ADD_OF_FORMAT_1 => {
                let (table, data) = (table(input)?, file(FileKind::Sstable, input)?);
                let filters = input.list(|input| {
                    Ok(Arc::new(ValueFilter::new(
                        ColumnId(input.number()?),
                        file(FileKind::ValueFilter, input)?,
                    )))
                })?;
                Self::Add(table, Arc::new(Sstable::new(SstableMeta::decode(input)?, data, filters)))
            }
            REMOVE => Self::Remove(table(input)?, SstableId(input.varint()?)),
            FLUSHED => Self::Flushed { table: table(input)?, replay_from: input.varint()? },
            CUTS => {
                let (table, made) = (table(input)?, input.varint()?);
                Self::Cuts(table, Cuts { made, active: input.list(|i| Ok((i.varint()?, Cut::decode(i)?)))? })
            }
            LOG_FLOOR => Self::LogFloor(input.varint()?),
            CLAIM => {
                let (number, epochs) = (input.varint()?, input.list(|input| input.varint().map(Epoch))?);
                Self::Claim(Claim { url: String::from_utf8_lossy(input.bytes()?).into(), epochs, number })
            }
            CHECKPOINT => {
                Self::Checkpoint(Checkpoint { position: input.varint()?, state: input.bytes()?.into() })
            }
            ROLLUP => Self::Rollup(table(input)?, RollupProgress::decode(input)?),
            _ => return Err(Malformed),
        })
    }
}
