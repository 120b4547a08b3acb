"""Changes to a model's interface. They come before the passes, which fold what they expose."""

from circle_rewrite.edits.apply import apply_edits, finish_edits
from circle_rewrite.edits.ports import Applied
from circle_rewrite.edits.request import IO_TYPES, Edits

__all__ = ["IO_TYPES", "Applied", "Edits", "apply_edits", "finish_edits"]
