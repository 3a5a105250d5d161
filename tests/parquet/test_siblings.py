import contextlib
import pickle

import pyarrow as pa
import pytest

from tests.formats.columnar.reading import batches, local, most_held, values, written
from tests.support.loading import load, refusal
from ybload.cancel import CancelToken
from ybload.errors import SourceError
from ybload.formats.reader import BATCH_BYTES
from ybload.loader.describe import describe
from ybload.options.settings import Settings
from ybload.parquet import reader
from ybload.parquet.siblings import SERIES_FILES, Siblings

COLUMNS = {"s": ["a", None], "n": [1, None]}


@pytest.fixture(autouse=True)
def parsed(monkeypatch):
    """The footers that were parsed to check a file."""
    footers, parse = [], reader.parse_footer
    monkeypatch.setattr(reader, "parse_footer", lambda found: footers.append(found) or parse(found))
    return footers


@pytest.fixture
def opened():
    siblings = Siblings()
    return lambda path: reader.ParquetReader(local(path), siblings=siblings)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.parquet"


@pytest.fixture
def paths(tmp_path):
    return [written(tmp_path / f"{number:02}.parquet", COLUMNS) for number in range(SERIES_FILES + 4)]


def after_series(opened, path, keys=None):
    written(path, COLUMNS, keys)
    for _ in range(SERIES_FILES):
        opened(path)
    return path


def spoil_row_group(path):
    content = path.read_bytes()
    at = content.rindex(b"\x16\x04\x19\x1c") + 4
    path.write_bytes(content[:at] + b"\xff" * 8 + content[at + 8 :])


@pytest.mark.parametrize("keys", [None, {}, {"note": "x"}])
@pytest.mark.parametrize("rows", [1, 64, 4095])
def test_a_sibling_is_checked_with_no_parsing_and_gives_its_own_rows(opened, path, parsed, keys, rows):
    after_series(opened, path, keys=keys)
    columns = {"s": [str(row % 3) for row in range(rows)], "n": [row % 5 for row in range(rows)]}
    sibling = opened(written(path, columns, keys))
    assert (sibling.rows, len(parsed)) == (rows, SERIES_FILES)
    assert values(sibling) == list(columns.values())
    assert values(pickle.loads(pickle.dumps(sibling))) == list(columns.values())
    assert values(sibling, [1]) == [columns["n"]]


@pytest.mark.parametrize(
    ("columns", "keys", "options"),
    [
        ({"s": ["a"], "m": [1]}, {}, {}),
        ({"s": ["a"], "n": [1.5]}, {}, {}),
        (COLUMNS, {"note": "x"}, {}),
        (COLUMNS, None, {}),
        (COLUMNS, {}, {"row_group_size": 1}),
        (pa.table(COLUMNS)[:0], {}, {}),
        ({"s": ["a"] * 4096, "n": [1] * 4096}, {}, {}),
    ],
)
def test_a_footer_that_differs_is_parsed(opened, path, parsed, columns, keys, options):
    after_series(opened, path, keys={})
    other = opened(written(path, columns, keys, **options))
    assert len(parsed) == SERIES_FILES + 1
    assert values(other) == list(pa.table(columns).to_pydict().values())


def test_a_sibling_that_decodes_to_much_is_read_in_batches(opened, path, parsed):
    after_series(opened, path)
    sibling = opened(written(path, {"s": ["x" * 50_000] * 3000, "n": [1] * 3000}))
    assert len(parsed) == SERIES_FILES
    held, rows = most_held(sibling)
    assert rows == 3000 and held < 8 * BATCH_BYTES


@pytest.mark.parametrize("fields", [[0], [0, 1]])
def test_any_changed_byte_in_a_siblings_footer_gives_rows_or_a_source_error(opened, path, fields):
    content = after_series(opened, path, keys={"note": "x"}).read_bytes()
    refused = 0
    for at in range(len(content) - 8 - int.from_bytes(content[-8:-4], "little"), len(content)):
        for byte in (0, content[at] ^ 2):
            path.write_bytes(content[:at] + bytes([byte]) + content[at + 1 :])
            refused += 1
            with contextlib.suppress(SourceError):
                assert sum(len(batch.numbers) for batch in batches(opened(path), fields)) == 2
                refused -= 1
    assert refused > 40


def test_a_footer_that_ends_before_its_siblings_keys_is_refused(opened, path):
    content = after_series(opened, path, keys={"note": "x"}).read_bytes()
    at, length = content.rindex(b"\x19\x1c\x18\x04note"), int.from_bytes(content[-8:-4], "little")
    path.write_bytes(content[:at] + b"\0" + content[at:-8] + (length + 1).to_bytes(4, "little") + b"PAR1")
    sibling = opened(path)
    with pytest.raises(SourceError, match="it is damaged"):
        values(sibling)


@pytest.mark.parametrize("options", [{}, {"rows_per_transaction": 2}, {"limit": 1}])
def test_a_damaged_sibling_fails_the_load_with_nothing_committed(db, paths, parsed, options):
    db.run("CREATE TABLE t (s text, n int)")
    load(db, paths, **options)
    assert len(parsed) == (len(paths) if options else SERIES_FILES)
    before = db.rows("SELECT count(*) FROM t")
    assert before == [(options.get("limit", 2 * len(paths)),)]
    spoil_row_group(paths[-1])
    assert f"{paths[-1]} as Parquet: it is damaged" in refusal(db, paths, **options)
    assert db.rows("SELECT count(*) FROM t") == before


def test_describe_finds_a_damaged_sibling(paths):
    spoil_row_group(paths[-1])
    with pytest.raises(SourceError, match="it is damaged"):
        describe(list(map(str, paths)), Settings.of({}), None, CancelToken())
