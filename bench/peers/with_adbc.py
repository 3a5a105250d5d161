"""with_adbc URI SOURCE: append to the table t."""

import sys

from adbc_driver_postgresql import dbapi

from bench.peers.batches import read


def load(uri: str, source: str) -> None:
    with dbapi.connect(uri) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("t", read(source), mode="append")
        connection.commit()


if __name__ == "__main__":
    load(*sys.argv[1:])
