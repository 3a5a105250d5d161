"""Google's XML API, which the Delta library speaks, in front of the emulator, which has only the JSON API."""

import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        store, url = self.server.store, urlsplit(self.path)
        key = unquote(url.path).removeprefix(f"/{store.bucket}").lstrip("/")
        if url.path.startswith(("/storage/", "/download/")):
            emulator = HTTPConnection("127.0.0.1", store.server.port)
            emulator.request("GET", self.path, headers=dict(self.headers))
            with emulator.getresponse() as answer:
                self._send(answer.status, answer.read(), answer.getheaders())
            emulator.close()
        elif not key:
            query = dict(parse_qsl(url.query))
            listed = "".join(
                f"<Contents><Key>{escape(name)}</Key><Size>{len(store.get(name))}</Size>"
                "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
                for name in store.keys()  # noqa: SIM118
                if name.startswith(query.get("prefix", "")) and name > query.get("start-after", "")
            )
            self._send(200, f"<ListBucketResult>{listed}</ListBucketResult>".encode())
        elif key not in store.keys():  # noqa: SIM118
            self._send(404, b"")
        else:
            content = store.get(key)
            headers = [("ETag", '"1"'), ("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")]
            if wanted := self.headers["Range"]:
                first, last = map(int, wanted.removeprefix("bytes=").split("-"))
                headers.append(("Content-Range", f"bytes {first}-{last}/{len(content)}"))
                content = content[first : last + 1]
            self._send(206 if wanted else 200, content, headers)

    do_HEAD = do_GET

    def _send(self, status, body, headers=()):
        self.send_response_only(status)
        for name, value in (
            {name.title(): value for name, value in headers} | {"Content-Length": len(body)}
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))


@contextmanager
def with_xml_api(store):
    """Yield the options that reach a bucket of the emulator by both APIs."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.store = store
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield store.options | {"object_store_endpoint": f"http://127.0.0.1:{server.server_port}"}
        finally:
            server.shutdown()
