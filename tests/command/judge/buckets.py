"""Random time buckets, and the SQL that adds the missing ones."""

from dataclasses import dataclass
from random import Random

from judge.table import DAY, HOUR, MINUTE, SECOND, Table

# Each unit in CQL, with its name in SQL and about how long it is.
UNITS = {
    "s": ("SECOND", SECOND),
    "m": ("MINUTE", MINUTE),
    "h": ("HOUR", HOUR),
    "d": ("DAY", DAY),
    "w": ("WEEK", 7 * DAY),
    "mo": ("MONTH", 30 * DAY),
    "y": ("YEAR", 365 * DAY),
}
WIDTHS = [(30, "s"), (1, "m"), (5, "m"), (15, "m"), (30, "m"), (1, "h"), (1, "h"), (2, "h"), (3, "h")]
WIDTHS += [(12, "h"), (1, "d"), (1, "d"), (3, "d"), (1, "w"), (2, "w"), (1, "mo"), (3, "mo"), (1, "y")]
# A change of the clocks cuts through buckets of these widths, so they get no named zone.
UNEVEN_WIDTHS = [(45, "s"), (7, "m"), (90, "m"), (5, "h"), (36, "h"), (7, "mo")]
OFFSETS = {"+05:30": 330, "-08:00": -480, "+00:00": 0}
BUCKETS_MAX = 800


@dataclass(frozen=True)
class Bucket:
    count: int
    unit: str
    zone: str | None

    @staticmethod
    def random(rng: Random, table: Table) -> "Bucket":
        zone = rng.choice([None, None, None, table.zone, table.zone, table.zone, rng.choice(list(OFFSETS))])
        buckets = [Bucket(*width, zone) for width in WIDTHS + ([] if zone == table.zone else UNEVEN_WIDTHS)]
        fitting = [bucket for bucket in buckets if table.span <= bucket.millis * BUCKETS_MAX]
        return rng.choices(fitting, [5 if bucket.millis < table.span else 1 for bucket in fitting])[0]

    @property
    def millis(self) -> int:
        return self.count * UNITS[self.unit][1]

    def cql(self, time: str) -> str:
        zone = f", '{self.zone}'" if self.zone else ""
        return f"time_bucket({self.count}{self.unit}, {time}{zone})"

    def sql(self, time: str) -> str:
        width = f"INTERVAL {self.count} {UNITS[self.unit][0]}"
        if self.zone is None:
            return f"time_bucket({width}, {time})"
        if self.zone in OFFSETS:
            offset = f"to_minutes({OFFSETS[self.zone]})"
            return f"(time_bucket({width}, {time} + {offset}) - {offset})"
        return f"{'short' if self.millis <= HOUR else 'long'}_bucket({width}, {time}, '{self.zone}')"


@dataclass(frozen=True)
class Fill:
    """`FILL(form)` of groups whose bucket is the column `key`."""

    form: str
    bucket: Bucket
    key: str
    # The first and the last millisecond that WHERE allows.
    low: int | None
    high: int | None

    def sql(self, groups: str, keys: list[str], kinds: dict[str, str]) -> str:
        """`groups` is a query with the columns `keys`, and the aggregates that `kinds` names."""
        others = [key for key in keys if key != self.key]
        leading = "".join(f"{key}, " for key in others)
        low = f"min({self.key})" if self.low is None else self.bucket.sql(f"epoch_ms({self.low})")
        high = f"max({self.key})" if self.high is None else f"epoch_ms({self.high})"
        # Every bucket holds one of these probes, even one that a change of the clocks has shortened.
        probes = f"list_append(range(low, high, to_milliseconds({self.bucket.millis // 3})), high)"
        series = f"PARTITION BY {', '.join(others)}" if others else ""
        window = f"{series} ORDER BY {self.key} ROWS"
        whole = ", ".join(f"'{name}': {name}" for name in [self.key, *kinds])
        same = " AND ".join(f"buckets.{key} IS NOT DISTINCT FROM found.{key}" for key in keys)
        values = [f"if(own IS NULL, {self.added(a, kind)}, own.{a}) AS {a}" for a, kind in kinds.items()]
        return f"""WITH found AS MATERIALIZED (SELECT *, {{{whole}}} AS own FROM ({groups})),
  ends AS (SELECT {leading}{low} AS low, {high} AS high, count(*) FROM found GROUP BY ({", ".join(others)})),
  buckets AS (SELECT DISTINCT {leading}{self.bucket.sql("probe")} AS {self.key}
    FROM (SELECT *, unnest({probes}) AS probe FROM ends WHERE low <= high)),
  neighbours AS (SELECT *,
      last_value(own IGNORE NULLS) OVER ({window} UNBOUNDED PRECEDING) AS earlier,
      first_value(own IGNORE NULLS) OVER ({window} BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS later
    FROM (SELECT buckets.*, own FROM buckets LEFT JOIN found ON {same}))
  SELECT {", ".join(keys + values)} FROM neighbours"""

    def added(self, name: str, kind: str) -> str:
        """The aggregate's value in an added row. A point on a line is left unrounded."""
        match self.form, kind:
            case "previous", _:
                return f"earlier.{name}"
            case "linear", "int" | "real":
                start, end = (f"epoch_ms({row}.{self.key})" for row in ["earlier", "later"])
                share = f"(epoch_ms({self.key}) - {start}) / ({end} - {start})"
                return f"earlier.{name} + (later.{name} - earlier.{name}) * ({share})"
            case ("0" | "-1", "int" | "real") | ("2.5", "real") | ("'none'", "text"):
                return self.form
            case _:
                return "NULL"
