"""The writes that fill a table, and a naive model of the rows that they leave."""

from collections import defaultdict
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from judge.table import COLUMNS, TICKS_A_MILLISECOND, Table, Value

RANDOM_WRITES = 2000
PLAIN_ROWS = 30_000
# A write with the short TTL has expired before the first query, and one with the long TTL outlives the last.
SHORT_TTL, LONG_TTL = 1, 86_400
FIRST_WRITE_MICROS = 1_700_000_000_000_000
# The driver takes a date as days from this long before 1970.
DATE_EPOCH_DAYS = 2**31
# INSERT also writes this cell, which keeps a row alive that has no values.
ROW_MARKER = "row marker"


class Key(NamedTuple):
    host: str
    ticks: int
    seq: int


class Write(NamedTuple):
    # `{}` stands for the table.
    statement: str
    values: list[object]
    # The one row that it changes, if there is one.
    key: Key | None


@dataclass
class History:
    table: Table
    writes: list[Write] = field(default_factory=list)
    cells: dict[Key, dict[str, Value]] = field(default_factory=lambda: defaultdict(dict))
    statics: dict[str, dict[str, Value]] = field(default_factory=lambda: defaultdict(dict))
    expiring: set[Key] = field(default_factory=set)

    @staticmethod
    def of(table: Table) -> "History":
        history, rng = History(table), Random(f"history {table.seed}")
        (history.add_plain_rows if table.is_plain else history.add_random_writes)(rng)
        return history

    def rows(self) -> list[dict[str, Value]]:
        live = ((key, cells) for key, cells in self.cells.items() if set(cells.values()) - {None})
        return [key._asdict() | cells | self.statics[key.host] for key, cells in live]

    def add_plain_rows(self, rng: Random) -> None:
        table, rows_a_time = self.table, 2 if self.table.seq_order else 1
        times, served = PLAIN_ROWS // len(table.hosts) // rows_a_time, dict.fromkeys(table.hosts, 0)
        # Blocks with no nulls take other paths than those with some, so most columns have none.
        sparse = rng.sample(list(COLUMNS), 4)
        for number in range(times):
            ticks = (table.start + number * (table.span // times)) * TICKS_A_MILLISECOND
            for key in (Key(host, ticks, seq) for host in table.hosts for seq in range(rows_a_time)):
                served[key.host] = rng.randrange(50) + (served[key.host] if rng.random() < 0.99 else 0)
                values = table.values(rng, served[key.host])
                self.insert(key, {c: v for c, v in values.items() if c not in sparse or rng.random() < 0.8})
        if table.has_corrections:
            self.add_corrections(rng)

    def add_corrections(self, rng: Random) -> None:
        """A few late writes make the stored totals of some blocks wrong, and leave the others usable."""
        keys = rng.sample(list(self.cells), 7)
        for key in keys[:2]:
            self.update(key, {"status": 999, "ms": -1000.0, "message": "Segfault"}, 0)
        for key in keys[2:4]:
            self.delete_row(key)
        self.delete_cells(keys[4], ["status", "bytes", "ms"])
        self.insert(keys[5], self.table.values(rng, 0), SHORT_TTL)
        self.insert(self.random_key(rng), self.table.values(rng, 0))
        host, ticks, _ = keys[6]
        self.delete_range(host, ticks, ticks + self.table.span // 10 * TICKS_A_MILLISECOND)

    def add_random_writes(self, rng: Random) -> None:
        table, keys = self.table, [self.random_key(rng)]
        for number in range(RANDOM_WRITES):
            key = rng.choice(keys) if rng.random() < 0.3 else self.random_key(rng)
            if rng.random() < 0.2:
                key = rng.choice(keys)._replace(host=key.host, seq=key.seq)
            keys.append(key)
            values = table.values(rng, rng.randrange(1000))
            values = {column: value if rng.random() < 0.9 else None for column, value in values.items()}
            few = dict(sorted(rng.sample(list(values.items()), 2)))
            ttl, chance = rng.choices([0, SHORT_TTL, LONG_TTL], [8, 1, 1])[0], rng.random()
            if number == RANDOM_WRITES // 3:
                self.delete_partition(key.host)
            elif chance < 0.005:
                self.delete_range(key.host, key.ticks, key.ticks + table.span // 20 * TICKS_A_MILLISECOND)
            elif chance < 0.06:
                self.delete_row(rng.choice(keys))
            elif chance < 0.12:
                self.delete_cells(rng.choice(keys), [column for column in few if not table.is_static(column)])
            elif chance < 0.3:
                self.update(key, {c: v for c, v in few.items() if not table.is_static(c)}, ttl)
            else:
                self.insert(key, few if chance < 0.35 else values, ttl)
        # A partition with only a static value would give a row that has no key, which SQL has no form for.
        for host in table.hosts:
            self.insert(self.random_key(rng)._replace(host=host), {})
        self.delay_some_writes(rng)

    def delay_some_writes(self, rng: Random) -> None:
        """Write times decide, so this changes no answer. But it may if the row has an expired cell that
        lastn has removed already, as docs/differences.md says."""

        def arrival(number: int, write: Write) -> int:
            may_be_late = write.key not in self.expiring and not self.table.has_static_rack
            return number + (rng.randrange(RANDOM_WRITES) if may_be_late and rng.random() < 0.05 else 0)

        self.writes = [write for _, write in sorted(enumerate(self.writes), key=lambda it: arrival(*it))]

    def random_key(self, rng: Random) -> Key:
        table = self.table
        ticks = table.millis(rng) * TICKS_A_MILLISECOND
        ticks += rng.choice([0, 0, 1, TICKS_A_MILLISECOND - 1]) if table.has_timeuuid else 0
        return Key(rng.choice(table.hosts), ticks, rng.randrange(3) if table.seq_order else 0)

    def insert(self, key: Key, values: dict[str, Value], ttl: int = 0) -> None:
        names = [*self.table.key, *values]
        text = f"INSERT INTO {{}} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        bound = [*self.bound_key(key), *bound_values(values), self.write_time(), ttl]
        self.writes.append(Write(f"{text} USING TIMESTAMP ? AND TTL ?", bound, key))
        self.set_cells(key, values | {ROW_MARKER: True}, ttl)

    def update(self, key: Key, values: dict[str, Value], ttl: int) -> None:
        changes = ", ".join(f"{column} = ?" for column in values)
        text = f"UPDATE {{}} USING TIMESTAMP ? AND TTL ? SET {changes} WHERE {self.one_row()}"
        bound = [self.write_time(), ttl, *bound_values(values), *self.bound_key(key)]
        self.writes.append(Write(text, bound, key))
        self.set_cells(key, values, ttl)

    def delete_cells(self, key: Key, columns: list[str]) -> None:
        self.delete(", ".join(columns), self.one_row(), self.bound_key(key))
        self.set_cells(key, dict.fromkeys(columns), 0)

    def delete_row(self, key: Key) -> None:
        self.delete("", self.one_row(), self.bound_key(key))
        self.cells.pop(key, None)

    def delete_range(self, host: str, low: int, high: int) -> None:
        self.delete("", "host = ? AND ts >= ? AND ts < ?", [host, *map(self.table.ts_value, [low, high])])
        for key in [key for key in self.cells if key.host == host and low <= key.ticks < high]:
            del self.cells[key]

    def delete_partition(self, host: str) -> None:
        self.delete("", "host = ?", [host])
        self.statics.pop(host, None)
        for key in [key for key in self.cells if key.host == host]:
            del self.cells[key]

    def delete(self, columns: str, condition: str, values: list[object]) -> None:
        text = f"DELETE {columns} FROM {{}} USING TIMESTAMP ? WHERE {condition}"
        self.writes.append(Write(text, [self.write_time(), *values], None))

    def set_cells(self, key: Key, values: dict[str, Value], ttl: int) -> None:
        if ttl == SHORT_TTL:
            self.expiring.add(key)
        for column, value in values.items():
            cells = self.statics[key.host] if self.table.is_static(column) else self.cells[key]
            cells[column] = None if ttl == SHORT_TTL else value

    def write_time(self) -> int:
        return FIRST_WRITE_MICROS + len(self.writes)

    def one_row(self) -> str:
        return " AND ".join(f"{column} = ?" for column in self.table.key)

    def bound_key(self, key: Key) -> list[object]:
        whole: list[object] = [key.host, self.table.ts_value(key.ticks), key.seq]
        return whole[: len(self.table.key)]


def bound_values(values: dict[str, Value]) -> list[Value]:
    return [v + DATE_EPOCH_DAYS if c == "due" and isinstance(v, int) else v for c, v in values.items()]
