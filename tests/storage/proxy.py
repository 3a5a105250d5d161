"""A loopback proxy in front of a store, which records requests and can spoil them."""

import http.client
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.programs import served

CUT = "cut"


class Proxy(ThreadingHTTPServer):
    """`fault(request)` gives None, CUT for half an answer, or a status and its headers."""

    def __init__(self, store):
        super().__init__(("127.0.0.1", 0), _Request)
        self.target = store.server.port
        self.options = store.options | {"object_store_endpoint": f"http://127.0.0.1:{self.server_port}"}
        self.requests = []
        self.fault = lambda request: None


class _Request(BaseHTTPRequestHandler):
    @property
    def range(self):
        return self.headers["Range"] or self.headers["x-ms-range"]

    @property
    def wants_content(self):
        return self.command == "GET" and bool(self.range or "alt=media" in self.path)

    def do_GET(self):
        self.server.requests.append(self)
        fault = self.server.fault(self)
        if fault in (None, CUT):
            connection = http.client.HTTPConnection("127.0.0.1", self.server.target)
            connection.request(self.command, self.path, headers=dict(self.headers))
            answer = connection.getresponse()
            status, headers, body = answer.status, dict(answer.getheaders()), answer.read()
            connection.close()
        else:
            (status, headers), body = fault, b""
        headers = {name.lower(): value for name, value in headers.items()}
        headers.pop("transfer-encoding", None)
        self.send_response_only(status)
        for name, value in ({"content-length": len(body)} | headers | {"connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == CUT else body)

    do_HEAD = do_GET


def proxied(store):
    return served(Proxy(store))
