"""Times queries on ClickHouse, in process, with the fleet table under each of two sort keys.

Reads a JSON object on standard input: `directory`, `csv`, `seconds` and `queries`. Prints one with the
version, and for each sort key the bytes on disk and each query's median time and rows.
"""

import json
import statistics
import sys
import time
from typing import Any

from chdb.session import Session  # type: ignore[import-not-found, import-untyped, unused-ignore]

SORT_KEYS = ["(sensor, ts)", "(ts, sensor)"]
COLUMNS = "sensor Int32, ts DateTime64(3, 'UTC'), status Int32, value Float64, note String"
CSV_COLUMNS = "sensor Int32, ts Int64, status Int32, value Float64, note String"


def run(session: Session, query: str) -> str:
    return str(session.query(query, "TSV")).strip()


def measure(session: Session, query: str, seconds: float) -> dict[str, Any]:
    rows = run(session, query).splitlines()
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        result = session.query(query, "TSV")
        times.append(time.perf_counter() - start)
        if result.bytes().count(b"\n") != len(rows):
            sys.exit(f"the count of rows changed: {query}")
    return {"seconds": statistics.median(times), "rows": rows}


def main() -> None:
    job = json.load(sys.stdin)
    session = Session(job["directory"])
    csv = job["csv"].replace("\\", "\\\\").replace("'", "\\'")
    layouts = []
    for key in SORT_KEYS:
        run(session, f"CREATE TABLE fleet ({COLUMNS}) ENGINE = MergeTree ORDER BY {key}")
        run(
            session,
            "INSERT INTO fleet SELECT sensor, fromUnixTimestamp64Milli(ts), status, value, note "
            f"FROM file('{csv}', CSVWithNames, '{CSV_COLUMNS}')",
        )
        run(session, "OPTIMIZE TABLE fleet FINAL")
        size = run(session, "SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND table = 'fleet'")
        queries = [measure(session, query, job["seconds"]) for query in job["queries"]]
        layouts.append({"bytes": int(size), "queries": queries})
        run(session, "DROP TABLE fleet SYNC")
    print(json.dumps({"version": run(session, "SELECT version()"), "layouts": layouts}))
    session.close()


if __name__ == "__main__":
    main()
