"""Servers and databases for tests."""

import itertools
import socket
from contextlib import contextmanager

import psycopg
from psycopg import sql

from bench.services import free_port
from ybload.postgres.embedded import Server

# Nothing here outlives the test run, so durability would only cost time.
SETTINGS = {"fsync": "off", "full_page_writes": "off", "max_connections": "200"}

_numbers = itertools.count(1)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Database:
    """One database of a server, with a superuser's connection in autocommit."""

    def __init__(self, server, name="postgres"):
        self.server = server
        self.name = name
        self.parameters = {**server.parameters, "dbname": name}
        self.uri = f"{server.uri.rpartition('/')[0]}/{name}"
        self._connection = None

    @property
    def connection(self):
        if self._connection is None or self._connection.closed:
            self._connection = psycopg.connect(self.uri, autocommit=True, prepare_threshold=None)
        return self._connection

    def run(self, query, params=None):
        return self.connection.execute(query, params)

    def rows(self, query, params=None):
        return self.run(query, params).fetchall()

    def value(self, query, params=None):
        [(value,)] = self.rows(query, params)
        return value

    def close(self):
        if self._connection:
            self._connection.close()


class ScratchServer(Server):
    """A server that is also on a loopback port, with the helpers of its `postgres` database."""

    def __init__(self, directory, **settings):
        self.port = free_port()
        super().__init__(directory, settings=SETTINGS | settings, port=self.port)

    @contextmanager
    def database(self):
        """A new, empty database, dropped afterwards."""
        name = f"test_{next(_numbers)}"
        self.run(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        database = Database(self, name)
        try:
            yield database
        finally:
            database.close()
            self.run(sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(sql.Identifier(name)))

    def start(self):
        super().start()
        self._admin = Database(self)
        self.run, self.rows, self.value = self._admin.run, self._admin.rows, self._admin.value
        return self

    def stop(self, mode="fast"):
        self._admin.close()
        super().stop(mode)

    def restart(self, mode="fast"):
        self._admin.close()
        super().restart(mode)

    @property
    def connection(self):
        return self._admin.connection
