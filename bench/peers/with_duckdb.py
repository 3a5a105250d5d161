"""with_duckdb URI SQL [FILE]: run SQL with the database attached as pg, and FILE in memory as `arrow`."""

import sys

import duckdb
import duckdb_extension_postgres_scanner as package


def run(uri: str, sql: str, file: str | None = None) -> None:
    extension = f"{package.__path__[0]}/extensions/v{duckdb.__version__}/postgres_scanner.duckdb_extension"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        if file:
            from bench.peers.batches import read

            connection.register("arrow", read(f"memory:{file}").read_all())
        connection.execute(f"LOAD '{extension}'; ATTACH '{uri}' AS pg (TYPE postgres); {sql}")


if __name__ == "__main__":
    run(*sys.argv[1:])
