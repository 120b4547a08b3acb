"""Creating nodes: `b.Add(x, 1.0, activation=Activation.RELU)`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from circle_rewrite.ir import Dim, DType, Node, Op, Quantization, Value, marked
from circle_rewrite.ir.dims import only_resizable
from circle_rewrite.ir.walks import upstream
from circle_rewrite.ops.inference import result_dtypes, result_shapes, set_results
from circle_rewrite.ops.options import RESULT_TYPE_OPTIONS, as_stored, stated_result_type
from circle_rewrite.ops.registry import op_by_spelling
from circle_rewrite.ops.shapes import ShapeError, expect
from circle_rewrite.ops.slicing import strided_slice_arguments

if TYPE_CHECKING:
    from circle_rewrite.ops.methods import OperatorMethods
else:
    OperatorMethods = object

INHERITED: Any = "inherited"
LIST_RESULTS = ("SPLIT", "SPLIT_V", "TOPK_V2", "UNIQUE", "UNPACK")


class Emitter(OperatorMethods):
    """Makes nodes with inferred results. It adds none of them to a graph."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._indices: dict[object, Value] = {}

    if not TYPE_CHECKING:

        def __getattr__(self, spelling: str) -> Callable[..., Any]:
            return partial(self.emit, op_by_spelling(spelling))

    def constant(
        self, numbers: Any, dtype: DType | None = None, quantization: Quantization | None = None
    ) -> Value:
        """A constant of these stored numbers. Python's and NumPy's default types become 32-bit."""
        try:
            with np.errstate(over="raise"):
                array = np.asarray(numbers, dtype.numpy if dtype else None)
                if not dtype and array.dtype in (np.float64, np.int64):
                    array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
        except (FloatingPointError, OverflowError) as error:
            raise ShapeError("a new constant would be too large for its type") from error
        return Value.constant(array, quantization)

    def emit(
        self,
        op: Op,
        *operands: Any,
        dtype: DType | None = None,
        quantization: Quantization | None = INHERITED,
        **named: Any,
    ) -> Any:
        """Make a node and return its result, or a list for SPLIT, UNPACK and the like.

        Operands are values, None, or numbers and arrays, which become constants. `named` holds
        further operands and the options; an option that is not given is neutral. The result of
        an operator that only moves data is quantized like that data. An option that names the
        result's type, as `out_data_type` does, is another way to give `dtype`.
        """
        given = [*operands, *(named.pop(name, None) for name in op.operands[len(operands) :])]
        # TRANSPOSE_CONV counts its operands to find the bias; the others expect a -1 there.
        while given and given[-1] is None and op.name != "FULLY_CONNECTED":
            given.pop()
        if unknown := named.keys() - op.defaults.keys():
            raise TypeError(f"{op.name} has no option {', '.join(sorted(unknown))}")
        named = as_stored(op, named)
        if stated := stated_result_type(named):
            expect(dtype in (None, stated), f"the options ask for {stated}, and dtype for {dtype}")
            dtype = stated
        node = Node(op, self._operands(op, given), {**op.defaults, **op.neutral, **named})
        shapes = result_shapes(node)
        data = node.data
        for _ in [None] if shapes is None else shapes:
            node.add_output(Value("", dtype or (data[0].dtype if data else DType.FLOAT32), None))
        for value, result_type in zip(node.outputs, result_dtypes(node), strict=True):
            value.dtype = dtype or result_type
            value.quantization = (
                self._quantization(node) if quantization is INHERITED else quantization
            )
        set_results(node, shapes)
        if op.implied_options:
            implied = op.implied_options(node)
            if "pot_scale_int16" in named:
                implied.pop("pot_scale_int16", None)
            node.options = {**node.options, **implied}
        self.nodes.append(node)
        is_list = op.name in LIST_RESULTS or len(node.outputs) != 1
        return list(node.outputs) if is_list else node.output

    def like(self, node: Node, *operands: Any, **changes: Any) -> Any:
        """A copy of `node` with other leading operands, and other operands or options by name.

        The results keep their type and per-tensor quantization unless `changes` says otherwise.
        """
        op = node.op
        rest = [] if op.variadic and operands else node.inputs[len(operands) :]
        inputs = [*operands, *rest]
        inputs += [None] * (len(op.operands) - len(inputs))
        if op.name == "RESHAPE" and inputs[1] is None:
            inputs[1] = node.new_shape or ()  # Old files state it as an option.
        for name in changes.keys() & op.positions.keys():
            inputs[op.positions[name]] = changes.pop(name)
        implied = ("new_shape", *RESULT_TYPE_OPTIONS)
        options = {name: node.options[name] for name in op.defaults if name not in implied}
        if not op.moves_data and node.outputs:
            options.update(dtype=node.output.dtype, quantization=node.output.quantization)
        if not changes.keys().isdisjoint(RESULT_TYPE_OPTIONS):
            options["dtype"] = None
        results = self.emit(op, *inputs, **{**options, **changes})
        self.nodes[-1].version = node.version
        return results

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        """RESHAPE to a shape of which at most one size is symbolic."""
        sizes = marked(shape)
        unambiguous = sizes.count(-1) == 0 or (sizes.count(-1) == 1 and 0 not in sizes)
        expect(unambiguous, "the shape has more than one size that is only known at run time")
        return self.Reshape(x, sizes)

    def subscript(self, x: Value, items: Sequence[Any]) -> Value:
        """`x[items]` as a STRIDED_SLICE. A range counts as the slice with its bounds."""
        return self.StridedSlice(x, **strided_slice_arguments(items))

    def identity(self, x: Value) -> Value:
        """A copy of `x`, by the cheapest operator that can express its shape."""
        shape = x.shape
        unknown = 0 if shape is None else sum(not isinstance(dim, int) for dim in shape)
        if shape is not None and unknown <= (0 not in shape):
            copy = self.reshape(x, shape)
        elif shape is not None and len(shape) <= 5 and only_resizable(shape):
            # SLICE would keep the size that the file stores for its result.
            copy = self.subscript(x, [slice(None)] * len(shape))
        elif shape is not None and len(shape) <= 5:
            copy = self.Slice(x, [0] * len(shape), [-1] * len(shape))
        else:
            copy = self.Reshape(x, self.Shape(x))
        copy.shape = shape
        return copy

    def opaque(
        self, op: Op, *operands: Value | None, results: Sequence[Value] = (), **options: Any
    ) -> Node:
        """Add an operator whose results cannot be inferred, such as a custom one or a WHILE."""
        node = Node(op, operands, {**op.defaults, **options})
        for value in results:
            node.add_output(value)
        self.nodes.append(node)
        return node

    def needed_for(self, results: Iterable[Value]) -> list[Node]:
        """Those of its nodes that lead to these values, in order."""
        needed = upstream(results, within=set(self.nodes))
        return [node for node in self.nodes if node in needed]

    def _operands(self, op: Op, given: list[Any]) -> list[Value | None]:
        data = [
            v for i, v in enumerate(given) if isinstance(v, Value) and i not in op.index_positions
        ]
        model = next((value for value in data if value.dtype is not DType.BOOL), None)
        inputs = []
        for position, operand in enumerate(given):
            if operand is None or isinstance(operand, Value):
                inputs.append(operand)
            elif position in op.index_positions:
                sizes = np.asarray(operand, np.float64)
                fits = not sizes.size or -(2**31) <= sizes.min() <= sizes.max() < 2**31
                expect(fits, "a size does not fit int32")
                key = sizes.shape, sizes.tobytes()
                if key not in self._indices:  # Each tensor costs TFLite Micro a record.
                    self._indices[key] = self.constant(operand, DType.INT32)
                inputs.append(self._indices[key])
            elif model is None or np.asarray(operand).dtype == bool:
                inputs.append(self.constant(operand))
            else:
                expect(not model.quantization, "a new constant needs its own quantization")
                is_whole = not model.dtype.is_integer or not np.any(np.mod(operand, 1))
                expect(is_whole, f"a constant with a fraction does not fit {model.dtype}")
                inputs.append(self.constant(operand, model.dtype))
        return inputs

    def _quantization(self, node: Node) -> Quantization | None:
        if not node.op.moves_data or not (quantization := node.data[0].quantization):
            return None
        if not quantization.per_tensor and node.kind != "DENSIFY":
            raise ShapeError("the axis of a per-channel quantization would be lost")
        return quantization
