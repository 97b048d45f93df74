//! The additions against a naive evaluation: scan the whole table, then filter, sort and cut here.

use std::cmp::Ordering;
use std::time::Duration;

use fastrand::Rng;

use crate::harness::{Cql, Db, seeds};

/// The columns, all `int`s: the key, a static, and two regular ones.
const NAMES: [&str; 6] = ["p", "a", "b", "s", "v", "w"];
const P: usize = 0;
const A: usize = 1;
const B: usize = 2;
const S: usize = 3;
const V: usize = 4;
const W: usize = 5;

type Row = [Option<i32>; 6];

#[derive(Clone)]
enum Condition {
    Compare(usize, &'static str, i32),
    Between(usize, i32, i32),
    In(usize, Vec<i32>),
    NotIn(usize, Vec<i32>),
    Or(Vec<Vec<Condition>>),
}

fn value(column: usize, random: &mut Rng) -> i32 {
    random.i32(0..[6, 12, 3, 3, 8, 4][column])
}

impl Condition {
    fn random(column: usize, depth: u32, random: &mut Rng) -> Self {
        let list = |random: &mut Rng| (0..random.usize(2..4)).map(|_| value(column, random)).collect();
        match random.u32(0..if depth < 2 { 8 } else { 6 }) {
            0 => Self::Between(column, value(column, random), value(column, random) + 2),
            1 => Self::In(column, list(random)),
            2 => Self::NotIn(column, list(random)),
            3..6 => Self::Compare(
                column,
                random.choice(["=", "=", "!=", "<", "<=", ">", ">="]).unwrap(),
                value(column, random),
            ),
            _ => {
                let branch = |random: &mut Rng| {
                    let mut all = vec![Self::random(
                        if random.u32(..4) == 0 { random.usize(..6) } else { column },
                        depth + 1,
                        random,
                    )];
                    all.extend(
                        (random.u32(..3) == 0).then(|| Self::random(random.usize(..6), depth + 1, random)),
                    );
                    all
                };
                Self::Or((0..random.usize(2..4)).map(|_| branch(random)).collect())
            }
        }
    }

    fn text(all: &[Self]) -> String {
        let list = |values: &[i32]| values.iter().map(i32::to_string).collect::<Vec<_>>().join(", ");
        let each = all.iter().map(|one| match one {
            Self::Compare(column, operator, value) => format!("{} {operator} {value}", NAMES[*column]),
            Self::Between(column, low, high) => format!("{} BETWEEN {low} AND {high}", NAMES[*column]),
            Self::In(column, values) => format!("{} IN ({})", NAMES[*column], list(values)),
            Self::NotIn(column, values) => format!("{} NOT IN ({})", NAMES[*column], list(values)),
            Self::Or(branches) => {
                format!("({})", branches.iter().map(|all| Self::text(all)).collect::<Vec<_>>().join(" OR "))
            }
        });
        each.collect::<Vec<_>>().join(" AND ")
    }

    fn holds(&self, row: &Row) -> bool {
        match self {
            Self::Compare(column, operator, value) => {
                row[*column].is_some_and(|found| match found.cmp(value) {
                    Ordering::Less => operator.contains(['<', '!']),
                    Ordering::Greater => operator.contains(['>', '!']),
                    Ordering::Equal => operator.contains('=') && *operator != "!=",
                })
            }
            Self::Between(column, low, high) => {
                row[*column].is_some_and(|found| (*low..=*high).contains(&found))
            }
            Self::In(column, values) => row[*column].is_some_and(|found| values.contains(&found)),
            Self::NotIn(column, values) => row[*column].is_some_and(|found| !values.contains(&found)),
            Self::Or(branches) => branches.iter().any(|all| all.iter().all(|one| one.holds(row))),
        }
    }
}

/// The clauses of a query on the table or on a subquery.
#[derive(Clone, Default)]
struct Query {
    conditions: Vec<Condition>,
    /// Columns, and whether each descends.
    order: Vec<(usize, bool)>,
    per_partition: Option<usize>,
    limit: Option<usize>,
    offset: usize,
}

impl Query {
    fn random(random: &mut Rng) -> Self {
        let mut columns = [P, A, B, S, V, W];
        random.shuffle(&mut columns);
        let count = random.choice([0, 1, 1, 1, 2, 3]).unwrap();
        let order: Vec<_> = match random.u32(..8) {
            0 => Vec::new(),
            1..4 => vec![(A, random.bool())],
            4 => vec![(A, random.bool()), (B, random.bool())],
            5 => vec![(random.usize(..3), random.bool()), (random.usize(3..6), random.bool())],
            _ => vec![(random.usize(..6), random.bool())],
        };
        let needs_limit = !matches!(order[..], [] | [(A, _)]);
        Self {
            conditions: columns[..count].iter().map(|&column| Condition::random(column, 0, random)).collect(),
            limit: (needs_limit || random.bool())
                .then(|| if random.bool() { random.usize(1..12) } else { random.usize(1..200) }),
            order,
            per_partition: None,
            offset: if random.u32(..3) == 0 { random.usize(..15) } else { 0 },
        }
    }

