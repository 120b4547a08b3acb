"""The options of quantization and of accuracy. Every run imports this, so it stays light."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.names import split_key
from circle_rewrite.evaluation.scaling import PixelScaling
from circle_rewrite.support.spelling import known

MODES = ("int8", "int16", "weights", "float16")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Quantizing:
    quantize: str | None = None
    """int8, int16 (activations, with 8-bit weights), or only for the file: weights, float16."""
    calibrate: str | Path | None = None
    """Samples to fit the ranges to. Without them, a part of `data` serves."""
    data: str | Path | None = None
    """Labelled samples, on which accuracy is measured before and after."""
    pixel_range: Sequence[float] = ()
    """For pixels: the numbers that the model takes for black and for white."""
    mean: Sequence[float] = ()
    """For pixels: what is subtracted from them, as one number or one for each channel."""
    std: Sequence[float] = ()
    """For pixels: what they are then divided by."""
    metric: Callable[[Any, Any], float] | None = None
    """`metric(outputs, labels)` in the place of accuracy, as for `evaluate`."""
    min_snr: float | None = None
    """The signal-to-noise ratio, in dB, that each output has to keep."""
    max_accuracy_loss: float | None = None
    """The points of accuracy on `data` that may be lost. A point is 0.01 of a `metric`."""
    keep_float: Sequence[str] = ()
    """Operators that are not quantized, by the name of their result or their kind. Globs work."""

    @property
    def scaling(self) -> PixelScaling:
        return PixelScaling(self.pixel_range, self.mean, self.std)

    @property
    def trades_accuracy(self) -> bool:
        return self.min_snr is not None or self.max_accuracy_loss is not None

    def check_quantizing(self, has_flash_budget: bool = False) -> None:
        self.scaling.check()
        for source in filter(None, (self.calibrate, self.data)):
            if not (path := split_key(source)[0]).exists():
                raise UsageError(f"{path}: there is no such file or folder of samples")
        if not math.isfinite(self.min_snr or 0):
            raise UsageError("min_snr has to be finite")
        if not 0 <= (self.max_accuracy_loss or 0) < math.inf:
            raise UsageError("max_accuracy_loss has to be a number of points from 0 up")
        if not self.data and (self.metric or self.max_accuracy_loss is not None):
            raise UsageError("max_accuracy_loss and metric need labelled samples: give --data")
        if self.quantize is None and has_flash_budget and self.trades_accuracy:
            if not (self.calibrate or self.data):
                raise UsageError("min_snr needs real samples: give --calibrate or --data")
            if not self.keep_float:
                return
        if self.quantize is None:
            if self.calibrate or self.keep_float or self.min_snr is not None:
                raise UsageError("calibrate, keep_float and min_snr only go with quantize")
            return
        is_integer = known("mode of quantize", self.quantize, MODES).startswith("int")
        if not (self.calibrate or self.data) and (is_integer or self.min_snr is not None):
            raise UsageError(
                f"quantizing to {self.quantize} needs real samples: give --calibrate or --data"
            )
