"""Checks lastn's answers to random queries against DuckDB's. The queries cover docs/summaries.md.

A seed stands for a table, a history of writes and a list of queries. Each query is asked of the history in
memory, in SSTables and compacted. It is asked twice each time, since lastn reads cached blocks in other ways:
once as text, and once prepared, with markers.

It needs the packages of tests/interop/python/requirements.txt.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from random import Random

from cassandra import DriverException
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, Session
from cassandra.protocol import ErrorMessage
from cassandra.query import BatchStatement, BatchType, SimpleStatement, tuple_factory
from harness import serving
from judge.history import SHORT_TTL, History, Write
from judge.oracle import Oracle
from judge.queries import Queries, Query
from judge.table import Table
from judge.verdict import Verdict

BATCH_WRITES = 200
SSTABLES = 5
# Small pages are made large enough that an answer has no more than this many.
PAGES_MAX = 8
# A plain history is much longer, so it gets this many times fewer queries.
PLAIN_DIVISOR = 3


@contextmanager
def connected(lastn: Path, directory: Path) -> Iterator[Session]:
    with serving(lastn, directory) as address:
        host, port = address.split(":")
        profile = ExecutionProfile(row_factory=tuple_factory, request_timeout=60)
        options = {"execution_profiles": {EXEC_PROFILE_DEFAULT: profile}, "schema_metadata_enabled": False}
        with Cluster([host], port=int(port), **options) as cluster:
            yield cluster.connect()


def stages(session: Session, history: History) -> Iterator[str]:
    """Brings the table `t` of the session's keyspace into one state after another, and names each."""
    table, writes, prepare = history.table, history.writes, cache(session.prepare)

    def write(keyspace: str, some: Sequence[Write]) -> None:
        for start in range(0, len(some), BATCH_WRITES):
            batch = BatchStatement(BatchType.UNLOGGED)
            for statement, values, _ in some[start : start + BATCH_WRITES]:
                batch.add(prepare(statement.format(f"{keyspace}.t")), values)
            session.execute(batch)

    replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}"
    for keyspace in ["memory", "disk"]:
        session.execute(f"CREATE KEYSPACE {keyspace} WITH replication = {replication}")
        session.execute(table.definition(f"{keyspace}.t"))
    # An index is either written by the flushes, or built afterwards from their SSTables.
    indexes = [f"CREATE INDEX IF NOT EXISTS ON disk.t ({column})" for column in ["message", "path"]]
    if table.seed % 4 < 2:
        session.execute(indexes[0])
    # Whole times go into one SSTable, so that those of a plain history do not overlap.
    rows_a_time = len(table.hosts) * 2
    size = (len(writes) // SSTABLES // rows_a_time + 1) * rows_a_time
    for start in range(0, len(writes), size):
        session.execute("FLUSH disk.t")
        write("disk", writes[start : start + size])
    if not table.is_plain:
        write("memory", writes)
    if history.expiring:
        time.sleep(SHORT_TTL + 0.1)

    if not table.is_plain:
        session.set_keyspace("memory")
        yield "in memory"
    session.set_keyspace("disk")
    yield "in SSTables and memory"
    session.execute("FLUSH t")
    yield "in SSTables"
    for index in indexes:
        session.execute(index)
    session.execute("COMPACT t")
    yield "compacted"


def fault(session: Session, query: Query, verdict: Verdict, rng: Random) -> str | None:
    for is_prepared in rng.sample([False, True], 2):
        page_rows = rng.choice([1, 2, 7, 100, 5000, 5000])
        page_rows = max(page_rows, len(verdict.expected) // PAGES_MAX)
        text, values = query.with_markers()
        try:
            statement = (
                session.prepare(text).bind(values) if is_prepared else SimpleStatement(query.with_literals())
            )
            statement.fetch_size = page_rows
            found = verdict.fault(list(session.execute(statement)))
        except (DriverException, ErrorMessage, TypeError) as error:
            found = str(error)
        if found:
            return f"{'prepared' if is_prepared else 'as text'}, in pages of {page_rows}: {found}"
    return None


def check(arguments: argparse.Namespace, seed: int) -> int:
    """Prints each query that fails, at the first stage where it does, and counts them."""
    started, table = time.monotonic(), Table.of(seed)
    history = History.of(table)
    numbers = arguments.query or range(arguments.queries // (PLAIN_DIVISOR if table.is_plain else 1))
    queries = {number: Queries.numbered(table, number) for number in numbers}
    with (
        tempfile.TemporaryDirectory() as scratch,
        connected(arguments.lastn, Path(scratch, "data")) as session,
    ):
        oracle = Oracle(history, Path(scratch))
        verdicts = {number: Verdict(query, oracle.rows(query.sql)) for number, query in queries.items()}
        with_rows = sum(bool(verdict.expected) for verdict in verdicts.values())
        assert len(numbers) < 100 or with_rows > len(numbers) / 2, "most queries should find rows"
        for stage in stages(session, history):
            for number, query in list(queries.items()):
                if found := fault(session, query, verdicts[number], Random(f"{seed} {number} {stage}")):
                    print(f"\nFAILED --seed {seed} --query {number}, {stage}, {found}")
                    print(f"table: {table.definition('t')}")
                    print(f"lastn: {query.with_literals()}\nDuckDB: {query.sql}")
                    del queries[number]
    print(
        f"seed {seed}: {len(queries)} of {len(numbers)} queries agree ({with_rows} find rows), "
        f"after {len(history.writes):,} writes, in {time.monotonic() - started:.1f} s",
        flush=True,
    )
    return len(numbers) - len(queries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lastn", type=lambda text: Path(text).resolve())
    parser.add_argument("--seed", type=int, nargs="+", default=range(12), help="the seeds (default: 0 to 11)")
    parser.add_argument("--queries", type=int, default=120, help="how many for each seed (default: 120)")
    parser.add_argument("--query", type=int, nargs="+", help="run only the queries with these numbers")
    parser.add_argument("--jobs", type=int, default=2, help="how many seeds run at once (default: 2)")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.jobs) as pool:
        failures = sum(pool.map(partial(check, arguments), arguments.seed))
    sys.exit(f"{failures} queries failed" if failures else 0)


if __name__ == "__main__":
    main()
