"""Reading bytes as a delimited source, and writing tables in any dialect."""

from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa

from ybload.formats.delimited import reader as module
from ybload.options.settings import Settings
from ybload.storage.local import LocalFile
from ybload.storage.streams import Stream


class Piped(Stream):
    def __init__(self, name, data):
        self.data = data
        super().__init__(name)

    def blocks(self):
        yield from (self.data[start : start + 1000] for start in range(0, len(self.data), 1000))


@dataclass
class Read:
    reader: module.DelimitedReader
    rows: list
    numbers: list
    malformed: list
    faults: list
    padding: list

    @property
    def names(self):
        return self.reader.schema.names

    @property
    def notes(self):
        return "\n".join(self.reader.notes)


def open_reader(data, columns="a b c", *, name="data.csv", block=4 << 20, piped=False, **options):
    data = data.encode() if isinstance(data, str) else data
    if piped:
        source = Piped(name, data)
    else:
        path = Path(name).absolute()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        source = LocalFile(str(path), path.stat())
    with patch.object(module, "BLOCK_BYTES", block):
        names = columns.split() if isinstance(columns, str) else columns
        return module.DelimitedReader(source, Settings.of(options), names)


def read(data, columns="a b c", *, fields=None, **options):
    reader = open_reader(data, columns, **options)
    result = Read(reader, [], [], [], [], [])
    stop = 1
    for unit in list(reader.units(range(len(reader.schema)) if fields is None else fields)):
        assert unit.start == stop < unit.stop
        stop = unit.stop
        for batch in unit.read():
            assert all(column.type == pa.string() for column in batch.columns)
            numbers = batch.numbers.tolist()
            assert all(unit.start <= n < stop for n in numbers + [bad.number for bad in batch.malformed])
            values = [map(_text, column.view(pa.binary()).to_pylist()) for column in batch.columns]
            result.rows += [row[1:] for row in zip(numbers, *values, strict=True)]
            result.numbers += numbers
            result.padding += batch.padding.tolist()
            result.malformed += batch.malformed
            result.faults += [
                (numbers[row], at, fault.reason) for at, fault in batch.faults for row in fault.rows
            ]
    return result


def rows(data, columns="a b c", **options):
    result = read(data, columns, **options)
    assert not result.malformed
    return result.rows


def _text(value):
    return None if value is None else value.decode(errors="surrogateescape")
