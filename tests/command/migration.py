"""Fills a keyspace in a running Cassandra 5.0, migrates it with a kill in each large table, and compares.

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
"""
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
        ("lists", stamps, "k,l", (f'{n},"[{n},1,1]",{stamp(n)}' for n in range(rows // 20))),
        ("totals", [], "k,n", (f"{n},{n - 7}" for n in range(rows // 20))),
    ]:
        path = scratch / "rows.csv"
        path.write_text("\n".join([header + (",written,ttl" if flags else ""), *lines]))
        run(lastn, "import", f"{KEYSPACE}.{table}", path, "--connect", source, *flags)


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


def compare(lastn: Path, source: str, target: str, table: str, scratch: Path) -> Counter[int]:
    """Gives how many cells expire how many seconds later in the copy."""
    condition = f"keyspace_name = '{KEYSPACE}' AND table_name = '{table}'"
    query = f"SELECT column_name, kind, type FROM system_schema.columns WHERE {condition}"
    columns = [
        json.loads(line)
        for line in run(lastn, "export", query, "--connect", source, "--format", "json").splitlines()
    ]
    names = [f'"{column["column_name"]}"' for column in columns]
    dated = [
        name
        for name, column in zip(names, columns, strict=True)
        if column["kind"] in ("regular", "static") and column["type"] != "counter"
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
        for table in ["counts", "every_type", *LARGE_TABLES]:
            shifts = compare(lastn, source, target, table, scratch)
            print(
                f"{table}: equal values and write times; cells by seconds of shift in expiry: {dict(shifts)}"
            )
            # now() is read after the second from which a page's TTLs count, so this can itself be off.
            assert all(abs(shift) <= 2 for shift in shifts)
        run(lastn, "shell", "--connect", source, "-e", f"DROP KEYSPACE {KEYSPACE}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2], int(sys.argv[3]) if len(sys.argv) > 3 else 1_000_000)
