"""SQL for the relatives of a table that is partitioned or is a partition."""


def ancestors(table: int | str) -> str:
    """Return SQL for an array of oids: the tables of which this one is a partition, from the top down."""
    return (
        f"ARRAY(SELECT relid::oid FROM pg_partition_ancestors({table}::oid) WITH ORDINALITY "
        "WHERE ordinality > 1 ORDER BY ordinality DESC)"
    )


def with_tree(table: int | str) -> str:
    """Return a WITH clause for `tree`: the oids of the table, which may be SQL, and of all below it."""
    return (
        f"WITH RECURSIVE tree (oid) AS (SELECT {table}::oid UNION "
        "SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)"
    )


def descendants(table: int | str) -> str:
    """Return SQL for an array of oids: the table and all that TRUNCATE would empty."""
    return f"ARRAY({with_tree(table)} TABLE tree)"


def lineage(table: int | str) -> str:
    """Return SQL for an array of oids: the table, and all above and below it. These can share its rows."""
    return f"({ancestors(table)} || {descendants(table)})"
