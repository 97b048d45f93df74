//! Statements with a word left out, doubled or moved, as by a slip of the hand.

use lastn::unstable::cql;

use super::{Generator, Table};
use crate::peer::Question;

impl Generator {
    /// A SELECT takes so many additions that a mistake in one is often another valid query, so none is mangled.
    pub(super) fn mistake(&mut self) -> Question {
        (self.careless, self.prepared) = (false, false);
        let text = if self.percent(25) { self.side_change() } else { self.write() };
        let mut words = Vec::from_iter(cql::tokens(&text).map(|token| token.text));
        let at = self.rng.usize(1..words.len() - 1);
        match self.rng.u32(0..3) {
            0 => drop(words.remove(at)),
            1 => words.insert(at, words[at]),
            _ => words.swap(at, at + 1),
        }
        debug_assert!(
            !text.starts_with(&format!("ALTER TABLE {} ", Table::NAME)),
            "the table must stay as it is known"
        );
        Question { is_mangled: true, ..words.join(" ").into() }
    }
}
