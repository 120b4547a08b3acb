import numpy as np
import pytest

from circle_rewrite import DType
from circle_rewrite.evaluation.noise import compare, lowest_snr
from circle_rewrite.ir import hint
from circle_rewrite.runtime import LiteRT
from tests.support.checks import optimized
from tests.support.graphs import signed


def samples_for(model, count, seed=0):
    inputs = enumerate(model.main.inputs)
    return [signed(count, *map(hint, v.shape), seed=seed + 100 * n) for n, v in inputs]


def snr(original, model, runtime=None, shaped=lambda x: x):
    """On other samples than those of the calibration."""
    calls = list(zip(*map(shaped, samples_for(original, 8, seed=1)), strict=True))
    got = (runtime or LiteRT()).outputs(model, calls)
    return lowest_snr(compare(original.main.outputs, LiteRT().outputs(original, calls), got))


def floats_in(model):
    """A RESHAPE computes nothing, and layout passes put it on either side of a conversion."""
    nodes = [n for n in model.nodes() if n.kind not in ("QUANTIZE", "DEQUANTIZE", "RESHAPE")]
    return [n.kind for n in nodes if any(v.dtype is DType.FLOAT32 for v in n.outputs)]


@pytest.fixture
def quantize(tmp_path):
    """`shaped` makes the samples out of signed random numbers."""

    def run(model, mode="int8", shaped=lambda x: x, count=24, **options):
        np.savez(tmp_path / "samples.npz", *map(shaped, samples_for(model, count)))
        return optimized(model, quantize=mode, calibrate=tmp_path / "samples.npz", **options)

    return run
