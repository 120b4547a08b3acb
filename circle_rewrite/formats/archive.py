"""What follows the flatbuffer: a ZIP of associated files, or bytes of unknown meaning."""

import copy
import io
import mmap
import zipfile
import zlib
from contextlib import suppress
from typing import BinaryIO

from circle_rewrite.errors import ModelError
from circle_rewrite.formats.encoder import ALIGNMENT
from circle_rewrite.ir import Archive, Buffer, Model

MAX_ARCHIVE_BYTES = 1 << 30
_ENTRY, _END = b"PK\x03\x04", b"PK\x05\x06"
_UTF8_NAME = 0x800
_END_BYTES = 22
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    ValueError,
    EOFError,
    RuntimeError,
    OSError,
    OverflowError,
)


def read_appendix(data: bytes | mmap.mmap, start: int) -> tuple[Archive | None, Buffer | None]:
    """Split what lies from `start` on into the ZIP and whatever precedes it."""
    end, found = len(data), None
    if data.find(_END, max(start, end - (1 << 17))) >= 0:
        try:
            found, end = _read_zip(data, start)
        except _ZIP_ERRORS as error:
            raise ModelError(f"the appended ZIP is truncated or damaged: {error}") from error
    elif data[start : start + 4 * ALIGNMENT].lstrip(b"\0").startswith(_ENTRY):
        raise ModelError("the file is truncated: its appended ZIP has no end")
    trailer = Buffer(data, start, end - start)
    is_padding = not any(bytes(chunk).strip(b"\0") for chunk in trailer.chunks())
    return found, None if is_padding else trailer


def _read_zip(data: bytes | mmap.mmap, start: int) -> tuple[Archive, int]:
    # The reader works out by itself that offsets count from further back.
    with zipfile.ZipFile(io.BytesIO(data[start:])) as source:
        infos = source.infolist()
        if sum(info.file_size for info in infos) > MAX_ARCHIVE_BYTES:
            raise ModelError(
                f"the associated files are past the limit of {MAX_ARCHIVE_BYTES:,} bytes"
            )
        first = min((info.header_offset for info in infos), default=source.start_dir)
        files = [(info, source.read(info)) for info in infos]
        end = data.rfind(_END) + _END_BYTES + len(source.comment)
        return Archive(files, source.comment, data[end:]), start + first


def write_appendix(model: Model, file: BinaryIO) -> None:
    if model.trailer:
        file.writelines(model.trailer.chunks())
    if model.archive:
        # Opened at the end of the file, it records offsets from the start, as readers expect.
        with zipfile.ZipFile(file, "w") as target:
            target.comment = model.archive.comment
            for info, content in model.archive.files:
                target.writestr(_same_name(info), content)
        file.write(model.archive.suffix)


def _same_name(info: zipfile.ZipInfo) -> zipfile.ZipInfo:
    """Runtimes find a file by the bytes of its name, and many tools write UTF-8 unflagged."""
    twin = copy.copy(info)
    if not info.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            twin.filename = info.filename.encode("cp437").decode("utf-8")
    return twin
