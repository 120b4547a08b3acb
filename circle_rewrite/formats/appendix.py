"""What follows the flatbuffer: unknown bytes, then a ZIP of associated files such as labels."""

import mmap
from typing import BinaryIO

from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Archive, Buffer, Model

_ZIP_ENTRY, _ZIP_END = b"PK\x03\x04", b"PK\x05\x06"
_LONGEST_ZIP_END = 1 << 17
_LONGEST_PADDING = 64


def read_appendix(data: bytes | mmap.mmap, start: int) -> tuple[Archive | None, Buffer | None]:
    """Split what lies from `start` on into the ZIP and whatever precedes it."""
    end, archive = len(data), None
    end_record = data.rfind(_ZIP_END, max(start, end - _LONGEST_ZIP_END))
    if end_record >= 0:
        from circle_rewrite.formats.archive import read_archive

        archive, end = read_archive(data, start, end_record)
    elif data[start : start + _LONGEST_PADDING].lstrip(b"\0").startswith(_ZIP_ENTRY):
        raise ModelError("the file is truncated: its appended ZIP has no end")
    trailer = Buffer(data, start, end - start)
    is_padding = not any(bytes(chunk).strip(b"\0") for chunk in trailer.chunks())
    return archive, None if is_padding else trailer


def write_appendix(model: Model, file: BinaryIO) -> None:
    if model.trailer:
        file.writelines(model.trailer.chunks())
    if model.archive:
        from circle_rewrite.formats.archive import write_archive

        write_archive(model.archive, file)
