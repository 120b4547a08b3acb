"""What follows the flatbuffer: unknown bytes, then a ZIP of associated files such as labels."""

import copy
import io
import mmap
import zipfile
import zlib
from contextlib import suppress
from typing import BinaryIO

from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Archive, Buffer, Model
from circle_rewrite.support.limits import MAX_ARCHIVE_BYTES

_ZIP_ENTRY, _ZIP_END = b"PK\x03\x04", b"PK\x05\x06"
_LONGEST_ZIP_END = 1 << 17
_LONGEST_PADDING = 64
_UTF8_NAME = 0x800
_END_RECORD_BYTES = 22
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
    end, archive = len(data), None
    end_record = data.rfind(_ZIP_END, max(start, end - _LONGEST_ZIP_END))
    if end_record >= 0:
        archive, end = _read_archive(data, start, end_record)
    elif data[start : start + _LONGEST_PADDING].lstrip(b"\0").startswith(_ZIP_ENTRY):
        raise ModelError("the file is truncated: its appended ZIP has no end")
    trailer = Buffer(data, start, end - start)
    is_padding = not any(bytes(chunk).strip(b"\0") for chunk in trailer.chunks())
    return archive, None if is_padding else trailer


def write_appendix(model: Model, file: BinaryIO) -> None:
    if model.trailer:
        file.writelines(model.trailer.chunks())
    if model.archive:
        _write_archive(model.archive, file)


def _read_archive(data: bytes | mmap.mmap, start: int, end_record: int) -> tuple[Archive, int]:
    """The ZIP that lies somewhere after `start`, and where it begins."""
    try:
        # The reader works out by itself that offsets count from further back.
        with zipfile.ZipFile(io.BytesIO(data[start:])) as source:
            infos = source.infolist()
            if sum(info.file_size for info in infos) > MAX_ARCHIVE_BYTES:
                raise ModelError(
                    f"the associated files are past the limit of {MAX_ARCHIVE_BYTES:,} bytes"
                )
            files = [(info, _content(source, info)) for info in infos]
    except _ZIP_ERRORS as error:
        raise ModelError(f"the appended ZIP is truncated or damaged: {error}") from error
    first = min((info.header_offset for info in infos), default=source.start_dir)
    end = end_record + _END_RECORD_BYTES + len(source.comment)
    return Archive(files, source.comment, data[end:]), start + first


def _content(source: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    """No more is unpacked than the directory states, which only these two methods can promise."""
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ModelError(f"the associated file {info.filename!r} is neither stored nor deflated")
    with source.open(info) as file:
        return file.read(info.file_size + 1)  # The checksum is only compared at the end.


def _write_archive(archive: Archive, file: BinaryIO) -> None:
    # Opened at the end of the file, it records offsets from the start, as readers expect.
    with zipfile.ZipFile(file, "w") as target:
        target.comment = archive.comment
        for info, content in archive.files:
            target.writestr(_same_name(info), content)
    file.write(archive.suffix)


def _same_name(info: zipfile.ZipInfo) -> zipfile.ZipInfo:
    """Runtimes find a file by the bytes of its name, and many tools write UTF-8 unflagged."""
    twin = copy.copy(info)
    if not info.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            twin.filename = info.filename.encode("cp437").decode("utf-8")
    return twin
