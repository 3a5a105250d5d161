"""Checking any lines against JSON's grammar and finding their members, with numpy over a whole block.

The bytes are first reduced to tokens. A line is an object if each token may follow the one before it, and
its brackets nest. For the second test, brackets and commas are sorted by depth, which puts those of one
object or array side by side. They must all be of one family, and between two of them lies a member.
"""

import json
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ybload.arrow.buffers import Bytes, cut, numbers_of, offsets_for
from ybload.convert.combine import marked
from ybload.convert.json.columns import MAX_DEPTH
from ybload.errors import SourceError
from ybload.formats.jsonl.escapes import Escapes, decoded
from ybload.formats.jsonl.values import Objects, Values
from ybload.formats.lines import bits
from ybload.formats.lines.positions import CR, LF, Blanks, Positions
from ybload.options.load import ValueOptions

# The first seven are the marks: an object's three, an array's three, and the line end.
_OBJECT, _MEMBER_COMMA, _OBJECT_END, _ARRAY, _COMMA, _ARRAY_END, _LINE_END = range(7)
_COLON, _KEY, _STRING, _WORD = range(7, 11)
_TOKEN_OF = np.full(256, _WORD, np.uint8)
_TOKEN_OF[list(b'{}[],\n:"')] = _OBJECT, _OBJECT_END, _ARRAY, _ARRAY_END, _COMMA, _LINE_END, _COLON, _STRING
_DEPTH_STEP = np.array([1, 0, -1, 1, 0, -1, 0], np.int8)

_VALUE = [_OBJECT, _ARRAY, _STRING, _WORD]
_AFTER_VALUE = [_MEMBER_COMMA, _OBJECT_END, _COMMA, _ARRAY_END]
_MAY_FOLLOW = {
    _LINE_END: [_OBJECT, _LINE_END],
    _OBJECT: [_KEY, _OBJECT_END],
    _MEMBER_COMMA: [_KEY],
    _KEY: [_COLON],
    _COLON: _VALUE,
    _ARRAY: [*_VALUE, _ARRAY_END],
    _COMMA: _VALUE,
    _STRING: _AFTER_VALUE,
    _WORD: _AFTER_VALUE,
    _ARRAY_END: _AFTER_VALUE,
    _OBJECT_END: [*_AFTER_VALUE, _LINE_END],
}
_WRONG_PAIR = np.array([pair & 15 not in _MAY_FOLLOW.get(pair >> 4, ()) for pair in range(256)])

_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep, which is the limit"
_REPLACE = "(--on-invalid-char REPLACE would put U+FFFD in its place)"

_TOKENS_AT_ONCE = 1 << 20
"""Checking a number takes up to 150 bytes, and a long line may hold millions."""

MAX_KEYS = 20_000
"""A table has at most 1,600 columns, but a file may hold keys that are not loaded."""


class TooManyKeys(SourceError):
    @classmethod
    def of(cls, name: str) -> "TooManyKeys":
        return cls(
            f"{name} has more than {MAX_KEYS:,} different keys, which is the limit",
            ["If the keys are data, such as ids, put them in an inner object."],
        )


def scan(escapes: Escapes, options: ValueOptions) -> Objects:
    """Split a block that ends in a line feed."""
    return _Scan(escapes, options).objects()


