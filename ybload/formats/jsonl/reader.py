"""The reader of JSON Lines.

A key may first appear on any line, so only a pass over the whole source gives its fields for sure. That
pass is left out when the first lines have a key for every column. If another key turns up after all, the
load makes the pass and starts again.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial

import pyarrow as pa

from ybload.formats.jsonl.infer import KeyType
from ybload.formats.jsonl.layout import JsonLayout
from ybload.formats.jsonl.lines import JsonCutter, refuse_other_json
from ybload.formats.jsonl.members import Flattener
from ybload.formats.jsonl.rows import AS_TEXT, batch_of, check_nested, split_objects
from ybload.formats.jsonl.scan import MAX_KEYS, TooManyKeys, shown
from ybload.formats.jsonl.values import KIND_NAMES, NESTED, NULL, Objects
from ybload.formats.lines.blocks import Block
from ybload.formats.lines.content import Content, TextStream
from ybload.formats.lines.magic import refuse_other_format
from ybload.formats.lines.reader import USUAL_COMPRESSION, BlockParser, LineReader
from ybload.formats.reader import Batch, FieldsUnknown, FieldUse, TableNeeds
from ybload.names import match_names
from ybload.options.settings import Settings
from ybload.storage.source import Source
from ybload.storage.tree import changed

BLOCK_BYTES = 4 << 20
"""At 2 MB lineitem takes a fifth more CPU. Nested values take more memory, and get half of this."""
SAMPLE_BYTES = 64 << 10
_BATCH_VALUES, _BATCH_ROWS = 5 << 19, 1 << 17
"""An absent key costs a value too, so a block of short lines becomes several batches."""


class JsonLinesReader(LineReader):
    """`source` must be rereadable. `columns` are the names of the table's columns, if there is a table."""

    format = "JSON Lines"

    def __init__(
        self, source: Source, settings: Settings, columns: Sequence[str] | None, encoding: str
    ) -> None:
        self.source, self._values, self._columns = source, settings.values, columns
        self._content = Content.of(source, settings, encoding)
        self._cutter = JsonCutter(source.name)
        self._flattener = Flattener(settings.values) if settings.columns.flatten else None
        self._uses: Mapping[int, FieldUse] = {}
        self._inferred: pa.Schema | None = None
        head = bytearray()
        with self._content.open(peek=True) as text:
            text.extend(head, SAMPLE_BYTES)
        self.size = source.size
        if source.size is not None and self._content.compression != "none":
            self.size = len(head) if text.ended else source.size * USUAL_COMPRESSION
        refuse_other_format(source.name, bytes(head))
        refuse_other_json(source.name, bytes(head))
        self._complete = text.ended
        if not text.ended:
            del head[self._cutter.last_row_stop(head) :]
        self._find_keys([(head, range(1, 1 + self._cutter.count_lines(head)))] if head else [])
        fills_all = columns and len(match_names(list(self._kinds), columns)) == len(columns)
        if not fills_all or _needs_all_fields(settings):
            self.find_all_fields()

    def find_all_fields(self) -> bool:
        before = self.schema, self.nested
        if not self._complete:
            with self._content.open() as text:
                self._find_keys(self._blocks(text))
            self._complete = True
        return (self.schema, self.nested) != before

    def check_use(self, index: int, use: FieldUse) -> None:
        if index in self.nested:
            check_nested(self.schema[index].name, self.nested[index], use)

    def adapt_to(self, needs: TableNeeds) -> None:
        self._uses = needs.uses

    def inferred_schema(self) -> pa.Schema:
        if self._inferred is None:
            with self._content.open() as text:
                self._find_keys(self._blocks(text), infer=True)
            self._complete = True
        return self._inferred

    def describe_field(self, index: int) -> Sequence[str]:
        name = self.schema[index].name
        kinds = [word for kind, word in KIND_NAMES.items() if kind & self._kinds.get(name, NULL)]
        return [f"{name}: {' or '.join(kinds)}"]

    def _find_keys(self, blocks: Iterable[tuple[Block, range]], *, infer: bool = False) -> None:
        """Set the schema from these blocks. Without a table, types are inferred in the same pass."""
        infer = infer or self._columns is None
        kinds: dict[str, int] = defaultdict(int)
        types: dict[str, KeyType] = defaultdict(partial(KeyType, self._values))
        for block, lines in blocks:
            for text, _ in self._cutter.slices(block, lines, _BATCH_ROWS):
                for key, values in self._split(text).values.items():
                    kinds[key] |= values.all_kinds
                    if len(kinds) > MAX_KEYS:
                        raise TooManyKeys.of(self.source.name)
                    if infer:
                        types[key].add(values)
        parents = self._flattener.parents if self._flattener else None
        # A key may be null for many lines before it first holds an object.
        self._kinds = kinds = {
            key: kind for key, kind in kinds.items() if kind != NULL or key not in (parents or ())
        }
        # A source with no key takes its fields from the table, as empty text does.
        self.schema = _schema(tuple(kinds or self._columns or ()))
        self.layout = JsonLayout(self.schema.names, None if parents is None else sorted(parents))
        only_nested = (kind & NESTED if not kind & ~(NESTED | NULL) else 0 for kind in kinds.values())
        self.nested = {index: kind for index, kind in enumerate(only_nested) if kind}
        if infer:
            self._inferred = pa.schema((key, types[key].type) for key in kinds)

    def _split(self, text: Block) -> Objects:
        try:
            objects = split_objects(text, self._values)
            return self._flattener.flattened(objects) if self._flattener else objects
        except TooManyKeys:
            raise TooManyKeys.of(self.source.name) from None

    def _blocks(self, text: TextStream) -> Iterator[tuple[Block, range]]:
        nested = any(kinds & NESTED for kinds in self._kinds.values())
        return self._cutter.cut(text, BLOCK_BYTES // (2 if nested else 1), self._offset, self._first_line)

    def _parser(self, fields: Sequence[int]) -> BlockParser:
        names = self.schema.names
        return partial(self._read, [(names[index], self._uses.get(index, AS_TEXT)) for index in fields])

    def _read(self, fields: Sequence[tuple[str, FieldUse]], block: Block, lines: range) -> Iterator[Batch]:
        rows = min(_BATCH_ROWS, _BATCH_VALUES // (len(fields) or 1))
        for text, first_line in self._cutter.slices(block, lines, rows):
            objects = self._split(text)
            if (key := next((key for key in objects.values if key not in self._kinds), None)) is not None:
                if self._complete:
                    raise changed(self.source.name)
                raise FieldsUnknown(
                    f"Key {shown(key)} is on line {first_line + objects.values[key].lines[0]} of "
                    f"{self.source.name}, but not on its first lines. Finding all keys, and starting again"
                )
            batch = batch_of(text, objects, first_line, fields)
            if len(batch.numbers) or batch.malformed:
                yield batch


def _needs_all_fields(settings: Settings) -> bool:
    """Whether starting again would come too late, or a field could be misjudged from the first lines."""
    options = settings.columns
    some_rows = settings.write.stepwise or settings.source.only_rows
    return bool(some_rows or options.ignore_unsupported_schema or options.field_defs or options.flatten)


@lru_cache(maxsize=8)
def _schema(names: tuple[str, ...]) -> pa.Schema:
    return pa.schema((name, pa.string()) for name in names)
