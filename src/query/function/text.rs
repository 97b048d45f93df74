//! The patterns of `LIKE`, `ILIKE`, `regexp_like` and `has_word`, compiled from their arguments.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use crate::error::Result;
use crate::schema::Analyzer;
use crate::storage::Pattern;

/// Compiling a pattern takes far longer than matching a row, so each thread keeps the last few.
const KEPT_PATTERNS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatternKind {
    Like,
    Ilike,
    Regex,
    Words,
    /// An `=` on a column whose index has an analyzer.
    Analyzed(Analyzer),
    /// A LIKE on a column with a SASI index. Only a `%` at either end is a wildcard.
    SasiLike(Analyzer),
}

struct Kept {
    kind: PatternKind,
    text: Vec<u8>,
    escape: Option<char>,
    pattern: Arc<Pattern>,
}

thread_local! {
    static KEPT: RefCell<VecDeque<Kept>> = RefCell::default();
}

impl PatternKind {
    /// `arguments` are the pattern and, for LIKE, perhaps its escape character.
    pub fn compile(self, arguments: &[&[u8]]) -> Result<Arc<Pattern>> {
        let escape = arguments.get(1).map(|escape| {
            let escape = String::from_utf8_lossy(escape);
            ensure!(escape.chars().count() == 1, "ESCAPE takes one character");
            Ok(escape.chars().next())
        });
        let (text, escape) = (arguments[0], escape.transpose()?.flatten());
        KEPT.with_borrow_mut(|kept| {
            if let Some(known) =
                kept.iter().find(|it| (it.kind, &*it.text, it.escape) == (self, text, escape))
            {
                return Ok(known.pattern.clone());
            }
            let source = String::from_utf8_lossy(text);
            let pattern = Arc::new(match self {
                Self::Like | Self::Ilike => Pattern::like(&source, escape, self == Self::Ilike),
                Self::Regex => Pattern::regex(&source),
                Self::Words => Pattern::words(&source),
                Self::Analyzed(analyzer) => Pattern::term(&source, analyzer, [false; 2]),
                Self::SasiLike(analyzer) => {
                    let rest = source.strip_prefix('%').unwrap_or(&source);
                    let term = rest.strip_suffix('%').unwrap_or(rest);
                    ensure!(!term.is_empty(), "with a SASI index, LIKE needs some text beside its wildcards");
                    Pattern::term(term, analyzer, [rest.len() < source.len(), term.len() < rest.len()])
                }
            }?);
            kept.truncate(KEPT_PATTERNS - 1);
            kept.push_front(Kept { kind: self, text: text.to_vec(), escape, pattern: pattern.clone() });
            Ok(pattern)
        })
    }
}
