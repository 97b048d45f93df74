//! A stream's events, each one JSON object, to rows.
//!
//! What an event gives depends on that event alone, or a replay that starts elsewhere would differ. So
//! there is no survey, and the habits are those that the settings state.

use std::str;

use super::json::{Fault, JsonKeys, KEYS_MAX};
use super::{Encoded, Habits, Record, RowEncoder, Stamps, Target};

/// Columns of these names take an event's place in its topic.
const PLACE_COLUMNS: [&str; 2] = ["_partition", "_offset"];
/// Past these the known keys are forgotten, since events may use data as keys for ever.
const KNOWN_KEYS_MAX: usize = KEYS_MAX / 2;
const KNOWN_KEY_BYTES_MAX: usize = 1 << 20;

/// A row, with the write time and the TTL if the event states them.
pub struct EventRow<'a> {
    pub values: &'a Encoded,
    pub write_micros: Option<i64>,
    pub ttl_seconds: Option<u32>,
}

pub struct EventEncoder {
    /// Told of no key.
    blank: RowEncoder,
    encoder: RowEncoder,
    habits: Habits,
    keys: JsonKeys,
    key_bytes: usize,
    record: Record,
    row: Encoded,
}

impl EventEncoder {
    /// `targets` start with the primary key.
    pub fn new(targets: Vec<Target>, stamps: Stamps, habits: Habits) -> Self {
        let blank = RowEncoder::numbering(&PLACE_COLUMNS, targets, stamps);
        let (keys, record, row) = Default::default();
        Self { encoder: blank.clone(), blank, habits, keys, key_bytes: 0, record, row }
    }

    /// Fails with the reason. `left_out` hears of each new key that no column takes.
    pub fn encode(
        &mut self,
        event: &[u8],
        partition: i32,
        offset: i64,
        left_out: impl FnMut(&str),
    ) -> Result<EventRow<'_>, String> {
        let text = str::from_utf8(event).map_err(|_| "the event is not UTF-8")?;
        self.split(text, left_out).map_err(|(Fault::Syntax(reason) | Fault::Keys(reason))| reason)?;
        let Self { encoder, record, row, .. } = self;
        let encoded = encoder.encode_targets(record, &[partition.into(), offset], row).and_then(|()| {
            let (write_micros, ttl_seconds) = (encoder.stated_write_time(record)?, encoder.ttl(record)?);
            Ok(EventRow { values: row, write_micros, ttl_seconds })
        });
        encoded.map_err(|refusal| refusal.to_string())
    }

    fn split(&mut self, text: &str, mut left_out: impl FnMut(&str)) -> Result<(), Fault> {
        let known = self.keys.names().len();
        self.record.restart(0);
        let split = self.keys.split_text(text, &mut self.record);
        let new = &self.keys.names()[known..];
        self.key_bytes += new.iter().map(String::len).sum::<usize>();
        if known > 0 && (known + new.len() > KNOWN_KEYS_MAX || self.key_bytes > KNOWN_KEY_BYTES_MAX) {
            (self.keys, self.key_bytes, self.encoder) = (JsonKeys::default(), 0, self.blank.clone());
            return self.split(text, left_out);
        }
        for (index, name) in (known..).zip(new) {
            if PLACE_COLUMNS.contains(&&**name) || self.encoder.connect(index, name, &self.habits).is_none() {
                left_out(name);
            }
        }
        split
    }
}
