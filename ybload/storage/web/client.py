"""GET requests that follow redirects safely, and whose errors hold nothing of the URL's query or password."""

import ssl
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http.client import HTTPException, HTTPResponse, IncompleteRead, responses
from urllib.error import URLError
from urllib.parse import urljoin

from ybload.errors import SourceError, UsageError
from ybload.storage.web.urls import Url
from ybload.version import __version__

TIMEOUT = 60
"""Seconds that a server may be silent."""
_MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_BUSY = (408, 429, 500, 502, 503, 504)
_DENIED = "Check the user and password, or that the URL's signature is whole and has not expired"
_MISSING = "Check the URL, or give --ignore-missing-path if there may be nothing to load"


class NotFound(SourceError):
    pass


def get(url: Url, byte_range: range | None = None) -> HTTPResponse:
    """Return an answer of 200, 206 or, for a range, 416. An OSError means that it is worth trying again."""
    headers = {"User-Agent": f"ybload/{__version__}", "Accept-Encoding": "identity"}
    if byte_range:
        headers["Range"] = f"bytes={byte_range.start}-{byte_range.stop - 1}"
    at = url
    for _ in range(_MAX_REDIRECTS + 1):
        login = {"Authorization": url.authorization} if url.authorization and at.origin == url.origin else {}
        with transferring(url):
            request = urllib.request.Request(at.target, headers=headers | login)
            response: HTTPResponse = _opener().open(request, timeout=TIMEOUT)
        if response.status == 200 or (byte_range and response.status in (206, 416)):
            return response
        response.close()
        if response.status not in _REDIRECTS or not (location := response.getheader("Location")):
            raise _refusal(url, response.status)
        at = _redirected(url, at, location)
    raise unreadable(url, f"it redirects more than {_MAX_REDIRECTS} times")


def unreadable(url: Url, cause: str, *advice: str) -> SourceError:
    return SourceError(f"Cannot read {url.name}: {cause}", advice)


@contextmanager
def transferring(url: Url) -> Iterator[None]:
    """Turn the library's errors into OSErrors in our own words, as theirs may quote the request."""
    try:
        yield
    except URLError as error:
        if isinstance(error.reason, ssl.SSLCertVerificationError):
            cause = f"the server's certificate is not trusted: {error.reason.verify_message}"
            raise unreadable(url, cause, "For a private authority, name its file in SSL_CERT_FILE") from None
        raise error.reason if isinstance(error.reason, OSError) else OSError(error.reason) from None
    except IncompleteRead:
        raise ended_early() from None
    except (HTTPException, ValueError):
        raise OSError("the server hung up, or does not speak HTTP") from None


@contextmanager
def explaining(url: Url) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "the server is silent" if isinstance(error, TimeoutError) else error.strerror or str(error)
        raise unreadable(
            url, cause, "Check the URL and the network, or try again later"
        ).transient() from None


def ended_early() -> OSError:
    return OSError("it ended before all its data was sent")


@cache
def _opener() -> urllib.request.OpenerDirector:
    """Unlike the default opener, this one follows no redirect and speaks nothing but HTTP."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.UnknownHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler(context=ssl.create_default_context()))
    return opener


def _redirected(url: Url, at: Url, location: str) -> Url:
    try:
        # The library decoded the header's bytes as Latin-1.
        following = Url.parse(urljoin(at.target, location.encode("latin-1").decode(errors="surrogateescape")))
    except (UsageError, ValueError):
        raise unreadable(url, "it redirects to something that is no http:// or https:// URL") from None
    if (at.scheme, following.scheme) == ("https", "http"):
        raise unreadable(url, f"it redirects to {following.origin}, which is not encrypted")
    return following


def _refusal(url: Url, status: int) -> Exception:
    cause = f"the server answered {status} {responses.get(status, '')}".rstrip()
    if status in _BUSY:
        return OSError(cause)
    if status in (404, 410):
        return NotFound(f"Cannot read {url.name}: {cause}", [_MISSING])
    return unreadable(url, cause, *[_DENIED] * (status in (400, 401, 403)))
