"""Operators with state, randomness or subgraphs. They keep their order and are never merged."""

from typing import Any

from circle_rewrite.ir import Inferred, Node
from circle_rewrite.ops.registry import describe
from circle_rewrite.ops.shapes import NotInferable, entries, shape_of


def _stateful(name: str, operands: str, options: str | None, shape: Any) -> None:
    describe(
        name,
        operands,
        options,
        pure=False,
        shape=shape,
        dtype=lambda node: [value.dtype for value in node.outputs],
    )


def _sequence_lstm_shape(node: Node) -> Inferred:
    # Operand 8 holds the recurrent weights of the output gate: [cells, outputs], or a diagonal.
    if (recurrent := node.inputs[8]) is None:
        raise NotInferable
    return (*shape_of(node.x)[:-1], shape_of(recurrent)[-1])


def _svdf_shape(node: Node) -> Inferred:
    return shape_of(node.x, 2)[0], shape_of(node.features, 2)[0] // node.rank


_stateful(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "x *rest",
    "UnidirectionalSequenceLSTMOptions",
    _sequence_lstm_shape,
)
_stateful("SVDF", "x features times *rest", "SVDFOptions", _svdf_shape)


def _as_stored(node: Node) -> list[Inferred]:
    return [value.shape for value in node.outputs]


_stateful("VAR_HANDLE", "", "VarHandleOptions", _as_stored)
_stateful("READ_VARIABLE", "handle", "ReadVariableOptions", _as_stored)
_stateful("ASSIGN_VARIABLE", "handle value", "AssignVariableOptions", lambda node: [])
_stateful("CALL_ONCE", "", "CallOnceOptions", lambda node: [])

for _name in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"):
    _stateful(_name, "shape", "RandomOptions", lambda node: tuple(entries(node.shape)))

# Their results follow from their subgraphs: see `propagation.py`.
_stateful("WHILE", "*values", "WhileOptions", _as_stored)
_stateful("IF", "condition *values", "IfOptions", _as_stored)
_stateful("STABLEHLO_COMPOSITE", "*values", "StableHLOCompositeOptions", _as_stored)
