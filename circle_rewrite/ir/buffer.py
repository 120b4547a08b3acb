"""Immutable bytes that may live in a mapped file."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from circle_rewrite.ir.value import Value

_CHUNK_BYTES = 8 << 20


class Buffer:
    """A range of a file or of memory. Tensors that share one are written with one copy."""

    __slots__ = ("holders", "size", "source", "start")

    def __init__(self, source: bytes | mmap.mmap, start: int = 0, size: int | None = None) -> None:
        self.source = source
        self.start = start
        self.size = len(source) - start if size is None else size
        self.holders: list[Value] = []
        """Every value that was given this buffer, including those that are no longer used."""

    @property
    def view(self) -> memoryview:
        return memoryview(self.source)[self.start : self.start + self.size]

    def __bytes__(self) -> bytes:
        return self.source[self.start : self.start + self.size]

    def chunks(self) -> Iterator[memoryview]:
        """The bytes in pieces. Mapped pages are given back, so a scan of any size stays small."""
        view = self.view
        for offset in range(0, self.size, _CHUNK_BYTES):
            yield view[offset : offset + _CHUNK_BYTES]
            if self.size >= _CHUNK_BYTES // 128:
                release_pages(self.source)

    def spill(self) -> bool:
        """Move large computed bytes to a temporary file, so that they do not add up in memory."""
        if self.size < _CHUNK_BYTES // 2 or not isinstance(self.source, bytes):
            return False
        from tempfile import TemporaryFile  # It is slow to load, and few runs come here.

        try:
            with TemporaryFile() as file:
                file.write(self.view)
                file.flush()
                self.source, self.start = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), 0
        except OSError:
            return False  # Without room there, they stay in memory.
        return True


def release_pages(source: bytes | mmap.mmap) -> None:
    """Stop counting a mapped file's pages as this process's memory. They reload on demand."""
    if isinstance(source, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        source.madvise(mmap.MADV_DONTNEED)
