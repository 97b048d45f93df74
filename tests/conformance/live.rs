//! Runs generated statements on both servers. Each round has a table of its own, and a seed that repeats it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{env, thread};

use parking_lot::Mutex;

use crate::generator::{Generator, Table};
use crate::local::Local;
use crate::peer::{Observation, Peer, Question, error_code};
use crate::script::marked;
use crate::unordered::Unordered;
use crate::verdict::{Verdict, judge};

const ROUND_STATEMENTS: usize = 700;
/// A round spends most of its time waiting for an answer.
const ROUNDS_AT_ONCE: usize = 6;
/// How often the whole table is compared, beside the generated statements.
const WRITES_BETWEEN_CHECKS: usize = 8;
/// Each attempt to shorten a reproduction costs a TRUNCATE, which is slow in Cassandra.
const SHORTENING_ATTEMPTS: usize = 40;

#[test]
#[ignore = "needs Cassandra"]
fn generated_statements_get_the_same_answers() {
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse().unwrap());
    let (first_seed, statements) = (setting("SEED", 1), setting("STATEMENTS", 100_000));
    let (findings, next_seed) = (Mutex::new(Findings::default()), AtomicU64::new(first_seed));
    let play = |keyspace: String| {
        while findings.lock().statements < statements {
            Round::start(next_seed.fetch_add(1, Ordering::Relaxed), &keyspace).play(&findings);
        }
    };
    thread::scope(|scope| {
        for lane in 0..ROUNDS_AT_ONCE {
            scope.spawn(move || play(format!("generated{lane}")));
        }
    });
    let (findings, last_seed) = (findings.into_inner(), next_seed.into_inner() - 1);
    println!(
        "{} statements, from seeds {first_seed} to {last_seed}: {:#?}",
        findings.statements, findings.tally
    );
    assert!(findings.kinds.is_empty(), "the servers differ (> Cassandra, < lastn): {:#?}", findings.kinds);
}

/// The generator's own test, which needs no Cassandra: where the data lies changes no answer.
#[test]
fn generated_statements_get_the_same_answers_from_memtables_and_sstables() {
    (0..4).for_each(|seed| compare_with_memtables(seed, Local::start()));
}

#[test]
fn generated_statements_get_the_same_answers_from_one_node_and_three() {
    let rounds = env::var("LASTN_SEEDS").map_or(4, |count| count.parse().unwrap());
    (4..4 + rounds).for_each(|seed| compare_with_memtables(seed, Local::three_nodes()));
}

fn compare_with_memtables(seed: u64, mut other: Local) {
    let (mut generator, mut memory) = (Generator::new(seed), Local::start());
    for server in [&mut memory, &mut other] {
        server.enter_new_keyspace("generated");
        generator.table.definitions().iter().for_each(|definition| drop(server.peer.run(definition)));
    }
    let mut rows = 0;
    for _ in 0..ROUND_STATEMENTS {
        let question = generator.statement();
        generator.maintenance().into_iter().for_each(|command| drop(other.peer.run(command)));
        let (expected, found) = (memory.ask(&question), other.ask(&question));
        assert_eq!(
            judge(&question, &expected.lines, &found.lines),
            Verdict::Same,
            "seed {seed}: {question}{}{}{}",
            marked('>', &expected.lines),
            marked('<', &found.lines),
            found.message
        );
        rows += found.rows;
    }
    assert!(rows > 0, "seed {seed} read nothing");
}

#[derive(Default)]
struct Findings {
    statements: u64,
    tally: BTreeMap<String, u64>,
    /// How often each kind of difference was met.
    kinds: BTreeMap<String, u64>,
}

impl Findings {
    /// Counts a generated statement, and tells whether it shows a new kind of difference.
    fn count(&mut self, question: &Question, comparison: &Comparison) -> bool {
        self.statements += 1;
        *self.tally.entry(comparison.category(question)).or_default() += 1;
        self.is_new(question, comparison)
    }

    fn is_new(&mut self, question: &Question, comparison: &Comparison) -> bool {
        comparison.verdict == Verdict::Different && {
            let count = self.kinds.entry(comparison.kind(question)).or_default();
            *count += 1;
            *count == 1
        }
    }
}

struct Round {
    seed: u64,
    generator: Generator,
    cassandra: Peer,
    lastn: Local,
}

struct Comparison {
    verdict: Verdict,
    cassandra: Observation,
    lastn: Observation,
}

