"""Makes the files in this directory with the programs that people use.

Usage: python3 tests/command/files/make.py

It needs pandas, pyarrow, duckdb, zstd, xz, and psql and pg_dump with an empty database named in PGDATABASE.
The files were made with pandas 3.1, pyarrow 27, DuckDB 2.0 and PostgreSQL 15.
"""

import datetime
import decimal
import json
import os
import subprocess
import zipfile
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


def with_pandas() -> None:
    hours = pd.date_range("2026-05-01", periods=2, freq="h")
    by_time = pd.DataFrame({"temp": [20.5, 21.0]}, index=hours)
    by_time.to_csv("pandas-index.csv")
    by_time.to_json("pandas-index.json", date_format="iso")

    frame = pd.DataFrame({"k": [1, 2, 3], "site": ["a", None, "c"], "temp": [20.5, 21.0, None]})
    for orient in ["columns", "index", "records", "split", "table"]:
        frame.to_json(f"pandas-{orient}-orient.json", orient=orient)
    frame.to_json("pandas-indented.json", orient="records", indent=2)
    frame.to_csv("pandas.csv", index=False)
    frame.to_parquet("pandas.parquet")
    Path("python-nan.jsonl").write_text("".join(json.dumps(row) + "\n" for row in frame.to_dict("records")))
    subprocess.run(["zstd", "-qf", "pandas.csv"], check=True)
    subprocess.run(["xz", "-fk", "pandas.csv"], check=True)
    with zipfile.ZipFile("pandas.zip", "w") as archive:
        archive.write("pandas.csv")


def with_pyarrow() -> None:
    vectors = pa.table({"k": range(40), "v": [[float(k), 0.5] for k in range(40)]})
    pq.write_table(vectors, "pyarrow-pages.parquet", data_page_size=1, write_batch_size=8)

    at = datetime.datetime(2026, 7, 1, 12, 0, 0, 123456)
    place = pa.struct([("name", pa.string()), ("floors", pa.list_(pa.int32()))])
    columns = {
        "k": pa.array([1, 2, 3], pa.int32()),
        "u8": pa.array([255, 0, None], pa.uint8()),
        "u64": pa.array([2**64 - 1, 0, None], pa.uint64()),
        "half": pa.array([1.5, -0.25, None], pa.float32()).cast(pa.float16()),
        "price": pa.array(
            [decimal.Decimal("12.50"), decimal.Decimal("-0.01"), None],
            pa.decimal128(20, 2),
        ),
        "day": pa.array([datetime.date(2026, 1, 31), datetime.date(1969, 12, 31), None]),
        "clock": pa.array([datetime.time(18, 30, 0, 1), datetime.time(0, 0), None], pa.time64("us")),
        "utc": pa.array([at, None, None], pa.timestamp("ns", "Europe/Paris")),
        "local": pa.array([at.replace(microsecond=0), None, None], pa.timestamp("ms")),
        "bytes": pa.array([b"\xca\xfe", b"", None]),
        "grid": pa.array([[[1, 2], [], [3]], [], None], pa.list_(pa.list_(pa.int64()))),
        "labels": pa.array([[("b", 2), ("a", 1)], [], None], pa.map_(pa.string(), pa.int32())),
        "place": pa.array(
            [{"name": "x", "floors": [1, 2]}, {"name": None, "floors": None}, None],
            place,
        ),
    }
    pq.write_table(pa.table(columns), "pyarrow.parquet", row_group_size=2, store_schema=False)
    old = pa.table({"k": [1], "at": pa.array([at], pa.timestamp("us", "UTC")), "gaps": [[1, None]]})
    pq.write_table(
        old,
        "pyarrow-int96.parquet",
        use_deprecated_int96_timestamps=True,
        compression="brotli",
    )
    # Each of these is a few kilobytes, and stands for hundreds of megabytes.
    rows = pa.table({"k": pa.nulls(200_000_000, pa.null())})
    pq.write_table(rows, "inflating-rows.parquet", compression="zstd", row_group_size=rows.num_rows,
                   max_rows_per_page=rows.num_rows)  # fmt: skip
    page = pa.table({"k": [1], "v": ["x" * (200 << 20)]})
    pq.write_table(page, "inflating-page.parquet", compression="zstd", write_statistics=False)


def with_arrow_types() -> None:
    spans = {
        "d": pd.to_timedelta([1.5, -90], unit="s"),
        "month": pd.period_range("2026-01", periods=2, freq="M"),
    }
    pd.DataFrame(spans, index=pd.RangeIndex(10, 20, 5, name="id")).to_parquet("pandas-spans.parquet")
    columns = {
        "k": [1],
        "laps": pa.array([[1, 2]], pa.list_(pa.duration("ms"))),
        "n": [7],
        "s": pa.array([3], pa.duration("s")),
        "ns": pa.array([4], pa.duration("ns")),
    }
    pq.write_table(pa.table(columns), "pyarrow-durations.parquet")
    # The last time is a nanosecond after the one before, far past the rows of a preview.
    nanos = [row * 1_000_000 for row in range(600)] + [599_000_001]
    times = pa.table({"k": range(601), "at": pa.array(nanos, pa.timestamp("ns", "UTC"))})
    pq.write_table(
        times,
        "pyarrow-nanos.parquet",
        use_dictionary=False,
        column_encoding="DELTA_BINARY_PACKED",
    )


def with_duckdb() -> None:
    duckdb.sql("""
        COPY (SELECT 1 AS k, TIMESTAMPTZ '2026-01-31 18:30:00+01' AS at, 1.25::DECIMAL(9, 3) AS price,
                     UUID '123e4567-e89b-42d3-a456-426614174000' AS id,
                     INTERVAL '1 month 2 days 3 seconds' AS span,
                     ['b', 'a'] AS tags, MAP {1: 'one'} AS names, {'response': {'status': 200}} AS http)
        TO 'duckdb.parquet'""")


def with_postgres() -> None:
    rows = r"(1, E'a\tb', NULL, '\xcafe'), (2, E'two\nlines \\ \"', '', NULL)"
    table = f"CREATE TABLE t (k int, a text, b text, bytes bytea); INSERT INTO t VALUES {rows}"
    subprocess.run(["psql", "-qc", table, "-c", r"\copy t TO 'postgres.txt'"], check=True)
    subprocess.run(
        [
            "pg_dump",
            "--no-owner",
            "--restrict-key=sample",
            "-t",
            "t",
            "-f",
            "postgres.sql",
        ],
        check=True,
    )


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    with_pandas()
    with_pyarrow()
    with_arrow_types()
    with_duckdb()
    with_postgres()
