"""One scale for each set of tensors that operators tie together."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import DType, Node, Quantization, Value
from circle_rewrite.ops import real_constant, stored_constant
from circle_rewrite.quantization.loops import Carried
from circle_rewrite.quantization.ranges import (
    Response,
    best_range,
    covering,
    response_of,
    widest_range,
)
from circle_rewrite.quantization.statistics import Histogram

_AVERAGING = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
_SAFELY = 1.05


class Format(NamedTuple):
    dtype: DType
    quantization: Quantization | None


Stored = tuple[Value, DType]
"""A float tensor as integers of some width."""


def integer_source(value: Value) -> Value | None:
    """The computed integers that a partly quantized model makes this float tensor of."""
    node = value.producer
    if not node or node.kind != "DEQUANTIZE" or stored_constant(value):
        return None
    is_plain = node.x.quantization and node.x.quantization.per_tensor
    return node.x if is_plain and node.x.dtype in (DType.INT8, DType.INT16) else None


class Scales:
    def __init__(
        self,
        types: Mapping[Node, DType],
        carried: Sequence[Carried],
        seen: Mapping[Value, Histogram],
        given: Mapping[Stored, Quantization],
        responses: Mapping[Node, Response],
        clipping_weight: float,
    ) -> None:
        """`given` has the scales that are not up to calibration. `responses` has what some 8-bit
        operators make of their operand, where the graph alone does not say."""
        self._types, self._seen, self._given = types, seen, given
        self._responses, self._clipping_weight = responses, clipping_weight
        self._sets: dict[Stored, list[Stored]] = {}
        self._chosen: dict[Stored, Quantization] = {}
        for node, dtype in types.items():
            if node.op.shares_scale:
                self._tie_operands(node, dtype)
        for variable in carried:
            self._tie([(value, variable.dtype) for value in variable.tensors()], is_optional=True)

    def _set(self, key: Stored) -> list[Stored]:
        return self._sets.setdefault(key, [key])

    def _tie_operands(self, node: Node, dtype: DType) -> None:
        """A prescribed scale only passes on alone. Beside other operands it is converted."""
        data = [(value, dtype) for value in node.data if value.dtype is DType.FLOAT32]
        given = [key for key in data if not stored_constant(key[0])]
        fixed = {self._prescribed(self._set(key)) for key in given}
        if len(fixed) > 1 or (len(given) < len(data) and node.kind != "PADV2"):
            given = [key for key in given if not self._prescribed(self._set(key))]
        self._tie([*given, *((value, dtype) for value in node.outputs)])

    def _tie(self, keys: list[Stored], is_optional: bool = False) -> None:
        """An optional tie leaves out the tensors whose scale is prescribed, unless all agree."""
        if is_optional and len({self._prescribed(self._set(key)) for key in keys}) > 1:
            keys = [key for key in keys if not self._prescribed(self._set(key))]
        for key in keys[1:]:
            first, other = self._set(keys[0]), self._set(key)
            if other is not first:
                first += other
                self._sets.update(dict.fromkeys(other, first))

    def _prescribed(self, members: list[Stored]) -> Quantization | None:
        for value, dtype in members:
            if (value, dtype) in self._given:
                return self._given[value, dtype]
            if (source := integer_source(value)) and source.dtype is dtype:
                return source.quantization
            writer = value.producer
            if writer and self._types.get(writer) is dtype and dtype in writer.op.fixed_scales:
                return Quantization.of(*writer.op.fixed_scales[dtype])
        return None

    def of(self, value: Value, dtype: DType) -> Format:
        if (value, dtype) not in self._chosen:
            members = self._set((value, dtype))
            found = self._prescribed(members)
            found = found or self._coarse_enough(
                members, _requested(members) or self._fitted(members)
            )
            self._chosen.update(dict.fromkeys(members, found))
        return Format(dtype, self._chosen[value, dtype])

    def _fitted(self, members: list[Stored]) -> Quantization:
        """To the tensors that are read by operators outside of the set."""
        values, dtype = [value for value, _ in members], members[0][1]
        read = [
            value
            for value in values
            if value.is_output
            or any(not (u in self._types and u.op.shares_scale) for u in value.users)
        ]
        response = self._response(read[0]) if len(read) == 1 else np.asarray
        seen = [self._seen[value] for value in read or values]
        # What a pool averages has to fit too.
        seen += [self._seen[v] for v in values if any(u.kind in _AVERAGING for u in v.users)]
        return best_range(seen, response, dtype, self._clipping_weight)

    def _response(self, value: Value) -> Response:
        users = [] if value.is_output else value.users
        is_known = len(users) == 1 and self._types.get(users[0]) is DType.INT8
        return (self._responses.get(users[0]) if is_known else None) or response_of(value)

    def _coarse_enough(self, members: list[Stored], found: Quantization) -> Quantization:
        """Some kernels do not take a result that is far finer than their operands."""
        least = 0.0
        for value, dtype in members:
            writer = value.producer
            if writer and self._types.get(writer) is dtype and dtype in writer.op.finest_result:
                coarsest = max(self._step(operand, dtype) for operand in writer.operands)
                least = max(least, _SAFELY * coarsest * writer.op.finest_result[dtype])
        return found if found.scale >= least else Quantization.of(least, found.zero_point)

    def _step(self, value: Value, dtype: DType) -> float:
        """At most, without choosing its scale, which may depend on the result's."""
        if (numbers := real_constant(value)) is not None:
            return covering(numbers.min(initial=0), numbers.max(initial=0), dtype).scale
        members = self._set((value, dtype))
        if fixed := self._prescribed(members):
            return fixed.scale
        seen = [self._seen[member] for member, _ in members]
        widest = widest_range(seen, dtype)
        return max(widest.scale, (_requested(members) or widest).scale)


def _requested(members: list[Stored]) -> Quantization | None:
    """The scale that a partly quantized model gives the only tensor of the set anyway."""
    (value, dtype), *others = members
    users = value.users
    if not others and not value.is_output and [user.kind for user in users] == ["QUANTIZE"]:
        result = users[0].output
        return result.quantization if result.dtype is dtype else None
    return None
