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
from tests.support import optimized

pytest.importorskip("tflite_micro.python.tflite_micro.runtime")


def _forked(run, jobs):
    """The outputs of each (model, inputs), or why there are none. A crash costs only its job."""
    outcomes = []
    while len(outcomes) < len(jobs):
        read_end, write_end = os.pipe()
        if not (child := os.fork()):
            try:
                faulthandler.disable()
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
                with open(write_end, "wb", buffering=0) as answers:
                    for model, feeds in jobs[len(outcomes) :]:
                        signal.alarm(60)
                        (outcome,) = run(to_bytes(model), [(None, [dict(enumerate(feeds))])])
                        pickle.dump(outcome, answers)
            finally:
                os._exit(0)
        os.close(write_end)
        with open(read_end, "rb") as answers:
            while answers.peek(1):
                outcome = pickle.load(answers)
                outcomes.append(outcome if isinstance(outcome, str) else list(outcome[0].values()))
        os.waitpid(child, 0)
        outcomes += ["aborted"] * (len(outcomes) < len(jobs))
    return outcomes


def on_micro(jobs):
    return _forked(micro_worker.run, jobs)


def on_litert(jobs):
    return _forked(lambda content, series: worker.run(content, series, False, [], False), jobs)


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
