"""Builds the operators from a camera's frame to the model's former input."""

from collections.abc import Sequence

import numpy as np

from circle_rewrite.edits.camera.folding import fold_for
from circle_rewrite.edits.camera.image import Image, image_input, scaling_for
from circle_rewrite.edits.io_type import inside_input
from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.scaling import WHITE, PixelScaling
from circle_rewrite.formats.task_metadata import describe_pixels
from circle_rewrite.ir import Array, DType, Model, Quantization, Value, marked
from circle_rewrite.passes.layout.nchw import TO_NCHW
from circle_rewrite.passes.shared.values import in_shape, one_scale
from circle_rewrite.rewrite.editor import Editor, edit

_LUMA = np.array([[0.299, 0.587, 0.114]])
"""Grey by ITU-R BT.601."""
_WHOLE_LUMA = np.array([[55, 108, 21]])
"""As shares of their sum, these are within 0.0002 of it."""
_PIXELS = Quantization.of(1)
_HALF = 128
_FEWEST_LEVELS, _MOST_CLIPPED = 32, 16


def take_camera(model: Model, camera: Sequence[int], given: PixelScaling) -> list[str]:
    """Edit a model in place, so that its image is raw uint8 pixels. Returns notes."""
    image = image_input(model, camera)
    port, position = image.port, model.main.inputs.index(image.port)
    black, white = (
        np.broadcast_to(end, image.frame.channels)
        for end in scaling_for(model, image, given).ends()
    )
    core = inside_input(port) if len(port.users) == 1 else port
    with edit(model) as b:
        front = _Front(b, image, tuple(camera), (white - black) / WHITE, black)
        warnings = front.range_warnings(core)
        steps = front.for_integers(core) if core.quantization else front.for_floats()
    new = model.main.inputs[position]
    describe_pixels(model, position, new)
    first = f"input {new.name!r} is now raw uint8 pixels of shape {marked(new.shape or ())}"
    return [f"{first}: {', '.join(steps)}" if steps else first, *warnings]


