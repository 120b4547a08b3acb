"""Holds generated C against TFLite Micro. Many models share one build, which is what takes time."""

from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pytest

from circle_rewrite.codegen import generate
from circle_rewrite.codegen.host import run_on_host
from circle_rewrite.ir import Model
from circle_rewrite.runtime import Micro, RunError

needs_micro = pytest.mark.skipif(not find_spec("tflite_micro"), reason="no tflite-micro")
STRICT = ("-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic")
SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
FLOAT_SHARE = 1e-5


class Trial(NamedTuple):
    program: object
    calls: list
    expected: list


def random_calls(model, count=3, seed=0):
    """For a model, or for the inputs of a program."""
    inputs = model.main.inputs if isinstance(model, Model) else model
    rng = np.random.default_rng(seed)

    def draw(value):
        if value.dtype.is_float:
            return rng.standard_normal(value.shape).astype(np.float32)
        if value.dtype.bits > 16 or not value.dtype.is_integer:
            return rng.integers(0, 2, value.shape).astype(value.dtype.numpy)
        limits = np.iinfo(value.dtype.numpy)
        return rng.integers(limits.min, limits.max + 1, value.shape).astype(value.dtype.numpy)

    return [[np.asarray(draw(value)) for value in inputs] for _ in range(count)]


def trial(model, name, calls=None, reference=None, **options):
    """Raises RunError if TFLite Micro does not run the model."""
    calls = calls or random_calls(model)
    expected = Micro(600).outputs(reference or model, calls)
    return Trial(generate(model, name, **options), calls, expected)


def difference(expected, actual):
    """Why these calls' outputs are not the same, or None."""
    for call, (wanted_outputs, outputs) in enumerate(zip(expected, actual, strict=True)):
        for number, (wanted, got) in enumerate(zip(wanted_outputs, outputs, strict=True)):
            wanted, got, slack = wanted.ravel(), got.ravel(), 0
            if wanted.dtype.kind == "f" and (finite := wanted[np.isfinite(wanted)]).size:
                slack = FLOAT_SHARE * (np.ptp(finite.astype(float)) or np.abs(finite).max())
            same = np.isclose(got, wanted, 0, slack, equal_nan=True) if slack else got == wanted
            if wanted.dtype != got.dtype or not (same | (got != got) & (wanted != wanted)).all():
                at = np.argmin(same)
                return f"call {call}, output {number}, element {at}: {got[at]} for {wanted[at]}"
    return None


def faults(trials, flags=("-O0",), **options):
    """By the key of each trial that fails, why."""
    jobs = [(each.program, [each.calls]) for each in trials.values()]
    try:
        results = run_on_host(jobs, [*STRICT, *flags], 600, **options)
    except RunError as error:
        if len(trials) == 1:
            return dict.fromkeys(trials, str(error))
        items, half = list(trials.items()), len(trials) // 2
        first = faults(dict(items[:half]), flags, **options)
        return first or faults(dict(items[half:]), flags, **options) or {"together": str(error)}
    found = (
        difference(t.expected, got[0]) for t, got in zip(trials.values(), results, strict=True)
    )
    return {key: fault for key, fault in zip(trials, found, strict=True) if fault}
