"""Errors from object stores: retrying the transient ones, and explaining the others."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import pyarrow as pa

from ybload.errors import SourceError
from ybload.redact import redact
from ybload.storage.clouds import with_environment
from ybload.storage.uris import Bucket

T = TypeVar("T")

STORE_ERRORS = (OSError, pa.ArrowException)

RETRY_TIMEOUT = 120.0
"""Seconds to retry a store that has answered before. Starting a load again costs more than this."""

# pyarrow passes on the cloud libraries' errors only as text. The first pattern that matches decides.
_CHECK_KEYS = "Check --object-store-identity and --object-store-credential or the cloud's own variables"
_PERMANENT = {
    r"NO_SUCH_BUCKET|NoSuchBucket|ContainerNotFound": "Check the bucket's name",
    r"HTTP status 301|AuthorizationHeaderMalformed": "Check --object-store-region",
    r"ACCESS_DENIED|SIGNATURE|ACCESS_KEY|PERMISSION_DENIED|UNAUTHENTICATED|Base64|Credential|OAuth2"
    r"|(?:status|\]) 40[13]\b": f"{_CHECK_KEYS}, and what that identity may do",
    r"(?i:certificate)": "Check --object-store-endpoint, and that this machine trusts its certificate",
    r"Empty path component": "A key with two slashes in a row cannot be used; rename the object",
    r"(?:status|\]) (?!408|429)4\d\d\b|Permanent error": f"{_CHECK_KEYS}, and --object-store-endpoint",
}
_TRANSIENT_ADVICE = "Check --object-store-endpoint and the network, or try again later"

# Where each library's own account of an error begins, after the path that it was working on.
_CAUSE = re.compile(
    r"AWS Error .*|Azure Error: .*|google::cloud::Status\(.*?(?= error_info=|$)", re.MULTILINE
)


@contextmanager
def explaining(action: str, bucket: Bucket) -> Iterator[None]:
    """Turn a store's error in an action such as `read s3://b/k` into a SourceError with no secret in it."""
    try:
        yield
    except STORE_ERRORS as error:
        cause = without_keys(_cause(error), bucket)[:400]
        advice = _advice(error)
        raise SourceError(f"Cannot {action}: {cause}", [advice or _TRANSIENT_ADVICE]).transient(
            not advice
        ) from None


def without_keys(text: str, bucket: Bucket) -> str:
    """Return a library's message with *** in place of the secrets that may reach the bucket."""
    known = with_environment(bucket)
    secrets = [known.credential, known.token, known.identity if bucket.cloud in ("s3", "oss") else None]
    secrets += map(os.environ.get, ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"))
    return redact(text, secrets)


def retried(call: Callable[[], T], seconds: float | None = None) -> T:
    """Call again after each transient error, for as long as a new attempt can begin in time."""
    deadline = None
    pause = 0.1
    while True:
        began = time.monotonic()
        try:
            return call()
        except STORE_ERRORS as error:
            deadline = deadline or began + (RETRY_TIMEOUT if seconds is None else seconds)
            if _advice(error) or time.monotonic() + pause > deadline:
                raise
        time.sleep(pause)
        pause = min(2 * pause, 5)


def unless_refused(call: Callable[[], T]) -> T | None:
    """Like `retried`, but return None if the store refuses, as it does a role that may not list a prefix."""
    try:
        return retried(call)
    except STORE_ERRORS as error:
        if _advice(error):
            return None
        raise


def _cause(error: BaseException) -> str:
    found = _CAUSE.search(str(error))
    return found[0].removeprefix("google::cloud::Status(") if found else str(error).partition("\n")[0]


def _advice(error: BaseException) -> str | None:
    """Return what to do about a permanent error, or None for a transient one."""
    cause = _cause(error)
    advice = next((advice for pattern, advice in _PERMANENT.items() if re.search(pattern, cause)), None)
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return advice if advice and "bucket" in advice else "Check the path, and that nothing is removing it"
    return advice or ("Check the path" if isinstance(error, pa.ArrowInvalid) else None)
