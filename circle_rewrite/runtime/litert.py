"""LiteRT's interpreter."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

from circle_rewrite.ir import Array
from circle_rewrite.runtime.base import (
    PLAIN,
    Outcome,
    RunError,
    RunOptions,
    Runtime,
    Series,
    Tensors,
)
from circle_rewrite.runtime.worker import in_worker

Total = TypeVar("Total")

LIBRARY = "ai_edge_litert.interpreter"
_LONGEST_MESSAGE = 300
_FEWEST_TIMED_CALLS = 3
_BUILTIN, _XNNPACK = "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "AUTO"


class Timing(NamedTuple):
    """Of one call with XNNPACK on one thread, in seconds."""

    fastest: float
    median: float
    left_out: list[int]
    """The operators of the main graph that run on the builtin kernels."""


@dataclass(frozen=True)
class LiteRT(Runtime):
    reference_kernels: bool = False
    """Use the plain kernels that TFLite Micro shares, and not the optimized ones."""

    def run(
        self, model: str | bytes, series: Sequence[Series], options: RunOptions = PLAIN
    ) -> list[Outcome]:
        return in_worker(LIBRARY, self.timeout, self.run_here, model, series, *options)

    def time(self, model: str | bytes, inputs: Tensors, seconds: float = 0.5) -> Timing:
        """Call the main graph for about that long. Raises RunError."""
        timing = in_worker(LIBRARY, self.timeout, _timing, model, inputs, seconds)
        if isinstance(timing, str):
            raise RunError(timing)
        return timing

    def fold(self, model: bytes, runs: Sequence[Sequence[Tensors]], total: Total) -> Total:
        """Give `total.add` the outputs of each call in the worker, so that they need not travel.

        Each run of calls gets a fresh interpreter.
        """
        return in_worker(LIBRARY, self.timeout, _fold, model, runs, total)

    def rounds(
        self, condition: bytes, body: bytes, starts: Sequence[list[Array]], most: int
    ) -> list[list[Array]]:
        """Step a loop from each start. Returns the body's inputs in up to `most` rounds of each."""
        return in_worker(LIBRARY, self.timeout, _rounds, condition, body, starts, most)

    def run_here(
        self, model: str | bytes, series: Sequence[Series], delegate: bool, inner: Sequence[str]
    ) -> list[Outcome]:
        """`run` in this very process, for code that is in a worker already."""
        builtin = "BUILTIN_REF" if self.reference_kernels else _BUILTIN
        outcomes: list[Outcome] = []
        for signature, calls in series:
            try:
                interpreter = _interpreter(model, _XNNPACK if delegate else builtin, bool(inner))
                outcomes.append(
                    [_call(interpreter, signature, x) | _inner(interpreter, inner) for x in calls]
                )
            # A signature's runner takes inputs as keywords, so one named "self" is a TypeError.
            except (RuntimeError, ValueError, TypeError, MemoryError) as error:
                outcomes.append(_message(error))
        return outcomes


def _interpreter(model: str | bytes, kernels: str = _BUILTIN, keeps_inner: bool = False) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    return Interpreter(
        model_path=os.fsencode(model) if isinstance(model, str) else None,
        model_content=None if isinstance(model, str) else model,
        experimental_op_resolver_type=OpResolverType[kernels],
        experimental_preserve_all_tensors=keeps_inner,
        num_threads=1,
    )


def _message(error: Exception) -> str:
    return " ".join(str(error).split())[:_LONGEST_MESSAGE] or type(error).__name__


def _fold(model: bytes, runs: Sequence[Sequence[Tensors]], total: Any) -> Any:
    for calls in runs:
        interpreter = _interpreter(model)
        for inputs in calls:
            total.add(_call_main(interpreter, inputs))
    return total


def _rounds(
    condition: bytes, body: bytes, starts: Sequence[list[Array]], most: int
) -> list[list[Array]]:
    tester, stepper, found = _interpreter(condition), _interpreter(body), []
    for start in starts:
        variables, count, stride = dict(enumerate(start)), 0, 1
        kept: list[list[Array]] = []
        while _call_main(tester, variables)[0].all():
            last, count = list(variables.values()), count + 1
            if (count - 1) % stride == 0:
                kept.append(last)
            if len(kept) > most:
                kept, stride = kept[::2], 2 * stride
            variables = _call_main(stepper, variables)
        # What a loop accumulates is largest in its last round.
        found += [*kept[:-1], last] if count else []
    return found


def _timing(model: str | bytes, inputs: Tensors, seconds: float) -> Timing | str:
    try:
        interpreter = _interpreter(model, _XNNPACK)
        _call_main(interpreter, inputs)
    except (RuntimeError, ValueError, MemoryError) as error:
        return _message(error)
    times: list[float] = []
    deadline = perf_counter() + seconds
    while len(times) < _FEWEST_TIMED_CALLS or perf_counter() < deadline:
        start = perf_counter()
        interpreter.invoke()
        times.append(perf_counter() - start)
    return Timing(min(times), median(times), _left_out(interpreter._get_ops_details()))


def _left_out(nodes: list[dict[str, Any]]) -> list[int]:
    """The interpreter lists the file's operators, and then one DELEGATE for each partition."""
    own = [node for node in nodes if node["op_name"] != "DELEGATE"]
    writers = {tensor: node for node in own for tensor in node["outputs"]}
    delegated = set()
    for partition in nodes[len(own) :]:
        pending, edge = list(partition["outputs"]), set(partition["inputs"])
        while pending:
            node = writers.get(tensor := pending.pop())
            if node and tensor not in edge and node["index"] not in delegated:
                delegated.add(node["index"])
                pending.extend(node["inputs"])
    return [node["index"] for node in own if node["index"] not in delegated]


def _call(interpreter: Any, signature: Any, inputs: Tensors) -> Tensors:
    if signature is None:
        return _call_main(interpreter, inputs)
    if not isinstance(signature, tuple):
        return interpreter.get_signature_runner(signature)(**inputs)
    outputs: Tensors = {}
    for key in signature:
        own = {name: array for (owner, name), array in inputs.items() if owner == key}
        outputs |= {(key, name): array for name, array in _call(interpreter, key, own).items()}
    return outputs


def _call_main(interpreter: Any, inputs: Tensors) -> Tensors:
    details = interpreter.get_input_details()
    for position, array in inputs.items():
        if tuple(details[position]["shape"]) != array.shape:
            interpreter.resize_tensor_input(details[position]["index"], array.shape)
    interpreter.allocate_tensors()
    for position, array in inputs.items():
        interpreter.set_tensor(details[position]["index"], array)
    interpreter.invoke()
    outputs = interpreter.get_output_details()
    return {i: interpreter.get_tensor(output["index"]) for i, output in enumerate(outputs)}


def _inner(interpreter: Any, names: Sequence[str]) -> Tensors:
    wanted, found = set(names), {}
    for tensor in interpreter.get_tensor_details() if wanted else ():
        name = tensor["name"] or f"#{tensor['index']}"
        if name in wanted and tensor["shape"].all():
            found["inner", name] = interpreter.get_tensor(tensor["index"])
    return found
