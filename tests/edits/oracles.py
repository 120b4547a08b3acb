"""Each edit of a random graph, against LiteRT and NumPy alone.

`python -m tests.edits.oracles KIND FIRST COUNT` counts the outcomes, and names each wrong seed.
"""

import random
import sys
from collections import Counter

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from circle_rewrite import ModelError, UsageError, load, optimize
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import DType, hint
from circle_rewrite.ops import ShapeError, stored_constant
from tests.edits.sized_networks import sized_network
from tests.random_graphs.generator import random_model
from tests.support.networks import random_network
from tests.support.resizing import run_resized

RIGHT, REFUSED, WRONG, NO_ORACLE = "right", "refused", "wrong", "no oracle"


def draw(seed, shape, dtype=DType.FLOAT32):
    rng = np.random.default_rng(seed)
    if dtype is DType.FLOAT32:
        return rng.standard_normal(shape, np.float32)
    return rng.integers(-128, 128, shape).astype(dtype.numpy)


def inputs_for(model, seed, shape_of=lambda value: list(map(hint, value.shape))):
    return [draw([seed, n], shape_of(v), v.dtype) for n, v in enumerate(model.main.inputs)]


def edited(content, **request):
    """The bytes after the edit alone, or None if it is refused."""
    try:
        optimize(model := load(content), passes=[], **request)
    except (ModelError, UsageError):
        return None
    return to_bytes(model)


def are_close(a, b):
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-4, equal_nan=True)


def judged(expected, actual, agree=are_close):
    if expected is None:
        return NO_ORACLE
    is_right = actual is not None and len(actual) == len(expected)
    return RIGHT if is_right and all(map(agree, expected, actual)) else WRONG


def two_sizes(seed):
    """A network, another size that it can be built at, and the network at that size."""
    rng = random.Random(f"sizes {seed}")
    sizes = [4, 6, 8, 8, 9, 10, 12, 12, 15, 16, 16, 20]
    for _ in range(20):
        old = batch, height, width = rng.choice([1, 1, 1, 2]), *rng.choices(sizes, k=2)
        image = rng.choice(
            [(width, height), (2 * height, 2 * width), (height, width), rng.choices(sizes, k=2)]
        )
        new = rng.choice([batch, batch, 3]), *image
        try:
            if old != new:
                return sized_network(seed, *old), [*new, 3], sized_network(seed, *new)
        except ShapeError:
            continue
    return None


def rebuilt(seed, is_dynamic=False):
    """`--input-shape` gives the network that is built anew at that size."""
    if not (found := two_sizes(seed)):
        return NO_ORACLE
    original, shape, expected = found
    pairs = zip(shape, original.main.inputs[0].shape, strict=True)
    asked = [-1 if is_dynamic and new != old else new for new, old in pairs]
    if not (result := edited(to_bytes(original), input_shapes={"input_0": asked})):
        return REFUSED
    x = [draw(seed, shape)]
    return judged(run_resized(to_bytes(expected), x), run_resized(result, x))


def resized(seed):
    """Where `--input-shape` has to change no constant, it gives what LiteRT gives by resizing."""
    model, rng = random_model(seed), random.Random(seed)
    first, *rest = map(hint, model.main.inputs[0].shape)
    shape, axis = [first, *rest], rng.randrange(len(rest)) + 1
    shape[axis] += rng.choice([1, 2, shape[axis]])
    request = {value.name: shape for value in model.main.inputs}
    try:
        result = optimize(copy := load(content := to_bytes(model)), passes=[], input_shapes=request)
    except ModelError:
        return REFUSED
    x = inputs_for(model, seed, lambda _: shape)
    if (actual := run_resized(to_bytes(copy), x)) is None:
        return WRONG if run_resized(content, inputs_for(model, seed)) else NO_ORACLE
    if any("went into the constants" in note for note in result.notes):
        return NO_ORACLE
    return judged(run_resized(content, x), actual)


def batch_rebuilt(seed):
    """`--batch` gives the network that is built anew for that batch."""
    if not (found := two_sizes(seed)):
        return NO_ORACLE
    old, *image, _ = found[0].main.inputs[0].shape
    new = random.Random(seed).choice([n for n in (1, 2, 3, 4) if n != old])
    if not (result := edited(to_bytes(found[0]), batch=new)):
        return REFUSED
    x = [draw(seed, [new, *image, 3])]
    return judged(
        run_resized(to_bytes(sized_network(seed, new, *image)), x), run_resized(result, x)
    )


def batch_in_parts(seed):
    """After `--batch`, some axis of each output holds what each part of the batch gets alone."""
    model = random_model(seed)
    content, parts = to_bytes(model), [inputs_for(model, seed + n) for n in range(3)]
    if not (result := edited(content, batch=3 * len(parts[0][0]))):
        return REFUSED
    whole = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
    alone, actual = [run_resized(content, part) for part in parts], run_resized(result, whole)
    if None in alone:
        return NO_ORACLE

    def holds(results, joined):
        return any(are_close(np.concatenate(results, i), joined) for i in range(results[0].ndim))

    outcome = judged(list(zip(*alone, strict=True)), actual, holds)
    if outcome == WRONG and not isinstance(model.main.inputs[0].shape[0], int):
        return judged(
            run_resized(content, whole), actual
        )  # A dynamic batch may be mixed on purpose.
    return outcome


