//! Notices one label written in two ways, such as `EWR` and `ewr.`, which a query would take for two.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

/// A column with more values than this, or with longer ones, holds no labels.
const LABELS_MAX: usize = 200;
const LABEL_BYTES_MAX: usize = 100;

#[derive(Clone, Default)]
pub(super) struct Spellings {
    /// Each label as written, and its plain form.
    seen: HashMap<String, String>,
    /// The line and text of the first label that is like an earlier one, and that one.
    pub clash: Option<(u64, String, String)>,
}

impl Spellings {
    pub fn observe(&mut self, text: &str, line: u64) {
        let is_done = self.clash.is_some() || self.seen.len() == LABELS_MAX;
        if is_done || text.len() > LABEL_BYTES_MAX || self.seen.contains_key(text) {
            return;
        }
        let plain: String = text.trim_end_matches('.').nfkc().flat_map(char::to_lowercase).collect();
        let earlier = self.seen.iter().find(|(_, other)| **other == plain);
        self.clash = earlier.map(|(earlier, _)| (line, text.into(), earlier.clone()));
        self.seen.insert(text.into(), plain);
    }
}
