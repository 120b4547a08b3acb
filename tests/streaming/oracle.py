"""What a streamed model has to give: the original's results on windows that NumPy cuts."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import hint

REFERENCE = OpResolverType.BUILTIN_REF
BUILTIN = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


def on_litert(model, kernels=REFERENCE):
    """A function from the inputs of one call to its outputs."""
    interpreter = Interpreter(model_content=to_bytes(model), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def call(arrays):
        for port, array in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(port["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(port["index"]) for port in outputs]

    return call


def shape_of(value):
    return [hint(size) for size in value.shape]


def hops_and_windows(original, streamed, count, seed=0):
    """The inputs of each call, for both. An input that kept its shape is replaced whole."""
    random, hops, windows = np.random.default_rng(seed), [], []
    latest = [
        np.full(shape_of(v), v.quantization.zero_point if v.quantization else 0, v.dtype.numpy)
        for v in original.main.inputs
    ]
    for _ in range(count):
        hops.append([])
        for i, window in enumerate(latest):
            shape = shape_of(streamed.main.inputs[i])
            axis = int(np.argmax(np.not_equal(shape, window.shape)))
            if window.dtype.kind == "f":
                frames = random.standard_normal(shape).astype(window.dtype)
            else:
                limits = np.iinfo(window.dtype)
                frames = random.integers(limits.min, limits.max, shape, window.dtype, endpoint=True)
            hops[-1].append(frames)
            latest[i] = np.delete(np.concatenate([window, frames], axis), range(shape[axis]), axis)
        windows.append(list(latest))
    return hops, windows


def fed_back(model, ports, runner=on_litert):
    """As `runner`, for a model whose inputs after the first `ports` are its state."""
    state = [np.zeros(shape_of(value), value.dtype.numpy) for value in model.main.inputs[ports:]]

    def call(arrays):
        outputs = runner(model)([*arrays, *state])  # A fresh interpreter remembers nothing.
        own = len(outputs) - len(state)
        state[:] = outputs[own:]
        return outputs[:own]

    return call


def assert_same_calls(expected, actual, tolerance=0):
    assert len(expected) == len(actual)
    for hop, outputs in enumerate(zip(expected, actual, strict=True)):
        for wanted, got in zip(*outputs, strict=True):
            assert wanted.shape == got.shape and wanted.dtype == got.dtype
            allowed = tolerance * max(np.abs(wanted).max(), 1) if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(got, wanted, 0, allowed, err_msg=f"at hop {hop}")


def assert_streams(original, streamed, count=60, kernels=REFERENCE, tolerance=0):
    """Returns the expected outputs."""
    hops, windows = hops_and_windows(original, streamed, count)
    ports = len(original.main.inputs)
    call = on_litert(streamed, kernels)
    if len(streamed.main.inputs) > ports:
        call = fed_back(streamed, ports, lambda model: on_litert(model, kernels))
    expected = list(map(on_litert(original, kernels), windows))
    assert_same_calls(expected, list(map(call, hops)), tolerance)
    return expected
