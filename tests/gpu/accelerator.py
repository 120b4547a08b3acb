"""LiteRT's GPU accelerator and its builtin CPU kernels, without the product."""

import math
import multiprocessing
import os
import resource
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.environment import Environment
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.options import Options

_FLOAT_SHARE = 1e-3
_QUANTIZED_SHARE = 0.1
"""The accelerator computes quantized models in float, and so rounds differently at each step."""

_environment = cache(Environment.create)


def expected(content, seed=0):
    """Seeded inputs, and the builtin kernels' outputs. Odd seeds give mostly negative numbers."""
    builtin = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=builtin)
    interpreter.allocate_tensors()
    random, inputs = np.random.default_rng(seed), []
    for port in interpreter.get_input_details():
        numbers = random.standard_normal(port["shape"]) - seed % 2
        scale, zero = port["quantization"]
        if scale:
            limits = np.iinfo(port["dtype"])
            numbers = np.clip(np.round(numbers * 30 + zero), limits.min, limits.max)
        inputs.append(numbers.astype(port["dtype"]))
        interpreter.set_tensor(port["index"], inputs[-1])
    interpreter.invoke()
    return inputs, [interpreter.get_tensor(p["index"]) for p in interpreter.get_output_details()]


def is_right(content, inputs, outputs):
    """Whether the accelerator loads the model, and gives these outputs."""
    try:
        return _worker().submit(_is_right, content, inputs, outputs).result()
    except BrokenExecutor:
        _worker.cache_clear()
        return False


@cache
def _worker():
    """One process for all models until it crashes, since opening the device is slow."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "tests.gpu.check"])
    return ProcessPoolExecutor(1, context, _start)


def _start():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.environ.setdefault("GALLIVM_PERF", "nopt")  # Mesa then compiles sooner, and runs slower.
    os.environ.setdefault("LP_NUM_THREADS", "0")


def _is_right(content, inputs, outputs):
    options = Options(HardwareAccelerator.GPU | HardwareAccelerator.CPU)
    options.gpu_options.enforce_f32 = True
    try:
        model = CompiledModel.from_buffer(content, options=options, environment=_environment())
        given, results = model.create_input_buffers(0), model.create_output_buffers(0)
        for buffer, numbers in zip(given, inputs, strict=True):
            buffer.write(np.ascontiguousarray(numbers))
        model.run_by_index(0, given, results)
    except RuntimeError:
        return False
    return all(map(_holds, results, outputs))


def _holds(buffer, wanted):
    got = buffer.read(math.prod(wanted.shape), wanted.dtype.type).astype(float)
    if wanted.dtype.itemsize == 1 and wanted.dtype != bool:
        allowed = _QUANTIZED_SHARE * 255
    else:
        allowed = _FLOAT_SHARE * max(np.abs(wanted).max(), 1)
    return np.abs(got - wanted.ravel()).max() <= allowed
