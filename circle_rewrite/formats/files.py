"""Opening and saving model files."""

import gc
import io
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from circle_rewrite.errors import OUT_OF_MEMORY, ModelError, UsageError
from circle_rewrite.formats.dialect import DIALECTS, Dialect
from circle_rewrite.formats.reader import read_model
from circle_rewrite.formats.writer import write_model
from circle_rewrite.ir import Model
from circle_rewrite.support.atomic import creating, staging

StrPath = str | os.PathLike[str]

# Smaller files are read whole, so that a folder of them does not hold a descriptor each.
_MAP_ABOVE_BYTES = 1 << 20


def load(path: StrPath | bytes | bytearray | memoryview) -> Model:
    """Read a model and infer its shapes. Weights stay in the file until something reads them.

    Bytes are the content of a file, and not its name.
    """
    if isinstance(path, bytes | bytearray | memoryview):
        return from_bytes(bytes(path))
    with naming(path), open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > _MAP_ABOVE_BYTES:
            return from_bytes(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        data = file.read(_MAP_ABOVE_BYTES)
        if file.read(1):
            raise ModelError("a model over 1 MB has to be a regular file, and not a pipe or device")
        return from_bytes(data)


def save(model: Model, path: StrPath) -> None:
    """Write a model. If that fails, whatever was at `path` is still there."""
    refuse_c_name(path)
    with naming(path), staging(Path(path)) as staged:
        write_new(model, staged)


def refuse_c_name(path: StrPath) -> None:
    """Whoever gives one wants C, and may have a source of that name."""
    if Path(path).suffix.lower() in (".c", ".cc", ".cpp", ".h"):
        raise UsageError(
            f"{path}: this would write a model under the name of a C file. "
            "For code use compile, and for the model as an array optimize with --c-array"
        )


def write_new(model: Model, path: Path) -> None:
    with creating(path) as file, collector_paused():
        write_model(model, DIALECTS[model.format], file)


def from_bytes(data: bytes | mmap.mmap) -> Model:
    with collector_paused():
        return read_model(data, _dialect_of(data))


def to_bytes(model: Model) -> bytes:
    file = io.BytesIO()
    write_model(model, DIALECTS[model.format], file)
    return file.getvalue()


def format_named_by(path: StrPath) -> str | None:
    """The format that a file's extension asks for, in any letter case."""
    extension = Path(path).name.lower().rpartition(".")
    return extension[2] if extension[1] and extension[2] in DIALECTS else None


@contextmanager
def naming(path: StrPath) -> Iterator[None]:
    """Put the file's name before whatever goes wrong with it."""
    try:
        yield
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror or error}") from error
    except MemoryError as error:
        raise ModelError(f"{path}: {OUT_OF_MEMORY}") from error
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error


@contextmanager
def collector_paused() -> Iterator[None]:
    """Python's cycle collector would rescan a growing graph again and again, and free nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _dialect_of(data: bytes | mmap.mmap) -> Dialect:
    if not len(data):
        raise ModelError("the file is empty")
    if data[:64].startswith(b"version https://git-lfs"):
        raise ModelError("the file is a Git LFS pointer, not the model; run `git lfs pull`")
    if len(data) < 8:
        raise ModelError(f"the file is truncated or not a model: it has only {len(data)} bytes")
    for dialect in DIALECTS.values():
        if data[4:8] == dialect.identifier:
            return dialect
    expected = " or ".join(dialect.identifier.decode() for dialect in DIALECTS.values())
    raise ModelError(f"the file is not a model: it lacks the identifier {expected}")
