"""The questions that a dashboard of the flights would ask, each in CQL and in DuckDB's SQL.

`flights.py` loads both engines. Every question orders its rows fully, so they are compared one by one.
"""

import json
import math
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from harness import run


class Question(NamedTuple):
    cql: str
    # It is None where DuckDB takes the same text.
    sql: str | None = None
    # The share by which a number may differ. The default allows only for the order of a sum of floats.
    error: float = 1e-9


def new_york(width: str) -> str:
    return f"time_bucket(INTERVAL {width}, time_hour, 'America/New_York')::TIMESTAMP"


QUESTIONS = {
    "cancellations on each of the latest 30 days": Question(
        "SELECT time_bucket(1d, time_hour, 'America/New_York') AS b, count(*),"
        " count(*) FILTER (WHERE dep_time IS NULL) AS n FROM flights GROUP BY b ORDER BY b DESC LIMIT 30",
        f"SELECT {new_york('1 DAY')} AS b, count(*), count(*) FILTER (WHERE dep_time IS NULL)"
        " FROM flights GROUP BY b ORDER BY b DESC LIMIT 30",
    ),
    "flights on every day of the year, through both changes of the clocks": Question(
        "SELECT time_bucket(1d, time_hour, 'America/New_York') AS b, count(*), sum(distance), max(dep_delay)"
        " FROM flights GROUP BY b ORDER BY b",
        f"SELECT {new_york('1 DAY')} AS b, count(*), sum(distance), max(dep_delay)"
        " FROM flights GROUP BY b ORDER BY b",
    ),
    "the mean delay of each airport in each month": Question(
        "SELECT origin, time_bucket(1mo, time_hour, 'America/New_York') AS b, mean(dep_delay)"
        " FROM flights GROUP BY origin, b ORDER BY origin, b",
        f"SELECT origin, {new_york('1 MONTH')} AS b, avg(dep_delay) FROM flights GROUP BY ALL ORDER BY ALL",
    ),
    "the median and the 99th percentile at JFK in the latest 8 weeks": Question(
        "SELECT time_bucket(1w, time_hour) AS b, percentile(dep_delay, 0.5), percentile(dep_delay, 0.99)"
        " FROM flights WHERE origin = 'JFK' GROUP BY b ORDER BY b DESC LIMIT 8",
        "SELECT date_trunc('week', time_hour)::TIMESTAMP AS b, median(dep_delay),"
        " quantile_cont(dep_delay, 0.99) FROM flights WHERE origin = 'JFK'"
        " GROUP BY b ORDER BY b DESC LIMIT 8",
    ),
    "departures by the hour in February's blizzard, with the hours that had none": Question(
        "SELECT time_bucket(1h, time_hour) AS b, count(*) FROM flights WHERE dep_time IS NOT NULL"
        " AND time_hour >= '2013-02-08 00:00Z' AND time_hour < '2013-02-11 00:00Z'"
        " GROUP BY b FILL(0) ORDER BY b",
        "SELECT b, count(dep_time) FROM range(TIMESTAMP '2013-02-08', '2013-02-11', INTERVAL 1 HOUR) hours(b)"
        " LEFT JOIN flights ON time_hour::TIMESTAMP = b GROUP BY b ORDER BY b",
    ),
    "the airlines by their share of flights on time": Question(
        "SELECT carrier, round(mean(CASE WHEN arr_delay <= 15 THEN 100 ELSE 0 END), 1) AS on_time"
        " FROM flights WHERE arr_delay IS NOT NULL GROUP BY carrier ORDER BY on_time DESC, carrier"
    ),
    "the busy routes with the least steady time in the air": Question(
        "SELECT origin, dest, count(*) AS n, stddev(air_time) AS spread FROM flights"
        " GROUP BY origin, dest HAVING n > 1000 ORDER BY spread DESC LIMIT 10"
    ),
    "the airports that the most planes and airlines flew to": Question(
        "SELECT dest, count(DISTINCT tailnum) AS planes, count(DISTINCT carrier) FROM flights"
        " GROUP BY dest ORDER BY planes DESC, dest LIMIT 10"
    ),
    "how many flights were cancelled, early, late and very late": Question(
        "SELECT CASE WHEN dep_delay IS NULL THEN 'cancelled' WHEN dep_delay <= 0 THEN 'early'"
        " WHEN dep_delay <= 60 THEN 'late' ELSE 'very late' END AS verdict, count(*)"
        " FROM flights GROUP BY verdict ORDER BY verdict"
    ),
    "a histogram of distances": Question(
        "SELECT distance / 500 * 500 AS miles, count(*) FROM flights GROUP BY miles ORDER BY miles",
        "SELECT distance // 500 * 500 AS miles, count(*) FROM flights GROUP BY miles ORDER BY miles",
    ),
    "the minutes that each airline made up in the air in summer": Question(
        "SELECT carrier, mean(dep_delay - arr_delay) FROM flights"
        " WHERE month BETWEEN 6 AND 8 AND arr_delay < dep_delay GROUP BY carrier ORDER BY carrier"
    ),
    "the second page of the planes that flew furthest": Question(
        "SELECT coalesce(tailnum, 'unknown') AS plane, sum(distance) AS miles FROM flights"
        " GROUP BY plane ORDER BY miles DESC, plane LIMIT 20 OFFSET 20"
    ),
    "the latest flights of some of JetBlue's planes": Question(
        "SELECT time_hour, flight, tailnum FROM flights WHERE tailnum ILIKE 'n5__jb' AND dest NOT LIKE 'B%'"
        " ORDER BY time_hour DESC, carrier DESC, flight DESC LIMIT 50",
        "SELECT time_hour::TIMESTAMP, flight, tailnum FROM flights WHERE tailnum ILIKE 'n5__jb'"
        " AND dest NOT LIKE 'B%' ORDER BY time_hour DESC, carrier DESC, flight DESC LIMIT 50",
    ),
    "where and when each airline first and last flew from each airport": Question(
        "SELECT origin, carrier, first(dest), last(dest), min(time_hour), max(time_hour) FROM flights"
        " GROUP BY origin, carrier ORDER BY origin, carrier",
        "SELECT origin, carrier, first(dest ORDER BY time_hour, flight),"
        " last(dest ORDER BY time_hour, flight), min(time_hour)::TIMESTAMP, max(time_hour)::TIMESTAMP"
        " FROM flights GROUP BY ALL ORDER BY ALL",
    ),
    "the mean and the worst of each airport's daily cancellations": Question(
        "SELECT origin, mean(n), max(n) FROM (SELECT origin, month, day, count(*) - count(dep_time) AS n"
        " FROM flights GROUP BY origin, month, day) GROUP BY origin ORDER BY origin"
    ),
    "about how many planes flew in each quarter": Question(
        "SELECT time_bucket(3mo, time_hour, 'America/New_York') AS b, approx_count_distinct(tailnum)"
        " FROM flights GROUP BY b ORDER BY b",
        f"SELECT {new_york('3 MONTH')} AS b, count(DISTINCT tailnum) FROM flights GROUP BY b ORDER BY b",
        error=0.03,
    ),
    "about the 95th percentile of each airline's delays": Question(
        "SELECT carrier, approx_percentile(arr_delay, 0.95) FROM flights GROUP BY carrier ORDER BY carrier",
        "SELECT carrier, list_sort(list(arr_delay), 'ASC', 'NULLS LAST')"
        "[1 + floor(0.95 * (count(arr_delay) - 1))::INT] FROM flights GROUP BY carrier ORDER BY carrier",
        error=0.01 + 1e-9,
    ),
}


