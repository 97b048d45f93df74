"""Random values, conditions and aggregates, each in CQL and in SQL."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from random import Random

from judge.buckets import Bucket
from judge.table import PATHS, RACKS, RARE_WORDS, STATUSES, WORDS, Table

COMPARISONS = ["=", "!=", "<", "<=", ">", ">="]
LIKE_PATTERNS = ["%", "", "_", "/health%", "/ca_t%", "/caf_", "%a_b", "%a%b", "%timeout%", "disk%", "%out"]
LIKE_PATTERNS += [
    "%disk_full%",
    "%éco%",
    "%СБОЙ%",
    "%egfaul%",
    "%oom%ler",
    "%überl%",
    "%x9",
    "%k%o%t%",
    "%__e%",
]
ESCAPED_PATTERNS = [r"%a\_b", r"%\%%", r"%disk\_%", r"/a\%_"]
REGEXPS = ["time(d )?out", "^/health$", "^$", "(?i)DISK.full", "e[0-9]+", "Segfault|oomkiller", "(Seg)?fault"]
REGEXPS += ["^(ok|full)", "[^a-z/]$", "(?i)überlauf", "caf.$", "(oomkiller)*ok", "k.{1,3}t", "сбой|x9"]


@dataclass(frozen=True)
class Expression:
    cql: str
    sql: str
    # One of int, real, text, time, bool, and ticks, which is `ts` as the table has it.
    kind: str = "bool"
    # Some values that it is worth comparing with.
    samples: Sequence[int | float | str] = ()
    # Whether both engines give the same bits, so that it may decide an order or a HAVING.
    is_exact: bool = True
    # The aggregates that it is not given to.
    lacks: Sequence[str] = ()
    # How far lastn's value may be from DuckDB's: a share of it, and an amount on top.
    tolerance: tuple[float, float] = (0, 0)

    def wrapped(self, form: str, sql_form: str | None = None) -> "Expression":
        """Puts this expression in place of each `{0}`."""
        return replace(self, cql=form.format(self.cql), sql=(sql_form or form).format(self.sql))

    def named(self, name: str) -> "Expression":
        return replace(self, cql=name, sql=name)


def combine(form: str, *parts: Expression) -> Expression:
    return Expression(form.format(*(part.cql for part in parts)), form.format(*(part.sql for part in parts)))


def join(separator: str, parts: Sequence[Expression]) -> Expression:
    return combine(separator.join(["{}"] * len(parts)), *parts)


def column(name: str, kind: str, samples: Sequence[int | float | str], *lacks: str) -> Expression:
    return Expression(name, name, kind, samples, lacks=lacks)


STATUS = column("status", "int", STATUSES)
BYTES = column("bytes", "int", [-500, 0, 7, 900, 10**9])
MS = column("ms", "real", [-1.0, 0.0, 12.5, 50.0, 400.0, 9000.0])
PATH = column("path", "text", PATHS)
MESSAGE = column("message", "text", ["", "ok", "disk full"])
SERVED = column("served", "int", [10, 500, 2000])
# As in Cassandra, the sum and the average of these have the column's narrow type, or its few digits.
LEVEL = column("level", "int", range(-3, 10), "sum", "avg")
LOAD = column("load", "real", [0.5, 2.0, 3.875], "sum", "avg")
PRICE = column("price", "real", [0.0, 9.75, 80.5], "avg")
# DuckDB refuses the deviation of a NaN.
NOISE = column("noise", "real", [-9.5, 0.0, 10.0], "stddev")
CACHED = column("cached", "bool", ())
RACK = column("rack", "text", RACKS)
NUMBERS = [STATUS, STATUS, BYTES, MS, MS, SERVED, LEVEL, LOAD, PRICE, NOISE]


class Expressions:
    def __init__(self, table: Table, rng: Random) -> None:
        self.table, self.rng = table, rng
        self.host = column("host", "text", table.hosts)
        self.ts = Expression("ts", "ticks", "ticks")
        self.time = Expression("to_timestamp(ts)" if table.has_timeuuid else "ts", "ts", "time")
        # In CQL, `\0n\0` stands for the nth of these, which is sent as its text or bound to a marker.
        self.constants: list[tuple[str, object]] = []
        # What is grouped by gets no markers, since two markers are never the same expression.
        self.allows_markers = True

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def constant(self, value: int | float | str, kind: str = "") -> Expression:
        text = sql = f"'{value}'" if isinstance(value, str) else str(value)
        if kind == "time":
            moment = (datetime(1970, 1, 1) + timedelta(milliseconds=int(value))).isoformat(
                " ", "milliseconds"
            )
            text, sql = f"'{moment}+0000'", f"TIMESTAMP '{moment}'"
        if not self.allows_markers:
            return Expression(text, sql)
        self.constants.append((text, value))
        return Expression(f"\0{len(self.constants) - 1}\0", sql)

    def sample(self, like: Expression) -> Expression:
        if like.kind == "time":
            return self.constant(self.table.millis(self.rng), "time")
        return self.constant(self.rng.choice(like.samples))

    def number(self, depth: int = 1) -> Expression:
        if depth == 0 or self.chance(0.65):
            return self.rng.choice(NUMBERS)
        match self.rng.randrange(9):
            case 0:
                return replace(STATUS.wrapped("{0} / 100", "{0} // 100"), samples=[2, 4, 5])
            case 1:
                return replace(BYTES.wrapped("{0} % 7"), samples=range(-6, 7))
            case 2:
                return replace(self.text(0).wrapped("length({0})"), kind="int", samples=[0, 2, 5, 12])
            case 3:
                return self.rng.choice([STATUS, BYTES, MS]).wrapped("coalesce({0}, -1)")
            case 4:
                form = self.rng.choice(["round({0} / 8, 2)", "round({0}, 1)", "round({0}, 0)"])
                return replace(MS.wrapped(form), is_exact=False)
            case 5:
                return STATUS.wrapped("CAST({0} AS bigint)")
            case 6:
                return MS.wrapped(self.rng.choice(["{0} * 2 - status", "abs({0})"]))
            case 7:
                return BYTES.wrapped(self.rng.choice(["{0} + served", "coalesce({0}, served)"]))
            case _:
                first, second = self.rng.choice([("status", "0"), ("1", "0"), ("length(path)", "status")])
                return replace(self.case(first, second, depth), kind="int", samples=[0, 1, 200])

    def text(self, depth: int = 1) -> Expression:
        plain = self.rng.choice([PATH, PATH, MESSAGE, RACK, self.host])
        if depth == 0 or self.chance(0.6):
            return plain
        if self.chance(0.3):
            return replace(self.case("'error'", plain.cql, depth), kind="text", samples=["error", "/"])
        return plain.wrapped(self.rng.choice(["lower({0})", "upper({0})", "coalesce({0}, '-')"]))

    def case(self, first: str, second: str, depth: int) -> Expression:
        rest = self.rng.choice(["", f" ELSE {second}", f" WHEN {{}} THEN {second} ELSE {first}"])
        conditions = self.condition(depth - 1), self.condition(depth - 1)
        return combine(f"CASE WHEN {{}} THEN {first}{rest} END", *conditions)

    def value(self) -> Expression:
        if self.chance(0.15):
            return self.rng.choice([self.time, column("seen", "time", ())])
        return self.number() if self.chance(0.6) else self.text()

    def bucket(self, bucket: Bucket, time: str = "ts") -> Expression:
        return Expression(bucket.cql(time), bucket.sql(time), "time")

    def key(self) -> Expression:
        """Something to group by, other than a bucket of `ts`."""
        chance = self.rng.random()
        if chance < 0.08:
            return self.bucket(Bucket.random(self.rng, self.table), "seen")
        if chance < 0.12:
            return self.bucket(
                Bucket(self.rng.choice([1, 3]), self.rng.choice(["d", "w", "mo"]), None), "due"
            )
        if chance < 0.16 and not self.table.is_plain:
            return self.ts
        if chance < 0.7:
            return self.rng.choice(
                [self.host, self.host, self.host, STATUS, PATH, LEVEL, CACHED, RACK, NOISE]
            )
        self.allows_markers = False
        key = self.text() if self.chance(0.5) else self.number()
        self.allows_markers = True
        return key

    def condition(self, depth: int = 2) -> Expression:
        """It never tests `ts` or `host` against a value alone, so it moves no bound of FILL."""
        chance = self.rng.random()
        if depth > 0 and chance < 0.25:
            parts = [self.condition(depth - 1) for _ in range(self.rng.randint(2, 3))]
            return join(self.rng.choice([" AND ", " OR ", " OR "]), parts).wrapped("({0})")
        if depth > 0 and chance < 0.35:
            return self.condition(depth - 1).wrapped("NOT ({0})")
        tested = self.number(depth) if self.chance(0.7) else self.text(depth)
        tested = PATH if tested == self.host else tested
        match self.rng.randrange(10):
            case 0:
                return tested.wrapped(self.rng.choice(["{0} IS NULL", "{0} IS NOT NULL"]))
            case 1:
                form = self.rng.choice(["{} IN ({}, {})", "{} NOT IN ({}, {})", "{} BETWEEN {} AND {}"])
                low, high = sorted(self.rng.choices(tested.samples, k=2))
                return combine(form, tested, self.constant(low), self.constant(high))
            case 2:
                left, right = self.rng.sample([STATUS, BYTES, MS, SERVED, LEVEL, LOAD], 2)
                return combine(f"{{}} {self.rng.choice(COMPARISONS)} {{}}", left, right)
            case 3:
                return self.row_comparison(self.rng.sample([STATUS, PATH, LEVEL, MS], self.rng.randint(2, 3)))
            case 4 | 5:
                return self.search()
            case _:
                return combine(f"{{}} {self.rng.choice(COMPARISONS)} {{}}", tested, self.sample(tested))

    def row_comparison(self, columns: list[Expression], operator: str | None = None) -> Expression:
        """DuckDB sorts a null within a row last, so the standard's meaning is written out for it."""
        operator = operator or self.rng.choice(["<", "<=", ">", ">="])
        values = [self.sample(column) for column in columns]
        sql = f"{columns[-1].sql} {operator} {values[-1].sql}"
        for left, right in reversed(list(zip(columns, values, strict=True))[:-1]):
            sql = f"({left.sql} {operator[0]} {right.sql} OR {left.sql} = {right.sql} AND {sql})"
        return Expression(f"({join(', ', columns).cql}) {operator} ({join(', ', values).cql})", sql)

    def search(self) -> Expression:
        text = self.rng.choice([MESSAGE, MESSAGE, MESSAGE, PATH, MESSAGE.wrapped("lower({0})")])
        like = self.rng.choice(["LIKE", "LIKE", "ILIKE", "ILIKE", "NOT LIKE", "NOT ILIKE"])
        match self.rng.randrange(7):
            case 0 | 1:
                return combine(f"{{}} {like} {{}}", text, self.constant(self.rng.choice(LIKE_PATTERNS)))
            case 2:
                pattern = self.constant(self.rng.choice(ESCAPED_PATTERNS))
                return combine(f"{{}} {like} {{}} ESCAPE '\\'", text, pattern)
            case 3:
                test = combine("regexp_like({}, {})", text, self.constant(self.rng.choice(REGEXPS)))
                return replace(test, sql=test.sql.replace("regexp_like", "regexp_matches"))
            case _:
                words = " ".join(
                    self.rng.choices(WORDS + RARE_WORDS + ["time", "cart"], k=self.rng.randint(1, 2))
                )
                words = self.rng.choice([words, words.upper(), words.lower()])
                return combine("has_word({}, {})", text, self.constant(words))
