"""Fills a keyspace in Cassandra 4.1 or 5.0, migrates it with a kill in each large table, and compares.

Usage: python3 tests/command/migration.py LASTN CASSANDRA_HOST:PORT [ROWS]

It drops and makes the keyspace `migration_check` there. The comparison does not rest on migrate's own.
"""

import csv
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import ENVIRONMENT, run, serving

KEYSPACE = "migration_check"
SCHEMA = """
CREATE TABLE readings (sensor int, ts timestamp, value double, note text, PRIMARY KEY (sensor, ts))
    WITH CLUSTERING ORDER BY (ts DESC) AND default_time_to_live = 999999
    AND compaction = {'class': 'TimeWindowCompactionStrategy', 'compaction_window_unit': 'DAYS'};
CREATE TABLE lists (k int PRIMARY KEY, l list<int>);
CREATE TABLE totals (k int PRIMARY KEY, n counter);
CREATE TABLE compact_wide (k int, c int, v text, PRIMARY KEY (k, c)) WITH COMPACT STORAGE;
CREATE TABLE compact_flat (k int PRIMARY KEY, a int, b text) WITH COMPACT STORAGE;
INSERT INTO compact_wide (k, c, v) VALUES (1, 2, 'three');
INSERT INTO compact_flat (k, a, b) VALUES (1, 2, 'three');
CREATE TABLE queue (k int, c int, v int, PRIMARY KEY (k, c));
"""
UNSUPPORTED = """
CREATE TABLE custom (k int PRIMARY KEY, v 'org.apache.cassandra.db.marshal.LexicalUUIDType');
CREATE TABLE prefixed (k int, c int, d int, v int, PRIMARY KEY (k, c, d)) WITH COMPACT STORAGE;
INSERT INTO prefixed (k, c, v) VALUES (1, 2, 3);
"""
MULTI_CELL_TYPES = ("list<", "set<", "map<", "place")
LARGE_TABLES = ["lists", "readings", "totals"]


