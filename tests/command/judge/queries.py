"""Whole random queries, in CQL and in SQL."""

import re
from dataclasses import dataclass, replace
from random import Random

from judge.aggregates import Aggregates
from judge.buckets import Bucket, Fill
from judge.expressions import (
    COMPARISONS,
    LEVEL,
    MS,
    PATH,
    STATUS,
    Expression,
    Expressions,
    column,
    combine,
    join,
)
from judge.table import COLUMNS, Table

# A query with one of these is none that Cassandra could run, so it needs no ALLOW FILTERING.
ADDITIONS = re.compile(
    r"time_bucket|HAVING|FILTER \(|CASE|LIKE|has_word|regexp_like|IS NULL|percentile|mean\("
)
CONSTANT = re.compile("\0([0-9]+)\0")


@dataclass(frozen=True)
class Query:
    """The SQL has no LIMIT or OFFSET. It gives every row that could be in the answer, ties included, in
    order, and with its rank as a last column."""

    cql: str
    sql: str
    # What the columns hold. The first `keys` of them tell the rows apart.
    columns: list[Expression]
    keys: int
    limit: int | None
    offset: int
    constants: list[tuple[str, object]]

    def with_literals(self) -> str:
        return CONSTANT.sub(lambda found: self.constants[int(found[1])][0], self.cql)

    def with_markers(self) -> tuple[str, list[object]]:
        values = [self.constants[int(number)][1] for number in CONSTANT.findall(self.cql)]
        return CONSTANT.sub("?", self.cql), values


@dataclass(frozen=True)
class Source:
    """A table or a subquery, with its WHERE."""

    text: Expression
    is_subquery: bool
    allows_rate: bool
    # The first and the last millisecond that its WHERE allows.
    low: int | None
    high: int | None


@dataclass(frozen=True)
class Select:
    """A query up to its ORDER BY. In SQL, its columns have the names that `alias` gives."""

    text: Expression
    columns: list[Expression]
    keys: int
    # Each term of the order has CQL for this query, and SQL over its columns.
    order: list[Expression]
    needs_limit: bool = False


def alias(index: int) -> str:
    return f"c{index}"


def select_list(columns: list[Expression]) -> Expression:
    return join(", ", [it.wrapped(f"{{0}} AS {alias(index)}") for index, it in enumerate(columns)])


