"""SQL for the relatives of a table that is partitioned or is a partition."""


def root(table: int) -> str:
    """Return SQL for the oid at the top of a partition tree. A table that is in none is its own root."""
    return f"coalesce(pg_partition_root({table}::oid)::oid, {table}::oid)"


def with_tree(table: int | str) -> str:
    """Return a WITH clause for `tree`: the oids of the table, which may be SQL, and of all below it."""
    return (
        f"WITH RECURSIVE tree (oid) AS (SELECT {table}::oid UNION "
        "SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)"
    )


def descendants(table: int | str) -> str:
    """Return SQL for an array of oids: the table and all that TRUNCATE would empty."""
    return f"ARRAY({with_tree(table)} TABLE tree)"


def partition_tree(table: int) -> str:
    """Return SQL for an array of oids: the table's root and all below it."""
    return descendants(root(table))
