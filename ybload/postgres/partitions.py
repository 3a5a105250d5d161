"""SQL for the relatives of a table that is partitioned or is a partition."""


def root(table: int) -> str:
    """Return SQL for the oid at the top of a partition tree. A table that is in none is its own root."""
    return f"coalesce(pg_partition_root({table}::oid)::oid, {table}::oid)"


def descendants(table: int | str) -> str:
    """Return SQL for an array of oids: the table, which may be SQL, and all that TRUNCATE would empty."""
    return (
        f"ARRAY(WITH RECURSIVE tree (oid) AS (SELECT {table}::oid UNION "
        "SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid) TABLE tree)"
    )


def partition_tree(table: int) -> str:
    """Return SQL for an array of oids: the table's root and all below it."""
    return descendants(root(table))
