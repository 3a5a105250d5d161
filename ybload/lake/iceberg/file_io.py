"""pyiceberg's access to files, through the load's own filesystems."""

import io
from collections.abc import Callable
from typing import NoReturn

from pyiceberg.avro.decoder import StreamingBinaryDecoder
from pyiceberg.avro.file import MAGIC, META_SCHEMA, AvroFileHeader
from pyiceberg.avro.resolver import construct_reader
from pyiceberg.io import FileIO, InputFile, OutputFile
from pyiceberg.typedef import EMPTY_DICT, Properties

from ybload.errors import SourceError
from ybload.lake.table_files import read_file
from ybload.storage.tree import Tree


class ReadOnlyIO(FileIO):
    def __init__(
        self, locate: Callable[[str], tuple[Tree, str]], properties: Properties = EMPTY_DICT
    ) -> None:
        super().__init__(properties)
        self._locate = locate

    def new_input(self, location: str) -> InputFile:
        return _Input(location, *self._locate(location))

    def new_output(self, location: str) -> NoReturn:
        raise PermissionError(f"ybload does not write {location}")

    def delete(self, location: str | InputFile | OutputFile) -> NoReturn:
        raise PermissionError(f"ybload does not delete {location}")


class _Input(InputFile):
    def __init__(self, location: str, tree: Tree, path: str) -> None:
        super().__init__(location)
        self._tree, self._path = tree, path

    def __len__(self) -> int:
        return len(read_file(self._tree, self._path))

    def exists(self) -> bool:
        return self._tree.entry(self._path) is not None

    def open(self, seekable: bool = True) -> io.BytesIO:
        content = read_file(self._tree, self._path)
        if self._path.endswith(".avro") and not _is_whole_avro(content):
            raise SourceError(
                f"The Iceberg manifest {self._tree.name_of(self._path)} is damaged or cut short"
            )
        return io.BytesIO(content)


def _is_whole_avro(content: bytes) -> bool:
    """Tell whether an Avro file is complete: it must end with the marker that also ends its header.

    pyiceberg would take a file that is cut off for one with fewer records.
    """
    try:
        header = construct_reader(META_SCHEMA, {-1: AvroFileHeader}).read(StreamingBinaryDecoder(content))
    except (EOFError, ValueError, OverflowError):
        return False
    return header.magic == MAGIC and content.endswith(header.sync)