    fn text(&self, selectors: &str, from: &str) -> String {
        let order = self
            .order
            .iter()
            .map(|(column, down)| format!("{} {}", NAMES[*column], if *down { "DESC" } else { "ASC" }));
        let clauses = [
            ("WHERE", Condition::text(&self.conditions)),
            ("ORDER BY", order.collect::<Vec<_>>().join(", ")),
            ("PER PARTITION LIMIT", self.per_partition.map(|it| it.to_string()).unwrap_or_default()),
            ("LIMIT", self.limit.map(|it| it.to_string()).unwrap_or_default()),
            ("OFFSET", if self.offset > 0 { self.offset.to_string() } else { String::new() }),
        ];
        let clauses: String = clauses
            .iter()
            .filter(|it| !it.1.is_empty())
            .map(|(name, text)| format!(" {name} {text}"))
            .collect();
        format!("SELECT {selectors} FROM {from}{clauses} ALLOW FILTERING")
    }

    fn filter(&self, rows: &[Row]) -> Vec<Row> {
        rows.iter().filter(|row| self.conditions.iter().all(|one| one.holds(row))).copied().collect()
    }

    /// Nulls last.
    fn sort_key(&self, row: &Row) -> Vec<(bool, Option<i32>)> {
        self.order
            .iter()
            .map(|(column, down)| {
                (row[*column].is_none(), row[*column].map(|it| if *down { -it } else { it }))
            })
            .collect()
    }

