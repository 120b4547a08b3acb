"""The options that passes read, as `session.options`."""

from dataclasses import dataclass
from typing import ClassVar

from circle_rewrite.support.limits import DEFAULT_TIMEOUT


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PassOptions:
    """The options of `optimize` extend these, so a pass is handed all that the user gave."""

    keeps_quantized_bits: ClassVar[bool] = False
    """Floats that are quantized later keep the bits that TFLite Micro gives them."""

    exact: bool = False
    """Only make rewrites that keep every bit on LiteRT's builtin kernels."""
    fixed_shapes: bool = False
    """The app never resizes an input that the file declares static. Every target implies it."""
    timeout: float = DEFAULT_TIMEOUT
    """The seconds that one run of an interpreter may take."""
