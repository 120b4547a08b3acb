"""Operators with state, randomness or subgraphs. They keep their order and are never merged."""

from typing import Any

from circle_rewrite.ir import Dim, Inferred, Node
from circle_rewrite.ops.registry import describe
from circle_rewrite.ops.shapes import NotInferable, element_count, entries, shape_of, stored_dtypes


def _stateful(name: str, operands: str, shape: Any, **traits: Any) -> None:
    describe(name, operands, pure=False, shape=shape, dtype=stored_dtypes, **traits)


def _sequence_lstm_shape(node: Node) -> Inferred:
    # Operand 8 holds the recurrent weights of the output gate: [cells, outputs], or a diagonal.
    if (recurrent := node.inputs[8]) is None:
        raise NotInferable
    return (*shape_of(node.x)[:-1], shape_of(recurrent)[-1])


def _svdf_shape(node: Node) -> Inferred:
    return shape_of(node.x, 2)[0], shape_of(node.features, 2)[0] // node.rank


def _recurrent_macs(node: Node) -> Dim:
    """Each weight matrix is applied once to each row of the input."""
    matrices = (value for value in node.operands[1:] if value.rank == 2 and not value.is_variable)
    return element_count(node.x, slice(-1)) * sum(map(element_count, matrices))


_RECURRENT = {"macs": _recurrent_macs, "recurrent": True}
_stateful("UNIDIRECTIONAL_SEQUENCE_LSTM", "x *rest", _sequence_lstm_shape, **_RECURRENT)
_stateful("SVDF", "x features times *rest", _svdf_shape, **_RECURRENT)


def _as_stored(node: Node) -> list[Inferred]:
    return [value.shape for value in node.outputs]


_stateful("VAR_HANDLE", "", _as_stored)
_stateful("READ_VARIABLE", "handle", _as_stored)
_stateful("ASSIGN_VARIABLE", "handle value", lambda node: [])
_stateful("CALL_ONCE", "", lambda node: [])

for _name in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"):
    _stateful(_name, "shape", lambda node: tuple(entries(node.shape)), options="RandomOptions")

# Their results follow from their subgraphs: see `propagation.py`.
_stateful("WHILE", "*values", _as_stored, control_flow=True)
_stateful("IF", "condition *values", _as_stored, control_flow=True)
_stateful("STABLEHLO_COMPOSITE", "*values", _as_stored)
