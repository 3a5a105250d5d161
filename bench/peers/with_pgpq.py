"""with_pgpq URI SOURCE [INTO BEFORE AFTER]: one COPY between two statements, in one transaction."""

import sys

import psycopg
from pgpq import ArrowToPostgresBinaryEncoder

from bench.peers.batches import read


def load(uri: str, source: str, into: str = "t", before: str = "", after: str = "") -> None:
    batches = read(source)
    encoder = ArrowToPostgresBinaryEncoder(batches.schema)
    with psycopg.connect(uri) as connection, connection.cursor() as cursor:
        cursor.execute(before)
        with cursor.copy(f"COPY {into} FROM STDIN (FORMAT binary)") as copy:
            copy.write(encoder.write_header())
            for batch in batches:
                copy.write(encoder.write_batch(batch))
            copy.write(encoder.finish())
        cursor.execute(after)


if __name__ == "__main__":
    load(*sys.argv[1:])
