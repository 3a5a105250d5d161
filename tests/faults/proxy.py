"""A loopback proxy that reads what clients tell PostgreSQL, and can hold, lose or cut it."""

import socket
import threading
from contextlib import suppress

from tests.support.programs import PATIENCE_SECONDS
from ybload.postgres.locks import Lock


def commit(link, message):
    """A load's own COMMIT: not a follower's, nor that which creates the history schema."""
    return link.loads and message.endswith(b" COMMIT\0") and not link.follows


def barrier(link, message):
    """A follower's last message. Only with a hidden table is that a bare COMMIT."""
    return link.follows and message.endswith(b" COMMIT\0")


def barrier_opens(_link, message):
    return f"lock({Lock.BARRIER.value},".encode() in message


def leader_rows(link, message):
    return not link.follows and message[:1] == b"c"


def follower_rows(link, message):
    return link.follows and message[:1] == b"c"


class Trap:
    def __init__(self, matches, skip):
        self.matches, self.skip = matches, skip
        self.link = None
        self.sprung = threading.Event()

    def wait(self):
        """Wait for the message, and return the link that holds it back."""
        assert self.sprung.wait(PATIENCE_SECONDS), "the message never came"
        return self.link


class Proxy:
    def __init__(self, port):
        self.links = []
        self.silent = self.refusing = False
        """What the proxy does with a new connection."""
        self._upstream = ("127.0.0.1", port)
        self._traps = []
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def trap(self, matches, skip=0):
        self._traps.append(trap := Trap(matches, skip))
        return trap

    def cut(self):
        for link in list(self.links):
            link.cut()

    def go_silent(self):
        self.silent = True
        for link in list(self.links):
            link.go_silent()

    def catches(self, link, message):
        with self._lock:
            for trap in self._traps:
                if not trap.link and trap.matches(link, message):
                    trap.skip -= 1
                    if trap.skip < 0:
                        trap.link = link
                        return trap
        return None

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                try:
                    if self.refusing:
                        raise ConnectionRefusedError
                    self.links.append(Link(self, client, socket.create_connection(self._upstream)))
                except OSError:
                    client.close()


class Link:
    """One client's connection through the proxy."""

    def __init__(self, proxy, client, server):
        self.loads = self.follows = False
        self.backend = self._held = None
        self._proxy, self._client, self._server = proxy, client, server
        self._mute = self._deaf = proxy.silent
        self._released, self._answered = threading.Event(), threading.Event()
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=self._requests, daemon=True).start()

    def release(self):
        self._released.set()

    def deliver(self):
        """Send the held message on. The client hears nothing more."""
        self._deaf = True
        self._server.sendall(self._held)
        self.go_silent()

    def lose_reply(self):
        """Deliver the held message, and return once the server has answered it."""
        self.deliver()
        assert self._answered.wait(PATIENCE_SECONDS), "the server never answered"

    def go_silent(self):
        """From now on neither end hears anything, not even that the other has closed."""
        self._mute = self._deaf = True
        self.release()

    def cut_client(self):
        """Close the client's side without telling the server."""
        self.go_silent()
        _hang_up(self._client)

    def cut(self):
        self.cut_client()
        _hang_up(self._server)

    def _requests(self):
        replies = threading.Thread(target=self._replies, daemon=True)
        replies.start()
        with self._client, self._server:
            with suppress(OSError), self._client.makefile("rb") as stream:
                # The first message has no type byte.
                size = 4
                while len(head := stream.read(size)) == size:
                    self._forward(head + stream.read(int.from_bytes(head[-4:]) - 4))
                    size = 5
            if not self._mute:
                _hang_up(self._server)
            replies.join()

    def _forward(self, message):
        self.loads |= b"txid_current" in message
        self.follows |= f"_shared({Lock.LOAD_FOLLOWER.value},".encode() in message
        if trap := self._proxy.catches(self, message):
            self._held = message
            self._released.clear()
            trap.sprung.set()
            self._released.wait()
        if not self._mute:
            self._server.sendall(message)

    def _replies(self):
        with suppress(OSError):
            while data := self._server.recv(65536):
                if not self.backend and (key := data.partition(b"K\0\0\0\x0c")[2]):
                    self.backend = int.from_bytes(key[:4])
                if self._deaf:
                    self._answered.set()
                else:
                    self._client.sendall(data)
        self._answered.set()
        if not self._deaf:
            _hang_up(self._client)


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
