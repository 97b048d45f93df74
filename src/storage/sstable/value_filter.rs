//! A secondary index on one SSTable: a Bloom filter of one column's values for each index page and each
//! block.
//!
//! A read that wants a certain value, word or substring skips the pages and blocks whose filters lack its
//! [tokens](super::probe). The filters are in a
//! side file, so that `CREATE INDEX` rewrites no SSTable.
//!
//! The file has two parts for each index page: one with the page's own filter, and one with those of its
//! blocks.
//!
//! ```text
//! part   = count: varint | filter: bytes …
//! footer = section 1: count: varint | extent …
//!          section 2, if it has the tokens of words and trigrams: the version of Unicode: [u8; 3]
//! ```

use std::collections::HashSet;
use std::sync::OnceLock;

use super::bloom::Bloom;
use super::probe::{Probe, ValuePart, add_text_tokens, value_token};
use super::{Entry, Scanner, Sstable};
use crate::error::Result;
use crate::schema::{Column, ColumnId, ColumnKind};
use crate::storage::Budget;
use crate::storage::codec::{Decoder, Encoder};
use crate::storage::files::{Extent, FileKind, FileWriter, Sections, StoredFile};
use crate::storage::layout::Layout;
use crate::storage::row::{PartitionKey, Row, collection};
use crate::types::{self, DataType};

const FALSE_POSITIVE_RATE: f64 = 0.005;
const EXTENTS: u8 = 1;
const TEXT: u8 = 2;
const UNICODE_VERSION: [u8; 3] = [char::UNICODE_VERSION.0, char::UNICODE_VERSION.1, char::UNICODE_VERSION.2];

type TokenSet = HashSet<i64, foldhash::fast::RandomState>;

/// Identifies a node of an SSTable's index: the whole file, an index page or a block.
#[derive(Clone, Copy)]
pub enum IndexNode {
    File,
    Page(usize),
    /// The index of the page, and of the block within it.
    Block(usize, usize),
}

pub struct ValueFilter {
    pub column: ColumnId,
    pub file: StoredFile,
    footer: OnceLock<Footer>,
}

struct Footer {
    extents: Vec<Extent>,
    /// The version of Unicode by which texts were folded and split into words, if they were.
    unicode_version: Option<[u8; 3]>,
}

impl ValueFilter {
    pub fn new(column: ColumnId, file: StoredFile) -> Self {
        Self { column, file, footer: OnceLock::new() }
    }

    pub fn build(sstable: &Sstable, layout: &Layout, column: &Column) -> Result<Self> {
        let mut file = FileWriter::new(sstable.file.store(), FileKind::ValueFilter);
        let mut extents = Vec::new();
        let mut scanner = Scanner::new(sstable, layout)?;
        let mut page: Vec<TokenSet> = Vec::new();
        loop {
            scanner.advance()?;
            let current = scanner.current();
            if let Some((_, Entry::Header(_))) = current {
                continue;
            }
            if !page.is_empty() && (current.is_none() || scanner.block_position().0 > extents.len() / 2) {
                extents.push(file.append(&encode_filters(&[page.iter().flatten().copied().collect()]))?);
                extents.push(file.append(&encode_filters(&page))?);
                page.clear();
            }
            let Some((partition, Entry::Row(row))) = current else { break };
            let block = scanner.block_position().1;
            page.resize_with(block + 1, TokenSet::default);
            add_row(layout, column, partition, row, &mut page[block]);
        }
        let mut footer = Sections::default();
        footer.put(EXTENTS, |out| {
            out.put_varint(extents.len() as u64);
            extents.iter().for_each(|extent| extent.encode(out));
        });
        footer.put(TEXT, |out| out.extend(UNICODE_VERSION));
        let known = Footer { extents, unicode_version: Some(UNICODE_VERSION) };
        Ok(Self { column: column.id, file: file.finish(footer)?, footer: known.into() })
    }

