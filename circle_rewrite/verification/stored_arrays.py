"""Arrays in .npy and .npz files, and images, which are only read when they are needed."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Array, Value, hint

ARRAY_SUFFIXES = (".npy", ".npz")
IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".webp")


@dataclass
class StoredArray:
    file: Path
    member: str | None = None

    def __post_init__(self) -> None:
        with self._opened() as (_, self.shape, _, self.dtype):
            pass

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype[Any]]]:
        with _blaming(self.file), ExitStack() as stack:
            stream: IO[bytes] = stack.enter_context(self.file.open("rb"))
            if self.member:
                stream = stack.enter_context(zipfile.ZipFile(stream).open(self.member))
            is_first = np.lib.format.read_magic(stream) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0
                if is_first
                else np.lib.format.read_array_header_2_0
            )
            shape, is_by_columns, dtype = read(stream)
            if dtype.hasobject:
                raise ValueError
            yield stream, shape, is_by_columns, dtype

    def parts(self, count: int, shape: tuple[int, ...]) -> Iterator[Array]:
        """The array in `count` parts along its first axis, each in this shape."""
        with self._opened() as (stream, whole, is_by_columns, dtype):
            if is_by_columns:
                yield from (
                    np.frombuffer(stream.read(), dtype)
                    .reshape(whole, order="F")
                    .reshape(count, *shape)
                )
                return
            for _ in range(count):
                yield np.frombuffer(stream.read(math.prod(shape) * dtype.itemsize), dtype).reshape(
                    shape
                )


def arrays_in(file: Path) -> dict[str, StoredArray]:
    """An archive that was packed by hand may hold other files too."""
    with _blaming(file), zipfile.ZipFile(file) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
    return {name.removesuffix(".npy"): StoredArray(file, name) for name in members}


@contextmanager
def _blaming(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or "it is not a NumPy file of plain arrays"
        raise UsageError(f"{file}: {cause}") from error


def read_image(file: Path, value: Value, pixel_range: Sequence[float]) -> Array:
    """Stretched to the input's size, upright, and as RGB or grey."""
    try:
        from PIL import Image, ImageOps
    except ImportError as error:
        raise UsageError("images need Pillow: pip install 'circle-rewrite[images]'") from error
    shape = tuple(map(hint, value.shape or ()))
    is_planar = len(shape) == 4 and shape[3] not in (1, 3)
    if len(shape) != 4 or shape[1 if is_planar else 3] not in (1, 3):
        raise UsageError(f"{file}: the input {value.name!r} of shape {list(shape)} is no image")
    height, width, channels = (*shape[2:], shape[1]) if is_planar else shape[1:]
    try:
        with Image.open(file) as image:
            upright = ImageOps.exif_transpose(image).convert("RGB" if channels == 3 else "L")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UsageError(f"{file}: it cannot be read as an image: {error}") from error
    pixels = np.asarray(upright.resize((width, height)), np.float32).reshape(
        height, width, channels
    )
    black, white = pixel_range
    scaled = pixels / 255 * (white - black) + black
    return np.broadcast_to(scaled.transpose(2, 0, 1) if is_planar else scaled, shape)
