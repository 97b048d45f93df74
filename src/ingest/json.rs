//! A JSON object as a record: each key is a column.

use std::collections::HashMap;
use std::{mem, str};

use super::excerpt;
use super::record::{Form, NOT_UTF8, Record};
use crate::types::visit_json_members;

/// Bounds the memory for objects whose keys are data, such as ids.
pub(super) const KEYS_MAX: usize = 10_000;

/// The keys met so far. A key's cell has the same index in every record.
#[derive(Default)]
pub struct JsonKeys {
    names: Vec<String>,
    indexes: HashMap<String, usize>,
}

/// Why text could not be split.
pub(super) enum Fault {
    Syntax(String),
    Keys(String),
}

impl JsonKeys {
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Fills the record's cells, or its fault, from the object in its raw bytes.
    pub fn split(&mut self, record: &mut Record) {
        let raw = mem::take(&mut record.raw);
        record.restart(record.line);
        match str::from_utf8(&raw).map(str::trim) {
            Err(_) => record.fail(NOT_UTF8),
            Ok(text) if text.starts_with('[') => record.fail(
                "this is a JSON array, where one object a line is expected; `jq -c '.[]'` converts such a file",
            ),
            Ok(text) => match self.split_text(text, record) {
                Ok(()) => {}
                Err(Fault::Syntax(fault)) => record.fail(fault + "; each line must be one JSON object"),
                Err(Fault::Keys(fault)) => record.fail(fault),
            },
        }
        record.raw = raw;
    }

    /// Fills the cells of a record that has none.
    pub(super) fn split_text(&mut self, text: &str, record: &mut Record) -> Result<(), Fault> {
        let (mut added, mut likely) = (Ok(()), 0);
        let parsed = visit_json_members(text, |key, value| {
            if added.is_ok() {
                added = self.index(key, likely).and_then(|index| {
                    likely = index + 1;
                    add_cell(record, index, key, value)
                });
            }
        });
        parsed.map_err(syntax).and(added)
    }

    /// Objects mostly list their keys in one order, so the `likely` index saves a hash.
    fn index(&mut self, key: &str, likely: usize) -> Result<usize, Fault> {
        if self.names.get(likely).is_some_and(|name| name == key) {
            return Ok(likely);
        }
        if let Some(&index) = self.indexes.get(key) {
            return Ok(index);
        }
        if self.names.len() == KEYS_MAX {
            return Err(Fault::Keys(format!("the objects have over {KEYS_MAX} different keys")));
        }
        self.indexes.insert(key.into(), self.names.len());
        self.names.push(key.into());
        Ok(self.names.len() - 1)
    }
}

fn add_cell(record: &mut Record, index: usize, key: &str, json: &str) -> Result<(), Fault> {
    if record.spans.len() <= index {
        record.spans.resize(index + 1, Default::default());
    }
    if record.spans[index].1 != Form::Bare {
        return Err(Fault::Keys(format!("the key {} appears twice", excerpt(key))));
    }
    let unescaped: String;
    let (text, form) = match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(plain) if memchr::memchr(b'\\', plain.as_bytes()).is_none() => (plain, Form::Quoted),
        Some(_) => {
            unescaped = serde_json::from_str(json).map_err(syntax)?;
            (&*unescaped, Form::Quoted)
        }
        None => (if json == "null" { "" } else { json }, Form::Json),
    };
    record.spans[index] = (record.text.len()..record.text.len() + text.len(), form);
    record.text.push_str(text);
    Ok(())
}

/// The parser's line is mostly 1, which would only confuse.
fn syntax(error: impl ToString) -> Fault {
    Fault::Syntax(error.to_string().replace(" at line 1 column ", " at byte "))
}
