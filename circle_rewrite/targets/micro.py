"""TFLite Micro's own measurement of a model's arena."""

from circle_rewrite.formats import StrPath
from circle_rewrite.runtime import Micro, RunError
from circle_rewrite.support.limits import DEFAULT_TIMEOUT


def measured_arena(path: StrPath, timeout: float = DEFAULT_TIMEOUT) -> int | None:
    """The runtime's own figure for a file's arena, in bytes. None if it does not load the file."""
    try:
        return Micro(timeout).arena(str(path))
    except RunError:
        return None
