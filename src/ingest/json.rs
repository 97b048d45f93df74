//! A JSON object as a record: each key is a column.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Display;
use std::{mem, str};

use super::record::{Form, NOT_UTF8, Record};
use crate::types::json_members;

/// Bounds the memory for objects whose keys are data, such as ids.
const KEYS_MAX: usize = 10_000;

/// The keys met so far. A key's cell has the same index in every record.
#[derive(Default)]
pub struct JsonKeys {
    names: Vec<String>,
    indexes: HashMap<String, usize>,
}

impl JsonKeys {
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Fills the record's cells, or its fault, from the object in its raw bytes.
    pub fn split(&mut self, record: &mut Record) {
        let raw = mem::take(&mut record.raw);
        record.restart(record.line);
        if let Err(fault) = self.split_text(&raw, record) {
            record.fail(fault);
        }
        record.raw = raw;
    }

    fn split_text(&mut self, raw: &[u8], record: &mut Record) -> Result<(), String> {
        let text = str::from_utf8(raw).map_err(|_| NOT_UTF8)?.trim();
        if text.starts_with('[') {
            return Err("this is a JSON array, where one object a line is expected; \
                        `jq -c '.[]'` converts such a file"
                .into());
        }
        for (key, value) in json_members(text).map_err(explain)? {
            let index = self.index(&key)?;
            if record.spans.len() <= index {
                record.spans.resize(index + 1, Default::default());
            }
            if record.spans[index].1 != Form::Bare {
                return Err(format!("the key {key:?} appears twice"));
            }
            let (text, form) = match value {
                "null" => (Cow::Borrowed(""), Form::Json),
                text if text.starts_with('"') => {
                    (Cow::Owned(serde_json::from_str(text).map_err(explain)?), Form::Quoted)
                }
                text => (Cow::Borrowed(text), Form::Json),
            };
            record.spans[index] = (record.text.len()..record.text.len() + text.len(), form);
            record.text.push_str(&text);
        }
        Ok(())
    }

    fn index(&mut self, key: &str) -> Result<usize, String> {
        if let Some(&index) = self.indexes.get(key) {
            return Ok(index);
        }
        if self.names.len() == KEYS_MAX {
            return Err(format!("the objects have over {KEYS_MAX} different keys"));
        }
        self.indexes.insert(key.into(), self.names.len());
        self.names.push(key.into());
        Ok(self.names.len() - 1)
    }
}

/// The parser's line is always 1, which would only confuse.
fn explain(error: impl Display) -> String {
    format!(
        "{}; each line must be one JSON object",
        error.to_string().replace(" at line 1 column ", " at byte ")
    )
}