def inner_tensor(model, seed):
    computed = [v for node in model.main for v in node.outputs if not stored_constant(v)]
    return random.Random(seed).choice(computed)


def outputs(seed, option="outputs"):
    """`--outputs` and `--add-output` return the original's tensor."""
    model = random_model(seed)
    content, x, value = to_bytes(model), inputs_for(model, seed), inner_tensor(model, seed)
    wanted = dict.fromkeys([*(model.main.outputs if option == "add_outputs" else ()), value])
    if not (result := edited(content, **{option: [value.name]})):
        return REFUSED
    by_name = {port.name: array for port, array in zip(model.main.inputs, x, strict=True)}
    kept = [by_name[port.name] for port in load(result).main.inputs]
    return judged(
        run_resized(content, x, inner=[v.position for v in wanted]), run_resized(result, kept)
    )


def inputs(seed):
    """After `--inputs`, the original's tensors give the original's outputs."""
    model = random_model(seed)
    content, x = to_bytes(model), inputs_for(model, seed)
    starts = [inner_tensor(model, seed), *model.main.inputs]
    if not (result := edited(content, inputs=[value.name for value in starts])):
        return REFUSED
    fed = run_resized(content, x, inner=[value.position for value in starts])
    return judged(fed and run_resized(content, x), fed and run_resized(result, fed))


def channels_last(seed):
    """Each port of rank 4 is either transposed or, as its note says, left alone."""
    model = random_model(seed)
    content, x = to_bytes(model), inputs_for(model, seed)
    notes = optimize(copy := load(content), passes=[], channels_last=True).notes

    def mapped(side, arrays):
        ports = getattr(model.main, f"{side}s")
        moved = [any(n.startswith(f"{side} {v.name!r} is now NHWC") for n in notes) for v in ports]
        return [a.transpose(0, 2, 3, 1) if m else a for a, m in zip(arrays, moved, strict=True)]

    expected = run_resized(content, x)
    return judged(
        expected and mapped("output", expected), run_resized(to_bytes(copy), mapped("input", x))
    )


def io_type(seed):
    """`--io-type` keeps the real numbers that go in and come out."""
    model = random_network(seed, steps=2)
    content, x = to_bytes(model), inputs_for(model, seed)
    wanted = random.Random(seed).choice(["uint8", "int16", "float32"])
    result = edited(content, io_type=wanted)
    ports = Interpreter(model_content=content), Interpreter(model_content=result)

    def real(port, array):
        scale, zero_point = port["quantization"]
        return (array.astype(np.float64) - zero_point) * scale if scale else array

    ((old,), (new,)) = (each.get_input_details() for each in ports)
    (scale, zero_point), reals = new["quantization"], real(old, x[0])
    fed = (np.rint(reals / scale) + zero_point if scale else reals).astype(wanted)
    runs = run_resized(content, x), run_resized(result, [fed])
    if runs[1] is None or any(array.dtype != wanted for array in runs[1]):
        return WRONG
    pairs = zip(ports, runs, strict=True)
    return judged(*(list(map(real, each.get_output_details(), run)) for each, run in pairs))


def names(seed):
    """`--rename`, `--signature` and `--strip` change no result."""
    model = random_model(seed)
    content, x = to_bytes(model), inputs_for(model, seed)
    renamed = {model.main.inputs[0].name: "first", model.main.outputs[0].name: "result"}
    result = edited(content, rename=renamed, signature="serving_default", strip=True)
    (listed,) = Interpreter(model_content=result).get_signature_list().values()
    is_named = "first" in listed["inputs"] and "result" in listed["outputs"]
    return judged(run_resized(content, x), run_resized(result, x)) if is_named else WRONG


ORACLES = {
    "rebuilt": rebuilt,
    "dynamic": lambda seed: rebuilt(seed, is_dynamic=True),
    "resized": resized,
    "batch_rebuilt": batch_rebuilt,
    "batch_in_parts": batch_in_parts,
    "outputs": outputs,
    "add_output": lambda seed: outputs(seed, "add_outputs"),
    "inputs": inputs,
    "channels_last": channels_last,
    "io_type": io_type,
    "names": names,
}


def outcomes(kind, seeds):
    return {seed: ORACLES[kind](seed) for seed in seeds}


if __name__ == "__main__":
    first, count = map(int, sys.argv[2:])
    found = outcomes(sys.argv[1], range(first, first + count))
    wrong = [seed for seed, outcome in found.items() if outcome == WRONG]
    print(sys.argv[1], dict(Counter(found.values())), "wrong seeds:", wrong)
    sys.exit(bool(wrong))
