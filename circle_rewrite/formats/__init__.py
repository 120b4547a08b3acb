"""Reading and writing model files. No other package knows about FlatBuffers."""

from circle_rewrite.formats.dialect import FORMATS
from circle_rewrite.formats.files import StrPath, from_bytes, load, save, to_bytes
from circle_rewrite.formats.metadata import stale_entries
from circle_rewrite.formats.profile import add_profile_data

__all__ = [
    "FORMATS",
    "StrPath",
    "add_profile_data",
    "from_bytes",
    "load",
    "save",
    "stale_entries",
    "to_bytes",
]
