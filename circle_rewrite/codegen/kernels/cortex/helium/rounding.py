"""The interpreter's requantization on four lanes, without the steps that a layer cannot need."""

from typing import NamedTuple

import numpy as np

from circle_rewrite.codegen.kernels.cortex.sums import Sums
from circle_rewrite.ir import Array


class Form(NamedTuple):
    """Which instructions `rounding.s.jinja` writes."""

    rounds_once: bool
    shifts_left: bool
    is_signed: bool
    """Results below the zero point matter, so their halves have to round down."""
    doubles: bool
    """That would spoil channels without a second rounding, which are doubled and then halved."""
    fits_int16: bool
    zero_point: int
    bits: int

    @property
    def vectors(self) -> int:
        return 4 if self.doubles else 3 if self.shifts_left else 2


def rounding_of(sums: Sums, bits: int = 8) -> tuple[Form, Array]:
    """And [channels, form.vectors] words."""
    is_signed = not (sums.is_rectified or sums.rounds_once) and bool(sums.right.any())
    doubled = ((sums.right == 0) & is_signed).astype(np.int64)
    form = Form(
        sums.rounds_once,
        bool(sums.left.any()),
        is_signed,
        bool(doubled.any()),
        sums.fits_int16,
        sums.zero_point,
        bits,
    )
    columns = [sums.multipliers, -sums.right - doubled, sums.left, doubled]
    return form, np.stack(columns[: form.vectors], 1)
