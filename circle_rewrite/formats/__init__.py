"""Reading and writing model files. No other package knows about FlatBuffers."""

from circle_rewrite.formats.files import StrPath, from_bytes, load, save, to_bytes
from circle_rewrite.formats.metadata import stale_entries

__all__ = ["StrPath", "from_bytes", "load", "save", "stale_entries", "to_bytes"]
