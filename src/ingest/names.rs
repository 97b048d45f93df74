//! Matches the column names of a file with those of a table, and makes up names that a file lacks.

/// Whether two spellings name one column: `Wind Dir`, `windDir` and `wind_dir` do.
pub fn same_name(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    a == b || (letters(a).next().is_some() && letters(a).eq(letters(b)))
}

/// The name for a column that has none in the file: `column_1` for index 0.
pub(super) fn unnamed_column(index: usize) -> String {
    format!("column_{}", index + 1)
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |candidate: &str| strsim::osa_distance(&word.to_lowercase(), &candidate.to_lowercase());
    let near = candidates.into_iter().map(|candidate| (distance(candidate), candidate));
    near.filter(|&(distance, _)| distance <= (word.len() + 1) / 3).min().map(|(_, candidate)| candidate)
}
