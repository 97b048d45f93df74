"""Random histories and random queries, each query in CQL and in DuckDB's SQL. `summaries.py` runs them."""
