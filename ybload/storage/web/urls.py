"""A URL, and a name for its file that holds no secret and outlasts a signature."""

import hashlib
import re
from base64 import b64encode
from dataclasses import dataclass, field
from string import punctuation
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

from ybload.errors import UsageError

_PORTS = {"http": 80, "https": 443}
_SIGNATURES = {
    r"x-(?:amz|goog|oss)-signature": r"x-(?:amz|goog|oss)-(?!process).*",
    r"(?:aws|oss)accesskeyid|googleaccessid|key-pair-id": (
        r"signature|expires|policy|(?:x-amz-)?security-token"
    ),
    r"sv": r"sig|s[teprsi]|sip|spr|srt|sdd|ses|sk(?:oid|tid|[tesv])|s[au]oid|scid",
}
"""The parameter that shows a cloud's scheme of signing, and the scheme's others. None selects a file."""
_CREDENTIAL = re.compile(
    r"(?:.*[-_])?(?:(?:access|auth|api)?token|sig|signature|hmac|jwt|(?:api|auth|access)[-_]?key|auth|secret"
    r"|password|credentials?|expires|expiry|exp)_*"
)
"""These usually only grant access, but a server may also choose the file by them."""
_SELECTOR = re.compile(r"year|month|week|day|date|dt|hour|page|part|path|name|file(?:_?name)?")
"""Query parameters known to select the file. Any other may do so too, or may be a signature."""
_DIGITS = 16


@dataclass(frozen=True)
class Url:
    scheme: str
    host: str
    """With its port, unless that is the usual one."""
    path: str
    query: str = field(repr=False)
    label: str = field(repr=False)
    """What follows a `#`. It is not sent."""
    authorization: str | None = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Url":
        try:
            parts = urlsplit(text)
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
            if parts.scheme not in _PORTS or not re.fullmatch(r"[\w.:-]+", host):
                raise ValueError
        except ValueError:
            # Any part of it may be a misplaced secret.
            raise UsageError(
                "A URL is written https://[USER:PASSWORD@]HOST[:PORT]/PATH[?QUERY]",
                ["Percent-encode a /, ? or # in the password."],
            ) from None
        host = f"[{host}]" if ":" in host else host
        login = unquote_to_bytes(_encoded(f"{parts.username}:{parts.password or ''}"))
        return cls(
            parts.scheme,
            host if port in (None, _PORTS[parts.scheme]) else f"{host}:{port}",
            _encoded(parts.path) or "/",
            _encoded(parts.query),
            _encoded(parts.fragment),
            None if parts.username is None else f"Basic {b64encode(login).decode()}",
        )

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.host}"

    @property
    def target(self) -> str:
        """What is requested. Never for a message."""
        return self.origin + self.path + "?" * bool(self.query) + self.query

    @property
    def name(self) -> str:
        """The URL up to its query, a digest of what chooses the file, and one of the unknown parameters."""
        known = [*(text for key, text in self._unsigned() if _SELECTOR.fullmatch(key)), self.label]
        unknown = [
            text
            for key, text in self._unsigned()
            if not (self.label or _SELECTOR.fullmatch(key) or _CREDENTIAL.fullmatch(key))
        ]
        # An @ after a port would read as the end of a password.
        name = self.origin + self.path.replace("@", "%40")
        if unknown:
            return f"{name}#{_digest(known)}{_digest(unknown)}"
        return f"{name}#{_digest(known)}" if any(known) else name

    @property
    def name_is_certain(self) -> bool:
        """False if the name leaves out a parameter that might select the file."""
        left_out = (key for key, _ in self._unsigned() if not _SELECTOR.fullmatch(key))
        return not any(self.label or _CREDENTIAL.fullmatch(key) for key in left_out)

    def _unsigned(self) -> list[tuple[str, str]]:
        """The key and the whole text of each parameter that is no part of a cloud's signature."""
        pairs = [(unquote(text.partition("=")[0]).lower(), text) for text in self.query.split("&") if text]
        for mark, others in _SIGNATURES.items():
            if any(re.fullmatch(mark, key) for key, _ in pairs):
                pairs = [(key, text) for key, text in pairs if not re.fullmatch(f"{mark}|{others}", key)]
        return sorted(pairs, key=lambda pair: pair[0])


def without_unknown(name: str) -> str:
    """Return what the names of URLs have in common that differ only in unknown parameters."""
    address, _, digests = name.partition("#")
    return f"{address}#{digests[:_DIGITS] or _digest([''])}"


def _digest(texts: list[str]) -> str:
    return hashlib.sha256("#".join(texts).encode()).hexdigest()[:_DIGITS]


def _encoded(text: str) -> str:
    """Percent-encode only what cannot be sent, since a signature covers the text as it is."""
    return quote(text, safe=punctuation, errors="surrogateescape")
