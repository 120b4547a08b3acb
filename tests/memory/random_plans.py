"""Random graphs of tiny tensors that share bytes, on TFLite Micro.

python -m tests.memory.random_plans FIRST COUNT

The oracle is the runtime itself, on the original file, which has no plan.
"""

import random
import sys
from collections import Counter

import numpy as np
from tflite_micro.python.tflite_micro.runtime import Interpreter

from circle_rewrite.analysis.memory.arena import PLAN_METADATA, current_plan
from circle_rewrite.analysis.memory.replay import replay
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import DType, Quantization, Value, model_text
from circle_rewrite.ops import builtin_op
from tests.support import GraphBuilder, copy, optimized, signed
from tests.support.int8 import random_int8

SCALES = {
    DType.FLOAT32: None,
    DType.INT8: Quantization.of(0.05, 3),
    DType.INT16: Quantization.of(2**-12),
}
SIZES = {
    DType.FLOAT32: [1, 2, 2, 3, 4, 4],
    DType.INT8: [1, 2, 3, 4, 8, 16],
    DType.INT16: [1, 2, 4, 8],
}
RUNS = [
    {"passes": ["reorder_for_memory", "plan_memory"]},
    {"passes": [], "target": "tflm"},
    {"exact": True, "target": "cortex-m4"},
    {"exact": True, "target": "esp32-s3"},
]


