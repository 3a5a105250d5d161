"""A slow network between clients and a server on loopback, which counts round trips."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Queue
from typing import Self

# Up to 16 MB may be on the way, so that the link adds delay and does not limit the rate.
PIECE_BYTES, PIECES_IN_FLIGHT = 256 << 10, 64


class Link:
    def __init__(self, server_port: int, round_trip_seconds: float = 0) -> None:
        self.round_trips: list[bytes] = []
        """For each time that a client got an answer, the start of what it had sent."""
        self.connections: list[tuple[float, list[bytes]]] = []
        """For each connection, when it was made and its own round trips."""
        self._server_port = server_port
        self._delay = round_trip_seconds / 2
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]

    def __enter__(self) -> Self:
        _start(self._accept)
        return self

    def __exit__(self, *_: object) -> None:
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                _start(self._serve, self._listener.accept()[0])

    def _serve(self, client: socket.socket) -> None:
        unanswered: list[bytes] = []
        own: list[bytes] = []
        self.connections.append((time.monotonic(), own))

        def on_request(data: bytes) -> None:
            if not unanswered:
                unanswered.append(data)

        def on_answer(_: bytes) -> None:
            if unanswered:
                own.append(unanswered.pop())
                self.round_trips.append(own[-1])

        with client, socket.create_connection(("127.0.0.1", self._server_port)) as server:
            answers = _start(self._carry, server, client, on_answer)
            self._carry(client, server, on_request)
            answers.join()

    def _carry(self, source: socket.socket, target: socket.socket, notice: Callable[[bytes], None]) -> None:
        """Pass one direction's bytes on, each piece after the delay."""
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        in_flight: Queue[tuple[float, bytes]] = Queue(PIECES_IN_FLIGHT)
        delivery = _start(_deliver, in_flight, target)
        with suppress(OSError):
            while data := source.recv(PIECE_BYTES):
                notice(data)
                in_flight.put((time.monotonic() + self._delay, data))
        in_flight.put((0, b""))
        delivery.join()


def _deliver(in_flight: Queue[tuple[float, bytes]], target: socket.socket) -> None:
    for due, data in iter(in_flight.get, (0, b"")):
        time.sleep(max(0, due - time.monotonic()))
        with suppress(OSError):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _start(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
