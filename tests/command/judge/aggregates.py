"""Random aggregates, each in CQL and in the SQL that has its documented meaning."""

from dataclasses import dataclass, replace

from judge.expressions import BYTES, MS, SERVED, STATUS, Expression, Expressions

OF_ANY_VALUE = ["count", "min", "max", "first", "last", "approx_count_distinct"]
OF_NUMBERS = ["sum", "avg", "mean", "stddev", "percentile", "approx_percentile", "delta", "rate"]
COUNTS = [0, 1, 2, 5, 40]

# The SQL for each. `{x}` is the argument, `{rows}` is the FILTER, and `{all}` is DISTINCT or nothing.
FIRST = "(min(({place}, {x})) {rows})[2]"
LAST = "(max(({place}, {x})) {rows})[2]"
SQL = {
    "count": "count({all}{x}) {rows}",
    "min": "min({all}{x}) {rows}",
    "max": "max({all}{x}) {rows}",
    "sum": "coalesce(sum({all}{x}) {rows}, 0)",
    "avg": "coalesce(avg({all}{x}) {rows}, 0)",
    "avg of integers": "coalesce(sum({all}{x}) {rows} // nullif(count({all}{x}) {rows}, 0), 0)",
    "mean": "(sum({all}{x}) {rows})::DOUBLE / count({all}{x}) {rows}",
    "stddev": "stddev_samp({all}{x}) {rows}",
    "percentile": "quantile_cont({all}({x})::DOUBLE, {share}) {rows}",
    "approx_percentile": "lower_percentile(list_sort(list({all}{x}) {rows}), {share}::DOUBLE)",
    "approx_count_distinct": "count(DISTINCT {x}) {rows}",
    "first": FIRST,
    "last": LAST,
    "delta": f"({LAST} - {FIRST})",
    "rate": "rate(list_sort(list(struct_pack(host, place, millis := epoch_ms(ts), x := {x})) {rows}))",
}


@dataclass
class Aggregates:
    expressions: Expressions
    is_over_subquery: bool
    # Whether `rate` can tell the counters apart, and gets each one's rows in order of time.
    allows_rate: bool

    def fast(self) -> Expression:
        """One of those that lastn takes from stored totals, or from thousands of rows at once."""
        rng = self.expressions.rng
        if rng.random() < 0.25:
            return Expression("count(*)", "count(*)", "int", COUNTS)
        name = rng.choice(["count", "min", "max", "sum", "avg", "mean"])
        return self.call(name, self.argument(name, depth=0), None, is_distinct=False)

    def any(self) -> Expression:
        make = self.expressions
        condition = make.condition(1) if make.chance(0.25) else None
        if make.chance(0.1):
            count = condition.wrapped("count(*) FILTER (WHERE {0})") if condition else self.fast()
            return replace(count, kind="int", samples=COUNTS) if condition else count
        name = make.rng.choice([it for it in OF_ANY_VALUE + OF_NUMBERS if it != "rate" or self.allows_rate])
        is_distinct = "{all}" in SQL[name] and make.chance(0.5 if name == "count" else 0.12)
        return self.call(name, self.argument(name, depth=1), condition, is_distinct)

    def formula(self) -> Expression:
        """An expression that has aggregates within it."""
        argument = self.expressions.rng.choice([STATUS, BYTES, MS])
        form = self.expressions.rng.choice(
            [
                "max({0}) - min({0})",
                "coalesce(max({0}), 0) + count(*)",
                "CASE WHEN count({0}) > 3 THEN min({0}) ELSE max({0}) END",
            ]
        )
        return argument.wrapped(form)

    def argument(self, name: str, depth: int) -> Expression:
        make = self.expressions
        if name == "rate":
            return make.rng.choice([SERVED, SERVED, STATUS, MS.wrapped("abs({0})")])
        while True:
            argument = make.value() if name in OF_ANY_VALUE and depth > 0 else make.number(depth)
            if name not in argument.lacks:
                return argument

    def call(self, name: str, x: Expression, condition: Expression | None, is_distinct: bool) -> Expression:
        make, place, more = self.expressions, "place", ""
        share = make.rng.choice([0.0, 0.25, 0.5, 0.5, 0.9, 0.99, 1.0])
        if name.endswith("percentile"):
            more = f", {make.constant(share).cql}"
        elif name in ("first", "last", "delta", "rate") and (self.is_over_subquery or make.chance(0.2)):
            place, more = "ticks", ", ts"
        distinct = "DISTINCT " if is_distinct else ""
        cql = f"{name}({distinct}{x.cql}{more})" + (f" FILTER (WHERE {condition.cql})" if condition else "")

        present = f"isfinite({x.sql})" if name == "approx_percentile" else f"({x.sql}) IS NOT NULL"
        rows = f"FILTER (WHERE {present} AND {condition.sql if condition else 'true'})"
        form = SQL["avg of integers" if name == "avg" and x.kind == "int" else name]
        sql = form.format(x=x.sql, rows=rows, all=distinct, place=place, share=share)
        result = Expression(cql, f"({sql})", x.kind, x.samples, x.is_exact)
        match name:
            case "count":
                return replace(result, kind="int", samples=COUNTS, is_exact=True)
            case "approx_count_distinct":
                # Among a few values, two that share a hash's leading bits already cost more than 3%.
                return replace(result, kind="int", is_exact=False, tolerance=(0.03, 1))
            case "approx_percentile":
                return replace(result, kind="real", is_exact=False, tolerance=(0.01, 0))
            case "mean":
                return replace(result, kind="real", samples=[float(sample) for sample in x.samples])
            case "stddev" | "percentile" | "rate":
                return replace(result, kind="real", is_exact=False)
            case "avg" if x.kind == "real":
                return replace(result, is_exact=False)
            case _:
                return result