def agrees(ours: Any, theirs: Any, error: float) -> bool:
    if isinstance(theirs, datetime):
        return datetime.fromisoformat(ours).replace(tzinfo=None) == theirs
    if isinstance(ours, int | float) and isinstance(theirs, int | float):
        return math.isclose(ours, theirs, rel_tol=0, abs_tol=abs(theirs) * error)
    return bool(ours == theirs)


def compare(lastn: Path, address: str, database: Any) -> int:
    """`database` is a connection to DuckDB that has the table `flights`, and whose zone is UTC."""
    shell = ["shell", "--connect", address, "-k", "nyc", "--format", "json", "-e"]
    for name, (cql, sql, error) in QUESTIONS.items():
        lines = run(lastn, *shell, cql).splitlines()
        ours = [[value for _, value in json.loads(line, object_pairs_hook=list)] for line in lines]
        theirs = database.execute(sql or cql).fetchall()
        assert len(ours) == len(theirs) > 0, f"{name}: {len(ours)} rows, where DuckDB has {len(theirs)}"
        for our_row, their_row in zip(ours, theirs, strict=True):
            pairs = zip(our_row, their_row, strict=True)
            assert all(agrees(*pair, error) for pair in pairs), f"{name}: {our_row}, not {their_row}"
    return len(QUESTIONS)
