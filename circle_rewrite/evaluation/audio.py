"""Sound clips, for a model that takes a waveform."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Array, DType, Value, hint

AUDIO_SUFFIXES = (".wav", ".flac")
_USUAL_RATES = (8000, 16000, 22050, 32000, 44100, 48000)


def window_counts(files: Sequence[Path], value: Value) -> list[int]:
    """A clip is cut into windows of the input's length. A rest of half of one counts too."""
    length, counts, rates = _window_length(files[0], value), [], {}
    for file in files:
        with _opened(file) as clip:
            rates[clip.samplerate] = file
            if not clip.frames:
                raise UsageError(f"{file}: the clip is empty")
            if length in _USUAL_RATES and length != clip.frames == clip.samplerate:
                raise UsageError(
                    f"{file}: it is one second at {clip.samplerate} Hz, and the model takes "
                    f"{length} numbers: resample the clips to the model's rate"
                )
            counts.append(max(math.floor(clip.frames / length + 0.5), 1) if length else 1)
    if len(rates) > 1:
        listed = ", ".join(f"{file} has {rate} Hz" for rate, file in rates.items())
        raise UsageError(f"{listed}: resample the clips to the model's rate")
    return counts


def read_windows(file: Path, value: Value, count: int) -> Iterator[Array]:
    """Mono, and padded with silence. A plain int16 input gets PCM, any other -1 to 1."""
    length = _window_length(file, value)
    shape = [1] * (len(value.shape or ()) or 1)
    shape[_time_axis(value)] = -1
    with _opened(file) as clip:
        for _ in range(count):
            sound = clip.read(length or -1, "float32", always_2d=True, fill_value=0).mean(1)
            if value.dtype is DType.INT16 and not value.quantization:
                sound = np.rint(sound * 32768).clip(-32768, 32767).astype(np.int16)
            yield sound.reshape(shape)


def _time_axis(value: Value) -> int:
    """The long one, or else the last that is chosen at run time."""
    shape = value.shape or (0,)
    return max(range(len(shape)), key=lambda i: (hint(shape[i]) > 1, shape[i] != 1, i))


def _window_length(file: Path, value: Value) -> int:
    """0 if the model takes any length."""
    shape = value.shape or ()
    if not shape or sum(hint(size) > 1 for size in shape) > 1:
        raise UsageError(
            f"{file}: the input {value.name!r} of shape {list(shape)} is no waveform: "
            "give the features that the model takes, as arrays"
        )
    length = shape[_time_axis(value)]
    return length if isinstance(length, int) else 0


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    import soundfile

    try:
        with file.open("rb") as stream, soundfile.SoundFile(stream) as clip:
            yield clip
    except (OSError, soundfile.SoundFileError) as error:
        cause = getattr(error, "strerror", None) or getattr(error, "error_string", error)
        raise UsageError(f"{file}: it cannot be read as sound: {cause}") from error
