"""Making the names in a directory survive a power cut."""

import errno
import os


def fsync_directory(path: str | os.PathLike[str]) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # A write-only directory cannot be opened, and some network filesystems cannot sync a directory.
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EINVAL):
            raise
