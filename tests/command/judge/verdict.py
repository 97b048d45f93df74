"""Whether lastn's rows are a right answer to a query, given DuckDB's."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from cassandra.util import Date

from judge.expressions import Expression
from judge.queries import Query
from judge.table import DAY, TICKS_A_MILLISECOND, UUID_EPOCH_TICKS

Row = Sequence[Any]
EPOCH = datetime(1970, 1, 1)
ROUNDING_ERROR = 1e-9


def plain(value: Any) -> Any:
    """The value in a form that both drivers agree on. Times are ticks, and NaN equals itself."""
    if isinstance(value, datetime):
        return round((value - EPOCH) / timedelta(milliseconds=1)) * TICKS_A_MILLISECOND
    if isinstance(value, UUID):
        return value.time - UUID_EPOCH_TICKS
    if isinstance(value, Date):
        return value.days_from_epoch * DAY * TICKS_A_MILLISECOND
    if isinstance(value, Decimal):
        return float(value)
    return "NaN" if value != value else value


def agrees(ours: Any, theirs: Any, column: Expression) -> bool:
    if not isinstance(ours, int | float) or not isinstance(theirs, int | float):
        return bool(ours == theirs)
    if column.kind == "int" and not isinstance(ours, int):
        return False
    if isinstance(ours, int) and isinstance(theirs, int) and not any(column.tolerance):
        return ours == theirs
    share, amount = column.tolerance
    allowed = abs(theirs) * (share + ROUNDING_ERROR) + amount + ROUNDING_ERROR
    return math.isclose(ours, theirs, rel_tol=0, abs_tol=allowed)


class Verdict:
    """Rows that tie may come in any order, and a LIMIT may fall among them. So each of lastn's rows is
    looked up by its key, and must have the rank that belongs at its place."""

    def __init__(self, query: Query, theirs: Sequence[Row]) -> None:
        self.query = query
        self.by_key = {tuple(map(plain, row[: query.keys])): row for row in theirs}
        assert len(self.by_key) == len(theirs), f"the keys do not tell the rows apart in {query.sql}"
        self.expected = theirs[query.offset :][: query.limit]
        # Most answers repeat the one before, and comparing with that is much quicker.
        self.accepted: Sequence[Row] | None = None

    def fault(self, ours: Sequence[Row]) -> str | None:
        if ours == self.accepted:
            return None
        seen = set()
        for place, row in enumerate(ours):
            key = tuple(map(plain, row[: self.query.keys]))
            there = self.expected[place] if place < len(self.expected) else None
            theirs = self.by_key.get(key)
            if key in seen or theirs is None or there is None or theirs[-1] != there[-1]:
                problem = "is repeated" if key in seen else "does not belong here"
                return f"row {place} {problem}: {row}\nDuckDB has here: {there and there[:-1]}"
            seen.add(key)
            for index, column in enumerate(self.query.columns):
                if not agrees(plain(row[index]), plain(theirs[index]), column):
                    return f"column {index} of row {place} differs: {row}\nDuckDB has: {theirs[:-1]}"
        if len(ours) < len(self.expected):
            missing = next(
                row for row in self.expected if tuple(map(plain, row[: self.query.keys])) not in seen
            )
            return f"{len(ours)} rows came of {len(self.expected)}, and this one did not: {missing[:-1]}"
        self.accepted = ours
        return None
