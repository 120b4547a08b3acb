"""TFLite Micro for tests: in a fork, because the runtime aborts on what it does not take."""

import faulthandler
import os
import pickle
import signal

import numpy as np
import pytest

from circle_rewrite.formats import to_bytes
from circle_rewrite.targets import micro_worker
from circle_rewrite.verification import worker

pytest.importorskip("tflite_micro.python.tflite_micro.runtime")


def _forked(job):
    read_end, write_end = os.pipe()
    if not (child := os.fork()):
        try:
            faulthandler.disable()
            signal.alarm(20)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            with open(write_end, "wb") as answer:
                pickle.dump(job(), answer)
        finally:
            os._exit(0)
    os.close(write_end)
    with open(read_end, "rb") as answer:
        received = answer.read()
    os.waitpid(child, 0)
    outcome = pickle.loads(received)[0] if received else "aborted"
    return outcome if isinstance(outcome, str) else list(outcome[-1].values())


def _series(feeds):
    return [(None, [dict(enumerate(feeds))])]


def on_micro(model, feeds):
    """The outputs, or why there are none."""
    content = to_bytes(model)
    return _forked(lambda: micro_worker.run(content, _series(feeds)))


def on_litert(model, feeds):
    content = to_bytes(model)
    return _forked(lambda: worker.run(content, _series(feeds), False, []))


def disagreement(model, expected, actual, steps=1):
    """Why these are not the expected outputs, or None. 8-bit results may be `steps` apart."""
    if isinstance(actual, str):
        return actual
    for value, wanted, got in zip(model.main.outputs, expected, actual, strict=True):
        if (wanted.shape, wanted.dtype) != (got.shape, got.dtype):
            return f"{got.dtype}{got.shape} instead of {wanted.dtype}{wanted.shape}"
        slack = (
            1e-4 * (1 + np.abs(wanted[np.isfinite(wanted)]).max(initial=0)) * value.dtype.is_float
        )
        if value.quantization:
            slack = steps * (1 if value.dtype.bits == 8 else 16)
        if not np.allclose(got.astype(float), wanted.astype(float), 0, slack, equal_nan=True):
            return f"differs by {np.abs(got.astype(float) - wanted).max():g}"
    return None
