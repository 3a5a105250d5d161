"""What goes wrong with an object store: which faults pass, and how the others are told."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

import pyarrow as pa

from ybload.errors import SourceError
from ybload.redact import redact
from ybload.storage.uris import Bucket

T = TypeVar("T")

FAULTS = (OSError, pa.ArrowException)

PATIENCE_SECONDS = 120.0
"""How long a store that has answered before may fail. Starting a load again costs more than this."""

# pyarrow passes on the cloud libraries' errors only as text. The first pattern that matches decides.
_KEYS = "Check --object-store-identity and --object-store-credential or the cloud's own variables"
_LASTING = {
    r"NO_SUCH_BUCKET|NoSuchBucket|ContainerNotFound": "Check the bucket's name",
    r"HTTP status 301|AuthorizationHeaderMalformed": "Check --object-store-region",
    r"ACCESS_DENIED|SIGNATURE|ACCESS_KEY|PERMISSION_DENIED|UNAUTHENTICATED|Base64|Credential|OAuth2"
    r"|(?:status|\]) 40[13]\b": f"{_KEYS}, and what that identity may do",
    r"(?i:certificate)": "Check --object-store-endpoint, and that this machine trusts its certificate",
    r"Empty path component": "A key with two slashes in a row cannot be used; rename the object",
    r"(?:status|\]) (?!408|429)4\d\d\b|Permanent error": f"{_KEYS}, and --object-store-endpoint",
}
_PASSING = "Check --object-store-endpoint and the network, or try again later"

# Where each library's own account of a fault begins, after the path that it was working on.
_CAUSE = re.compile(
    r"AWS Error .*|Azure Error: .*|google::cloud::Status\(.*?(?= error_info=|$)", re.MULTILINE
)


def explained(error: BaseException, action: str, bucket: Bucket) -> SourceError:
    """The error for a fault in an action such as `read s3://b/k`, with no secret in it."""
    from ybload.storage.clouds import completed  # Readers of local files import this module, too.

    known = completed(bucket)
    secrets = [known.credential, known.token, known.identity if bucket.cloud in ("s3", "oss") else None]
    secrets += map(os.environ.get, ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"))
    return SourceError(
        f"Cannot {action}: {redact(_cause(error), secrets)[:400]}", [_advice(error) or _PASSING]
    )


@contextmanager
def explaining(action: str, bucket: Bucket) -> Iterator[None]:
    try:
        yield
    except FAULTS as error:
        raise explained(error, action, bucket) from None


def retried(call: Callable[[], T], seconds: float | None = None) -> T:
    """Call again after each fault that may pass, for as long as a new attempt can begin in time."""
    deadline = None
    pause = 0.1
    while True:
        began = time.monotonic()
        try:
            return call()
        except FAULTS as error:
            deadline = deadline or began + (PATIENCE_SECONDS if seconds is None else seconds)
            if _advice(error) or time.monotonic() + pause > deadline:
                raise
        time.sleep(pause)
        pause = min(2 * pause, 5)


def unless_refused(call: Callable[[], T]) -> T | None:
    """Like `retried`, but return None if the store refuses, as it does a role that may not list a prefix."""
    try:
        return retried(call)
    except FAULTS as error:
        if _advice(error):
            return None
        raise


def in_background(call: Callable[[], T]) -> Future[T]:
    """Unlike an executor's, this thread does not hold up the exit while a silent server holds it."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="ybload-store", daemon=True).start()
    return future


def _cause(error: BaseException) -> str:
    found = _CAUSE.search(str(error))
    return found[0].removeprefix("google::cloud::Status(") if found else str(error).partition("\n")[0]


def _advice(error: BaseException) -> str | None:
    """None for a fault that may pass."""
    cause = _cause(error)
    advice = next((advice for pattern, advice in _LASTING.items() if re.search(pattern, cause)), None)
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return advice if advice and "bucket" in advice else "Check the path, and that nothing is removing it"
    return advice or ("Check the path" if isinstance(error, pa.ArrowInvalid) else None)
