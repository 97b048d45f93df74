"""cassandra-driver, on its default settings."""

import os
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import pytest
from cassandra import AlreadyExists, InvalidRequest, OperationTimedOut
from cassandra.cluster import Cluster, NoHostAvailable, Session
from cassandra.concurrent import execute_concurrent_with_args
from cassandra.protocol import SyntaxException
from cassandra.query import BatchStatement, BatchType, SimpleStatement
from cassandra.util import Date, Duration, Time

INSERT = "INSERT INTO events (sensor, seq, value) VALUES (?, ?, ?)"

VALUES = {
    "ascii_": "plain",
    "bigint_": -9_000_000_000,
    "blob_": b"\x00\xff",
    "boolean_": True,
    "date_": Date("2024-02-29"),
    "decimal_": Decimal("12.50"),
    "double_": 0.1,
    "duration_": Duration(1, 2, 3),
    "float_": 1.5,
    "inet_": "192.0.2.1",
    "int_": -7,
    "smallint_": 300,
    "text_": "héllo",
    "time_": Time("13:14:15.5"),
    "timestamp_": datetime(2024, 2, 29, 13, 14, 15, 500_000),
    "timeuuid_": UUID("7e3a1000-c01f-11ee-8000-000000000001"),
    "tinyint_": -8,
    "uuid_": UUID("123e4567-e89b-42d3-a456-426614174000"),
    "varint_": 2**64,
    "list_": [3, 1, 3],
    "set_": {"a", "b"},
    "map_": {"k": [1, 2]},
    "tuple_": (1, "one"),
    "udt_": ("High", 7),
}


