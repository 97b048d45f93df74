//! Runs the scripts on lastn, with the data in each of the places where it can lie.

use crate::local::Local;
use crate::peer::{Question, error_code};
use crate::script::{self, Script, Step, marked};
use crate::verdict::{Verdict, is_addition, judge};

#[test]
fn from_the_memtable() {
    replay(Local::start, &[], None);
}

#[test]
fn flushed_after_every_write_and_read_a_row_at_a_time() {
    replay(Local::start, &["FLUSH"], Some(1));
}

#[test]
fn compacted_after_every_write() {
    replay(Local::start, &["FLUSH", "COMPACT"], None);
}

#[test]
fn on_three_nodes() {
    replay(Local::three_nodes, &[], None);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_on_three_nodes_flushed_and_read_a_row_at_a_time() {
    replay(Local::three_nodes, &["FLUSH"], Some(1));
}

#[test]
fn deliberate_differences_are_documented() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/differences.md")).unwrap();
    for script in script::load() {
        for step in &script.steps {
            let Some(difference) = &step.difference else { continue };
            let place = format!("{}:{}", script.path.display(), step.line);
            match &difference.documented_as {
                Some(words) => assert!(page.contains(words), "{place}: not in docs/differences.md"),
                None => assert!(is_addition(&step.question, &step.recorded, &difference.answer), "{place}"),
            }
            assert_ne!(difference.answer, step.recorded, "{place}: no longer differs");
        }
    }
}

fn replay(start: fn() -> Local, after_each_write: &[&str], page_size: Option<u32>) {
    let scripts = script::load();
    let failures: Vec<_> =
        scripts.iter().flat_map(|script| run(start(), script, after_each_write, page_size)).collect();
    assert!(
        failures.is_empty(),
        "{}\n{} answers differ (> expected, < lastn)",
        failures.join("\n"),
        failures.len()
    );
}

fn run(mut lastn: Local, script: &Script, after_each_write: &[&str], page_size: Option<u32>) -> Vec<String> {
    lastn.enter_new_keyspace(&script.keyspace);
    let mut failures = Vec::new();
    for step in &script.steps {
        lastn.wait(step.delay);
        let answer = lastn
            .ask(&Question { page_size: step.question.page_size.or(page_size), ..step.question.clone() });
        let unmet = match describing_a_cluster(step, &answer.lines).filter(|_| lastn.is_cluster()) {
            Some(is_right) => (!is_right).then_some(&step.recorded[..]),
            None => unmet_expectation(step, &answer.lines),
        };
        if let Some(expected) = unmet {
            let (expected, found) = (marked('>', expected), marked('<', &answer.lines));
            let place = format!("{}.script:{}", script.keyspace, step.line);
            failures.push(format!("{place}\n{}{expected}{found}{}", step.question, answer.message));
        }
        if error_code(&answer.lines).is_none() && !step.question.text.starts_with("SELECT") {
            after_each_write.iter().for_each(|command| drop(lastn.peer.run(command)));
        }
    }
    failures
}

/// The recordings are of a single node. Three have two peers each, and tell drivers of one replica for each range.
/// Returns whether the answer is right, if the statement asks for either.
fn describing_a_cluster(step: &Step, answer: &[String]) -> Option<bool> {
    let (text, recorded) = (&step.question.text, &step.recorded);
    if text.starts_with("SELECT * FROM system.peers") {
        // The older table is keyed by the address alone, which these nodes share.
        let peers = if text.ends_with("_v2") { 2 } else { 1 };
        return Some(answer.len() == 1 + peers && answer[..1] == recorded[..]);
    }
    let with_one_replica = |line: &String| line.replace("'3'}", "'1'}").replace("'2'}", "'1'}");
    let is_of_keyspaces = text.starts_with("SELECT * FROM system_schema.keyspaces");
    is_of_keyspaces.then(|| recorded.iter().map(with_one_replica).eq(answer.iter().cloned()))
}

fn unmet_expectation<'a>(step: &'a Step, answer: &[String]) -> Option<&'a [String]> {
    match &step.difference {
        Some(difference) => (difference.answer != answer).then_some(&difference.answer),
        None => {
            let verdict = judge(&step.question, &step.recorded, answer);
            matches!(verdict, Verdict::Different | Verdict::Addition).then_some(&step.recorded)
        }
    }
}
