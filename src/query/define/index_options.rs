//! Checks the options of a storage-attached or SASI index.
//!
//! Two kinds have an effect: a vector's similarity, and the [analyzer](crate::schema::Analyzer) of a text. Those that only
//! tune Cassandra's structures are kept for DESCRIBE. One that changes which rows match, in a way that lastn cannot
//! follow, is refused.

use super::properties::{check_keys, flag, one_of};
use crate::error::{Result, config, invalid};
use crate::query::function::Similarity;
use crate::schema::{Analyzer, Column, Index};
use crate::types::DataType;

const VECTOR_OPTIONS: [&str; 5] = [
    "similarity_function",
    "maximum_node_connections",
    "construction_beam_width",
    "optimize_for",
    "source_model",
];

pub fn check(column: &Column, index: &Index) -> Result<()> {
    let is_text = matches!(column.data_type, DataType::Text | DataType::Ascii);
    if index.is_sasi() {
        check_sasi(column, index, is_text)?;
    } else if matches!(column.data_type, DataType::Vector { .. }) && index.class.is_some() {
        ensure!(
            column.data_type.float_dimension().is_some(),
            "only a vector of floats can be indexed for ANN OF"
        );
        check_keys("the index of a vector", &index.options, &VECTOR_OPTIONS)?;
        let similarity = index.option("similarity_function").unwrap_or("cosine");
        one_of("similarity_function", similarity, &Similarity::NAMES).map_err(invalid)?;
    } else {
        if let Some(name) = VECTOR_OPTIONS.into_iter().find(|name| index.option(name).is_some()) {
            refuse!("{name} is for the index of a vector, and {} is {}", column.name, column.data_type);
        }
        check_keys("an index", &index.options, &["case_sensitive", "normalize", "ascii"])?;
        for (name, value) in &index.options {
            ensure!(
                !flag(name, value)? || name == "case_sensitive",
                "indexes that change text ({name}) are not supported by lastn; store the changed text in a column"
            );
        }
    }
    ensure!(
        index.analyzer() == Analyzer::default() || (is_text && !column.is_key()),
        "an index can ignore case, or split values, only on a text that is not part of the primary key"
    );
    Ok(())
}

fn check_sasi(column: &Column, index: &Index, is_text: bool) -> Result<()> {
    if column.data_type.is_multi_cell() || column.is_partition_key() {
        return Err(config(
            "a SASI index takes no collection and no part of the partition key; write USING 'sai'",
        ));
    }
    let modes = [("PREFIX", false), ("CONTAINS", false), ("SPARSE", true)];
    if one_of("mode", index.option("mode").unwrap_or("PREFIX"), &modes)? && is_text {
        return Err(config("the mode SPARSE is not for text"));
    }
    let class = index
        .option("analyzer_class")
        .map(|class| class.strip_prefix("org.apache.cassandra.index.sasi.analyzer."));
    ensure!(
        matches!(class, None | Some(Some("NonTokenizingAnalyzer" | "DelimiterAnalyzer" | "NoOpAnalyzer"))),
        "this analyzer_class is not supported by lastn; create a plain index, and search it with has_word"
    );
    if index.option("delimiter").is_some_and(|delimiter| delimiter.chars().count() != 1) {
        return Err(config("the delimiter is one character"));
    }
    Ok(())
}
