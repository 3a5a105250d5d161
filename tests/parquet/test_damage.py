import contextlib
import os
import random

import pyarrow as pa
import pyarrow.parquet.encryption as encryption
import pytest

from tests.formats.columnar.reading import Counted, batches, local, opened, patch, values, written
from ybload.convert.json.columns import MAX_DEPTH
from ybload.errors import SourceError


@pytest.fixture
def path(tmp_path):
    return written(tmp_path / "x.parquet", {"a": range(1000, 1050)}, {}, compression="none")


def refusal(path):
    with pytest.raises(SourceError) as caught:
        values(opened(path))
    assert str(path) in caught.value.message and "\n" not in caught.value.message
    return caught.value.message


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda content: b"", "it is empty"),
        (lambda content: content[:4], "it is cut off"),
        (lambda content: content[:-1], "it is cut off"),
        (lambda content: b"a,b\n1,2\n3,4\n5,6\n", "it is not a Parquet file"),
        (lambda content: content[:-8] + b"\xff\xff\xff\x7fPAR1", "its footer claims"),
        (lambda content: content[:-40] + b"\xff" * 32 + content[-8:], "it is damaged"),
        (lambda content: content[:10] + content[400:], "it is damaged"),
    ],
)
def test_broken_files(path, spoil, cause):
    path.write_bytes(spoil(path.read_bytes()))
    assert cause in refusal(path)


def test_checksums_are_verified(path):
    written(path, {"a": ["some text"]}, compression="none", write_page_checksum=True, write_statistics=False)
    patch(path, b"some text", b"same text")
    assert "checksum" in refusal(path)


# In the footer, 0x16 starts a count, and 50 is written as 0x64.
FILE_ROWS, CHUNK_VALUES, GROUP_ROWS = range(3)


def recount(path, count, *places):
    content = bytearray(path.read_bytes())
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    found = [at + 1 for at in range(start, len(content)) if content[at : at + 2] == b"\x16\x64"]
    assert len(found) == 3
    for place in places:
        content[found[place]] = 2 * count
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("count", "places"),
    [
        (49, [FILE_ROWS]),
        (49, [FILE_ROWS, GROUP_ROWS]),
        (51, [FILE_ROWS, GROUP_ROWS]),
        (51, [FILE_ROWS, GROUP_ROWS, CHUNK_VALUES]),
        (0, [FILE_ROWS, GROUP_ROWS]),
    ],
)
def test_rows_that_disagree_with_the_footer(path, count, places):
    recount(path, count, *places)
    assert "it is damaged" in refusal(path)


def test_a_total_of_zero_means_that_the_writer_did_not_count(path):
    recount(path, 0, FILE_ROWS)
    assert values(opened(path)) == [list(range(1000, 1050))]


def test_a_chunk_entry_that_would_abort_pyarrow(path):
    written(path, {"a": [[1, None]]}, {}, compression="none")
    patch(path, b"\x35\x02\x18\x01a", b"\x35\x00\x18\x01a")  # The field is no longer optional.
    assert "it is damaged" in refusal(path)
    with pytest.raises(SourceError, match="it is damaged"):
        opened(Counted(path))


def test_a_column_chunk_past_the_end_is_refused_before_any_row_is_read(path):
    content = written(path, {"a": range(5000)}, {}, compression="none").read_bytes()
    path.write_bytes(content[:100] + content[20_000:])
    with pytest.raises(SourceError, match="it is damaged"):
        opened(path)


def test_an_index_outside_its_dictionary(path):
    written(path, {"a": ["a"] * 3000 + ["b"] * 3000 + ["c"] * 3000}, compression="none")
    patch(path, b"\xf0\x2e\x02", b"\xf0\x2e\x03")  # A run of 3,000, and its index.
    assert "outside its dictionary" in refusal(path)


class Keys(encryption.KmsClient):
    def wrap_key(self, key, identifier):
        return key.hex()