class _Front:
    """A pixel p of channel c stands for `gains[c] * p + blacks[c]`."""

    def __init__(
        self, b: Editor, image: Image, camera: tuple[int, ...], gains: Array, blacks: Array
    ) -> None:
        self._b, self._image, self._camera = b, image, camera
        self._gains, self._blacks = gains, blacks
        self._mixes = camera[2] != image.frame.channels
        self._steps: list[str] = []

    def for_floats(self) -> list[str]:
        """The passes fold the scale into the first layer, and the shift if it does not pad."""
        b = self._b
        x = self._resized(b.Dequantize(self._frames(_PIXELS)))
        if self._mixes:
            weights = self._gains[:, None] * self._mix(_LUMA, 1)
            x = b.Conv2D(x, weights[:, None, None], self._blacks)
        else:
            x = b.Mul(x, _compact(self._gains)) if (self._gains != 1).any() else x
            x = b.Add(x, _compact(self._blacks)) if self._blacks.any() else x
        b.replace(self._image.port, self._arranged(x))
        return self._steps

    def for_integers(self, core: Value) -> list[str]:
        b, scales, (lowest, highest) = self._b, one_scale(core), core.dtype.limits
        stored = self._stored(core)
        # The uint8 models of TensorFlow 1 are a step off at white, and apps copy pixels into them.
        slack = (1 if core.dtype is DType.UINT8 else 0.5) + 1e-3
        is_copy = np.abs(stored - lowest - np.arange(WHITE + 1)[:, None]).max() <= slack
        is_clipped = stored.min() < lowest - 1 or stored.max() > highest + 1
        if core.dtype.bits == 8 and is_copy and not self._mixes:
            x = self._frames(Quantization.of(scales.scale, scales.zero_point - lowest))
            x = x if core.dtype is DType.UINT8 else self._signed(x)
            b.replace(core, self._arranged(self._resized(x)))
        elif not (self._mixes or is_clipped) and (
            fold := fold_for(core, self._channels(), self._gains, self._blacks)
        ):
            fold.apply(b, self._arranged(self._resized(self._signed(self._frames(fold.pixels)))))
            self._steps.append("normalized within the first layer")
        else:
            x = self._resized(self._signed(self._frames(_PIXELS)))
            b.replace(core, self._arranged(self._normalized(x, core)))
        return self._steps

    def range_warnings(self, core: Value) -> list[str]:
        """An integer input's own range shows where the user's cannot be meant."""
        if not core.quantization:
            return []
        stored, (lowest, highest) = np.rint(self._stored(core)), core.dtype.limits
        levels = min(len(np.unique(each)) for each in stored.clip(lowest, highest).T)
        clipped = int(((stored < lowest) | (stored > highest)).sum(0).max())
        low, high = one_scale(core).dequantize(np.array([lowest, highest]))
        ends = np.concatenate([self._blacks, self._blacks + WHITE * self._gains])
        ranges = (
            f"pixels become {ends.min():.3g} to {ends.max():.3g}, and the input "
            f"{self._image.port.name!r} holds {low:.3g} to {high:.3g}"
        )
        if levels < _FEWEST_LEVELS:
            raise UsageError(
                f"{ranges}, which leaves {levels} of 256 levels: "
                "check --pixel-range, --mean and --std"
            )
        warning = f"warning: {ranges}: {clipped} of 256 levels clip"
        return [warning] if clipped > _MOST_CLIPPED else []

    def _stored(self, core: Value) -> Array:
        """For each level and channel, the input's integer before it is rounded and clipped."""
        scales, reals = one_scale(core), np.outer(np.arange(WHITE + 1), self._gains) + self._blacks
        return reals / scales.scale + scales.zero_point

    def _frames(self, quantization: Quantization) -> Value:
        shape = self._image.batch, *self._camera
        return self._b.replace_input(self._image.port, shape, DType.UINT8, quantization)

    def _signed(self, x: Value) -> Value:
        scales = one_scale(x)
        signed = Quantization.of(scales.scale, scales.zero_point - _HALF)
        return self._b.stored_as(x, DType.INT8, signed)

    def _resized(self, x: Value) -> Value:
        size = self._image.frame[:2]
        if size == self._camera[:2]:
            return x
        self._steps.append(f"resized to {size[0]}x{size[1]}")
        return self._b.ResizeBilinear(x, size, half_pixel_centers=True, quantization=x.quantization)

    def _mix(self, luma: Array, whole: int) -> Array:
        """How much of each of the camera's channels goes into each of the model's."""
        is_grey = self._image.frame.channels == 1
        self._steps.append("made grey" if is_grey else "repeated for three channels")
        return luma if is_grey else np.full((3, 1), whole)

    def _normalized(self, x: Value, core: Value) -> Value:
        """One layer of 1x1, in which whole weights leave all the rounding to the result."""
        b, scales, count = self._b, one_scale(core), len(self._gains)
        if core.dtype is DType.INT16:
            x = b.Quantize(x, dtype=DType.INT16, quantization=Quantization.of(1 / _HALF))
        elif core.dtype is DType.UINT8:
            scales = Quantization.of(scales.scale, scales.zero_point - _HALF)
        shares = self._mix(_WHOLE_LUMA, 127) if self._mixes else np.full((count, 1), 127)
        whole = np.sign(self._gains)[:, None] * shares
        steps = np.abs(self._gains) / shares.sum(1)
        if self._mixes:
            weights = b.constant(whole[:, None, None], DType.INT8, Quantization.of(steps))
            y = b.Conv2D(x, weights, self._blacks, quantization=scales)
        else:
            weights = b.constant(whole.T[None, None], DType.INT8, Quantization.of(steps, axis=3))
            y = b.DepthwiseConv2D(x, weights, self._blacks, quantization=scales)
        self._steps.append("normalized by a 1x1 convolution")
        return y if y.dtype is core.dtype else b.stored_as(y, core.dtype, core.quantization)

    def _arranged(self, x: Value) -> Value:
        shape = self._image.port.shape or ()
        x = self._b.Transpose(x, TO_NCHW) if self._image.frame.is_planar else x
        return in_shape(self._b, x, shape)

    def _channels(self) -> Array:
        """Which channel each element of the former input belongs to."""
        frame, sizes = self._image.frame, np.abs(marked(self._image.port.shape or ()))
        channels = np.broadcast_to(np.arange(frame.channels), frame[:3])
        return np.resize(channels.transpose(2, 0, 1) if frame.is_planar else channels, sizes)


def _compact(numbers: Array) -> Array:
    return numbers if np.ptp(numbers) else numbers[0]
