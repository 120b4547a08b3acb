"""Stripping and adding QUANTIZE and DEQUANTIZE at the edges."""

from collections.abc import Container
from functools import partial

from circle_rewrite.edits.ports import Applied, ending_in, ports, replace_port
from circle_rewrite.errors import ModelError
from circle_rewrite.formats.task_metadata import convert_stats
from circle_rewrite.ir import Array, DType, Graph, Model, Node, Quantization, Value, stored_alike
from circle_rewrite.ops import Emitter
from circle_rewrite.ops.registry import QUANTIZED

_CONVERTIBLE = QUANTIZED | {DType.INT32}


def set_io_type(model: Model, dtype: DType, applied: Applied, spared: Value | None = None) -> None:
    """Indices, counts and text keep their types. Only real numbers are converted."""
    converted, obstacles, others = [], [], []
    for graph in model.entry_graphs():
        for side, port in ports(graph):
            what = f"{side[:-1]} {port.name!r}"
            if port is spared:
                continue
            if not holds_reals(port, _CONVERTIBLE):
                others.append(f"{what} stays {port.dtype}: it has no single scale")
                continue
            if port.dtype is not dtype:
                core = inside_input(port) if side == "inputs" else _inside_output(port)
                if _obstacle(core, dtype) and port.quantization:
                    core = port
                if obstacle := _obstacle(core, dtype):
                    obstacles.append(f"{what} stays {port.dtype}: {obstacle}")
                    continue
                convert = _convert_input if side == "inputs" else _convert_output
                former, position = port, getattr(graph, side).index(port)
                port = convert(model, graph, port, core, dtype)
                if graph is model.main:
                    convert_stats(model, side, position, partial(_restated, former, port))
                applied.sources[port] = core
            converted.append(f"{what} is {_described(port)}")
    if not converted:
        example = (obstacles or others)[:1]
        raise ModelError("; ".join([f"no input or output can be {dtype}", *example]))
    applied.notes += [*converted, *others, *obstacles]


def _restated(old: Value, new: Value, stored: Array) -> Array:
    real = old.quantization.dequantize(stored) if old.quantization else stored
    return new.quantization.quantize(real, new.dtype) if new.quantization else real


def holds_reals(value: Value, integers: Container[DType] = QUANTIZED) -> bool:
    """Whether it is float32, or of one of these types with one scale."""
    if quantization := value.quantization:
        return quantization.per_tensor and quantization.scale > 0 and value.dtype in integers
    return value.dtype is DType.FLOAT32


def _is_conversion(node: Node | None) -> bool:
    if not node or not node.op.converts or node.pinned:
        return False
    return holds_reals(node.x, _CONVERTIBLE) and holds_reals(node.output, _CONVERTIBLE)


def inside_input(port: Value) -> Value:
    """What the input is converted to, if that is all that happens to it. Otherwise itself."""
    users = port.users
    if port.is_output or not users or not all(map(_is_conversion, users)):
        return port
    core = users[0].output
    alike = all(stored_alike(user.output, core) and not user.output.is_output for user in users)
    return core if alike else port


def _inside_output(port: Value) -> Value:
    producer = port.producer
    return producer.x if producer and _is_conversion(producer) else port


def _obstacle(core: Value, dtype: DType) -> str | None:
    if dtype.is_float:
        return "DEQUANTIZE does not take int32" if core.dtype is DType.INT32 else None
    if not core.quantization:
        return "the model computes it in floats, so it has no scale"
    return f"{dtype} cannot hold its {core.dtype} numbers" if dtype.bits < core.dtype.bits else None


def _like(core: Value, dtype: DType) -> Value:
    """A tensor of this type that holds every number of `core` exactly."""
    quantization = None
    if core.quantization and dtype.is_integer:
        zero = core.quantization.zero_point + 128 * (dtype is DType.UINT8)
        zero -= 128 * (core.dtype is DType.UINT8)
        quantization = Quantization.of(core.quantization.scale, 0 if dtype is DType.INT16 else zero)
    value = Value("", dtype, core.shape, quantization)
    value.declared = core.declared if core.shape is None else None
    return value


def _conversion(source: Value, result: Value) -> list[Node]:
    b = Emitter()
    if source.quantization and source.dtype.bits != result.dtype.bits:
        source = b.Dequantize(source)  # Not every runtime requantizes between 8 and 16 bits.
    if result.quantization:
        b.Quantize(source, dtype=result.dtype, quantization=result.quantization)
    elif not b.nodes:
        b.Reshape(source, b.Shape(source))
    return ending_in(b, result)


def _convert_input(model: Model, graph: Graph, port: Value, core: Value, dtype: DType) -> Value:
    if core is not port:
        for user in port.users:
            graph.replace_uses(user.output, core)
            graph.remove(user)
        core.producer, core.shape, core.declared = None, port.shape, port.declared
    if core.dtype is dtype:
        new, nodes = core, []
    else:
        new = _like(core, dtype)
        new.declared, nodes = port.declared, _conversion(new, core)
    replace_port(model, graph, "inputs", port, new, nodes)
    return new


def _convert_output(model: Model, graph: Graph, port: Value, core: Value, dtype: DType) -> Value:
    if core.dtype is dtype and core.producer and not core.is_output:
        new, nodes = core, []
    else:
        new = _like(core, dtype)
        nodes = _conversion(core, new)
    new.declared = port.declared
    replace_port(model, graph, "outputs", port, new, nodes)
    graph.remove_dead([port.producer])
    return new


def _described(port: Value) -> str:
    if not (quantization := port.quantization):
        return str(port.dtype)
    scale, zero_point = quantization.scale, quantization.zero_point
    return f"{port.dtype} with scale {scale:.9g} and zero point {zero_point}"
