"""Times DuckDB's exact search for the nearest vectors, and writes them as Parquet for lastn to import."""

import json
import sys
from pathlib import Path
from typing import Any

import duckdb
import pyarrow
from rounds import best_mean

ORDERS = {
    "cosine": "array_cosine_similarity(embedding, {}) DESC",
    "dot_product": "array_inner_product(embedding, {}) DESC",
    "euclidean": "array_distance(embedding, {})",
}


def load(job: dict[str, Any], dimension: int) -> Any:
    data = Path(job["floats"]).read_bytes()
    floats = pyarrow.Array.from_buffers(pyarrow.float32(), len(data) // 4, [None, pyarrow.py_buffer(data)])
    vectors = pyarrow.FixedSizeListArray.from_arrays(floats, dimension)
    ids = pyarrow.array(range(len(vectors)), pyarrow.int32())
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.from_arrow(pyarrow.table({"id": ids, "embedding": vectors})).create("items")
    database.table("items").write_parquet(job["parquet"])
    return database


def measure(database: Any, queries: list[str], seconds: float) -> dict[str, object]:
    def run(number: int) -> None:
        database.execute(queries[number % len(queries)]).fetchall()

    answers = [[row[0] for row in database.execute(query).fetchall()] for query in queries]
    return {"answers": answers, "seconds": best_mean(seconds, run)}


def main(job: dict[str, Any]) -> None:
    dimension = len(job["targets"][0])
    database = load(job, dimension)
    figures: dict[str, object] = {"version": duckdb.__version__}
    for name, order in ORDERS.items():
        targets = [f"'{target}'::FLOAT[{dimension}]" for target in job["targets"]]
        queries = [f"SELECT id FROM items ORDER BY {order.format(target)} LIMIT 10" for target in targets]
        figures[name] = measure(database, queries, job["seconds"])
    json.dump(figures, sys.stdout)


if __name__ == "__main__":
    main(json.load(sys.stdin))
