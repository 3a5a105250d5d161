"""The positions that Iceberg's position delete files and deletion vectors remove from data files."""

import array
import zlib
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyiceberg.manifest import FileFormat
from pyiceberg.table.puffin import PuffinFile
from pyroaring import BitMap64

from ybload.arrow.buffers import numbers_of
from ybload.lake.table_files import explaining
from ybload.storage.source import Source

Positions = dict[str, BitMap64]
"""The deleted positions by data file, as the metadata spells its path. Each takes at most two bytes."""

_VECTOR_MAGIC = b"\xd1\xd3\x39\x64"


def read_positions(source: Source, format: FileFormat) -> Positions:
    with explaining(f"read the Iceberg delete file {source.name}"), source.open_file() as file:
        if format == FileFormat.PUFFIN:
            return _deletion_vectors(PuffinFile(file.read()))
        if format == FileFormat.PARQUET:
            return _position_deletes(file)
        raise ValueError(f"position deletes in {format.value} files cannot be applied")


def as_array(positions: BitMap64) -> NDArray[np.int64]:
    return np.frombuffer(positions.to_array(), np.int64)


def _position_deletes(file: pa.NativeFile) -> Positions:
    positions: Positions = defaultdict(BitMap64)
    parquet = pq.ParquetFile(file, read_dictionary=["file_path"], page_checksum_verification=True)
    for batch in parquet.iter_batches(columns=["file_path", "pos"], use_threads=False):
        if batch["pos"].null_count:
            raise ValueError("a position is NULL")
        paths, numbers = batch["file_path"], numbers_of(batch["pos"].cast(pa.uint64()))
        # The rows are sorted by path, so there is one run for each.
        runs, start = pc.run_end_encode(paths.indices), 0
        for index, stop in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
            run = array.array("Q", numbers[start:stop].tobytes())
            positions[paths.dictionary[index].as_py()] |= BitMap64(run)
            start = stop
    return dict(positions)


def _deletion_vectors(puffin: PuffinFile) -> Positions:
    """Read the deletion vectors of a Puffin file.

    pyiceberg's own reading skips the checksum, and makes a Python object for each deleted row.
    """
    positions: Positions = defaultdict(BitMap64)
    for blob in puffin.footer.blobs:
        if blob.type == "deletion-vector-v1":
            payload = puffin.get_blob_payload(blob)
            vector, checksum = payload[4:-4], int.from_bytes(payload[-4:])
            if not vector.startswith(_VECTOR_MAGIC) or zlib.crc32(vector) != checksum:
                raise ValueError("it is damaged: a deletion vector does not match its checksum")
            positions[blob.properties["referenced-data-file"]] |= BitMap64.deserialize(vector[4:])
    return dict(positions)
