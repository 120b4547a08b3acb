"""The fused LSTM with 8-bit weights and activations, and a 16-bit cell state."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from circle_rewrite.evaluation.state import takes_whole_sequences
from circle_rewrite.ir import Activation, DType, Node, Quantization, Value, hint
from circle_rewrite.ops import Emitter, real_constant
from circle_rewrite.quantization.statistics import Histogram, Windows
from circle_rewrite.quantization.weights import Rounded, rounded_filters
from circle_rewrite.targets.checks.micro_kernels import plain_lstm

FUSED_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES = range(1, 5), range(5, 9), range(12, 16)
_OUTPUT_STATE, _CELL_STATE = 18, 19
_CELL_BITS = 3, 6
"""The fewest and the most integer bits of the cell state. LiteRT takes no more."""
_UNROLL = "--enable unroll_unidirseqlstm makes plain operators of it"


def lstm_obstacle(lstm: Node, keeps_state: bool) -> str | None:
    """`keeps_state` says whether the target's integer kernel carries it to the next call."""
    if plain_lstm(lstm) or lstm.activation != Activation.TANH:
        return f"the integer kernels take only a plain LSTM with TANH; {_UNROLL}"
    parameters = [lstm.inputs[n] for n in (*_INPUT_WEIGHTS, *_RECURRENT_WEIGHTS, *_BIASES)]
    is_float = all(value.dtype is DType.FLOAT32 for value in lstm.operands)
    if not is_float or any(real_constant(value) is None for value in parameters):
        return "its weights are not plain constants"
    if lstm.options.get("diagonal_recurrent_tensors") or lstm.x.rank != 3:
        return "its recurrent weights are diagonal, or its input is no batch of sequences"
    if not all(state.is_variable and len(state.uses) == 1 for state in _states(lstm)):
        return "its state is not its own"
    if not (keeps_state or takes_whole_sequences(lstm)):
        return f"it takes one step in each call, and CMSIS-NN forgets an integer state; {_UNROLL}"
    return None


def _states(lstm: Node) -> list[Any]:
    return [lstm.inputs[_OUTPUT_STATE], lstm.inputs[_CELL_STATE]]


def output_scale(seen: Histogram) -> Quantization:
    """Every step reads it, so nothing is clipped. Zeroed memory is then a state of zero too."""
    return Quantization.of(min(1.1 * max(-seen.low, seen.high) or 1, 1) / 127)


def lstm_windows(lstm: Node) -> Iterator[tuple[Value, Windows]]:
    """What its input weights meet, and what its recurrent ones do."""
    for value in (lstm.x, lstm.output):
        yield value, Windows(hint((value.shape or ())[-1]))


def rounded_gates(lstm: Node, inputs: Windows, outputs: Windows) -> dict[int, Rounded]:
    """By operand. Each gate's bias, with its input weights, absorbs both mean errors."""
    numbers: list[Any] = list(map(real_constant, lstm.inputs))
    found = {}
    for own, recurrent, bias in zip(_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, strict=True):
        found[recurrent] = rounded_filters(
            numbers[recurrent], numbers[bias], outputs, per_tensor=True
        )
        found[own] = rounded_filters(numbers[own], found[recurrent].biases, inputs, per_tensor=True)
    return found


def integer_lstm(
    b: Emitter, lstm: Node, x: Value, gates: dict[int, Rounded], scale: Quantization
) -> Value:
    result = Value("", DType.INT8, lstm.output.shape, scale)
    operands: list[Value | None] = [x, *[None] * (len(lstm.inputs) - 1)]
    for own, recurrent, bias in zip(_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, strict=True):
        operands[own], operands[bias] = gates[own].operands(x)
        operands[recurrent] = gates[recurrent].kernel()
    formats = (DType.INT8, scale), (DType.INT16, _cell_scale(lstm))
    for position, old, (dtype, quantization) in zip(
        (_OUTPUT_STATE, _CELL_STATE), _states(lstm), formats, strict=True
    ):
        operands[position] = state = Value(old.name, dtype, old.shape, quantization)
        state.is_variable = True
    options = {**lstm.options, "asymmetric_quantize_inputs": False}
    twin = b.opaque(lstm.op, *operands, results=[result], **options)
    twin.pinned = True
    # LiteRT tells this kernel by its five intermediates, and reads the scale of the last.
    sums = [Value("", DType.FLOAT32, (0,)) for _ in _BIASES]
    twin.intermediates = (*sums, Value("", DType.INT8, (0,), scale))
    for number, value in enumerate(twin.intermediates):
        assert value
        value.name = f"{lstm.name}_intermediate_{number}"
    return result


def _cell_scale(lstm: Node) -> Quantization:
    """A power of two that holds all that `cell_clip` lets through."""
    fewest, most = _CELL_BITS
    bits = math.ceil(math.log2(lstm.cell_clip)) if lstm.cell_clip > 0 else most
    return Quantization.of(2.0 ** (np.clip(bits, fewest, most) - 15))
