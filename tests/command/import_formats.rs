//! Files as other programs write them. `files/make.py` says how the samples were made.

use std::io::Write;

use crate::{Bench, Ran, sample};

impl Bench {
    fn create(&self, table: &str, path: &str, key: &str) -> Ran {
        self.run(&["import", &format!("ks.{table}"), path, "--create", "--key", key])
    }

    fn create_from_text(&self, table: &str, text: &str, key: &str) -> Ran {
        self.write("in", text);
        self.create(table, "in", key)
    }
}

#[test]
fn the_index_of_a_data_frame_is_a_column_with_a_printed_name() {
    let bench = Bench::new();
    bench
        .create("a", &sample("pandas-index.csv"), "column_1")
        .ok()
        .prints("column_1 timestamp")
        .says("is named column_1");
    bench.create("b", &sample("pandas-index.json"), "column_1").ok();
    for table in ["a", "b"] {
        let rows = bench.cql(&format!("SELECT * FROM {table} ORDER BY temp LIMIT 9"));
        assert_eq!(rows, "column_1,temp\n2026-05-01T00:00:00Z,20.5\n2026-05-01T01:00:00Z,21.0\n");
    }
    bench.cql("CREATE TABLE c (temp double PRIMARY KEY)");
    bench.run(&["import", "ks.c", &sample("pandas-index.csv")]).fails().says("no column for \"column_1\"");
    bench.pipe(",temp\n,1.5\n", &["import", "ks.c", "-"]).ok();
}

#[test]
fn a_data_frame_gives_the_same_rows_however_it_is_saved() {
    let bench = Bench::new();
    bench.cql("CREATE TABLE t (k int PRIMARY KEY, site text, temp double)");
    let orients =
        ["columns", "index", "records", "split"].map(|orient| format!("pandas-{orient}-orient.json"));
    let others =
        ["pandas-indented.json", "pandas.csv", "pandas.csv.zst", "pandas.parquet", "python-nan.jsonl"];
    for (number, name) in orients.iter().map(String::as_str).chain(others).enumerate() {
        let table = format!("new{number}");
        bench.create(&table, &sample(name), "k").ok().says("3 rows written");
        bench.cql("TRUNCATE t");
        bench.pipe(std::fs::read(sample(name)).unwrap(), &["import", "ks.t", "-"]).ok();
        for table in [&table, "t"] {
            let rows = bench.cql(&format!("SELECT * FROM {table} WHERE k IN (1, 2, 3)")).replace("NaN", "");
            assert_eq!(rows, "k,site,temp\n1,a,20.5\n2,,21.0\n3,c,\n", "{name} into {table}");
        }
    }
    bench.create("wrapped", &sample("pandas-table-orient.json"), "k").ok().says("3 rows written");
}

