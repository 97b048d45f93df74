//! Runs the scripts on lastn, with the data in each of the places where it can lie.

use crate::local::Local;
use crate::peer::{Question, error_code};
use crate::script::{self, Script, Step, marked};
use crate::verdict::{Verdict, is_addition, judge};

#[test]
fn from_the_memtable() {
    replay(&[], None);
}

#[test]
fn flushed_after_every_write_and_read_a_row_at_a_time() {
    replay(&["FLUSH"], Some(1));
}

#[test]
fn compacted_after_every_write() {
    replay(&["FLUSH", "COMPACT"], None);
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

fn replay(after_each_write: &[&str], page_size: Option<u32>) {
    let scripts = script::load();
    let failures: Vec<_> =
        scripts.iter().flat_map(|script| run(script, after_each_write, page_size)).collect();
    assert!(
        failures.is_empty(),
        "{}\n{} answers differ (> expected, < lastn)",
        failures.join("\n"),
        failures.len()
    );
}

fn run(script: &Script, after_each_write: &[&str], page_size: Option<u32>) -> Vec<String> {
    let mut lastn = Local::start();
    lastn.peer.enter_new_keyspace(&script.keyspace);
    let mut failures = Vec::new();
    for step in &script.steps {
        lastn.wait(step.delay);
        let answer = lastn
            .ask(&Question { page_size: step.question.page_size.or(page_size), ..step.question.clone() });
        if let Some(expected) = unmet_expectation(step, &answer.lines) {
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

fn unmet_expectation<'a>(step: &'a Step, answer: &[String]) -> Option<&'a [String]> {
    match &step.difference {
        Some(difference) => (difference.answer != answer).then_some(&difference.answer),
        None => {
            let verdict = judge(&step.question, &step.recorded, answer);
            matches!(verdict, Verdict::Different | Verdict::Addition).then_some(&step.recorded)
        }
    }
}
