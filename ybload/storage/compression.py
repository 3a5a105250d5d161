"""The compressions of whole files."""

from typing import Any

import pyarrow as pa

_EXTENSIONS = {"gz": "gzip", "gzip": "gzip", "bz2": "bzip2", "zst": "zstd", "zstd": "zstd", "lz4": "lz4"}


def compression_of(name: str) -> str | None:
    return _EXTENSIONS.get(name.rpartition(".")[2].lower())


def decompressing(stored: Any, compression: str) -> pa.NativeFile:
    return pa.CompressedInputStream(stored, compression.replace("bzip2", "bz2"))