/// Whether Cassandra refused a grouping or a tuple that lastn has answered. It cannot be asked for those rows in another
/// way, so `tests/command/summaries.py` checks such answers against DuckDB.
fn is_beyond_cassandra(question: &Question, cassandra: &Observation, lastn: &Observation) -> bool {
    let says = |starts: &[&str]| starts.iter().any(|start| cassandra.message.starts_with(start));
    let groups = question.text.contains(" GROUP BY ")
        && says(&["Group by ", "Order by ", "ORDER BY ", "Unsupported order by"]);
    let tuples = says(&[
        "Multi-column relations can only",
        "Clustering columns must appear",
        "Multicolumn ",
        "Multi-column slice",
    ]);
    question.text.starts_with("SELECT") && error_code(&lastn.lines).is_none() && (groups || tuples)
}

impl Round {
    fn start(seed: u64, keyspace: &str) -> Self {
        let (generator, mut cassandra, mut lastn) = (Generator::new(seed), Peer::cassandra(), Local::start());
        cassandra.drop_keyspaces(keyspace);
        for peer in [&mut cassandra, &mut lastn.peer] {
            peer.enter_new_keyspace(keyspace);
            generator.table.definitions().iter().for_each(|definition| drop(peer.run(definition)));
        }
        // Cassandra builds an index after it has answered.
        let built = format!("SELECT index_name FROM system.\"IndexInfo\" WHERE table_name = '{keyspace}'");
        while cassandra.run(&built).rows().count() < generator.table.indexes.len() {
            thread::sleep(Duration::from_millis(100));
        }
        Self { seed, generator, cassandra, lastn }
    }

    /// Ends early once the servers hold different data, since every later answer could differ for that reason.
    fn play(mut self, findings: &Mutex<Findings>) {
        let mut writes = Vec::new();
        for _ in 0..ROUND_STATEMENTS {
            let question = self.generator.statement();
            self.generator.maintenance().into_iter().for_each(|command| drop(self.lastn.peer.run(command)));
            let comparison = self.compare(&question);
            let is_new = findings.lock().count(&question, &comparison);
            if is_new && !comparison.either_refused() {
                return self.shorten(writes, &question, comparison);
            } else if comparison.verdict == Verdict::Different {
                self.print(&[], &question, &comparison);
            }
            if question.text.starts_with("SELECT")
                || comparison.lastn_refused() && comparison.verdict == Verdict::Same
            {
                continue;
            }
            writes.push(question);
            let contents = Question::from(self.generator.table.contents_query());
            if comparison.verdict != Verdict::Same || writes.len() % WRITES_BETWEEN_CHECKS == 0 {
                let state = self.compare(&contents);
                if comparison.verdict == Verdict::Same && findings.lock().is_new(&contents, &state) {
                    return self.shorten(writes, &contents, state);
                } else if state.verdict != Verdict::Same {
                    return;
                }
            }
        }
    }

    fn compare(&mut self, question: &Question) -> Comparison {
        let (cassandra, lastn) = (self.cassandra.ask(question), self.lastn.ask(question));
        let verdict = judge(question, &cassandra.lines, &lastn.lines);
        let mut comparison = match verdict {
            _ if is_beyond_cassandra(question, &cassandra, &lastn) => {
                Comparison { verdict: Verdict::Addition, cassandra, lastn }
            }
            Verdict::Addition => self.compare_order(question, lastn),
            _ => Comparison { verdict, cassandra, lastn },
        };
        if comparison.verdict == Verdict::Different && error_code(&comparison.cassandra.lines).is_some() {
            comparison.verdict = self.judge_other_refusal(question, &comparison.lastn);
        }
        comparison
    }

    /// Cassandra tells only the first thing that it refuses, so it is asked again without that.
    fn judge_other_refusal(&mut self, question: &Question, lastn: &Observation) -> Verdict {
        let text = &question.text;
        if !text.starts_with("SELECT") {
            // Documented: wrong options come last here. With right ones, Cassandra must then answer as lastn did.
            let Some((head, _)) = text.split_once(" WITH ").filter(|_| text.contains(" TABLE ")) else {
                return Verdict::Different;
            };
            let mended = format!("{head} WITH comment = ''");
            return judge(question, &self.cassandra.ask(&mended.into()).lines, &lastn.lines);
        }
        // A query that Cassandra would refuse anyway needs no ALLOW FILTERING, and may take IN beside an index.
        let mut variants =
            vec![Question { text: format!("{text} ALLOW FILTERING"), page_size: None, ..question.clone() }];
        if let Some((_, rest)) = text.split_once(" GROUP BY ") {
            let ends = [" ORDER BY", " PER PARTITION", " LIMIT", " ALLOW"].map(|clause| rest.find(clause));
            let keys = &rest[..ends.into_iter().flatten().min().unwrap_or(rest.len())];
            variants.push(format!("SELECT * FROM {} GROUP BY {keys}", Table::NAME).into());
        }
        match variants
            .iter()
            .any(|variant| is_beyond_cassandra(question, &self.cassandra.ask(variant), lastn))
        {
            true => Verdict::Addition,
            false => Verdict::Different,
        }
    }

