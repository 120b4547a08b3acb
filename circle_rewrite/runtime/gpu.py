"""LiteRT's WebGPU accelerator, with the CPU for what it refuses. A software driver will do."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from circle_rewrite.formats import from_bytes, to_bytes
from circle_rewrite.ir import Array, Model
from circle_rewrite.ops import GraphBuilder
from circle_rewrite.runtime.base import (
    PLAIN,
    Outcome,
    RunError,
    RunOptions,
    Runtime,
    Series,
    Tensors,
    content_of,
)
from circle_rewrite.runtime.worker import captured_log, in_worker, text_of

LIBRARY = "ai_edge_litert.compiled_model"
_SHARES = r"(\d+|No) operations will run on the GPU, and (?:the remaining|all) (\d+)"
_REFUSALS = r"not supported by GPU delegate: (.*?) (?:\d+|No) operations will run"
_LONGEST_MESSAGE = 300


class Placement(NamedTuple):
    on_cpu: int
    refusals: str


class Gpu(Runtime):
    """It runs the first signature only, at its stored sizes, and in float32."""

    def run(
        self, model: str | bytes, series: Sequence[Series], options: RunOptions = PLAIN
    ) -> list[Outcome]:
        return in_worker(LIBRARY, self.timeout, _run, content_of(model), series)

    def placement(self, model: str | bytes) -> Placement:
        """How many operators it leaves to the CPU, and why. Raises RunError."""
        is_loaded, log = in_worker(LIBRARY, self.timeout, _compile_log, content_of(model))
        if not is_loaded:
            raise RunError(_errors(log))
        on_cpu = sum(int(count) for _, count in re.findall(_SHARES, log))
        return Placement(on_cpu, " ".join(re.findall(_REFUSALS, log)))

    def is_available(self) -> bool:
        g = GraphBuilder()
        try:
            return not self.placement(to_bytes(g.model(g.Tanh(g.input((1, 4, 4, 4)))))).on_cpu
        except RunError:
            return False


def _compiled(content: bytes) -> Any:
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.hardware_accelerator import HardwareAccelerator
    from ai_edge_litert.options import Options

    options = Options(HardwareAccelerator.GPU | HardwareAccelerator.CPU)
    options.gpu_options.enforce_f32 = True
    return CompiledModel.from_buffer(content, options=options)


def _compile_log(content: bytes) -> tuple[bool, str]:
    with captured_log() as log:
        try:
            _compiled(content)
        except RuntimeError:
            return False, text_of(log)
        return True, text_of(log)


def _errors(log: str) -> str:
    return log[max(log.find("ERROR"), 0) :][:_LONGEST_MESSAGE]


def _run(content: bytes, series: Sequence[Series]) -> list[Outcome]:
    model = from_bytes(content)
    if model.signatures and model.signatures[0].graph is not model.main:
        return ["its first signature is not that of the main graph"] * len(series)
    with captured_log() as log:
        try:
            compiled = _compiled(content)
            return [[_call(compiled, model, each) for each in calls] for _, calls in series]
        except (RuntimeError, ValueError, KeyError) as error:
            return [_errors(f"{text_of(log)} {error}")] * len(series)


def _call(compiled: Any, model: Model, inputs: Tensors) -> Tensors:
    graph, names = model.main, compiled.get_signature_by_index(0)
    given, results = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
    ports = list(graph.inputs), list(graph.outputs)
    if model.signatures:
        first = model.signatures[0]
        ports = (
            [first.inputs[n] for n in names["inputs"]],
            [first.outputs[n] for n in names["outputs"]],
        )
    for value, buffer in zip(ports[0], given, strict=True):
        buffer.write(np.ascontiguousarray(inputs[graph.inputs.index(value)]))
    compiled.run_by_index(0, given, results)
    buffers = dict(zip(ports[1], results, strict=True))
    return {position: _read(buffers[value]) for position, value in enumerate(graph.outputs)}


def _read(buffer: Any) -> Array:
    details = buffer.get_tensor_details()
    return buffer.read(math.prod(details["shape"]), np.dtype(details["dtype"]).type).reshape(
        details["shape"]
    )
