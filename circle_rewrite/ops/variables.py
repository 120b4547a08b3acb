"""Makes the nodes that name, read and write resource variables."""

from collections.abc import Iterator
from itertools import count

from circle_rewrite.ir import DType, Model, Node, Value
from circle_rewrite.ops.emit import Emitter
from circle_rewrite.ops.registry import builtin_op


def unused_variable_names(model: Model, stem: str) -> Iterator[str]:
    taken = {node.shared_name for node in model.nodes() if node.op is builtin_op("VAR_HANDLE")}
    return (name for number in count() if (name := f"{stem}_{number}") not in taken)


def variable_name(handle: Node) -> tuple[str, str]:
    """Each VAR_HANDLE with the same one stands for the same variable."""
    return handle.container or "", handle.shared_name or ""


def variable_handle(b: Emitter, name: str) -> Value:
    handle = Value("", DType.RESOURCE, ())
    b.opaque(builtin_op("VAR_HANDLE"), results=[handle], container="", shared_name=name)
    return handle


def read_variable(b: Emitter, handle: Value, like: Value) -> Value:
    contents = Value("", like.dtype, like.shape, like.quantization)
    b.opaque(builtin_op("READ_VARIABLE"), handle, results=[contents])
    return contents


def assign_variable(b: Emitter, handle: Value, contents: Value) -> None:
    b.opaque(builtin_op("ASSIGN_VARIABLE"), handle, contents)