class Generator:
    """Each step takes a recent tensor, and gives new ones of the same type and scale."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.g, self.subgraphs = GraphBuilder(), []
        self.dtype = self.chance.choice([DType.FLOAT32, DType.FLOAT32, DType.INT8, DType.INT16])
        self.scale = SCALES[self.dtype]
        self.values = [self.new_input() for _ in range(self.chance.randint(1, 2))]

    def new_input(self):
        shape = self.chance.choices(SIZES[self.dtype], k=self.chance.randint(2, 3))
        return self.g.input(shape, self.dtype, self.scale)

    def model(self):
        steps = [self.binary] * 4 + [self.slice] * 3 + [self.join] * 2
        steps += [self.unary, self.reshape, self.split, self.mix, self.special]
        for _ in range(self.chance.randint(2, 14)):
            x = self.chance.choice(self.values[-self.chance.choice([1, 3, 99]) :])
            self.values += self.chance.choice(steps)(x)
        read = {value for node in self.g.nodes for value in node.operands}
        made = [value for value in self.values if value.producer] or self.unary(self.values[0])
        outputs = [v for v in made if v not in read or self.chance.random() < 0.05]
        return copy(self.g.model(*outputs, subgraphs=self.subgraphs))

    def partners(self, fits):
        return [value for value in self.values if fits(value.shape)]

    def binary(self, x):
        def broadcasts(shape):
            pairs = zip(shape[::-1], x.shape[::-1], strict=False)
            return all(1 in pair or pair[0] == pair[1] for pair in pairs)

        operands = [x, self.chance.choice(self.partners(broadcasts)[-3:])]
        self.chance.shuffle(operands)
        kind = self.chance.choice(["Add", "Sub", "Sub", "Mul", "Maximum", "SquaredDifference"])
        return [getattr(self.g, kind)(*operands, quantization=self.scale)]

    def unary(self, x):
        kinds = ["Abs", "Relu"] if self.scale else ["Neg", "Tanh", "Sin", "Softmax", "Logistic"]
        return [getattr(self.g, self.chance.choice(kinds))(x, quantization=self.scale)]

    def slice(self, x):
        axis = self.chance.choice([0, 0, self.chance.randrange(x.rank)])
        begin, size = [0] * x.rank, list(x.shape)
        begin[axis] = self.chance.choice([0, self.chance.randrange(size[axis])])
        size[axis] = self.chance.choice([1, self.chance.randint(1, size[axis] - begin[axis])])
        if self.chance.random() < 0.5:
            return [self.g.Slice(x, begin, size)]
        return [self.g.StridedSlice(x, begin, np.add(begin, size).tolist(), [1] * x.rank)]

    def split(self, x):
        return self.g.Split(0, x, num_splits=2) if x.shape[0] % 2 == 0 else []

    def join(self, x):
        others = self.partners(lambda shape: shape[1:] == x.shape[1:] and shape[0] < 20)
        parts = [x, *self.chance.choices(others or [x], k=self.chance.randint(1, 2))]
        self.chance.shuffle(parts)
        return [self.g.Concatenation(*parts, axis=0)]

    def reshape(self, x):
        if x.rank < 3 and self.chance.random() < 0.3:
            return [self.g.ExpandDims(x, 0)]
        return [self.g.Reshape(x, self.chance.choice([[-1], [1, -1], [-1, 1], x.shape[::-1]]))]

    def mix(self, x):
        """Kernels that cannot work in place, of which one takes scratch."""
        if self.chance.random() < 0.5 and x.rank > 1:
            return [self.g.Transpose(x, list(range(x.rank))[::-1])]
        return [self.g.Mean(x, [x.rank - 1], keep_dims=True, quantization=self.scale)]

    def special(self, x):
        if self.dtype is DType.INT8:
            table = self.g.constant(random_int8(256), DType.INT8, self.scale)
            return [self.g.Gather(table, self.g.Add(self.g.Cast(x, dtype=DType.INT32), 128))]
        return [] if self.scale else [self.loop(x)]

    def loop(self, x):
        test, body = GraphBuilder("condition"), GraphBuilder("body")
        (count, _), (turn, y) = (
            (b.input([1], DType.INT32), b.input(x.shape)) for b in (test, body)
        )
        graphs = (
            test.graph(test.Less(count, [3])),
            body.graph(body.Add(turn, 1), body.Sub(body.Sin(body.Add(y, 1)), y)),
        )
        self.subgraphs += graphs
        results = [Value("", DType.INT32, (1,)), Value("", x.dtype, x.shape)]
        called = {"cond_subgraph": graphs[0], "body_subgraph": graphs[1]}
        self.g.opaque(builtin_op("WHILE"), self.g.constant([0]), x, results=results, **called)
        return results[1]


def outputs(model):
    """Of two calls in a row. Adding 0 leaves every bit but the sign of a zero."""
    interpreter, found = Interpreter.from_bytes(to_bytes(model), arena_size=1 << 22), []
    for call in range(2):
        for position, x in enumerate(model.main.inputs):
            numbers = signed(*x.shape, seed=2 * position + call)
            stored = x.quantization.quantize(numbers, x.dtype) if x.quantization else numbers
            interpreter.set_input(stored, position)
        interpreter.invoke()
        results = map(interpreter.get_output, range(len(model.main.outputs)))
        found += [(array + 0).tobytes() for array in results]
    return found


def with_offsets(model, offsets):
    model = copy(model)
    model.set_metadata(PLAN_METADATA, np.array([0, 0, len(offsets), *offsets], "<i4").tobytes())
    return model


def offsets_of(model):
    return np.frombuffer(current_plan(model), "<i4")[3:].tolist()


def as_old_releases_read_it(model):
    offsets = offsets_of(model)
    return with_offsets(
        model, [n for graph in model.graphs for n in offsets[: len(graph.values())]]
    )


def check(seed):
    """Asserts that the plan keeps every bit, and returns what the graph exercised."""
    original = Generator(seed).model()
    expected, seen = outputs(original), Counter(graphs=1)
    model, result = optimized(original, **RUNS[seed % len(RUNS)])
    text = f"seed {seed}\n{model_text(model)}\n{result.notes}"
    assert not result.failures and not any("its check" in note for note in result.notes), text
    assert outputs(model) == expected, text
    if not (plan := current_plan(model)):
        return seen
    seen["with a plan"] += 1
    seen["with a result on an operand"] += bool(replay(model, plan).in_place)
    if model.graphs[1:]:
        seen["with a loop, also as old releases read it"] += 1
        assert outputs(as_old_releases_read_it(model)) == expected, text
    # The replay has to reject every plan that the runtime shows to be wrong.
    chance, offsets = random.Random(seed), offsets_of(model)
    planned = [position for position, offset in enumerate(offsets) if offset >= 0]
    for _ in range(3):
        moved = list(offsets)
        moved[chance.choice(planned)] = offsets[chance.choice(planned)] + chance.choice([0, 0, 16])
        damaged = with_offsets(model, moved)
        if replay(damaged, current_plan(damaged)).fault:
            seen["changed plans that the replay rejects"] += 1
        else:
            seen["changed plans that it accepts"] += 1
            assert outputs(damaged) == expected, f"{moved}\n{text}"
    return seen


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for what, number in sum(map(check, range(first, first + count)), Counter()).items():
        print(f"{number:7,} {what}")
