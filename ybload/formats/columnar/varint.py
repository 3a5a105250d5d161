"""The variable-length integers that both Thrift and protocol buffers use."""

from ybload.formats.columnar.files import FileError

BAD_METADATA = "it is damaged: its metadata cannot be parsed"


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """Return the number at this offset, and the offset after it."""
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise FileError(BAD_METADATA)
