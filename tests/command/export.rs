use crate::Bench;

/// The bytes of every row, as the server sends them.
fn wire(bench: &Bench, table: &str) -> Vec<u8> {
    let reply = bench.server.connect().run(&format!("SELECT * FROM ks.{table}")).unwrap();
    reply.page().unwrap().data.clone()
}

#[test]
fn every_type_comes_back_identical() {
    let (from, to) = (Bench::new(), Bench::new());
    from.cql(include_str!("every_type.cql"));
    to.cql(include_str!("every_type.cql"));
    for table in ["every_type", "counts"] {
        let name = format!("ks.{table}");
        for (file, flags) in [("a.csv", &[][..]), ("a.tsv", &["--null", "NA"]), ("a.jsonl.gz", &[])] {
            let path = from.path(file);
            from.run(&[&["export", &name, file], flags].concat()).ok();
            to.cql(&format!("TRUNCATE {table}"));
            to.run(&[&["import", &name, path.to_str().unwrap(), "--timezone", "+09:00"], flags].concat())
                .ok();
            assert!(!wire(&from, table).is_empty());
            assert!(wire(&from, table) == wire(&to, table), "{table} through {file}");
        }
    }
}

#[test]
fn a_lone_column_may_hold_any_delimiter() {
    let bench = Bench::new();
    bench.cql("CREATE TABLE t (a text PRIMARY KEY); INSERT INTO t (a) VALUES ('x;y'); INSERT INTO t (a) VALUES ('z;y')");
    let file = bench.run(&["export", "ks.t"]).ok().out;
    bench.pipe(&file, &["import", "ks.u", "-", "--create", "--key", "a"]).ok();
    assert_eq!(bench.run(&["export", "ks.u"]).ok().out, file);
}

#[test]
fn formulas_stay_text_for_a_spreadsheet() {
    let bench = Bench::new();
    bench.cql(
        "CREATE TABLE t (k int PRIMARY KEY, \"=a\" text); INSERT INTO t (k, \"=a\") VALUES (-1, '=1+1')",
    );
    assert_eq!(bench.run(&["export", "ks.t"]).ok().says("--spreadsheet").out, "k,=a\n-1,=1+1\n");
    assert_eq!(bench.run(&["export", "ks.t", "--spreadsheet"]).ok().out, "k,'=a\n-1,'=1+1\n");
}

#[test]
fn a_query_is_exported_in_pages_and_a_failure_keeps_the_old_file() {
    let bench = Bench::new();
    let file: String = (0..6000).map(|n| format!("1,{n}\n")).collect();
    bench.pipe(&file, &["import", "ks.t", "-", "--columns", "k,n", "--create", "--key", "k,n"]).ok();
    bench
        .run(&["export", "SELECT k, n FROM ks.t WHERE k = 1", "out.csv", "--no-header"])
        .ok()
        .says("6,000 rows");
    bench.run(&["export", "SELECT nothing FROM ks.t", "out.csv"]).fails();
    assert!(bench.read("out.csv") == file);
}