def eventually(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with suppress(NoHostAvailable, OperationTimedOut):
            if holds():
                return
        time.sleep(0.1)
    pytest.fail("it never came true")


def test_protocol_version(session: Session) -> None:
    assert session.cluster.protocol_version == int(os.environ.get("INTEROP_PINNED_PROTOCOL", "5"))
    if session.cluster.protocol_version == 5:
        assert session.execute(SimpleStatement("SELECT * FROM local", keyspace="system")).one().key == "local"


def test_a_value_of_many_segments(session: Session) -> None:
    session.execute("CREATE TABLE large (id int PRIMARY KEY, value blob)")
    for value in [os.urandom(700_000), bytes(700_000)]:
        session.execute(session.prepare("INSERT INTO large (id, value) VALUES (1, ?)"), (value,))
        assert session.execute("SELECT value FROM large").one().value == value


def test_vectors(session: Session) -> None:
    session.execute("CREATE TABLE points (id int PRIMARY KEY, v vector<float, 2>, names vector<text, 2>)")
    session.execute("CREATE INDEX ON points (v) USING 'sai'")
    insert = session.prepare("INSERT INTO points (id, v, names) VALUES (?, ?, ?)")
    for point in range(10):
        session.execute(insert, (point, [1.0, point], ["point", str(point)]))
    nearest = session.prepare("SELECT v, names FROM points ORDER BY v ANN OF ? LIMIT 1")
    expected = ([1.0, 3.0], ["point", "3"])
    eventually(lambda: tuple(session.execute(nearest, ([2.0, 6.0],)).one()) == expected)


def test_schema_metadata(session: Session) -> None:
    keyspace = session.cluster.metadata.keyspaces["python"]
    events = keyspace.tables["events"]
    assert [column.name for column in events.primary_key] == ["sensor", "seq"]
    assert events.columns["seq"].is_reversed
    assert events.columns["unit"].is_static
    assert events.options["compaction"]["class"].endswith(".TimeWindowCompactionStrategy")
    assert list(events.indexes) == ["events_by_value"]
    assert keyspace.tables["every_type"].columns["map_"].cql_type == "map<text, frozen<list<int>>>"
    assert keyspace.user_types["address"].field_names == ["street", "zip"]
    assert len(session.cluster.metadata.get_replicas("python", b"key")) == 1
    assert "CREATE TABLE system.local" in session.cluster.metadata.export_schema_as_string()


def test_another_client_hears_of_a_schema_change(session: Session) -> None:
    with Cluster(["127.0.0.1"], port=session.cluster.port) as other:
        other.connect().execute("CREATE TABLE python.announced (id int PRIMARY KEY)")
    eventually(lambda: "announced" in session.cluster.metadata.keyspaces["python"].tables)


def test_a_prepared_statement_follows_alter_table(session: Session) -> None:
    session.execute("CREATE TABLE growing (id int PRIMARY KEY, z text)")
    select = session.prepare("SELECT * FROM growing")
    session.execute("ALTER TABLE growing ADD a int")
    session.execute("INSERT INTO growing (id, a, z) VALUES (1, 2, 'z')")
    assert session.execute(select).one()._asdict() == {"id": 1, "a": 2, "z": "z"}


def test_every_type(session: Session) -> None:
    columns, markers = ", ".join(VALUES), ", ".join("?" * len(VALUES))
    session.execute(session.prepare(f"INSERT INTO every_type (id, {columns}) VALUES (2, {markers})"), VALUES)
    rows = session.execute(f"SELECT {columns} FROM every_type WHERE id IN (1, 2)")
    assert [row._asdict() for row in rows] == [VALUES, VALUES]


def test_paging(session: Session) -> None:
    execute_concurrent_with_args(session, session.prepare(INSERT), [(1, seq, 0) for seq in range(5250)])
    query = "SELECT seq FROM events WHERE sensor = 1"
    rows = session.execute(query)
    assert len(rows.current_rows) == 5000
    assert [row.seq for row in rows] == list(reversed(range(5250)))

    statement = SimpleStatement(query, fetch_size=10)
    resumed = session.execute(statement, paging_state=session.execute(statement).paging_state)
    assert resumed.one().seq == 5239


def test_batches(session: Session) -> None:
    logged = BatchStatement()
    logged.add(session.prepare(INSERT), (2, 1, 10))
    logged.add("UPDATE events SET value = %s WHERE sensor = 2 AND seq = 2", (20,))
    session.execute(logged)
    assert [row.value for row in session.execute("SELECT value FROM events WHERE sensor = 2")] == [20, 10]

    conditional = BatchStatement()
    conditional.add("UPDATE events SET value = 0 WHERE sensor = 2 AND seq = 1 IF value = 99")
    assert tuple(session.execute(conditional).one()) == (False, 2, 1, 10)

    counters = BatchStatement(BatchType.COUNTER)
    counters.add_all([session.prepare("UPDATE totals SET n = n + ? WHERE id = 1")] * 2, [(2,), (3,)])
    session.execute(counters)
    assert session.execute("SELECT n FROM totals").one().n == 5


def test_tracing(session: Session) -> None:
    trace = session.execute("SELECT * FROM events WHERE sensor = 1 LIMIT 10", trace=True).get_query_trace()
    assert trace.coordinator == "127.0.0.1"
    assert "LIMIT 10" in trace.parameters["query"]
    assert any(event.description.startswith("Read ") for event in trace.events)


def test_errors(session: Session) -> None:
    with pytest.raises(SyntaxException):
        session.execute("SELEKT")
    with pytest.raises(InvalidRequest):
        session.execute("SELECT * FROM missing")
    with pytest.raises(AlreadyExists) as refusal:
        session.execute("CREATE TABLE totals (id int PRIMARY KEY)")
    assert (refusal.value.keyspace, refusal.value.table) == ("python", "totals")


def test_restart(session: Session) -> None:
    select = session.prepare("SELECT value FROM events WHERE sensor = ?")
    session.execute(session.prepare(INSERT), (3, 1, 30))
    subprocess.run([os.environ["INTEROP_CONTROL"], "restart"], check=True)
    eventually(lambda: session.execute(select, (3,)).one().value == 30)
