"""The edits that a user can ask for."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from circle_rewrite.errors import UsageError
from circle_rewrite.support.spelling import unknown

IO_TYPES = ("int8", "uint8", "int16", "float32")
_MAX_SIZE = 2**31 - 1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Edits:
    """Names and shapes are those of the model as it is given, before any of the edits."""

    signature: str | None = None
    """The one signature to keep."""
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    add_outputs: Sequence[str] = ()
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """-1 is a size that is chosen at run time."""
    follow_size: Sequence[str] = ()
    """Operators whose constants depend on the input's size, where the graph leaves that open."""
    keep_size: Sequence[str] = ()
    """Operators whose constants stay as they are at any size."""
    batch: int | None = None
    io_type: str | None = None
    channels_last: bool = False
    camera: Sequence[int] = ()
    """The height, width and channels of raw uint8 frames. A stage of its own makes this edit."""
    rename: Mapping[str, str] = field(default_factory=dict)
    strip: bool = False

    def __post_init__(self) -> None:
        """The values may come from a configuration file, so their types are checked too."""
        for option in ("inputs", "outputs", "add_outputs", "follow_size", "keep_size"):
            names = getattr(self, option)
            _expect(_are_names(names), option, "a list of names")
        _expect(self.signature is None or isinstance(self.signature, str), "signature", "a key")
        _expect(self.batch is None or _is_size(self.batch), "batch", f"from 1 to {_MAX_SIZE}")
        shapes, rename = self.input_shapes, self.rename
        are_shapes = isinstance(shapes, Mapping) and all(map(_is_shape, shapes.values()))
        _expect(are_shapes, "input_shapes", f"names with sizes from 1 to {_MAX_SIZE}, or -1")
        are_names = isinstance(rename, Mapping) and _are_names([*rename, *rename.values()])
        _expect(are_names, "rename", "old names with new ones, none of them empty")
        is_frame = isinstance(self.camera, list | tuple) and all(map(_is_size, self.camera))
        _expect(is_frame and len(self.camera) in (0, 3), "camera", "a height, a width and channels")
        _expect(math.prod(self.camera) <= _MAX_SIZE, "camera", f"of at most {_MAX_SIZE} bytes")
        if (self.follow_size or self.keep_size) and not (self.input_shapes or self.batch):
            raise UsageError("follow_size and keep_size need an input shape or a batch")
        if self.io_type not in (None, *IO_TYPES):
            raise UsageError(unknown("io_type", str(self.io_type), IO_TYPES))

    @property
    def asks_for_edits(self) -> bool:
        return self.changes_interface or self.strip or bool(self.camera)

    @property
    def changes_interface(self) -> bool:
        on_ports = self.input_shapes, self.batch, self.io_type, self.channels_last, self.rename
        return self.signature is not None or self.cuts or any(on_ports)

    @property
    def cuts(self) -> bool:
        return bool(self.inputs or self.outputs or self.add_outputs)


def _expect(holds: bool, option: str, what: str) -> None:
    if not holds:
        raise UsageError(f"{option} has to be {what}")


def _are_names(names: Any) -> bool:
    return isinstance(names, list | tuple) and all(isinstance(name, str) and name for name in names)


def _is_size(size: Any) -> bool:
    return isinstance(size, Integral) and size is not True and 0 < int(size) <= _MAX_SIZE


def _is_shape(sizes: Any) -> bool:
    return isinstance(sizes, Collection) and all(_is_size(size) or size == -1 for size in sizes)
