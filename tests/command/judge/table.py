"""The table that a seed stands for: its key, the stretch of time that it covers, and its values."""

from dataclasses import dataclass
from datetime import datetime
from random import Random
from uuid import UUID

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
# A timeuuid counts ticks of 100 ns from 1582. Here ticks count from 1970, and all times are compared in them.
TICKS_A_MILLISECOND = 10_000
UUID_EPOCH_TICKS = 0x01B21DD213814000

Value = int | float | str | bool | None

# The moments that histories lie around, each with a zone in which it is special.
MOMENTS = [
    ("2021-10-31T01:00Z", "Europe/Berlin"),  # 02:00 happens twice.
    ("1969-10-26T06:00Z", "America/New_York"),  # 01:00 happens twice, before 1970.
    ("2021-03-28T01:00Z", "Europe/Berlin"),  # 02:00 is skipped.
    ("1970-01-01T00:00Z", "Asia/Kolkata"),  # Times turn from negative to positive.
    ("2018-11-04T03:00Z", "America/Sao_Paulo"),  # Midnight is skipped.
    ("2021-11-07T05:00Z", "America/Havana"),  # Midnight happens twice.
    ("2000-01-03T00:00Z", "Asia/Kathmandu"),  # Buckets are counted from here.
    ("2018-02-18T02:00Z", "America/Sao_Paulo"),  # The clocks go back from midnight.
    ("2024-02-29T12:00Z", "Pacific/Chatham"),  # It is a leap day, in a zone over 13 hours ahead.
    ("2022-04-02T16:30Z", "Australia/Adelaide"),  # The clocks go back, half an hour off UTC's.
    ("1967-04-30T07:00Z", "America/New_York"),  # 02:00 is skipped, before 1970.
]

# The regular columns, with their types in CQL and in DuckDB. Fractions are eighths, so that their sums are
# exact in any order, and both engines see the same ties.
COLUMNS = {
    "status": ("int", "INTEGER"),
    "bytes": ("bigint", "BIGINT"),
    "level": ("smallint", "INTEGER"),
    "served": ("bigint", "BIGINT"),
    "ms": ("double", "DOUBLE"),
    "load": ("float", "DOUBLE"),
    "price": ("decimal", "DOUBLE"),
    "noise": ("double", "DOUBLE"),
    "cached": ("boolean", "BOOLEAN"),
    "path": ("text", "VARCHAR"),
    "message": ("text", "VARCHAR"),
    "rack": ("text", "VARCHAR"),
    "seen": ("timestamp", "BIGINT"),
    "due": ("date", "BIGINT"),
}
STATUSES = [200, 200, 200, 200, 204, 301, 404, 404, 500, 503]
PATHS = ["/", "/health", "/healthz", "/Cart", "/cart", "/cart/7", "/café", "/a_b", "/a%b", "/axb", ""]
RACKS = ["r1", "r2", "R3"]
WORDS = ["disk", "Disk", "full", "timeout", "timed", "out", "TIMEOUTS", "ok", "École", "сбой", "e42", "50%"]
RARE_WORDS = ["Segfault", "oomkiller", "ÜBERLAUF", "x9"]


@dataclass(frozen=True)
class Table:
    seed: int
    # Whether the history is many plain inserts in order of time, or fewer writes of every kind.
    is_plain: bool
    # Whether a plain history ends with a few changes to its old rows.
    has_corrections: bool
    has_timeuuid: bool
    is_descending: bool
    # The order of the second clustering column, `seq`. If this is None, it is not in the key.
    seq_order: str | None
    has_static_rack: bool
    hosts: list[str]
    zone: str
    start: int
    span: int

    @staticmethod
    def of(seed: int) -> "Table":
        """The kinds of key and the moments take turns, so that a dozen seeds cover them."""
        rng, is_plain = Random(f"table {seed}"), seed % 3 == 0
        moment, zone = MOMENTS[seed % len(MOMENTS)]
        span = rng.choice([6 * HOUR, 6 * HOUR, 4 * DAY, 4 * DAY, 400 * DAY])
        return Table(
            seed=seed,
            is_plain=is_plain,
            has_corrections=seed % 9 == 3,
            has_timeuuid=bool(seed & 1),
            is_descending=not seed & 2,
            seq_order=rng.choice(["ASC", "DESC"]) if seed & 4 else None,
            has_static_rack=seed % 5 == 2,
            hosts=[f"h{number}" for number in range(600 if seed % 12 == 6 else rng.choice([3, 5, 12]))],
            zone=zone,
            start=round(datetime.fromisoformat(moment).timestamp() * 1000) - span // 2,
            span=span,
        )

    @property
    def key(self) -> list[str]:
        return ["host", "ts", "seq"] if self.seq_order else ["host", "ts"]

    def definition(self, name: str) -> str:
        columns = ["host text", "ts timeuuid" if self.has_timeuuid else "ts timestamp"]
        order = ["ts DESC" if self.is_descending else "ts ASC"]
        if self.seq_order:
            columns.append("seq int")
            order.append(f"seq {self.seq_order}")
        for column, (kind, _) in COLUMNS.items():
            columns.append(f"{column} {kind}{' STATIC' if self.is_static(column) else ''}")
        # With no compaction in the background, the SSTables stay as the flushes left them.
        return (
            f"CREATE TABLE {name} ({', '.join(columns)}, PRIMARY KEY ({', '.join(self.key)})) "
            f"WITH CLUSTERING ORDER BY ({', '.join(order)}) "
            "AND compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': 'false'}"
        )

    def is_static(self, column: str) -> bool:
        return column == "rack" and self.has_static_rack

    def ts_value(self, ticks: int) -> UUID | int:
        """What the driver takes for `ts`. All timeuuids end alike, so their ticks alone order them."""
        if not self.has_timeuuid:
            return ticks // TICKS_A_MILLISECOND
        time = ticks + UUID_EPOCH_TICKS
        return UUID(fields=(time & 0xFFFFFFFF, time >> 32 & 0xFFFF, time >> 48 | 0x1000, 0x81, 1, 1))

    def millis(self, rng: Random) -> int:
        """A time of the history. Many lie on the edge of a bucket, or a millisecond beside it."""
        time = self.start + rng.randrange(self.span)
        if rng.random() < 0.2:
            time = self.start + self.span // 2 + rng.randint(-2 * HOUR, 2 * HOUR)
        if rng.random() < 0.5:
            time += rng.choice([0, 0, 0, -1, 1]) - time % rng.choice([MINUTE, 15 * MINUTE, HOUR])
        return time

    def values(self, rng: Random, served: int) -> dict[str, Value]:
        words = rng.choices(WORDS, k=rng.randrange(5))
        if rng.random() < (0.001 if self.is_plain else 0.02):
            words.append(rng.choice(RARE_WORDS))
        seen = self.start + rng.randrange(self.span)
        return {
            "status": rng.choice(STATUSES),
            "bytes": rng.randint(-1000, 1000) * rng.choice([1, 1, 1, 1000, 10**7]),
            "level": rng.randint(-3, 9),
            "served": served,
            "ms": round(rng.lognormvariate(4, 2) * 8 - 40) / 8,
            "load": rng.randrange(32) / 8,
            "price": rng.randint(-40, 400) / 4,
            "noise": float("nan") if rng.random() < 0.02 else rng.randint(-20, 20) / 2,
            "cached": rng.random() < 0.3,
            "path": rng.choice(PATHS),
            "message": rng.choice([" ", " ", ": ", "-", "_", "\n"]).join(words),
            "rack": rng.choice(RACKS),
            "seen": seen,
            "due": seen // DAY + rng.randrange(40),
        }
