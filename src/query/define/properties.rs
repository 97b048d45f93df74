//! Reading the values after WITH.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeBounds;
use std::str::FromStr;

use crate::error::{self, Error, ErrorKind, Result};
use crate::query::planner::suggestion;
use crate::schema::Property;

pub type Entries = BTreeMap<String, String>;

/// Cassandra reports an option of the wrong name or shape as bad syntax, and a bad value as bad configuration.
pub fn malformed(message: impl Display) -> Error {
    error::new(ErrorKind::Syntax, message)
}

pub fn unknown<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    malformed(format_args!("there is no option {name}{}", suggestion(name, known)))
}

pub fn text<'a>(name: &str, value: &'a Property) -> Result<&'a str> {
    match value {
        Property::Text(text) => Ok(text),
        Property::Map(_) => Err(malformed(format_args!("{name} takes one value, not a map"))),
    }
}

pub fn entries<'a>(name: &str, value: &'a Property) -> Result<&'a Entries> {
    match value {
        Property::Map(entries) => Ok(entries),
        Property::Text(_) => Err(malformed(format_args!("{name} takes a map, as in {{'key': 'value'}}"))),
    }
}

pub fn boolean(name: &str, value: &Property) -> Result<bool> {
    match text(name, value)?.to_ascii_lowercase().as_str() {
        "true" | "yes" | "1" => Ok(true),
        "false" | "no" | "0" => Ok(false),
        _ => Err(malformed(format_args!("{name} takes true or false"))),
    }
}

/// A number in a range, which `wanted` describes.
pub fn within<T: FromStr + PartialOrd>(
    name: &str,
    text: &str,
    range: impl RangeBounds<T>,
    wanted: &str,
) -> Result<T> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| error::config(format_args!("{name} takes {wanted}, not '{text}'")))
}

/// What stands beside the choice that the text names, in any case.
pub fn one_of<T: Copy>(name: &str, text: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(text));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(choice, _)| *choice).collect();
        error::config(format_args!("{name} takes one of {}, not '{text}'", names.join(", ")))
    })
}

pub fn flag(name: &str, text: &str) -> Result<bool> {
    one_of(name, text, &[("true", true), ("false", false)])
}

/// The short name of the map's class, which is then written out in full.
pub fn class<'a>(option: &str, entries: &mut Entries, package: &str, known: &[&'a str]) -> Result<&'a str> {
    let given = entries.get("class").map_or("", String::as_str);
    let short = given.strip_prefix(package).unwrap_or(given);
    let Some(class) = known.iter().find(|known| **known == short) else {
        return Err(error::config(format_args!("{option} needs a 'class', one of {}", known.join(", "))));
    };
    entries.insert("class".into(), format!("{package}{class}"));
    Ok(class)
}

pub fn check_keys(option: &str, entries: &Entries, known: &[&str]) -> Result<()> {
    match entries.keys().find(|key| !known.contains(&key.as_str())) {
        Some(key) => Err(error::config(format_args!(
            "{option} has no setting '{key}'{}",
            suggestion(key, known.iter().copied())
        ))),
        None => Ok(()),
    }
}
