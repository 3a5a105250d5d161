"""A web server on loopback, which serves the files that a test gives it and misbehaves on request."""

import re
import ssl
import threading
import zlib
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address


@dataclass
class Page:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    """A value of None leaves out a header that would be sent."""
    ranges: bool = True
    chunked: bool = False
    cut: int = 0
    """How many bytes each answer lacks."""
    then: "Page | None" = None
    """What takes this page's place after one request."""


class WebServer(ThreadingHTTPServer):
    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pages, self.requests = {}, []
        self.url = f"http{'s' * bool(certificate)}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def serve(self, path, body=b"", **options):
        self.pages[path] = Page(body, **options)
        return self.url + path

    def handle_error(self, *_):
        """A client may hang up on an answer that it does not want."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        pages = self.server.pages
        self.server.requests.append((self.path, self.headers))
        path = self.path if self.path in pages else self.path.partition("?")[0]
        page = pages.get(path, Page(status=404))
        if page.then:
            pages[path] = page.then
        body, status, headers = page.body, page.status, {"ETag": f'"{zlib.crc32(page.body)}"'}
        if status == 200 and page.ranges and (wanted := self.headers["Range"]):
            first, last = map(int, re.findall(r"\d+", wanted))
            body = body[first : last + 1]
            sent, status = (f"{first}-{first + len(body) - 1}", 206) if body else ("*", 416)
            headers["Content-Range"] = f"bytes {sent}/{len(page.body)}"
        if page.chunked:
            headers["Transfer-Encoding"], body = "chunked", b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        else:
            headers["Content-Length"] = len(body)
        self.send_response(status)
        for name, value in (headers | page.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) - page.cut])

    def log_message(self, *_):
        pass


def make_certificate(path):
    """Write a key and a self-signed certificate for 127.0.0.1 to one file."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
    )
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    path.write_bytes(secret + builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM))
    return path