class _Scan:
    def __init__(self, escapes: Escapes, options: ValueOptions) -> None:
        self._escapes, self._data, self._options = escapes, escapes.data, options
        controls = np.flatnonzero(self._data < ord(" "))
        self._line_ends = controls[self._data[controls] == LF]
        self._broken = np.zeros(len(self._line_ends), np.bool_)
        self._errors: dict[int, str] = {}
        self._break_at(escapes.invalid)
        self._starts = self._token_starts(controls)
        self._tokens = self._classified()
        self._check_words()
        self._find_members()

    def objects(self) -> Objects:
        bounds = np.append(0, self._line_ends + 1)
        for line in np.flatnonzero(self._broken).tolist():
            if line not in self._errors:
                self._errors[line] = _syntax_error(self._data[bounds[line] : bounds[line + 1] - 1].tobytes())
        if self._options.on_invalid_char != "REPLACE":
            for line in self._line_ends.searchsorted(self._escapes.lone).tolist():
                self._errors.setdefault(line, f"an escape is a lone surrogate, not a character {_REPLACE}")
        first_tokens = self._tokens[self._starts.searchsorted(bounds[:-1].astype(np.int32))]
        valid = (first_tokens == _OBJECT) & ~self._broken
        values = dict(self._values_by_key())
        return Objects(bounds, valid, values, self._escapes.any, self._errors, self._inner_repeats)

    def _break_at(self, positions: Positions) -> None:
        self._broken[self._line_ends.searchsorted(positions)] = True

    def _token_starts(self, controls: Positions) -> NDArray[np.int32]:
        data = self._escapes.masked
        quotes, marks, blanks, feeds = bits.of_bytes(data, b'"', b"{}[],:", b" \t\r", b"\n")
        quoted = bits.odd_so_far(quotes)
        if (unclosed := np.diff(bits.at(quoted, self._line_ends), prepend=False)).any():
            self._broken |= unclosed
            quotes |= bits.packed(marked(self._line_ends[unclosed], len(data)))
            quoted = bits.odd_so_far(quotes)
        self._break_at(controls[bits.at(quoted, controls) | ~np.isin(data[controls], (ord("\t"), LF, CR))])
        words = ~(marks | blanks | feeds | quotes | quoted)
        starts = (marks & ~quoted) | (words & ~bits.after(words)) | (quotes & quoted) | feeds
        return np.flatnonzero(bits.unpacked(starts, len(data))).astype(np.int32)

    def _classified(self) -> Bytes:
        tokens: Bytes = _TOKEN_OF.take(self._data.take(self._starts))
        tokens[:-1] -= ((tokens[:-1] == _STRING) & (tokens[1:] == _COLON)) * np.uint8(_STRING - _KEY)
        tokens[:-1] -= ((tokens[:-1] == _COMMA) & (tokens[1:] == _KEY)) * np.uint8(_COMMA - _MEMBER_COMMA)
        # The last token is a line end, and so stands for the one before the block.
        self._break_at(self._starts[_WRONG_PAIR.take(np.roll(tokens, 1) * np.uint8(16) + tokens)])
        return tokens

    def _check_words(self) -> None:
        for first in range(0, len(self._tokens), _TOKENS_AT_ONCE):
            words = np.flatnonzero(self._tokens[first : first + _TOKENS_AT_ONCE] == _WORD) + first
            starts = self._starts[words].astype(np.intp)
            # Their positions stand in for their lines, which only the faulty ones need.
            self._break_at(Values(self._data, starts, starts, self._end_before(words + 1)).misspelt_lines())

    def _end_before(self, tokens: Positions | NDArray[np.int32]) -> Positions:
        """Where the token before each of these ends."""
        ends = self._starts[tokens].astype(np.intp)
        if (self._data.take(ends - 1) <= ord(" ")).any():
            return Blanks(self._data, b" \t\r").back(ends)
        return ends

    def _find_members(self) -> None:
        marks, kinds, lines, levels = self._marks_with_levels()
        order = levels.argsort(kind="stable")[np.count_nonzero(levels == 0) :]
        # One at a time, as each byte of a long line may be a mark.
        marks = marks[order]
        lines = lines[order]
        kinds, outer = kinds[order], levels[order] == 1
        del order
        of_array, opens = kinds >= _ARRAY, (kinds == _OBJECT) | (kinds == _ARRAY)
        self._broken[lines[1:][(of_array[1:] != of_array[:-1]) & ~opens[1:]]] = True
        keyed = (self._tokens[1:].take(marks) == _KEY) & ~self._broken.take(lines)
        self._marks, self._mark_lines, self._opens = marks, lines, opens
        self._outer, self._inner = np.flatnonzero(keyed & outer), np.flatnonzero(keyed & ~outer)
        """The members, each as the index of the mark before its key."""

    def _marks_with_levels(self) -> tuple[NDArray[np.int32], Bytes, NDArray[np.int32], Bytes]:
        """Each mark's index among the tokens, its kind, its line, and its depth (0 for a line end)."""
        marks = np.flatnonzero(self._tokens <= _LINE_END)
        kinds, narrow = self._tokens[marks], marks.astype(np.int32)
        del marks
        steps, last = _DEPTH_STEP.take(kinds), kinds == _LINE_END
        depths, lines = steps.cumsum(dtype=np.int32), last.cumsum(dtype=np.int32)
        lines -= last
        if (left_open := depths[last]).any():
            self._broken |= np.diff(left_open, prepend=0) != 0
            depths -= np.append(np.int32(0), left_open)[lines]
        depths += steps < 0
        self._broken[lines[(depths < 1) & ~last]] = True
        # The line's own object does not count as a level of its values.
        too_deep = np.unique(lines[depths > MAX_DEPTH + 1])
        self._broken[too_deep] = True
        self._errors |= dict.fromkeys(too_deep.tolist(), _TOO_DEEP)
        return narrow, kinds, lines, depths.clip(0, MAX_DEPTH + 2, out=depths).astype(np.uint8) * ~last

    def _keys(self, marks: NDArray[np.int32]) -> tuple[list[bytes], NDArray[np.int32]]:
        """The distinct keys that follow these ascending marks, and the number of each one among them."""
        written = cut(self._data, self._starts[marks + 1] + 1, self._end_before(marks + 2) - 1)
        encoded: pa.DictionaryArray = written.dictionary_encode()
        keys = decoded(encoded.dictionary).to_pylist()
        if self._options.on_zero_char == "REMOVE":
            keys = [key.replace(b"\0", b"") for key in keys]
        if self._options.on_invalid_char == "REPLACE":
            keys = [key.decode(errors="replace").encode() for key in keys]
        distinct: dict[bytes, int] = {}
        numbers = np.array([distinct.setdefault(key, len(distinct)) for key in keys], np.int32)
        return list(distinct), numbers.take(numbers_of(encoded.indices, np.int32))

    def _values_by_key(self) -> Iterator[tuple[str, Values]]:
        keys, numbers = self._keys(self._marks[self._outer])
        if len(keys) > MAX_KEYS:
            raise TooManyKeys.of("The source")
        order = numbers.astype(np.uint16).argsort(kind="stable")
        members = self._outer[order]
        starts = self._starts[self._marks[members] + 3].astype(np.intp)
        ends, lines = self._end_before(self._marks[members + 1]), self._mark_lines[members].astype(np.intp)
        repeated = (np.diff(lines, prepend=-1) == 0) & (np.diff(numbers[order], prepend=-1) == 0)
        for key, bounds in zip(keys, pairwise(offsets_for(np.bincount(numbers)).tolist()), strict=True):
            own, name = slice(*bounds), key.decode(errors="replace")
            if name.encode() != key:
                faulty, reason = lines[own], f"a key is not valid UTF-8 {_REPLACE}"
            elif "\0" in name:
                faulty, reason = lines[own], "a key holds a NUL (--on-zero-char REMOVE would drop it)"
            else:
                faulty, reason = lines[own][repeated[own]], f"key {shown(name)} is repeated"
                yield name, Values(self._data, lines[own], starts[own], ends[own])
            for line in faulty.tolist():
                self._errors[line] = min(reason, self._errors.get(line, reason))

    def _inner_repeats(self) -> dict[int, str]:
        if not len(self._inner):
            return {}
        members = self._inner[self._marks[self._inner].argsort(kind="stable")]
        keys, numbers = self._keys(self._marks[members])
        pairs = self._opens.cumsum()[members] * len(keys) + numbers
        order = pairs.argsort(kind="stable")
        repeats = np.sort(order[1:][np.diff(pairs[order]) == 0])
        positions = self._starts[self._marks[members[repeats]]].tolist()
        names = (keys[number].decode(errors="replace") for number in numbers[repeats].tolist())
        return dict(zip(positions, names, strict=True))


def shown(key: str) -> str:
    return json.dumps(key[:60] + "..." * (len(key) > 60), ensure_ascii=False)


def _syntax_error(line: bytes) -> str:
    def refuse(word: str) -> None:
        raise ValueError(f'JSON has no {word}; write null, or "{word}" as a string')

    try:
        json.loads(line.decode(errors="replace"), parse_int=str, parse_float=str, parse_constant=refuse)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").partition(" (")[0]
        return f"not valid JSON: {cause[0].lower()}{cause[1:]} at character {error.pos + 1}"
    except ValueError as error:
        return f"not valid JSON: {error}"
    except RecursionError:
        return _TOO_DEEP
    return "valid JSON, but not an object"
