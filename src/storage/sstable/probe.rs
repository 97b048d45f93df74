//! What a [value filter](super::value_filter) holds of a value, and what a read asks it for.
//!
//! A filter holds *tokens*, which are hashes. Every value has one, and so has each part of a collection. A text also
//! has one for each of its words, and for each *trigram*: three bytes that follow each other. A block that lacks one
//! of a substring's trigrams cannot have that substring. Words and trigrams are taken with the case folded, so that
//! they serve searches in any case.

use crate::types::words::{fold_case, words};
use crate::types::{self, DataType, Key};

/// With more tokens than this, asking a Bloom filter for each costs more than it saves.
const MOST_TOKENS: usize = 64;

/// Which part of a column's value a token stands for. The discriminants are hashed into the stored filters,
/// so they must not change.
#[derive(Clone, Copy)]
pub enum ValuePart {
    Whole = 0,
    Element = 1,
    MapKey = 2,
    Word = 3,
}

/// A question to a value filter.
#[derive(Clone, Debug)]
pub enum Probe {
    /// Whether it may have any of these values' tokens.
    AnyValue(Vec<i64>),
    /// Whether it may have all of these tokens of words or trigrams.
    Text { tokens: Vec<i64>, is_ascii: bool },
}

impl Probe {
    /// Returns `None` if there are too many values.
    pub fn values<'a>(
        part: ValuePart,
        data_type: &DataType,
        values: impl ExactSizeIterator<Item = &'a [u8]>,
    ) -> Option<Self> {
        (values.len() <= MOST_TOKENS)
            .then(|| Self::AnyValue(values.map(|value| value_token(part, data_type, value)).collect()))
    }

    /// Asks for all the words of a text whose case is folded.
    pub fn words(folded: &str) -> Self {
        Self::Text { tokens: word_tokens(folded).take(MOST_TOKENS).collect(), is_ascii: folded.is_ascii() }
    }

    /// Asks for all these substrings, in any case. Returns `None` if none is long enough to have a trigram.
    pub fn substrings<'a>(substrings: impl Iterator<Item = &'a str>) -> Option<Self> {
        let (mut tokens, mut is_ascii) = (Vec::new(), true);
        for substring in substrings {
            tokens.extend(trigram_tokens(&fold_case(substring.as_bytes())));
            is_ascii &= substring.is_ascii();
        }
        tokens.truncate(MOST_TOKENS);
        (!tokens.is_empty()).then_some(Self::Text { tokens, is_ascii })
    }
}

/// The hash under which a value is in a filter. It is made from the key form, so that values which compare as
/// equal have the same hash.
pub fn value_token(part: ValuePart, data_type: &DataType, value: &[u8]) -> i64 {
    let mut key = Key::from_slice(&[part as u8]);
    data_type.write_key(value, &mut key);
    types::token(&key)
}

/// Adds the tokens of a text's words and trigrams.
pub fn add_text_tokens(text: &[u8], tokens: &mut impl Extend<i64>) {
    let folded = fold_case(text);
    tokens.extend(word_tokens(&folded).chain(trigram_tokens(&folded)));
}

fn word_tokens(folded: &str) -> impl Iterator<Item = i64> {
    words(folded).map(|word| value_token(ValuePart::Word, &DataType::Text, word.as_bytes()))
}

/// A trigram is its own token, since the Bloom filter hashes it anyway.
fn trigram_tokens(folded: &str) -> impl Iterator<Item = i64> {
    folded.as_bytes().windows(3).map(|bytes| i32::from_be_bytes([0, bytes[0], bytes[1], bytes[2]]).into())
}
