"""A real old tflite-runtime, in the Python that `OLD_TFLITE_PYTHON` names."""

import os
import pickle
import subprocess

import numpy as np
import pytest

from circle_rewrite.runtime import LiteRT, Runtime
from circle_rewrite.runtime.base import PLAIN, content_of
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verifier import Verifier

RELEASE = "2.7"
PYTHON = os.environ.get("OLD_TFLITE_PYTHON")
needs_old_runtime = pytest.mark.skipif(not PYTHON, reason="OLD_TFLITE_PYTHON is not set")

# Arrays travel as bytes, since its NumPy is old too.
_PROGRAM = """
import pickle, sys, numpy as np
from tflite_runtime.interpreter import Interpreter, OpResolverType

def call(interpreter, signature, inputs):
    if signature is None:
        ports = interpreter.get_input_details()
        for position, array in inputs.items():
            if tuple(ports[position]["shape"]) != array.shape:
                interpreter.resize_tensor_input(ports[position]["index"], array.shape)
        interpreter.allocate_tensors()
        for position, array in inputs.items():
            interpreter.set_tensor(ports[position]["index"], array)
        interpreter.invoke()
        ports = interpreter.get_output_details()
        return {n: interpreter.get_tensor(port["index"]) for n, port in enumerate(ports)}
    if isinstance(signature, str):
        return interpreter.get_signature_runner(signature)(**inputs)
    return {
        (key, name): array
        for key in signature
        for name, array in call(
            interpreter, key, {name: a for (owner, name), a in inputs.items() if owner == key}
        ).items()
    }

def outcome(signature, calls):
    try:
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
        given = ({k: np.ndarray(*a) for k, a in inputs.items()} for inputs in calls)
        found = (call(interpreter, signature, inputs) for inputs in given)
        return [{k: (a.shape, a.dtype.str, a.tobytes()) for k, a in each.items()} for each in found]
    except (RuntimeError, ValueError) as error:
        return " ".join(str(error).split())

model, series = pickle.load(sys.stdin.buffer)
pickle.dump([outcome(*each) for each in series], sys.stdout.buffer)
"""


def _packed(call):
    return {key: (array.shape, array.dtype.str, array.tobytes()) for key, array in call.items()}


class OldRuntime(Runtime):
    def run(self, model, series, how=PLAIN):
        job = content_of(model), [(key, list(map(_packed, calls))) for key, calls in series]
        done = subprocess.run(
            [PYTHON, "-c", _PROGRAM], input=pickle.dumps(job, 4), capture_output=True
        )
        if done.returncode:
            return [f"it crashed: {done.stderr[-300:]}"] * len(series)
        return [
            each
            if isinstance(each, str)
            else [{k: np.ndarray(*a) for k, a in call.items()} for call in each]
            for each in pickle.loads(done.stdout)
        ]


def compare_on_old_runtime(original, candidate, tolerance):
    """The original runs on today's LiteRT."""
    subjects = Subject.of(original, LiteRT()), Subject.of(candidate, OldRuntime())
    return Verifier(*subjects, tolerance).verify()
