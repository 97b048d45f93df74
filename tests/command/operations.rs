use std::fs;
use std::path::PathBuf;

use crate::Bench;

/// A backup named `it's saved`, and its largest SSTable.
fn backed_up() -> (Bench, PathBuf) {
    let bench = Bench::new();
    bench.cql(include_str!("every_type.cql"));
    bench.cql("DELETE FROM every_type USING TIMESTAMP 7 WHERE k = 9");
    bench.run(&["backup", "it's saved"]).ok();
    let directories = fs::read_dir(bench.path("it's saved"))
        .unwrap()
        .filter_map(|entry| fs::read_dir(entry.unwrap().path()).ok());
    let files = directories.flatten().map(|entry| entry.unwrap().path());
    let sstables = files.filter(|path| path.extension().is_some_and(|extension| extension == "sst"));
    let largest = sstables.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    (bench, largest)
}

#[test]
fn a_backup_is_restored_to_a_new_directory_only() {
    let (bench, _) = backed_up();
    let before = bench.run(&["export", "ks.every_type"]).ok().out;
    bench.cql("TRUNCATE every_type");
    bench.run(&["backup", "it's saved"]).fails().says("not empty");
    bench.run(&["restore", "it's saved", "--data-dir", "data"]).fails().says("not empty");
    bench.run(&["restore", "nowhere", "--data-dir", "new"]).fails().says("nowhere");
    bench.run(&["restore", "it's saved", "--data-dir", "new"]).ok();
    assert_eq!(bench.run(&["export", "ks.every_type", "--data-dir", "new"]).ok().out, before);
}

#[test]
fn inspect_shows_summaries_cells_and_deletions() {
    let (bench, sstable) = backed_up();
    bench
        .run(&["inspect", sstable.to_str().unwrap()])
        .ok()
        .prints("table    ks.every_type")
        .prints("  block")
        .prints("partition k = 3 (token 9010454139840013625)\n  statics: shared = 'only statics' @5000\n")
        .prints("m[3] = 'three'")
        .prints("home.name = 'renamed'")
        .prints("@4000 until ")
        .prints("partition deleted @7");
}

#[test]
fn damage_is_found_refused_and_salvaged() {
    let (bench, sstable) = backed_up();
    let verify = ["verify", "--data-dir", "it's saved"];
    bench.run(&verify).ok().prints("no damage");
    let mut bytes = fs::read(&sstable).unwrap();
    bytes[100] ^= 1;
    fs::write(&sstable, bytes).unwrap();

    let name = sstable.file_name().unwrap().to_str().unwrap();
    bench.run(&verify).fails().prints(name).says("--salvage");
    bench.run(&["inspect", sstable.to_str().unwrap()]).fails().says(name);
    bench.run(&["restore", "it's saved", "--data-dir", "new"]).fails().says("nothing was restored");
    bench.run(&[&verify[..], &["--salvage"]].concat()).ok().says("is lost");
    bench.run(&verify).ok();
    bench.run(&["export", "ks.counts", "--data-dir", "it's saved"]).ok().says("2 rows");
}