    /// ORDER BY is the one addition that is generated. Cassandra must refuse the query for that reason alone.
    fn compare_order(&mut self, question: &Question, lastn: Observation) -> Comparison {
        // Cassandra orders the rows of several partitions only unpaged, and our pages must add up to that.
        let unpaged = Question { page_size: None, ..question.clone() };
        let cassandra = self.cassandra.ask(&unpaged);
        let verdict = judge(&unpaged, &cassandra.lines, &lastn.lines);
        if verdict != Verdict::Addition {
            return Comparison { verdict, cassandra, lastn };
        }
        let unordered = Unordered::of(&unpaged, &self.generator.table);
        let cassandra = self.cassandra.ask(&unordered.question);
        let is_beyond = is_beyond_cassandra(question, &cassandra, &lastn);
        Comparison {
            verdict: if is_beyond { Verdict::Addition } else { unordered.judge(&cassandra, &lastn) },
            cassandra,
            lastn,
        }
    }

    /// Prints a script that shows the difference, with as few of the writes as a short search can find.
    fn shorten(mut self, mut writes: Vec<Question>, last: &Question, mut shown: Comparison) {
        let (mut span, mut start) = (writes.len(), 0);
        for _ in 0..SHORTENING_ATTEMPTS {
            if writes.is_empty() || span == 0 {
                break;
            }
            let mut fewer = writes.clone();
            fewer.drain(start..writes.len().min(start + span));
            match self.repeat(&fewer, last) {
                comparison if comparison.verdict == Verdict::Different => {
                    (writes, shown) = (fewer, comparison)
                }
                _ => start += span,
            }
            if start >= writes.len() {
                (span, start) = (span.min(writes.len()) / 2, 0);
            }
        }
        self.print(&writes, last, &shown);
    }

    fn print(&self, writes: &[Question], last: &Question, shown: &Comparison) {
        let mut script = self.generator.table.definitions().join("\n") + "\n";
        script.extend(writes.iter().chain([last]).map(Question::to_string));
        for (mark, answer) in [('>', &shown.cassandra), ('<', &shown.lastn)] {
            script += &format!("{}# {}\n", marked(mark, &answer.lines), answer.message);
        }
        println!("# Seed {}: {}\n{script}", self.seed, shown.kind(last));
    }

    fn repeat(&mut self, writes: &[Question], last: &Question) -> Comparison {
        self.compare(&format!("TRUNCATE {}", Table::NAME).into());
        writes.iter().for_each(|write| drop(self.compare(write)));
        self.compare(last)
    }
}

impl Comparison {
    fn lastn_refused(&self) -> bool {
        error_code(&self.lastn.lines).is_some()
    }

    fn either_refused(&self) -> bool {
        error_code(&self.cassandra.lines).is_some() || self.lastn_refused()
    }

    fn category(&self, question: &Question) -> String {
        let outcome = match self.verdict {
            Verdict::Same if self.lastn_refused() => "both refused".into(),
            Verdict::Same if self.lastn.rows > 0 => "same rows".into(),
            Verdict::Same => "both accepted, with no rows".into(),
            Verdict::JavaException => format!("JavaException, {:.70}", self.cassandra.message),
            verdict => format!("{verdict:?}"),
        };
        let kind = match question.text.split(' ').next() {
            _ if question.is_mangled => "mistakes",
            Some("SELECT") if question.text.contains(" GROUP BY ") => "groupings",
            Some("SELECT") => "reads",
            Some("CREATE" | "ALTER" | "DROP") => "schema changes",
            _ => "writes",
        };
        format!("{kind}: {outcome}")
    }

    /// Differences of one kind probably have one cause.
    fn kind(&self, question: &Question) -> String {
        let gist = |answer: &Observation| {
            let words = answer
                .message
                .split(' ')
                .filter(|word| word.len() > 3 && word.chars().all(char::is_alphabetic));
            words.take(5).collect::<Vec<_>>().join(" ")
        };
        match (gist(&self.cassandra), gist(&self.lastn)) {
            (theirs, ours) if !theirs.is_empty() || !ours.is_empty() => format!("refusal: {theirs} / {ours}"),
            _ if self.cassandra.lines.first() != self.lastn.lines.first() => "names or types".into(),
            _ => format!("rows of {}", features(question)),
        }
    }
}

fn features(question: &Question) -> String {
    let features =
        ["SELECT", "INSERT", "UPDATE", "DELETE", "BATCH", "JSON", "DISTINCT", "GROUP BY", "ORDER BY", " IF "];
    let used = features.into_iter().filter(|feature| question.text.contains(feature));
    used.map(str::trim).collect::<Vec<_>>().join(", ")
}