    fn sort_and_cut(&self, mut rows: Vec<Row>) -> Vec<Row> {
        rows.sort_by_key(|row| self.sort_key(row));
        rows.into_iter().skip(self.offset).take(self.limit.unwrap_or(usize::MAX)).collect()
    }
}

fn parse(rows: Vec<String>) -> Vec<Row> {
    rows.iter()
        .map(|row| row.split(',').map(|value| value.parse().ok()).collect::<Vec<_>>().try_into().unwrap())
        .collect()
}

fn write(db: &Db, random: &mut Rng) {
    let [p, a, b, s, v, w] = [P, A, B, S, V, W].map(|column| value(column, random));
    let row = format!("p = {p} AND a = {a} AND b = {b}");
    let ttl = random.choice([0, 0, 0, 30, 3000]).unwrap();
    let late = if random.u32(..8) == 0 {
        format!(" AND TIMESTAMP {}", (db.now_millis() - random.i64(0..20_000)) * 1000)
    } else {
        String::new()
    };
    db.run(&match random.u32(..100) {
        0..50 => format!("INSERT INTO t (p, a, b, v, w, tags) VALUES ({p}, {a}, {b}, {v}, {w}, {{{w}}}) USING TTL {ttl}{late}"),
        50..68 => format!("UPDATE t USING TTL {ttl}{late} SET v = {v} WHERE {row}"),
        68..73 => format!("UPDATE t SET w = null, tags = tags + {{{v}}} WHERE {row}"),
        73..78 => format!("UPDATE t USING TTL {ttl} SET s = {s} WHERE p = {p}"),
        78..85 => format!("DELETE FROM t WHERE {row}"),
        85..88 => format!("DELETE FROM t WHERE p = {p} AND a >= {a} AND a < {}", a + w),
        88 => format!("DELETE FROM t WHERE p = {p}"),
        89 if random.u32(..3) == 0 => format!("TRUNCATE t WHERE a < {}", a / 3),
        90 if random.bool() => "COMPACT t".into(),
        _ => "FLUSH t".into(),
    });
    db.clock.advance(Duration::from_millis(random.u64(..1000)));
}

fn history(random: &mut Rng) -> Db {
    let db = Db::tiny();
    let [a, b] = [(); 2].map(|()| if random.bool() { "ASC" } else { "DESC" });
    db.run(&format!(
        "CREATE TABLE t (p int, a int, b int, s int STATIC, v int, w int, tags set<int>, PRIMARY KEY (p, a, b)) \
         WITH CLUSTERING ORDER BY (a {a}, b {b})"
    ));
    if random.bool() {
        db.run("CREATE INDEX ON t (v)");
    }
    (0..random.usize(20..250)).for_each(|_| write(&db, random));
    db
}

const ALL: &str = "p, a, b, s, v, w";

/// Gives the rows, which must be the same whatever the page size and whatever happens between pages.
fn fetch(db: &Db, query: &str, random: &mut Rng) -> Vec<String> {
    let whole = db.rows(query);
    let size = random.choice([1, 2, 3, 7, 50]).unwrap();
    let between = || match random.u32(..60) {
        0 => drop(db.run("FLUSH t")),
        1 => drop(db.run("COMPACT t")),
        _ => {}
    };
    assert_eq!(db.pages(query, size, between).concat(), whole, "{query}, in pages of {size}");
    whole
}

/// Cassandra refuses IN on the partition key beside an index, and so do we when nothing else is added.
fn is_refused(db: &Db, query: &str) -> bool {
    db.attempt(query).is_err_and(|error| error.to_string().contains("goes with an index only"))
}

fn check_table_query(db: &Db, scanned: &[Row], random: &mut Rng) {
    let mut query = Query::random(random);
    // Which rows of a partition come first is plain only when the order is the table's own.
    if !matches!(query.order.first(), Some((A | B, _))) && random.u32(..4) == 0 {
        query.per_partition = Some(random.usize(1..4));
    }
    let text = query.text(ALL, "t");
    if is_refused(db, &text) {
        return;
    }
    let found = parse(fetch(db, &text, random));
    let mut passing = query.filter(scanned);
    let per_partition = passing
        .chunk_by(|x, y| x[P] == y[P])
        .flat_map(|rows| rows.iter().take(query.per_partition.unwrap_or(usize::MAX)));
    passing = per_partition.copied().collect();
    let uncut = parse(db.rows(&Query { limit: Some(10_000), offset: 0, ..query.clone() }.text(ALL, "t")));
    // A partition with only statics may be left out, since it has no place in a clustering order.
    let (mut sorted, mut rows) = (uncut.clone(), passing.clone());
    sorted.retain(|row| row[A].is_some());
    rows.retain(|row| row[A].is_some());
    assert!(sorted.is_sorted_by_key(|row| query.sort_key(row)), "{text}: {sorted:?}");
    sorted.sort_unstable();
    rows.sort_unstable();
    assert_eq!(sorted, rows, "{text}");
    assert!(uncut.iter().all(|row| passing.contains(row)), "{text}");
    // Ties come in one fixed order, so any window is a window of the whole.
    let window: Vec<_> =
        uncut.into_iter().skip(query.offset).take(query.limit.unwrap_or(usize::MAX)).collect();
    assert_eq!(found, window, "{text}");
}

fn check_subquery(db: &Db, random: &mut Rng) {
    let (inner, outer) = (Query::random(random).text(ALL, "t"), Query::random(random));
    if is_refused(db, &inner) {
        return;
    }
    let (from, passing) = (format!("({inner})"), outer.filter(&parse(db.rows(&inner))));
    let text = outer.text(ALL, &from);
    assert_eq!(parse(fetch(db, &text, random)), outer.sort_and_cut(passing.clone()), "{text}");

    let filter = Query { conditions: outer.conditions, ..Query::default() };
    let text = filter.text("w, count(*) AS n, sum(v), min(a), count(s)", &from);
    let text =
        format!("{} GROUP BY w ORDER BY n DESC, w ASC", text.strip_suffix(" ALLOW FILTERING").unwrap());
    let mut groups: Vec<Vec<Row>> = (0..4)
        .map(Some)
        .chain([None])
        .map(|w| passing.iter().filter(|row| row[W] == w).copied().collect())
        .collect();
    groups.retain(|group| !group.is_empty());
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    let summary = |group: &Vec<Row>| {
        let of = |column: usize| group.iter().filter_map(move |row| row[column]);
        format!(
            "{},{},{},{},{}",
            shown(group[0][W]),
            group.len(),
            of(V).sum::<i32>(),
            shown(of(A).min()),
            of(S).count()
        )
    };
    assert_eq!(fetch(db, &text, random), groups.iter().map(summary).collect::<Vec<_>>(), "{text}");
}

fn shown(value: Option<i32>) -> String {
    value.map_or("null".into(), |value| value.to_string())
}

fn check_shortcuts(db: &Db, scanned: &[Row], random: &mut Rng) {
    let query = Query { conditions: Query::random(random).conditions, ..Query::default() };
    let text = query.text("count(*), min(a), max(a)", "t");
    if is_refused(db, &text) {
        return;
    }
    let (times, rows) =
        (query.filter(scanned).into_iter().filter_map(|row| row[A]), db.rows(&query.text(ALL, "t")));
    assert_eq!(
        db.rows(&text),
        [format!("{},{},{}", rows.len(), shown(times.clone().min()), shown(times.max()))],
        "{text}"
    );
}

#[test]
fn the_additions_equal_a_naive_evaluation() {
    for seed in seeds(40) {
        println!("seed {seed}");
        let random = &mut Rng::with_seed(seed);
        let db = history(random);
        for _ in 0..3 {
            let scanned = parse(db.rows(&format!("SELECT {ALL} FROM t")));
            for _ in 0..8 {
                check_table_query(&db, &scanned, random);
                check_subquery(&db, random);
                check_shortcuts(&db, &scanned, random);
            }
            (0..30).for_each(|_| write(&db, random));
        }
    }
}
