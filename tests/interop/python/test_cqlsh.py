"""cqlsh, as PyPI has it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from cassandra.cluster import Session


@pytest.fixture(autouse=True)
def _home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """cqlsh keeps its history and settings under the home directory."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def cqlsh(statements: str) -> str:
    command = [str(Path(sys.executable).with_name("cqlsh")), "127.0.0.1", os.environ["INTEROP_PORT"]]
    options = ["--encoding", "utf-8", "-k", "python", "-e", statements]
    done = subprocess.run(command + options, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stderr
    # cqlsh warns of any version but the one that it was built from.
    return "".join(line for line in done.stdout.splitlines(keepends=True) if "cqlsh was built" not in line)


def test_create_write_page_and_trace() -> None:
    inserts = "".join(f"INSERT INTO lines (p, n) VALUES (1, {n});" for n in range(25))
    cqlsh(f"CREATE TABLE lines (p int, n int, PRIMARY KEY (p, n)); {inserts}")

    paged = cqlsh("PAGING 10; SELECT n FROM lines WHERE p = 1 ORDER BY n DESC;")
    assert [int(line) for line in paged.splitlines() if line.strip().isdigit()] == list(range(24, -1, -1))
    assert "(25 rows)" in paged

    traced = cqlsh("TRACING ON; SELECT n FROM lines WHERE p = 1 LIMIT 3;")
    assert "Tracing session" in traced
    assert "Read " in traced
    assert "Request complete" in traced


def test_connects_on_protocol_5() -> None:
    assert "Native protocol v5" in cqlsh("SHOW VERSION")


def test_shows_every_type() -> None:
    shown = cqlsh("EXPAND ON; SELECT * FROM every_type WHERE id = 1;")
    for value in ["héllo", "0x00ff", "1mo2d3ns", "{'k': [1, 2]}", "(1, 'one')", "{street: 'High', zip: 7}"]:
        assert value in shown


def test_describe_recreates_the_schema() -> None:
    described = cqlsh("DESCRIBE KEYSPACE python")
    assert "CREATE INDEX events_by_value" in described
    Path("copy.cql").write_text(described.replace("python", "python_copy"), encoding="utf-8")
    cqlsh("SOURCE 'copy.cql'")
    assert cqlsh("DESCRIBE KEYSPACE python_copy").replace("python_copy", "python") == described
    assert "python_copy" in cqlsh("DESCRIBE KEYSPACES")
    assert "Murmur3Partitioner" in cqlsh("DESCRIBE CLUSTER")


def test_copy_from_and_to(session: Session) -> None:
    rows = [f"{n},name {n}" for n in range(200)]
    Path("in.csv").write_text("\n".join(rows), encoding="utf-8")
    cqlsh("CREATE TABLE copied (id int PRIMARY KEY, name text)")
    cqlsh("COPY copied FROM 'in.csv'")
    assert session.execute("SELECT count(*) FROM copied").one().count == 200
    cqlsh("COPY copied TO 'out.csv'")
    assert sorted(Path("out.csv").read_text(encoding="utf-8").splitlines()) == sorted(rows)
