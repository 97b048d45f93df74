//! Writes Cassandra's answers into the scripts.

use std::{fs, thread};

use crate::peer::Peer;
use crate::script;

/// Prints the words of each refusal, which are not kept, for whoever reviews the new answers.
#[test]
#[ignore = "needs Cassandra"]
fn record() {
    for mut script in script::load() {
        let mut cassandra = Peer::cassandra();
        cassandra.drop_keyspaces(&script.keyspace);
        cassandra.enter_new_keyspace(&script.keyspace);
        for step in &mut script.steps {
            thread::sleep(step.delay);
            let answer = cassandra.ask(&step.question);
            if answer.lines != step.recorded {
                let lines = script::marked('>', &answer.lines);
                println!("{}: {}{lines}{}", script.keyspace, step.question, answer.message);
            }
            step.recorded = answer.lines;
        }
        fs::write(&script.path, script.to_string()).unwrap();
    }
}
