"""Arrays in .npy and .npz files, which are only read when they are needed."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Array

ARRAY_SUFFIXES = (".npy", ".npz")
_FEW_MEMBERS = 64
_NOT_PLAIN = "it is not a NumPy file of plain arrays"


class StoredArray:
    def __init__(self, file: Path, member: Callable[[], IO[bytes]] | None = None) -> None:
        self.file = file
        self._open: Callable[[], IO[bytes]] = member or (lambda: file.open("rb"))
        with self._opened() as (_, self.shape, _, self.dtype):
            pass

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype[Any]]]:
        formats = np.lib.format
        with _blaming(self.file), self._open() as stream:
            is_first = formats.read_magic(stream) == (1, 0)
            read = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
            shape, is_by_columns, dtype = read(stream)
            yield stream, shape, is_by_columns, dtype

    def parts(self, count: int, shape: tuple[int, ...]) -> Iterator[Array]:
        """The array in `count` parts along its first axis, each in this shape."""
        with self._opened() as (stream, whole, is_by_columns, dtype):
            if dtype.hasobject:
                raise ValueError
            if is_by_columns:
                numbers = np.frombuffer(stream.read(), dtype).reshape(whole, order="F")
                yield from numbers.reshape(count, *shape)
                return
            for _ in range(count):
                stored = stream.read(math.prod(shape) * dtype.itemsize)
                yield np.frombuffer(stored, dtype).reshape(shape)

    def whole(self) -> Array:
        (array,) = self.parts(1, self.shape)
        return array


def arrays_in(file: Path) -> dict[str, StoredArray]:
    """An archive that was packed by hand may hold other files too."""
    with _blaming(file):
        archive = zipfile.ZipFile(file)
        members = [name for name in archive.namelist() if name.endswith(".npy")]
    # Opening reads the whole directory, so many arrays share one open archive. Small archives
    # are opened anew, as a folder may hold more of them than a process can keep open.
    open_member: Callable[[str], IO[bytes]] = archive.open
    if len(members) <= _FEW_MEMBERS:
        archive.close()
        open_member = partial(_open_member, file)
    found = {
        name.removesuffix(".npy"): StoredArray(file, partial(open_member, name)) for name in members
    }
    if found and all(array.dtype.hasobject for array in found.values()):
        raise UsageError(f"{file}: {_NOT_PLAIN}")
    return found


def _open_member(file: Path, name: str) -> IO[bytes]:
    with zipfile.ZipFile(file) as archive:
        return archive.open(name)  # It keeps the file open until it is closed itself.


@contextmanager
def _blaming(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or _NOT_PLAIN
        raise UsageError(f"{file}: {cause}") from error
