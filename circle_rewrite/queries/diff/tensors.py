"""What tensors and options hold, and by how much two of them differ."""

from collections.abc import Iterator, Mapping
from hashlib import sha1
from typing import Any

import numpy as np

from circle_rewrite.ir import Activation, Array, Buffer, Graph, Node, Padding, Value, marked
from circle_rewrite.queries.diff.changes import Detail

_MOST_SHOWN = 8
_ENUMS = {"activation": Activation, "padding": Padding}


def shape_of(value: Value) -> list[int] | None:
    return None if value.shape is None else marked(value.shape)


def content_of(value: Value) -> tuple[Any, ...]:
    return value.dtype, shape_of(value), _scales_of(value), _bytes_of(value), value.is_variable


def _bytes_of(value: Value) -> bytes | None:
    if not value.buffer:
        return None
    digest = sha1(repr(_plain("", value.sparsity)).encode())
    for chunk in value.buffer.chunks():
        digest.update(chunk)
    return digest.digest()


def _scales_of(value: Value) -> tuple[Any, ...] | None:
    if not (found := value.quantization):
        return None
    if scheme := found.scheme:
        fields = {k: v for k, v in scheme.fields.items() if isinstance(v, int | float | bytes)}
        return scheme.table, fields, list(map(content_of, scheme.tensors))
    zero_points = found.zero_points if any(found.zero_points) else ()
    return found.scales, zero_points, 0 if found.per_tensor or value.rank == 1 else found.axis


def options_of(node: Node) -> dict[str, Any]:
    """As JSON holds them. Subgraphs are compared by themselves."""
    found = {
        name: _plain(name, each) for name, each in {**node.op.defaults, **node.options}.items()
    }
    if node.kind == "RESHAPE" and len(node.operands) > 1:
        del found["new_shape"]  # The operand counts.
    if node.custom_options and node.custom_options.size:
        found["custom options"] = _plain("", node.custom_options)
    return found | {"version": node.version}


def _plain(name: str, option: Any) -> Any:
    if isinstance(option, Graph):
        return "a subgraph"
    if isinstance(option, tuple | list):
        return [_plain(name, each) for each in option]
    if isinstance(option, Mapping):
        return {key: _plain(key, each) for key, each in option.items()}
    if isinstance(option, bytes | Buffer):
        data = bytes(option)
        return f"{len(data):,} bytes ({sha1(data).hexdigest()[:12]})"
    if name in _ENUMS and option in list(_ENUMS[name]):
        return _ENUMS[name](option).name
    if isinstance(option, float):
        return float(str(np.float32(option))) if np.isfinite(option) else str(option)
    return option if isinstance(option, int | str | None) else repr(option)


def type_details(what: str, old: Value, new: Value) -> Iterator[Detail]:
    """Of all but shapes and contents. `what` starts each label."""
    if old.dtype is not new.dtype:
        yield Detail(f"{what}type", str(old.dtype), str(new.dtype))
    if _scales_of(old) == _scales_of(new):
        return
    before, after = old.quantization, new.quantization
    if all(each is None or each.per_tensor for each in (before, after)):
        for label, field in (("scale", "scale"), ("zero point", "zero_point")):
            was, now = (each and _plain("", getattr(each, field)) for each in (before, after))
            if was != now:
                yield Detail(what + label, was, now)
        return
    counts = [len(each.scales) if each else 0 for each in (before, after)]
    if not (before and after) or counts[0] != counts[1]:
        yield Detail(f"{what}scales", counts[0], counts[1])
    elif changed := int(np.count_nonzero(np.not_equal(before.scales, after.scales))):
        with np.errstate(all="ignore"):
            most = float(np.nan_to_num(np.abs(np.divide(after.scales, before.scales) - 1)).max())
        text = f"{changed:,} of {counts[0]:,} differ, by up to {100 * most:.3g}%"
        figures = {"changed": changed, "count": counts[0], "largest_share": most}
        yield Detail(f"{what}scales", text=text, figures=figures)
    else:
        yield Detail(f"{what}quantization", text="its zero points, axis or blocks differ")


def constant_details(
    what: str, old: Value, new: Value, channel_axis: int | None
) -> Iterator[Detail]:
    if content_of(old) != content_of(new):
        # As real numbers, 0 and -0 are equal, and so are neighbours among large integers.
        found = list(_real_details(what, old, new, channel_axis))
        yield from found or [Detail(what, text="its bytes differ")]


def _real_details(what: str, old: Value, new: Value, channel_axis: int | None) -> Iterator[Detail]:
    if old.shape != new.shape:
        yield Detail(f"{what} shape", shape_of(old), shape_of(new))
    yield from type_details(f"{what} ", old, new)
    before, after = _reals(old), _reals(new)
    if before is None or after is None:
        if _bytes_of(old) != _bytes_of(new):
            yield Detail(what, text="its bytes differ")
    elif max(before.size, after.size) <= _MOST_SHOWN and not (old.quantization or new.quantization):
        shown = [_plain("", each.ravel().tolist()) for each in (before, after)]
        if shown[0] != shown[1]:
            yield Detail(what, *(each[0] if len(each) == 1 else each for each in shown))
    elif before.shape == after.shape:
        yield from _amounts(what, before, after, channel_axis)


def _reals(value: Value) -> Array | None:
    array, scales = value.array, value.quantization
    if array is None or not scales:
        return array
    if array.ndim == 1:  # Older converters state a bias's scales along an axis that it lacks.
        scales = scales.along(0)
    return scales.dequantize(array) if scales.fits(array.shape) else None


def _amounts(what: str, before: Array, after: Array, channel_axis: int | None) -> Iterator[Detail]:
    differs = (before != after) & ((before == before) | (after == after))
    if not (changed := int(np.count_nonzero(differs))):
        return
    with np.errstate(all="ignore"):
        old, new = (each[differs].astype(np.result_type(each, float)) for each in (before, after))
        largest = float(np.abs(new - old).max())
        peak = float(np.abs(before.astype(old.dtype)).max())
    figures: dict[str, Any] = {"changed": changed, "count": before.size}
    text = f"{changed:,} of {before.size:,} numbers differ"
    if channel_axis is not None and before.ndim > channel_axis:
        others = tuple(axis for axis in range(before.ndim) if axis != channel_axis)
        channels = np.flatnonzero(differs.any(others)).tolist()
        if len(channels) < min(before.shape[channel_axis], _MOST_SHOWN):
            text += f" in channel{'s' * (len(channels) > 1)} {', '.join(map(str, channels))}"
            figures["channels"] = channels
    if not np.isfinite(largest):
        yield Detail(what, text=f"{text}, and some are not finite", figures=figures)
        return
    text, figures["largest"] = f"{text}, by up to {largest:.3g}", largest
    if 0 < peak < np.inf:
        figures["largest_share"] = largest / peak
        text += f" ({100 * largest / peak:.3g}% of the largest)"
    yield Detail(what, text=text, figures=figures)
