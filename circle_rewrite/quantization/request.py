"""The options of quantization."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from circle_rewrite.errors import UsageError
from circle_rewrite.support.spelling import known

MODES = ("int8", "int16", "weights", "float16")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Quantizing:
    quantize: str | None = None
    """int8, int16 (activations, with 8-bit weights), or only for the file: weights, float16."""
    calibrate: str | Path | None = None
    """Samples as for `verify_data`, or a folder of images."""
    pixel_range: Sequence[float] = ()
    """For images: the numbers that the model takes for black and for white."""
    min_snr: float | None = None
    """The signal-to-noise ratio, in dB, that each output has to keep."""

    def check_quantizing(self) -> None:
        if self.quantize is None:
            if self.calibrate or self.pixel_range or self.min_snr is not None:
                raise UsageError("calibrate, pixel_range and min_snr only go with quantize")
            return
        is_integer = known("mode of quantize", self.quantize, MODES).startswith("int")
        if not self.calibrate and (is_integer or self.min_snr is not None):
            raise UsageError(f"quantizing to {self.quantize} needs real samples: give --calibrate")
        if self.calibrate and not Path(self.calibrate).exists():
            raise UsageError(f"{self.calibrate}: there is no such file or folder of samples")
        if self.pixel_range and (len(self.pixel_range) != 2 or len(set(self.pixel_range)) != 2):
            raise UsageError("pixel_range has to be two numbers, such as 0,255 or -1,1")
        if not all(map(math.isfinite, (*self.pixel_range, self.min_snr or 0))):
            raise UsageError("pixel_range and min_snr have to be finite")