@pytest.mark.parametrize("plain_footer", [False, True])
def test_encrypted_files(path, plain_footer):
    how = encryption.EncryptionConfiguration(
        footer_key="f", column_keys={"c": ["a"]}, plaintext_footer=plain_footer, double_wrapping=False
    )
    factory = encryption.CryptoFactory(lambda _: Keys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), how)
    assert "it is encrypted" in refusal(written(path, {"a": [1]}, encryption_properties=properties))


def test_any_changed_byte_gives_rows_or_a_source_error(path):
    table = {"s": ["a", "b", None, "c"] * 1100, "l": [[1, None], None] * 2200}
    content = written(path, table, {}, compression="none").read_bytes()
    chance, refused = random.Random(1), 0
    for _ in range(300):
        at = chance.choice([chance.randrange(len(content)), len(content) - chance.randrange(1, 400)])
        path.write_bytes(content[:at] + chance.randbytes(1) + content[at + 1 :])
        refused += 1
        with contextlib.suppress(SourceError):
            for batch in batches(opened(path)):
                assert len(batch.columns[0].cast(pa.binary())) == len(batch.numbers)
            refused -= 1
    assert refused > 50


def nested(levels, wrap):
    kind = pa.int8()
    for _ in range(levels):
        kind = wrap(kind)
    return {"deep": pa.nulls(1, kind)}


@pytest.mark.parametrize("wrap", [pa.list_, lambda kind: pa.struct([("a", kind)])])
def test_the_limit_of_nesting(path, wrap):
    assert values(opened(written(path, nested(MAX_DEPTH, wrap), {}))) == [[None]]
    for levels in (MAX_DEPTH + 1, 300):
        assert f"limit of {MAX_DEPTH} levels" in refusal(written(path, nested(levels, wrap), {}))


def rewrite(path):
    """With other values, and the same size and modification time."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        written(path, {"a": range(2000, 2050)}, {}, compression="none")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def test_a_file_that_changes_after_it_is_opened(path):
    found = opened(path)
    rewrite(path)
    with pytest.raises(SourceError, match=r"x\.parquet changed during the load"):
        values(found)


def test_a_file_that_changes_between_batches(path):
    (unit,) = opened(written(path, {"a": pa.nulls(1_000_000, pa.int64())})).units([0])
    reading = unit.read()
    next(reading)
    with path.open("ab") as file:
        file.write(b"more")
    with pytest.raises(SourceError, match="changed during the load"):
        next(reading)


def test_a_file_that_changes_after_it_is_listed(path):
    source = local(path)
    written(path, {"a": [1]})
    with pytest.raises(SourceError, match="changed during the load"):
        opened(source)


def test_a_file_that_is_removed(path):
    found = opened(path)
    path.unlink()
    with pytest.raises(SourceError, match=r"x\.parquet: No such file"):
        values(found)


@pytest.mark.parametrize("fields", [[0], [0, 1]])
def test_a_tiny_file_that_lacks_some_bytes_is_refused_whichever_fields_are_read(path, fields):
    content = written(path, {"a": range(50), "b": range(200, 250)}, {}, compression="none").read_bytes()
    footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    path.write_bytes(content[:100] + content[footer:])
    with pytest.raises(SourceError, match="it is damaged"):
        [list(unit.read()) for unit in opened(path).units(fields)]


def test_any_changed_byte_in_a_tiny_files_footer_gives_rows_or_a_source_error(path):
    content = written(path, {"s": ["a", None], "n": [1, None]}, {}, store_schema=False).read_bytes()
    refused = 0
    for at in range(len(content) - 8 - int.from_bytes(content[-8:-4], "little"), len(content)):
        path.write_bytes(content[:at] + bytes([content[at] ^ 2]) + content[at + 1 :])
        refused += 1
        with contextlib.suppress(SourceError):
            assert sum(len(batch.numbers) for batch in batches(opened(path))) == 2
            refused -= 1
    assert refused > 20