    /// Whether the rows in `index_node` may have what the probe asks for. The file as a whole has no
    /// filter.
    pub fn may_hold(&self, index_node: IndexNode, probe: &Probe, budget: Budget) -> Result<bool> {
        let (part, index) = match index_node {
            IndexNode::File => return Ok(true),
            IndexNode::Page(page) => (2 * page, 0),
            IndexNode::Block(page, block) => (2 * page + 1, block),
        };
        let footer = self.footer(budget)?;
        // Other versions of Unicode have other letters, but all agree on ASCII.
        if let Probe::Text { is_ascii, .. } = probe
            && !footer.unicode_version.is_some_and(|version| *is_ascii || version == UNICODE_VERSION)
        {
            return Ok(true);
        }
        let Some(extent) = footer.extents.get(part) else { return Ok(true) };
        let decode = |stored: Vec<u8>| Decoder(&stored).list(|input| Bloom::decode(input.bytes()?));
        let bytes = |filters: &Vec<Bloom>| {
            filters.iter().map(|filter| size_of::<Bloom>() + filter.bytes().len()).sum()
        };
        let filters = self.file.load(*extent, budget, decode, bytes)?;
        Ok(filters.get(index).is_none_or(|filter| match probe {
            Probe::AnyValue(tokens) => tokens.iter().any(|token| filter.may_hold(*token)),
            Probe::Text { tokens, .. } => tokens.iter().all(|token| filter.may_hold(*token)),
        }))
    }

    pub fn verify(&self) -> Result<()> {
        let budget = Budget::UNLIMITED;
        self.footer(budget)?.extents.iter().try_for_each(|extent| self.file.read(*extent, budget).map(drop))
    }

    fn footer(&self, budget: Budget) -> Result<&Footer> {
        if let Some(footer) = self.footer.get() {
            return Ok(footer);
        }
        let sections = self.file.footer(budget)?;
        let extents = sections.find(EXTENTS).and_then(|mut input| input.list(Extent::decode));
        let extents = extents.map_err(|_| self.file.malformed(self.file.bytes))?;
        let unicode_version = sections.find(TEXT).ok().and_then(|input| input.0.try_into().ok());
        Ok(self.footer.get_or_init(|| Footer { extents, unicode_version }))
    }
}

fn encode_filters(token_sets: &[TokenSet]) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_varint(token_sets.len() as u64);
    for tokens in token_sets {
        out.put_bytes(Bloom::new(&Vec::from_iter(tokens.iter().copied()), FALSE_POSITIVE_RATE).bytes());
    }
    out
}

fn add_row(layout: &Layout, column: &Column, partition: &PartitionKey, row: &Row, tokens: &mut TokenSet) {
    let key_value = match column.kind {
        ColumnKind::PartitionKey { position } => partition.value(position, layout.table.partition_key_len),
        ColumnKind::Clustering { position, .. } => row.clustering_value(position),
        ColumnKind::Static | ColumnKind::Regular => None,
    };
    let data_type = &column.data_type;
    for value in
        row.cells_of(column.id).filter(|cell| !cell.stamp.tombstone).map(|cell| cell.value).chain(key_value)
    {
        let parts: Vec<_> = match data_type {
            _ if !data_type.is_multi_cell() => {
                let is_new = tokens.insert(value_token(ValuePart::Whole, data_type, value));
                if is_new && matches!(data_type, DataType::Text | DataType::Ascii) {
                    add_text_tokens(value, tokens);
                }
                if data_type.is_collection() { types::elements(value).collect() } else { Vec::new() }
            }
            DataType::Map { .. } => collection::entry(value).map(Some).into(),
            _ => vec![Some(value)],
        };
        for (index, part) in parts.into_iter().enumerate() {
            let (facet, part_type) = match data_type {
                DataType::Map { key, .. } if index % 2 == 0 => (ValuePart::MapKey, key),
                DataType::Map { value: element, .. }
                | DataType::List { element, .. }
                | DataType::Set { element, .. } => (ValuePart::Element, element),
                _ => continue,
            };
            tokens.insert(value_token(facet, part_type, part.unwrap_or_default()));
        }
    }
}