#[test]
fn a_wrapper_gives_a_row_for_each_record() {
    let bench = Bench::new();
    let trail = r#"{"Records":[{"eventID":"a","userIdentity":{"type":"Root"},"resources":[{"n":1}]},{"eventID":"b","userIdentity":null}]}"#;
    bench.create_from_text("t", &format!("{trail}\n{{\"Records\":[]}}"), "_line").ok();
    let rows = bench.cql("SELECT * FROM t WHERE \"_line\" IN (1, 2)");
    assert_eq!(rows, "_line,eventid,resources,useridentity_type\n1,a,\"[{\"\"n\"\":1}]\",Root\n2,b,,\n");

    bench
        .create_from_text("paged", r#"{"count": 2, "results": [{"k": 1}, {"k": 2}]}"#, "k")
        .ok()
        .says("2 rows")
        .says("\"count\"");
    let beside = r#"{"errors": [{"code": 1}], "data": [{"k": 1}, {"k": 2}]}"#;
    bench.create_from_text("beside", beside, "k").ok().says("2 rows").says("\"errors\"");
    bench.cql("CREATE TABLE sites (k int PRIMARY KEY, site text)");
    let outside = r#"{"site": "a", "readings": [{"k": 1}]}"#;
    bench.pipe(outside, &["import", "ks.sites", "-"]).fails().says("\"site\" is a column, but stands beside");
    bench.create_from_text("one", r#"{"items": [{"n": 1}, {"n": 2}], "k": 1}"#, "k").ok().says("1 row ");
    bench.create_from_text("two", r#"{"a": [{"k": 1}], "b": [{"k": 2}]}"#, "k").fails().says("--records");
    bench.run(&["import", "ks.paged", "in", "--records", "b"]).ok().says("1 row ");
    bench
        .run(&["import", "ks.paged", "in", "--records", "c"])
        .fails()
        .says("no array of records under \"c\"");
    bench.create_from_text("cut", r#"[{"k": 1}, {"k": 2}"#, "k").fails().says("ends before it is closed");

    // Far more than the part of a file from which its layout is found.
    let records: Vec<_> = (0..30_000).map(|k| format!(r#"{{"k":{k},"pad":"{:80}"}}"#, "]}")).collect();
    bench
        .create_from_text("long", &format!("{{\"Records\":[{}]}}", records.join(",")), "k")
        .ok()
        .says("30,000 rows");
}

#[test]
fn a_nested_object_fills_the_columns_of_its_path_unless_one_takes_it_whole() {
    let bench = Bench::new();
    bench.cql("CREATE TABLE t (k int PRIMARY KEY, http_response_status int, labels map<text, double>)");
    let line = r#"{"k": 1, "http": {"response": {"status": 200}}, "labels": {"x": -Infinity}}"#;
    bench.pipe(line, &["import", "ks.t", "-"]).ok();
    assert_eq!(
        bench.cql("SELECT http_response_status, labels['x'] AS x FROM t"),
        "http_response_status,x\n200,-Infinity\n"
    );
    bench
        .pipe(r#"{"k": 1, "http": {"method": "GET"}}"#, &["import", "ks.t", "-"])
        .fails()
        .says("\"http_method\"");
    bench
        .pipe(line, &["import", "ks.u", "-", "--create", "--key", "k", "--types", "labels=map<text, double>"])
        .ok();
    assert_eq!(bench.cql("SELECT * FROM u"), bench.cql("SELECT * FROM t"));
}

#[test]
fn inferred_types_keep_what_the_file_shows() {
    let bench = Bench::new();
    let log = "{\"k\": 1, \"status\": \"200\", \"n\": \"1e3\", \"zip\": \"007\"}\n{\"k\": 2, \"status\": \"404\", \"n\": 2, \"zip\": \"1\"}";
    bench.create_from_text("log", log, "k").ok().prints("status bigint,\n    n double,\n    zip text,");
    bench.create_from_text("versions", "k,v\n1,1.9\n1,1.10\n1,1.1\n", "k, v").ok();
    assert_eq!(bench.cql("SELECT v FROM versions"), "v\n1.1\n1.10\n1.9\n");
    for file in ["k,ports\n1,\"22,8080\"\n", "k\tports\n1\t22,8080\n", "k;ports\n1;22,8080\n2;22,80\n"] {
        bench
            .create_from_text("ports", file, "k")
            .fails()
            .says("number 22.8080 (--decimal-mark comma)")
            .says("--types ports=text");
    }
    let close = "k,at\n1,2026-01-31 10:00:00.000001\n2,2026-01-31 10:00:00.000002\n";
    bench.create_from_text("close", close, "k").fails().says("--types at=timestamp").says("--types at=text");
    let readings = (1..9).fold("k\tv\n".to_owned(), |file, k| file + &format!("{k}\t2{k},5\n"));
    bench.create_from_text("commas", &readings, "k").ok().prints("v double");
    bench.create_from_text("points", "k\ta\tb\n1\t0,5\t1.200\n", "k").fails().says("could be 1.200 or 1200");
    bench.create_from_text("ports", "k,x,ports\n1,0.5,\"80,443\"\n", "k").fails().says("--types ports=text");
    bench.run(&["import", "ks.ports", "in", "--create", "--key", "k", "--types", "ports=text"]).ok();
    assert_eq!(bench.cql("SELECT ports FROM ports"), "ports\n\"80,443\"\n");
}

#[test]
fn the_escapes_of_postgres_are_read_or_refused() {
    let bench = Bench::new();
    bench.cql("CREATE TABLE t (k int PRIMARY KEY, a text, b text, bytes blob)");
    let import = ["import", "ks.t", &sample("postgres.txt"), "--columns", "k,a,b,bytes"];
    bench.run(&import).fails().says("line 1").says("--format postgres");
    bench.run(&[&import[..], &["--format", "postgres"]].concat()).ok();
    let rows = bench.cql("SELECT * FROM t WHERE k IN (1, 2)");
    assert_eq!(rows, "k,a,b,bytes\n1,a\tb,,0xcafe\n2,\"two\nlines \\ \"\"\",\"\",\n");
    bench.pipe("k\ta\tb\n3\tC:\\Users\t\\N\n", &["import", "ks.t", "-"]).ok();
    bench.pipe("k\ta\n4\tC:\\temp\n", &["import", "ks.t", "-", "--format", "tsv"]).ok();
    assert_eq!(bench.cql("SELECT a, b FROM t WHERE k IN (3, 4)"), "a,b\nC:\\Users,\nC:\\temp,\n");
}

#[test]
fn stray_quotes_between_tabs_swallow_no_rows() {
    let bench = Bench::new();
    let file = "k\tname\n1\t\"Big screen\n2\tphone\n3\tdisk 5\"\n";
    bench.create_from_text("t", file, "k").fails().says("closed on line 4").says("--quote none");
    bench.run(&["import", "ks.t", "in", "--create", "--key", "k", "--quote", "none"]).ok().says("3 rows");
    bench.pipe("k\tname\n4\t\"two\nlines\"\n", &["import", "ks.t", "-"]).ok().says("1 row ");
}

#[test]
fn the_tables_of_influxs_annotated_csv_are_one_file() {
    let bench = Bench::new();
    let file = "#group,false,false,false,false,true\r\n#datatype,string,long,dateTime:RFC3339,double,string\r\n\
                #default,_result,,,,\r\n,result,table,_time,_value,host\r\n,,0,2026-01-01T00:00:00Z,1.5,a\r\n\r\n\
                #group,false,false,true,false,false\r\n#datatype,string,long,string,dateTime:RFC3339,double\r\n\
                #default,_result,,eu,,\r\n,result,table,region,_time,_value\r\n,,1,,2026-01-02T00:00:00Z,2.5\r\n";
    bench.create_from_text("t", file, "result, time").ok();
    assert_eq!(
        bench.cql("SELECT * FROM t"),
        "result,time,host,region,table,value\n_result,2026-01-01T00:00:00Z,a,,0,1.5\n_result,2026-01-02T00:00:00Z,,eu,1,2.5\n"
    );
    let short = "#datatype measurement,tag,double\n#default mem,,\nm,host,used\n,a,64.5\n";
    bench.create_from_text("short", short, "host").ok();
    assert_eq!(bench.cql("SELECT * FROM short"), "host,m,used\na,mem,64.5\n");
    bench
        .create_from_text("u", &format!("#constant tag,site,x\n{short}"), "host")
        .fails()
        .says("#constant is not read");
}

#[test]
fn another_format_is_refused_with_its_name_and_a_way_in() {
    let bench = Bench::new();
    for (name, cause) in [("pandas.zip", "unzip -p"), ("pandas.csv.xz", "xz -dc"), ("postgres.sql", "\\copy")]
    {
        bench.create("t", &sample(name), "k").fails().says(cause);
    }
    let whole = std::fs::read(sample("pandas.parquet")).unwrap();
    bench.write("cut.parquet", &whole[..whole.len() / 2]);
    bench.create("t", "cut.parquet", "k").fails().says("damaged or cut short");

    let log = "https [31/Jan/2026:18:30:00 +0000] 192.0.2.1:2817 0.086 200 \"GET /a,b HTTP/1.1\" \"Mozilla (KHTML, like Gecko)\"\n";
    bench
        .create_from_text("t", &log.repeat(2), "_line")
        .fails()
        .says("separated by spaces")
        .says("--delimiter ' '");
    let named = ["--delimiter", " ", "--columns", "kind,at,client,seconds,status,request,agent"];
    bench.run(&[&["import", "ks.t", "in", "--create", "--key", "_line"], &named[..]].concat()).ok();
    let row = bench.cql("SELECT at, status, request FROM t LIMIT 1");
    assert_eq!(row, "at,status,request\n2026-01-31T18:30:00Z,200,\"GET /a,b HTTP/1.1\"\n");
}

#[test]
fn parquet_keeps_its_types() {
    let bench = Bench::in_zone("Asia/Tokyo");
    let create = ["import", "ks.t", &sample("pyarrow.parquet"), "--create", "--key", "k"];
    let ran = bench.run(&create).ok().prints("CREATE TYPE ks.t_place (name text, floors frozen<list<int>>);");
    ran.prints(
        "u8 smallint,\n    u64 varint,\n    half float,\n    price decimal,\n    day date,\n    clock time,",
    )
    .says("read in Asia/Tokyo")
    .says("cut to the millisecond");
    assert_eq!(
        bench.cql("SELECT u8, u64, half, price, day, clock, utc, local, bytes FROM t WHERE k IN (1, 2, 3)"),
        "u8,u64,half,price,day,clock,utc,local,bytes\n\
         255,18446744073709551615,1.5,12.50,2026-01-31,18:30:00.000001000,2026-07-01T12:00:00.123Z,2026-07-01T03:00:00Z,0xcafe\n\
         0,0,-0.25,-0.01,1969-12-31,00:00:00.000000000,,,0x\n,,,,,,,,\n"
    );
    assert_eq!(
        bench
            .run(&["export", "SELECT grid, labels, place FROM ks.t WHERE k IN (1, 2, 3)", "--format", "json"])
            .ok()
            .out,
        "{\"grid\":[[1,2],[],[3]],\"labels\":{\"a\":1,\"b\":2},\"place\":{\"name\":\"x\",\"floors\":[1,2]}}\n\
         {\"grid\":[],\"labels\":{},\"place\":{\"name\":null,\"floors\":null}}\n\
         {\"grid\":null,\"labels\":null,\"place\":null}\n"
    );
    bench.cql("DROP TABLE t");
    bench.run(&create).ok();
}

#[test]
fn parquet_fills_columns_of_other_types() {
    let bench = Bench::new();
    bench.cql(
        "CREATE TABLE t (k text PRIMARY KEY, at timestamp, price double, id uuid, span duration, tags set<text>,
         names map<bigint, text>, http_response_status smallint, gaps list<int>)",
    );
    bench.run(&["import", "ks.t", &sample("duckdb.parquet")]).ok();
    assert_eq!(
        bench.cql(
            "SELECT k, at, price, id, span, tags, names[1] AS one, http_response_status AS status FROM t"
        ),
        "k,at,price,id,span,tags,one,status\n\
         1,2026-01-31T17:30:00Z,1.25,123e4567-e89b-42d3-a456-426614174000,1mo2d3s,\"[\"\"a\"\",\"\"b\"\"]\",one,200\n"
    );
    let old = ["import", "ks.t", &sample("pyarrow-int96.parquet")];
    bench.run(&[&old[..], &["--rejects", "bad.jsonl"]].concat()).exits_with(3).says("record 1, column gaps");
    assert_eq!(
        bench.read("bad.jsonl"),
        "{\"k\":1,\"at\":\"2026-07-01 12:00:00.123456000Z\",\"gaps\":[1,null]}\n"
    );
    bench.cql("TRUNCATE t");
    bench.run(&[&old[..], &["--columns", "k,at", "--write-time-from", "at"]].concat()).ok();
    assert_eq!(bench.cql("SELECT writetime(at) AS w FROM t"), "w\n1782907200123456\n");
}

#[test]
fn a_small_file_that_inflates_past_the_limit_is_refused() {
    let bench = Bench::new();
    bench.cql("CREATE TABLE t (k int PRIMARY KEY, v text)");
    let mut file = zstd::Encoder::new(std::fs::File::create(bench.path("in.zst")).unwrap(), 1).unwrap();
    writeln!(file, "k,v").unwrap();
    let rows = "1,x\n".repeat(1 << 18);
    (0..200).for_each(|_| file.write_all(rows.as_bytes()).unwrap());
    file.finish().unwrap();
    for path in ["in.zst".into(), sample("inflating-rows.parquet"), sample("inflating-page.parquet")] {
        bench.run(&["import", "ks.t", &path]).fails().says("inflates past the limit");
    }
    assert_eq!(bench.cql("SELECT k FROM t"), "k\n");
}

#[test]
fn two_commas_do_not_prove_a_number() {
    let bench = Bench::new();
    for file in ["id,v\n1,\"80,443\"\n2,\"22,443,993\"\n3,\"25,587\"\n", "id;v\n1;80,443\n2;22,443,993\n"] {
        bench
            .create_from_text("t", file, "id")
            .fails()
            .says("80443 (--decimal-mark point)")
            .says("--types v=text");
    }
    bench
        .run(&["import", "ks.t", "in", "--create", "--key", "id", "--decimal-mark", "point"])
        .ok()
        .prints("v bigint");
}

#[test]
fn parquet_times_that_would_become_equal_are_refused() {
    let bench = Bench::new();
    let create = ["import", "ks.t", &sample("pyarrow-nanos.parquet"), "--create", "--key", "k"];
    bench.run(&create).fails().says("601").says("--types at=timestamp").says("--types at=text");
    bench.run(&[&create[..], &["--types", "at=text"]].concat()).ok();
    assert!(bench.cql("SELECT at FROM t WHERE k = 600").contains("00:00:00.599000001"));
}

#[test]
fn what_arrow_and_pandas_say_of_a_column_is_kept_or_refused() {
    let bench = Bench::new();
    bench.create("a", &sample("pyarrow-durations.parquet"), "k").ok().prints("laps frozen<list<duration>>");
    assert_eq!(bench.cql("SELECT * FROM a"), "k,laps,n,ns,s\n1,\"[\"\"1ms\"\",\"\"2ms\"\"]\",7,4ns,3s\n");
    let path = sample("pandas-spans.parquet");
    bench.create("b", &path, "id").fails().says("\"month\" has pandas' periods").says("to_timestamp()");
    for (table, flags) in [("ks.b", &[][..]), ("ks.c", &["--types", "d=duration"])] {
        bench
            .run(&[&["import", table, &path, "--create", "--key", "id", "--columns", "id,d"], flags].concat())
            .ok();
        assert_eq!(
            bench.cql(&format!("SELECT * FROM {table} WHERE id IN (10, 15)")),
            "id,d\n10,1s500ms\n15,-1m30s\n"
        );
    }
}

#[test]
fn the_lists_of_a_parquet_column_may_span_many_pages() {
    let bench = Bench::new();
    bench.cql("CREATE TABLE t (k int PRIMARY KEY, v vector<float, 2>)");
    bench.run(&["import", "ks.t", &sample("pyarrow-pages.parquet")]).ok();
    assert_eq!(bench.cql("SELECT count(*) AS n FROM t"), "n\n40\n");
    assert_eq!(bench.cql("SELECT v FROM t WHERE k = 39"), "v\n\"[39.0,0.5]\"\n");
}
