"""Bounds on what is accepted, far above any real model. `docs/limits.md` lists them."""

import math
from collections.abc import Sequence

from circle_rewrite.errors import UsageError

MAX_RANK = 32
MAX_SUBGRAPHS = 100_000
MAX_SUBGRAPH_NESTING = 64
MAX_OPERATORS = 5_000_000
MAX_TENSORS = 10_000_000
MAX_FOLDED_BYTES = 1 << 30
MAX_ARCHIVE_BYTES = 1 << 30
MAX_REPEATED_BYTES = 1 << 26
"""How far a file's shared parts may unfold beyond four times its size."""
MAX_EMPTY_EXTENT = 1 << 20
"""The product of the other sizes of a constant that has a size of 0."""
DEFAULT_TIMEOUT = 300.0
"""Seconds for one run of an interpreter."""
_MAX_SETTING = 1e6


def check_verification(timeout: float, tolerance: float | None) -> None:
    if not 0 < timeout < _MAX_SETTING:
        raise UsageError(f"a timeout of {timeout:g} s is out of range")
    if not 0 <= (tolerance or 0) < _MAX_SETTING:
        raise UsageError(f"a tolerance of {tolerance:g} is out of range")


def is_absurdly_empty(shape: Sequence[int]) -> bool:
    return 0 in shape and math.prod(filter(None, shape)) > MAX_EMPTY_EXTENT
