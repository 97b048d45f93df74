//! The `[[stream]]` sections. Each file here is refused before any broker is asked.

use std::fs;

use crate::common::lastn;

/// Nothing listens on port 0.
const SECTION: &str = "[[stream]]\nbrokers = ['127.0.0.1:0']\ntopic = 'in'\ntable = 'ks.t'\n";

fn refusal(file: &str, flags: &[&str]) -> String {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("lastn.toml"), file).unwrap();
    let mut command = lastn();
    command.current_dir(&directory).args(["serve", "--listen", "127.0.0.1:0", "--config", "lastn.toml"]);
    let output = command.args(flags).output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_wrong_section_is_explained() {
    for (file, words) in [
        (SECTION.replace("[[stream]]", "[stream]"), "in double brackets"),
        (SECTION.replace("topic = 'in'", ""), "stream 1: missing field `topic`"),
        (SECTION.replace("topic", "topics"), "unknown field `topics`"),
        (SECTION.replace("'127.0.0.1:0'", ""), "name its brokers"),
        (SECTION.replace("ks.t", "t"), "name the keyspace too"),
        (SECTION.repeat(2), "two streams have this name"),
        (format!("{SECTION}name = 'a\"b'"), "letters, digits"),
        (format!("{SECTION}epoch_unit = 'days'"), "epoch_unit: expected s, ms"),
        (format!("{SECTION}[stream.client]\nauto.offset.reset = 'latest'"), "lastn sets auto.offset.reset"),
    ] {
        let refusal = refusal(&file, &[]);
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[cfg(not(feature = "kafka"))]
#[test]
fn a_build_without_kafka_says_how_to_get_it() {
    assert!(refusal(SECTION, &[]).contains("--features kafka"));
}

#[cfg(feature = "kafka")]
#[test]
fn a_wrong_client_setting_is_named_without_its_value() {
    let refusal = refusal(&format!("{SECTION}[stream.client]\n'sasl.pasword' = 'hunter2'"), &[]);
    assert!(refusal.contains("sasl.pasword") && !refusal.contains("hunter2"), "{refusal}");
}
