"""Paimon tables for tests, written by pypaimon-rust."""

from pathlib import Path

from pypaimon_rust.datafusion import SQLContext


class Paimon:
    """The table `sales`, in the working directory."""

    def __init__(self, definition, *rows):
        self.root = Path("lake/default.db/sales").absolute()
        self._context = SQLContext()
        self._context.register_catalog("lake", {"warehouse": str(self.root.parents[1])})
        self.sql(f"CREATE TABLE sales {definition}")
        for values in rows:
            self.sql(f"INSERT INTO sales VALUES {values}")

    def sql(self, statement):
        batches = self._context.sql(statement.replace(" sales", " lake.default.sales"))
        return [row for batch in batches for row in batch.to_pylist()]

    def rows(self):
        return self.sql("SELECT * FROM sales ORDER BY id")

    def newest_snapshot(self):
        return int((self.root / "snapshot/LATEST").read_text())
