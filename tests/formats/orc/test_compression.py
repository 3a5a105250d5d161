import zlib

import pyarrow as pa
import pytest
from pyarrow import orc

from tests.formats.columnar.reading import opened
from ybload.formats.columnar.files import FileError
from ybload.formats.orc.compression import decompressed

LZO = 3
# Written by liblzo2's lzo1x_999_compress.
LZO_BLOCK = bytes.fromhex(
    "2774686520717569636b2062726f776e20666f782c20612000000000000000e6000020120000211121622000000000000000"
    "e600002000000000000000e600002000000000000000e600002000000000000000e600002000000000000000e60000200000"
    "0000000000e600002000000000000000e600002000000000000000e60000200000480000100ad12a3b71002112f02a000b30"
    "3132333435363738396162636465666768696a6b6c6d6e6f702d6e6f110000"
)
COMPRESSORS = {
    1: lambda data: zlib.compress(data, wbits=-zlib.MAX_WBITS),
    2: lambda data: pa.compress(data, "snappy", asbytes=True),
    LZO: lambda data: bytes([17 + len(data)]) + data + b"\x11\0\0",
    4: lambda data: pa.compress(data, "lz4_raw", asbytes=True),
    5: lambda data: pa.compress(data, "zstd", asbytes=True),
}


def stream(block):
    return (2 * len(block)).to_bytes(3, "little") + block


def test_lzo_matches_near_and_far():
    start, end = b"the quick brown fox, ", b"the quick brown fox; fox!ox, 0123456789abcdefghijklmnop-no"
    assert decompressed(stream(LZO_BLOCK), LZO) == start + b"a" * 2100 + b"qui" + b"b" * 17000 + end


def test_lzo_that_is_cut_off():
    for length in range(len(LZO_BLOCK)):
        with pytest.raises(FileError, match="damaged"):
            decompressed(stream(LZO_BLOCK[:length]), LZO)


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_encryption_is_found_in_a_footer_of_any_codec(tmp_path, codec):
    path = tmp_path / "x.orc"
    orc.write_table(pa.schema({"a": pa.int8(), "b": pa.int8()}).empty_table(), path)
    content = path.read_bytes()
    end = -1 - content[-1]
    footer = content[end - orc.ORCFile(path).file_footer_length : end]
    stored = stream(COMPRESSORS[codec](footer + bytes([0x52, 4, 0x1A, 2, 0x08, 2])))
    # A protocol buffer's later values win: these are the footer's length and the codec.
    postscript = bytes([0x08, len(stored) % 128 | 128, len(stored) // 128, 0x10, codec])
    postscript = content[end:-8] + postscript + content[-8:-1]
    path.write_bytes(b"ORC" + stored + postscript + bytes([len(postscript)]))
    unreadable = opened(path).unreadable
    assert list(unreadable) == [1]
    assert "encrypted" in unreadable[1]
