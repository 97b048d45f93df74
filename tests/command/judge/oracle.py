"""DuckDB with a history's rows, and with macros that spell out what docs/summaries.md says."""

import json
from pathlib import Path
from typing import Any

import duckdb

from judge.history import History
from judge.table import COLUMNS, DAY, TICKS_A_MILLISECOND

# Times are plain timestamps in UTC.
MACROS = r"""
SET TimeZone = 'UTC';
CREATE MACRO on_clock(t, zone) AS timezone(zone, t::TIMESTAMPTZ);
CREATE MACRO off_clock(t, zone) AS timezone(zone, t)::TIMESTAMP;

-- Up to an hour wide, a bucket began as long ago as the zone's clock says. DuckDB's own zoned buckets of
-- under a day ignore the clock.
CREATE MACRO short_bucket(width, t, zone) AS t - (on_clock(t, zone) - time_bucket(width, on_clock(t, zone)));

-- A wider bucket begins when the clock first shows its start. Of two such moments, DuckDB gives the later.
CREATE MACRO first_shown(clock, zone) AS
  CASE WHEN on_clock(off_clock(clock, zone) - INTERVAL 1 HOUR, zone) = clock
    THEN off_clock(clock, zone) - INTERVAL 1 HOUR ELSE off_clock(clock, zone) END;
CREATE MACRO long_bucket(width, t, zone) AS first_shown(time_bucket(width, on_clock(t, zone)), zone);

CREATE MACRO words(text) AS regexp_extract_all(lower(text), '[\p{L}\p{N}]+');
CREATE MACRO has_word(text, wanted) AS list_has_all(words(text), words(wanted));

-- The lower of the two values that a percentile lies between.
CREATE MACRO lower_percentile(sorted, share) AS sorted[1 + floor(share * (len(sorted) - 1))::BIGINT];

-- Samples are sorted, and have the fields host, place, millis and x.
CREATE MACRO rise(samples) AS list_sum(list_transform(list_zip(samples[:-2], samples[2:]),
  lambda pair: CASE WHEN pair[2].x >= pair[1].x THEN pair[2].x - pair[1].x ELSE pair[2].x END));
CREATE MACRO counter_rate(samples) AS
  rise(samples) * 1000 / nullif(samples[-1].millis - samples[1].millis, 0);
CREATE MACRO rate(samples) AS list_sum(list_transform(
  list_distinct(list_transform(samples, lambda sample: sample.host)),
  lambda name: counter_rate(list_filter(samples, lambda sample: sample.host = name))));
"""


class Oracle:
    """Holds the table `t`. Its `ticks` is the exact `ts`, and its `place` orders rows by clustering key."""

    def __init__(self, history: History, scratch: Path) -> None:
        self.database = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
        self.database.execute(MACROS)
        file = scratch / "rows.json"
        file.write_text(json.dumps(history.rows()))
        types = {"host": "VARCHAR", "ticks": "BIGINT", "seq": "INTEGER"}
        types |= {column: kind for column, (_, kind) in COLUMNS.items()}
        unit = TICKS_A_MILLISECOND
        self.database.execute(
            f"CREATE TABLE t AS SELECT * REPLACE (epoch_ms(seen) AS seen, epoch_ms(due * {DAY}) AS due), "
            f"epoch_ms((ticks - (ticks % {unit} + {unit}) % {unit}) // {unit}) AS ts, "
            f"ticks * 4 + seq AS place FROM read_json(?, columns = {types})",
            [str(file)],
        )

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return list(self.database.execute(sql).fetchall())