def fill(lastn: Path, source: str, rows: int, scratch: Path) -> None:
    def shell(*arguments: str | Path) -> None:
        run(lastn, "shell", "--connect", source, *arguments)

    replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}"
    shell(
        "-e",
        f"DROP KEYSPACE IF EXISTS {KEYSPACE}; CREATE KEYSPACE {KEYSPACE} WITH replication = {replication}",
    )
    shell("-k", KEYSPACE, "-f", Path(__file__).with_name("every_type.cql"))
    shell("-k", KEYSPACE, "-e", SCHEMA)

    rng, start = random.Random(8), 1_767_225_600_000
    stamps = ["--write-time-from", "written", "--ttl-from", "ttl"]

    def stamp(n: int) -> str:
        ttl = rng.choice([0, 86_400, rng.randint(10**4, 10**7)])
        return f"{(start + n * 500) * 1000 + rng.randrange(1000)},{ttl}"

    def key(n: int) -> str:
        return f"{n % 1000},{start + n * 500}"

    for table, flags, header, lines in [
        (
            "readings",
            stamps,
            "sensor,ts,value,note",
            (f"{key(n)},{n / 100},n{n},{stamp(n)}" for n in range(rows)),
        ),
        (
            "readings",
            stamps,
            "sensor,ts,note",
            (f"{key(n)},later,{stamp(n + 9)}" for n in range(0, rows, 17)),
        ),
        ("totals", [], "k,n", (f"{n},{n - 7}" for n in range(rows // 20))),
    ]:
        path = scratch / "rows.csv"
        path.write_text("\n".join([header + (",written,ttl" if flags else ""), *lines]))
        run(lastn, "import", f"{KEYSPACE}.{table}", path, "--connect", source, *flags)

    insert = "INSERT INTO lists (k, l) VALUES ({0}, [{0}, 1, 1]) USING TIMESTAMP {1} AND TTL {2};"
    path.write_text("\n".join(insert.format(n, *stamp(n).split(",")) for n in range(rows // 20)))
    shell("-k", KEYSPACE, "-f", path)

    # A read fails at 100,000 tombstones. A page of the usual size meets more, and a smaller one does not.
    columns = [f"v{n}" for n in range(60)]
    shell("-k", KEYSPACE, "-e", f"ALTER TABLE queue ADD ({', '.join(f'{it} int' for it in columns)})")
    insert = f"INSERT INTO queue (k, v, {', '.join(columns)}, c) VALUES (0, 1, {'null, ' * len(columns)}"
    path.write_text("\n".join(f"{insert}{n});" for n in range(2500)))
    shell("-k", KEYSPACE, "-f", path)


def migrate(lastn: Path, source: str, target: str, rows: int, state: Path) -> None:
    arguments = ["migrate", KEYSPACE, "--from", source, "--connect", target, "--state", str(state)]
    for table in LARGE_TABLES:
        with subprocess.Popen([lastn, *arguments], env=ENVIRONMENT, stdout=subprocess.DEVNULL) as running:
            progress: dict[str, int] = {}
            while progress.get("copied", 0) < rows // 60:
                assert running.poll() is None, f"migrate ended before it was far into {table}"
                time.sleep(0.01)
                progress = json.loads(state.read_text())["tables"].get(table, {}) if state.exists() else {}
            running.kill()
        print(f"killed in {table}, after {progress['copied']:,} rows")
    print(run(lastn, *arguments), end="")

    run(lastn, "shell", "--connect", source, "-k", KEYSPACE, "-e", UNSUPPORTED)
    again = subprocess.run([lastn, *arguments], env=ENVIRONMENT, capture_output=True, text=True, check=False)
    print(again.stderr, end="")
    assert again.returncode == 1 and "2 tables NOT MIGRATED" in again.stderr, again
    assert "queue: 2,500 rows copied, 2,500 rows verified" in again.stdout, again


def compare(lastn: Path, source: str, target: str, table: str, scratch: Path) -> Counter[int]:
    """Gives how many cells expire how many seconds later in the copy."""
    release = run(lastn, "export", "SELECT release_version FROM system.local", "--connect", source)
    shows_all_times = release.split()[-1].startswith("5.")
    condition = f"keyspace_name = '{KEYSPACE}' AND table_name = '{table}'"
    query = f"SELECT column_name, kind, type FROM system_schema.columns WHERE {condition}"
    columns = [
        json.loads(line)
        for line in run(lastn, "export", query, "--connect", target, "--format", "json").splitlines()
    ]
    names = [f'"{column["column_name"]}"' for column in columns]
    dated = [
        name
        for name, column in zip(names, columns, strict=True)
        if column["kind"] in ("regular", "static")
        and column["type"] != "counter"
        and (shows_all_times or not column["type"].startswith(MULTI_CELL_TYPES))
    ]
    exact = names + [f"writetime({name})" for name in dated]
    selectors = [*exact, "toUnixTimestamp(now())", *(f"ttl({name})" for name in dated)]
    paths = [scratch / "source.csv", scratch / "target.csv"]
    for address, path in zip([source, target], paths, strict=True):
        run(
            lastn,
            "export",
            f"SELECT {', '.join(selectors)} FROM {KEYSPACE}.{table}",
            path,
            "--connect",
            address,
            "--no-header",
        )

    def expiries(row: list[str]) -> list[int | None]:
        now, *cells = (json.loads(cell or "null") for cell in row[len(exact) :])
        ttls = [ttl for cell in cells for ttl in (cell if isinstance(cell, list) else [cell])]
        return [ttl and now // 1000 + ttl for ttl in ttls]

    shifts: Counter[int] = Counter()
    with paths[0].open(newline="") as theirs, paths[1].open(newline="") as ours:
        for original, copy in zip(csv.reader(theirs), csv.reader(ours), strict=True):
            assert original[: len(exact)] == copy[: len(exact)], (original, copy)
            for before, after in zip(expiries(original), expiries(copy), strict=True):
                assert (before is None) == (after is None), (original, copy)
                shifts.update([after - before] if before and after else [])
    return shifts


def main(lastn: Path, source: str, rows: int) -> None:
    with tempfile.TemporaryDirectory() as directory, serving(lastn, Path(directory, "data")) as target:
        scratch = Path(directory)
        fill(lastn, source, rows, scratch)
        migrate(lastn, source, target, rows, scratch / "state.json")
        for table in ["compact_flat", "compact_wide", "counts", "every_type", *LARGE_TABLES]:
            shifts = compare(lastn, source, target, table, scratch)
            print(
                f"{table}: equal values and write times; cells by seconds of shift in expiry: {dict(shifts)}"
            )
            # now() is read after the second from which a page's TTLs count, so this can itself be off.
            assert all(abs(shift) <= 2 for shift in shifts)
        run(lastn, "shell", "--connect", source, "-e", f"DROP KEYSPACE {KEYSPACE}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2], int(sys.argv[3]) if len(sys.argv) > 3 else 1_000_000)