class Queries(Expressions):
    @staticmethod
    def numbered(table: Table, number: int) -> Query:
        """Each query has its own random numbers, so that one can be run again alone."""
        make = Queries(table, Random(f"query {table.seed} {number}"))
        return make.finish(make.rng.choices([make.groups, make.rows, make.groups_of_groups], [15, 4, 1])[0]())

    def finish(self, select: Select) -> Query:
        cql, order = select.text.cql, join(", ", select.order)
        cql += f" ORDER BY {order.cql}" if select.order else ""
        limit, offset = None, 0
        if select.needs_limit or self.chance(0.6 if select.order else 0.1):
            limit = self.rng.choice([1, 2, 5, 20, 60, 300])
            cql += f" LIMIT {self.constant(limit).cql}"
        if self.chance(0.15):
            offset = self.rng.choice([1, 3, 25])
            cql += f" OFFSET {self.constant(offset).cql}"
        if not ADDITIONS.search(cql) or self.chance(0.1):
            cql += " ALLOW FILTERING"
        rank = f"rank() OVER (ORDER BY {order.sql})" if select.order else "1"
        sql = f"FROM (SELECT *, {rank} AS rank FROM ({select.text.sql}))"
        sql += f" WHERE rank <= {limit + offset}" if limit else ""
        return Query(cql, f"{sql} ORDER BY rank", select.columns, select.keys, limit, offset, self.constants)

    def sort_term(self, cql: str, index: int, direction: str | None = None) -> Expression:
        direction = direction or self.rng.choice(["ASC", "DESC"])
        return Expression(f"{cql} {direction}", f"{alias(index)} {direction} NULLS LAST")

    def partitions(self) -> list[Expression]:
        """The condition for one partition, for several, or none for the whole table."""
        hosts = [self.constant(host) for host in self.rng.sample([*self.table.hosts, "absent"], 3)]
        one, several = combine("host = {}", hosts[0]), join(", ", hosts).wrapped("host IN ({0})")
        return self.rng.choice([[one], [several], [], []])

    def time_range(self) -> tuple[list[Expression], int | None, int | None]:
        low, high = sorted(self.table.millis(self.rng) for _ in range(2))
        conditions, bounds = [], list[int | None]()
        for time, operators in [(low, [">", ">="]), (high, ["<", "<="])]:
            operator, value = self.rng.choice(operators), self.constant(time, "time")
            if self.chance(0.7):
                bounds.append(None)
                continue
            edge = "max_timeuuid" if operator in (">", "<=") else "min_timeuuid"
            value = value.wrapped(f"{edge}({{0}})", "{0}") if self.table.has_timeuuid else value
            conditions.append(value.wrapped(f"ts {operator} {{0}}"))
            bounds.append(time + {">": 1, "<": -1}.get(operator, 0))
        return conditions, bounds[0], bounds[1]

    def source(self, *conditions: Expression, may_nest: bool = False) -> Source:
        if may_nest and self.chance(0.12):
            return self.latest_rows(list(conditions))
        times, low, high = self.time_range()
        return Source(
            where(Expression("t", "t"), [*self.partitions(), *times, *conditions]), False, True, low, high
        )

    def latest_rows(self, outer: list[Expression]) -> Source:
        """A subquery of the first or last rows, in an order that has no ties."""
        partitions = self.partitions()
        is_one_partition = bool(partitions) and " IN " not in partitions[0].cql
        direction = self.rng.choice(["ASC", "DESC"])
        terms = [Expression(f"ts {direction}", f"ticks {direction}")]
        terms += [] if is_one_partition else [Expression("host", "host")]
        terms += [Expression(f"seq {direction}", f"seq {direction}")] if self.table.seq_order else []
        inner = where(Expression("t", "t"), partitions + ([self.condition(1)] if self.chance(0.3) else []))
        limit = self.constant(self.rng.choice([1, 30, 200, 1500]))
        text = combine("FROM {} ORDER BY {} LIMIT {}", inner, join(", ", terms), limit)
        names = ", ".join([*self.table.key, *COLUMNS])
        text = text.wrapped(f"(SELECT {names} {{0}} ALLOW FILTERING)", "({0})")
        return Source(where(text, outer), True, is_one_partition and not self.table.seq_order, None, None)

    def rows(self) -> Select:
        key = [self.host, self.ts, *([column("seq", "int", [0, 1, 2])] if self.table.seq_order else [])]
        columns = key + [self.value() for _ in range(self.rng.randint(1, 3))]
        direction = self.rng.choice(["ASC", "DESC"])
        if self.chance(0.7):
            conditions = [self.search() if self.chance(0.6) else self.condition()]
            order = [self.sort_term("ts", 1, direction)] if self.chance(0.85) else []
        else:
            # This is a page by another order, which starts after a row of the page before.
            leading = self.rng.choice([MS, STATUS, LEVEL])
            compared = [leading, self.host, *([] if self.table.has_timeuuid else [self.time])]
            conditions = [self.row_comparison(compared, "<" if direction == "DESC" else ">")]
            columns.append(leading)
            order = [self.sort_term(leading.cql, len(columns) - 1, direction)]
            order += [self.sort_term(it.cql, index, direction) for index, it in enumerate(key)]
        text = combine("SELECT {} FROM {}", select_list(columns), self.source(*conditions).text)
        return Select(text, columns, len(key), order, needs_limit=True)

    def groups(self, may_fill: bool = True) -> Select:
        is_fast = self.chance(0.5 if self.table.is_plain else 0.25)
        conditions = [self.condition(0 if is_fast else 2)] if self.chance(0.25 if is_fast else 0.5) else []
        source = self.source(*conditions, may_nest=not is_fast)

        bucket = Bucket.random(self.rng, self.table) if self.chance(0.6) else None
        key_count = self.rng.choice([0, 0, 0, 1, 1] if bucket else [0, 1, 1, 1, 2])
        keys = list({key.cql: key for key in (self.key() for _ in range(key_count))}.values())
        fill = None
        if bucket:
            index = self.rng.randint(0, len(keys))
            # FILL takes one bucket. A key with many values would make it add millions of rows.
            are_few = all(key.kind in ("text", "bool") or key in (STATUS, LEVEL) for key in keys)
            are_few &= not any("message" in key.cql or "host" in key.cql and self.is_wide() for key in keys)
            if may_fill and are_few and self.chance(0.35):
                form = self.rng.choice(["null", "previous", "previous", "linear", "linear", "0", "0"])
                form = self.rng.choice(["-1", "2.5", "'none'"]) if self.chance(0.15) else form
                fill = Fill(form, bucket, alias(index), source.low, source.high)
            keys.insert(index, self.bucket(bucket))
        columns = keys + self.aggregates(source, is_fast, fill)
        # The last aggregate may be left for HAVING and ORDER BY alone. The SQL selects it all the same.
        selected = columns[:-1] if not fill and len(columns) > len(keys) + 1 and self.chance(0.3) else columns

        def mention(index: int) -> str:
            if index >= len(selected):
                return columns[index].cql
            is_filled = fill is not None and index >= len(keys)
            return alias(index) if is_filled or self.chance(0.7) else columns[index].cql

        both_lists = Expression(select_list(selected).cql, select_list(columns).sql)
        text = combine("SELECT {} FROM {}", both_lists, source.text)
        if keys:
            names = [alias(index) for index in range(len(keys))]
            cql, sql = ", ".join(map(mention, range(len(keys)))), ", ".join(names)
            text = combine("{} GROUP BY {}", text, Expression(cql, sql))
            if fill:
                kinds = {alias(index): it.kind for index, it in enumerate(columns) if index >= len(keys)}
                text = Expression(f"{text.cql} FILL({fill.form})", fill.sql(text.sql, names, kinds))

        exact = [index for index, it in enumerate(columns) if it.is_exact]
        tested = [index for index in exact if columns[index].samples]
        if tested and self.chance(0.25):
            tests = []
            for index in self.rng.choices(tested, k=self.rng.randint(1, 2)):
                test = self.rng.choice([f"{{}} {it} {{}}" for it in COMPARISONS] + ["{} IS NOT NULL"])
                tests.append(
                    combine(test, Expression(mention(index), alias(index)), self.sample(columns[index]))
                )
            having = join(self.rng.choice([" AND ", " OR "]), tests)
            text = Expression(f"{text.cql} HAVING {having.cql}", f"FROM ({text.sql}) WHERE {having.sql}")

        sorted_by: list[int] = []
        if bucket and self.chance(0.6):
            first = keys.index(self.bucket(bucket))
            sorted_by = [first, *(i for i in exact if i < len(keys) and i != first and self.chance(0.7))]
        elif keys and exact and self.chance(0.6):
            sorted_by = self.rng.sample(exact, min(len(exact), self.rng.randint(1, 2)))
        return Select(text, selected, len(keys), [self.sort_term(mention(i), i) for i in sorted_by])

    def is_wide(self) -> bool:
        return len(self.table.hosts) > 100

    def aggregates(self, source: Source, is_fast: bool, fill: Fill | None) -> list[Expression]:
        make = Aggregates(self, source.is_subquery, source.allows_rate and not self.is_wide())
        chosen: list[Expression] = []
        for _ in range(self.rng.randint(1, 4)):
            one = make.fast() if is_fast else make.formula() if not fill and self.chance(0.08) else make.any()
            if fill and fill.form == "linear":
                # The line between two estimates has no stated error. An integer may be half off the line.
                one = make.fast() if any(one.tolerance) else one
                one = replace(one, is_exact=False, tolerance=(0, 0.5 if one.kind == "int" else 0))
            chosen.append(one)
        if fill and fill.form not in ("null", "previous", "linear"):
            # A constant must fit some aggregate.
            chosen.append(make.call("max", PATH if "'" in fill.form else MS, None, is_distinct=False))
        return chosen

    def groups_of_groups(self) -> Select:
        inner = self.groups(may_fill=False)
        usable = [
            it.named(alias(i)) for i, it in enumerate(inner.columns) if it.is_exact and it.kind != "bool"
        ]
        keys = self.rng.sample(usable, min(len(usable), self.rng.randint(0, 1)))
        forms = ["min({0})", "max({0})", "count({0})", "count(DISTINCT {0})"]
        columns = keys + [Expression("count(*)", "count(*)", "int")]
        columns += [replace(it.wrapped(self.rng.choice(forms)), kind="any") for it in usable]
        text = combine(
            "SELECT {} FROM {}", join(", ", columns), inner.text.wrapped("({0} ALLOW FILTERING)", "({0})")
        )
        text = combine("{} GROUP BY {}", text, keys[0]) if keys else text
        return Select(text, columns, len(keys), [])


def where(source: Expression, conditions: list[Expression]) -> Expression:
    return combine("{} WHERE {}", source, join(" AND ", conditions)) if conditions else source
