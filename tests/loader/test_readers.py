import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from tests.formats.columnar.reading import opened, values
from ybload.errors import SourceError
from ybload.storage.streams import Pipe

TABLE = pa.table({"a": [1, 2]})
WRITERS = {"Parquet": pq.write_table, "ORC": orc.write_table}


@pytest.mark.parametrize("name", ["000000_0", "x.csv", "x.parquet.gzip"])
@pytest.mark.parametrize("kind", WRITERS)
def test_magic_bytes_tell_the_format(tmp_path, kind, name):
    WRITERS[kind](TABLE, tmp_path / name)
    found = opened(tmp_path / name)
    assert (found.format, values(found), list(found.notes)) == (kind, [[1, 2]], [])


@pytest.mark.parametrize("name", ["x.parquet", "x.PARQUET", "x.orc"])
def test_an_empty_file_with_the_extension_is_damaged(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(SourceError, match="it is empty"):
        opened(tmp_path / name)


@pytest.mark.parametrize("header", ["ORCID,name", "PAR1,PAR2", "PARENT,child"])
def test_text_that_starts_like_magic_is_text(tmp_path, header):
    (tmp_path / "x").write_text(f"{header}\n1,2\n")
    assert opened(tmp_path / "x").format == "CSV"


def test_the_option_wins_over_the_extension(tmp_path):
    orc.write_table(TABLE, tmp_path / "x.parquet")
    assert values(opened(tmp_path / "x.parquet", format="ORC")) == [[1, 2]]


@pytest.mark.parametrize("kind", WRITERS)
def test_a_pipe_is_spooled(tmp_path, kind):
    WRITERS[kind](TABLE, tmp_path / "x")
    out, into = os.pipe()
    with open(out, "rb"):
        with open(into, "wb") as pipe:
            pipe.write((tmp_path / "x").read_bytes())
        found = opened(Pipe("stdin", out))
    assert (found.source.name, found.source.rereadable) == ("stdin", True)
    assert values(found) == values(found) == [[1, 2]]


def test_options_for_another_format_are_told_of(tmp_path):
    pq.write_table(TABLE, tmp_path / "x")
    found = opened(tmp_path / "x", delimiter="|", num_header_lines=0, source_compression="gzip")
    assert list(found.notes) == [
        "--delimiter, --num-header-lines, --source-compression do not apply to Parquet"
    ]
    (tmp_path / "x").write_text("a,b\n1,2\n")
    assert "--calendar does not apply to CSV" in opened(tmp_path / "x", calendar="julian").notes
