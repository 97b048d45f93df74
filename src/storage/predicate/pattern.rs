//! The patterns of a text search: LIKE, regular expressions and words.
//!
//! Matching takes time linear in the text. A pattern also knows what every text that fits it must contain, which
//! lets a read skip blocks by their summaries and indexes.

use memchr::memmem::Finder;
use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind};

use crate::error::{Result, invalid};
use crate::schema::Analyzer;
use crate::storage::sstable::Probe;
use crate::types::words::{fold_case, is_word_character, words};

/// The time for each byte of text can grow with the pattern, so both its text and its compiled form are bounded.
const PATTERN_BYTES_MAX: usize = 4096;
const COMPILED_BYTES_MAX: usize = 2 << 20;

#[derive(Debug)]
pub struct Pattern {
    matcher: Matcher,
    /// Every text that fits starts with this.
    pub(super) prefix: String,
    pub(super) probe: Option<Probe>,
}

#[derive(Debug)]
enum Matcher {
    Regex(Regex),
    /// A regular expression for the text with its case folded.
    FoldedRegex(Regex),
    Words(Vec<Finder<'static>>),
}

impl Pattern {
    /// SQL's LIKE, or with `ignores_case` its ILIKE.
    pub fn like(pattern: &str, escape: Option<char>, ignores_case: bool) -> Result<Self> {
        check_length(pattern)?;
        let (mut regex, mut literals) = (String::from("^"), vec![String::new()]);
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            let plain = match character {
                _ if Some(character) == escape => characters
                    .next()
                    .ok_or_else(|| invalid("a LIKE pattern cannot end with its escape character"))?,
                '%' | '_' => {
                    regex.push_str(if character == '%' { ".*" } else { "." });
                    literals.push(String::new());
                    continue;
                }
                _ => character,
            };
            let plain = plain.to_string();
            let plain = if ignores_case { fold_case(plain.as_bytes()) } else { plain.as_str().into() };
            regex.push_str(&regex::escape(&plain));
            literals.last_mut().expect("there is always a literal").push_str(&plain);
        }
        regex.push('$');
        // Without an anchor, the search can jump to the first literal. A plain `*` is escaped, so these are wildcards.
        let regex = regex.strip_prefix("^.*").unwrap_or(&regex);
        let regex = compile(&format!("(?s){}", regex.strip_suffix(".*$").unwrap_or(regex)))?;
        Ok(Self {
            matcher: if ignores_case { Matcher::FoldedRegex(regex) } else { Matcher::Regex(regex) },
            prefix: if ignores_case { String::new() } else { literals[0].clone() },
            probe: Probe::substrings(literals.iter().map(String::as_str)),
        })
    }

    /// A text that is this term, as an analyzer sees it. `is_open` says whether more may come before it, and after it.
    pub fn term(
        term: &str,
        Analyzer { ignores_case, delimiter }: Analyzer,
        is_open: [bool; 2],
    ) -> Result<Self> {
        check_length(term)?;
        let edge = |is_open: bool, anchor: &str| match delimiter {
            _ if is_open => String::new(),
            Some(delimiter) => format!("(?:{anchor}|{})", regex::escape(&delimiter.to_string())),
            None => anchor.into(),
        };
        let plain = if ignores_case { fold_case(term.as_bytes()) } else { term.into() };
        // As in Cassandra, a term with delimiters is a choice of its parts.
        let choices = Vec::from_iter(plain.split(|character| Some(character) == delimiter));
        let choices = Vec::from_iter(choices.into_iter().filter(|it| !it.is_empty() || delimiter.is_none()));
        if choices.is_empty() {
            return Err(invalid("the text to search for has nothing but the index's delimiter"));
        }
        let escaped = Vec::from_iter(choices.iter().map(|choice| regex::escape(choice))).join("|");
        let regex = compile(&format!("{}(?:{escaped}){}", edge(is_open[0], "^"), edge(is_open[1], "$")))?;
        Ok(Self {
            matcher: if ignores_case { Matcher::FoldedRegex(regex) } else { Matcher::Regex(regex) },
            prefix: if ignores_case || delimiter.is_some() || is_open[0] {
                String::new()
            } else {
                term.into()
            },
            probe: Probe::substrings(choices.iter().copied().filter(|_| choices.len() == 1)),
        })
    }

    /// A regular expression that may fit any part of the text.
    pub fn regex(pattern: &str) -> Result<Self> {
        check_length(pattern)?;
        let tree = regex_syntax::parse(pattern).map_err(|failure| {
            let (problem, span) = match &failure {
                regex_syntax::Error::Parse(failure) => (failure.kind().to_string(), failure.span()),
                regex_syntax::Error::Translate(failure) => (failure.kind().to_string(), failure.span()),
                _ => return invalid("bad regular expression"),
            };
            invalid(format_args!("bad regular expression, at its character {}: {problem}", span.start.column))
        })?;
        let mut literals = Vec::new();
        required_literals(&tree, &mut literals);
        let probe = Probe::substrings(literals.into_iter());
        Ok(Self { matcher: Matcher::Regex(compile(pattern)?), prefix: String::new(), probe })
    }

    /// All the words of `text`, each as a whole word and in any case.
    pub fn words(text: &str) -> Result<Self> {
        check_length(text)?;
        let folded = fold_case(text.as_bytes());
        let finders: Vec<_> = words(&folded).map(|word| Finder::new(word).into_owned()).collect();
        if finders.is_empty() {
            return Err(invalid(
                "has_word needs a word of letters or digits; to find other characters, use LIKE",
            ));
        }
        Ok(Self {
            matcher: Matcher::Words(finders),
            prefix: String::new(),
            probe: Some(Probe::words(&folded)),
        })
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        match &self.matcher {
            Matcher::Regex(regex) => regex.is_match(text),
            Matcher::FoldedRegex(regex) => regex.is_match(fold_case(text).as_bytes()),
            Matcher::Words(finders) => {
                let text = fold_case(text);
                finders.iter().all(|word| {
                    word.find_iter(text.as_bytes()).any(|start| {
                        !text[..start].ends_with(is_word_character)
                            && !text[start + word.needle().len()..].starts_with(is_word_character)
                    })
                })
            }
        }
    }
}

fn check_length(pattern: &str) -> Result<()> {
    match pattern.len() {
        ..=PATTERN_BYTES_MAX => Ok(()),
        bytes => {
            Err(invalid(format_args!("the pattern has {bytes} bytes, and the limit is {PATTERN_BYTES_MAX}")))
        }
    }
}

/// Compiles a regular expression whose syntax is known to be right.
fn compile(regex: &str) -> Result<Regex> {
    RegexBuilder::new(regex).size_limit(COMPILED_BYTES_MAX).build().map_err(|_| {
        invalid(format_args!(
            "the pattern compiles to over {COMPILED_BYTES_MAX} bytes; shorten it, or lower its counts of repetitions"
        ))
    })
}

/// Collects texts that every match of a regular expression contains.
fn required_literals<'a>(tree: &'a Hir, into: &mut Vec<&'a str>) {
    match tree.kind() {
        HirKind::Literal(literal) => into.extend(str::from_utf8(&literal.0)),
        HirKind::Concat(parts) => parts.iter().for_each(|part| required_literals(part, into)),
        HirKind::Capture(capture) => required_literals(&capture.sub, into),
        HirKind::Repetition(repetition) if repetition.min > 0 => required_literals(&repetition.sub, into),
        _ => {}
    }
}
