"""Whether two models can be called in the same way."""

from collections.abc import Iterator, Mapping
from typing import Any

from circle_rewrite.ir import DType, Model, Value, marked, same_quantization


def interface_differences(
    original: Model, candidate: Model, sizes_fixed: bool = False
) -> Iterator[str]:
    for side in ("inputs", "outputs"):
        was, now = (dict(enumerate(getattr(model.main, side))) for model in (original, candidate))
        yield from _differences(side, was, now, sizes_fixed)
    signatures = {signature.key: signature for signature in candidate.signatures}
    for signature in original.signatures:
        if signature.key not in signatures:
            if not sizes_fixed:
                yield f"signature {signature.key!r} is missing"
            continue
        for side in ("inputs", "outputs"):
            was, now = (getattr(each, side) for each in (signature, signatures[signature.key]))
            yield from _differences(f"{side} of signature {signature.key!r}", was, now, sizes_fixed)


def _differences(
    side: str, was: Mapping[Any, Value], now: Mapping[Any, Value], sizes_fixed: bool
) -> Iterator[str]:
    if was.keys() != now.keys():
        yield f"the {side} are {_names(now)} instead of {_names(was)}"
        return
    for key, old in was.items():
        new = now[key]
        is_narrowed = (old.dtype, new.dtype, old.is_input) == (DType.INT64, DType.INT32, False)
        if old.dtype is not new.dtype and not (is_narrowed and sizes_fixed):
            yield f"{old.name!r} is {new.dtype} instead of {old.dtype}"
        elif not same_quantization(old.quantization, new.quantization):
            yield f"{old.name!r} has another scale or zero point"
        elif old.is_input and not _takes_same_sizes(old, new, sizes_fixed):
            yield f"{old.name!r} has shape {_sizes(new)} instead of {_sizes(old)}"


def _names(side: Mapping[Any, Value]) -> list[str]:
    return [key if isinstance(key, str) else value.name for key, value in side.items()]


def _sizes(value: Value) -> list[int]:
    return marked(value.shape or ())


def _takes_same_sizes(old: Value, new: Value, sizes_fixed: bool) -> bool:
    was, now = _sizes(old), _sizes(new)
    return len(was) == len(now) and all(
        a == b or (sizes_fixed and a == -1) for a, b in zip(was, now, strict=True)
    )
