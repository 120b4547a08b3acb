"""TFLite Micro for tests."""

import numpy as np
import pytest

from circle_rewrite.evaluation.entries import Entry
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import model_text
from circle_rewrite.runtime import LiteRT, Micro, RunError
from circle_rewrite.verification.inputs import SIGNED_STYLES, draw
from tests.support import optimized

pytest.importorskip("tflite_micro.python.tflite_micro.runtime")


def _outcome(runtime, model, feeds):
    try:
        return runtime.outputs(model, [feeds])[0]
    except RunError as error:
        return str(error)


def on_micro(jobs):
    """The outputs of each (model, inputs), or why there are none."""
    return [_outcome(Micro(60), *job) for job in jobs]


def on_litert(jobs):
    return [_outcome(LiteRT(60), *job) for job in jobs]


def disagreement(model, expected, actual, share=1e-4, steps=1):
    """Why these are not the expected outputs, or None. 8-bit results may be `steps` apart."""
    if isinstance(actual, str):
        return actual
    for value, wanted, got in zip(model.main.outputs, expected, actual, strict=True):
        if (wanted.shape, wanted.dtype) != (got.shape, got.dtype):
            return f"{got.dtype}{got.shape} instead of {wanted.dtype}{wanted.shape}"
        wanted, got, slack = wanted.astype(float), got.astype(float), 0
        if value.dtype.is_float:
            slack = share * (1 + np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        elif value.quantization:
            slack = steps * (1 if value.dtype.bits == 8 else 16)
        if not np.allclose(got, wanted, 0, slack, equal_nan=True):
            return f"differs by {np.abs(got - wanted).max():g}"
    return None


def check_lowered(model, feeds, *, twin=None, target="tflm", **slack):
    """Optimized for the target, the model gives on TFLite Micro what it gave on LiteRT."""
    lowered, result = optimized(model, target=target)
    assert not result.failures
    (expected,) = on_litert([(twin or model, feeds)])
    assert not isinstance(expected, str), expected
    assert not disagreement(model, expected, on_micro([(lowered, feeds)])[0], **slack)
    assert to_bytes(optimized(lowered, target=target)[0]) == to_bytes(lowered)
    return lowered, result


def random_inputs(model, seed=0):
    entry = Entry(None, dict(enumerate(model.main.inputs)), {})
    return list(draw(entry, SIGNED_STYLES[0], seed=seed).calls[0].values())


def assert_same_bits(original, candidate, feeds=None):
    feeds = feeds or random_inputs(original)
    wanted, got = (Micro(60).outputs(each, [feeds])[0] for each in (original, candidate))
    assert any(np.ptp(each) for each in wanted), "the outputs are constant"
    for expected, actual in zip(wanted, got, strict=True):
        np.testing.assert_array_equal(actual, expected, model_text(candidate), strict=True)
