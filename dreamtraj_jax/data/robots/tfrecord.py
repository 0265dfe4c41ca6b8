"""TFRecord's framing, without TensorFlow. TensorBoard's reader cannot seek, and checks its sums in pure Python."""

from __future__ import annotations

import struct
from pathlib import Path

import google_crc32c

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")  # The length and its checksum; the content's checksum.


def _checksum(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return int(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def read_record(path: Path, index: int) -> bytes:
    """Seeks past the records before it, so that damage to their content does not matter."""
    with path.open("rb", buffering=0) as file:
        end = 0
        for _ in range(index + 1):
            file.seek(end)
            if len(header := file.read(_HEADER.size)) < _HEADER.size:
                raise ValueError("it is cut short")
            length, checksum = _HEADER.unpack(header)
            if checksum != _checksum(header[:8]):
                raise ValueError("a record's header is damaged, or the file is compressed")
            end += _HEADER.size + length + _FOOTER.size
        if end > path.stat().st_size:
            raise ValueError("it is cut short")
        content = file.read(length)
        if _FOOTER.unpack(file.read(_FOOTER.size))[0] != _checksum(content):
            raise ValueError("the record does not match its checksum")
    return content
