"""Writing a file so that a failure leaves what was there."""

import os
import platform
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from circle_rewrite.errors import UsageError

_PARTIAL_SUFFIX = ".partial"
_ABANDONED_AFTER_SECONDS = 24 * 3600
_staged: set[Path] = set()


@contextmanager
def staging(path: Path) -> Iterator[Path]:
    """A name beside `path`. If a file is there when the block ends well, it becomes `path`."""
    path = Path(os.path.realpath(path))  # A link keeps pointing at the file that it names.
    if path.exists() and not path.is_file():
        raise OSError("it exists and is not a regular file")
    with suppress(FileExistsError):  # If that is a file, writing below it says so more clearly.
        path.parent.mkdir(parents=True)
    writer = f"{_host()}.{os.getpid()}"
    staged = path.with_name(f"{_stem(path)}.{writer}.{os.urandom(4).hex()}{_PARTIAL_SUFFIX}")
    _staged.add(staged)
    try:
        yield staged
        if staged.exists():
            if path.exists():
                _sync(staged)
                staged.chmod(path.stat().st_mode)
            staged.replace(path)
    finally:
        _staged.remove(staged)
        if staged.exists():
            staged.unlink()


def discard_staged() -> None:
    """For a process that is about to end without unwinding."""
    for staged in list(_staged):
        staged.unlink(missing_ok=True)


def creating(path: Path) -> BinaryIO:
    return path.open("x+b")


def _sync(path: Path) -> None:
    """A crash, or a full disk that only shows now, must not cost the file that gets replaced."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    with staging(path) as staged, creating(staged) as file:
        file.write(text.encode("utf-8", "backslashreplace"))


def refuse_to_replace(models: Iterable[str | Path], path: Path) -> None:
    """For what is written besides models, such as a report."""
    place = os.path.realpath(path)
    for model in models:
        if os.path.realpath(model) == place:
            raise UsageError(f"{path}: writing it would overwrite the model {model}")


def remove_partials(path: Path) -> None:
    """Delete what a killed run left while it was writing `path`. Another run may be at work."""
    for partial in path.parent.glob(f"{_stem(path)}.*.*.*{_PARTIAL_SUFFIX}"):
        with suppress(OSError, ValueError):
            is_old = time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_SECONDS
            if is_old or _has_ended(*partial.name.split(".")[2:-2]):
                partial.unlink()


def _has_ended(host: str, process: str, *_: str) -> bool:
    try:
        if host == _host() and os.name == "posix":  # Elsewhere, signal 0 is no mere question.
            os.kill(int(process), 0)
            # In a container without an init process, nothing reaps a killed worker.
            status = Path(f"/proc/{process}/status")
            return status.exists() and "\nState:\tZ" in status.read_text()
    except ProcessLookupError:
        return True
    return False


def _host() -> str:
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"


def _stem(path: Path) -> str:
    # The name itself may already be as long as names can be.
    return f".{zlib.crc32(os.fsencode(path.name)):08x}"
