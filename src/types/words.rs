//! What a word is, and when two texts are the same in any case.
//!
//! A search and the index that serves it must agree on both, so they are defined once, here.

use std::borrow::Cow;

/// The text with each character in lower case. Every character becomes exactly one, whatever stands around it. So
/// if one text contains another, that still holds after both are folded.
pub fn fold_case(text: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(text);
    if text.is_ascii() {
        return if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
            text.to_ascii_lowercase().into()
        } else {
            text
        };
    }
    // Greek has two small sigmas for its one capital.
    text.chars().map(|c| if c == 'ς' { 'σ' } else { c.to_lowercase().next().unwrap_or(c) }).collect()
}

pub fn is_word_character(character: char) -> bool {
    character.is_alphanumeric()
}

/// The runs of letters and digits in a text.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character| !is_word_character(character)).filter(|word| !word.is_empty())
}
