"""The ZIP of associated files, such as labels. Few models have one, so this loads on demand."""

import copy
import io
import mmap
import zipfile
import zlib
from contextlib import suppress
from typing import BinaryIO

from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Archive
from circle_rewrite.support.limits import MAX_ARCHIVE_BYTES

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


def read_archive(data: bytes | mmap.mmap, start: int, end_record: int) -> tuple[Archive, int]:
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


def write_archive(archive: Archive, file: BinaryIO) -> None:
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
