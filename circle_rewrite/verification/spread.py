"""How far LiteRT's own kernels are apart on a quantized model.

Each set of kernels rounds in its own way, and a deep model can turn one step into a large
difference in a few elements. No change of numerics can be held closer than that.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from circle_rewrite.runtime import InterpreterDied, completed
from circle_rewrite.verification.comparison import Runs, difference, gaps
from circle_rewrite.verification.reference import Reference
from circle_rewrite.verification.subject import Subject

MEAN_MARGIN = 2
PEAK_MARGIN = 4
"""The largest of many differences varies more from run to run than their mean does."""


@dataclass
class KernelSpread:
    original: Subject
    reference: Reference

    def tolerance_reason(self, key: Any, actual: Runs) -> str | None:
        """A remark if this output is about as close to the reference as the original itself is."""
        expected = self.reference.outputs
        if (other := self._on_other_kernels) is None:
            return None
        peak, own_peak = (difference(key, expected, runs).error for runs in (actual, other))
        if not peak <= PEAK_MARGIN * own_peak < np.inf:
            return None
        mean, own_mean = (float(gaps(key, expected, runs).mean()) for runs in (actual, other))
        if not 0 < mean <= MEAN_MARGIN * own_mean:
            return None
        return (
            f"at output {self.reference.entry.outputs[key].name!r}, LiteRT's own kernels differ by "
            f"up to {own_peak:.2g} of the range on the original, and the result's mean error is "
            f"{mean / own_mean:.2g} times theirs"
        )

    @cached_property
    def _on_other_kernels(self) -> Runs | None:
        nodes = self.original.model.nodes()
        if not any(value.quantization for node in nodes for value in node.operands):
            return None
        try:
            return completed(self.original.run(self.reference.series, not self.reference.delegate))
        except InterpreterDied:
            return None
