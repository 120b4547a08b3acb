"""A plan is safe: on exact bytes, on each library of kernels, and on old releases."""

import numpy as np
import pytest

from circle_rewrite.analysis.memory import sharing
from circle_rewrite.analysis.memory.arena import current_plan
from circle_rewrite.analysis.memory.replay import replay
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import DType, Quantization
from circle_rewrite.targets import blockers, load_target
from tests.support import GraphBuilder, copy, model_of, optimized, signed
from tests.support.int8 import int8_input
from tests.targets.micro import assert_same_bits

random_plans = pytest.importorskip("tests.memory.random_plans")

Q = Quantization.of


def placed(model, **offsets):
    """With these offsets for the tensors of these names."""
    names = [value.name for graph in model.graphs for value in graph.values()]
    assert offsets.keys() <= {*names}, names
    return copy(random_plans.with_offsets(model, [offsets.get(name, -1) for name in names]))


def in_place(model):
    """The operators whose result overlaps an operand, read from the plan's bytes alone."""
    if not current_plan(model):
        return set()
    offsets = dict(zip(model.main.values(), random_plans.offsets_of(model), strict=False))

    def span(value):
        size = value.dtype.bytes_for(np.prod(value.shape, dtype=int)) if offsets[value] >= 0 else 0
        return set(range(offsets[value], offsets[value] + size))

    return {n.kind for n in model.main if any(span(x) & span(n.output) for x in n.operands)}


def less_its_first_row(shape=(2, 2)):
    return model_of(lambda g, x: g.Sub(x, g.Slice(x, [0] * len(shape), [1, *shape[1:]])), [*shape])


def box_head():
    def build(g, x):
        features = g.Mean(g.Tanh(g.Conv2D(x, signed(8, 3, 3, 3), signed(8))), [1, 2])
        corners = g.Reshape(g.FullyConnected(features, signed(4, 8)), [1, 2, 2])
        return g.Sub(corners, g.Slice(corners, [0, 0, 0], [1, 1, 2]))

    return model_of(build, [1, 8, 8, 3])


@pytest.mark.parametrize("example", [less_its_first_row(), less_its_first_row([4]), box_head()])
@pytest.mark.parametrize("options", [{"target": "cortex-m4"}, {"target": "tflm", "exact": True}])
def test_a_broadcast_operand_of_the_same_rounded_size_survives(example, options):
    model, result = optimized(example, **options)
    assert current_plan(model) and not any("its check" in note for note in result.notes)
    assert_same_bits(example, model)


def test_a_plan_that_fails_the_replay_is_not_written(monkeypatch):
    monkeypatch.setattr(sharing.Sharing, "_is_free", lambda *_: True)
    model, result = optimized(less_its_first_row(), passes=["plan_memory"])
    assert not current_plan(model)
    assert any("SUB 'output_0' overwrites" in note for note in result.notes)


def rows_of(g, x):
    return g.Concatenation(g.Neg(g.Slice(x, [0], [4])), g.Slice(x, [4], [4]), axis=0)


def widened(g, x):
    return g.Cast(x, dtype=DType.INT32)


@pytest.mark.parametrize(
    ("build", "operand", "offsets", "is_safe"),
    [
        (lambda g, x: g.Neg(x), [8], {"output_0": 0}, True),
        (lambda g, x: g.Neg(x), [8], {"output_0": 16}, False),
        (lambda g, x: g.Neg(x), [5], {"output_0": 20}, True),
        (lambda g, x: g.Neg(x), [5], {"output_0": 19}, False),
        (lambda g, x: g.Add(g.Neg(x), x), [8], {"neg_1": 0}, False),
        (lambda g, x: g.Transpose(x, [1, 0]), [2, 4], {"output_0": 0}, False),
        (lambda g, x: g.Slice(x, [4], [4]), [8], {"output_0": 16}, True),
        (lambda g, x: g.Slice(x, [0, 0], [2, 2]), [2, 4], {"output_0": 0}, False),
        (rows_of, [8], {"slice_3": 0, "neg_4": 0, "slice_5": 16, "output_0": 0}, True),
        (rows_of, [8], {"neg_4": 16}, False),
        (rows_of, [8], {"neg_4": 80, "slice_5": 64, "output_0": 64}, False),
        (widened, ([16], DType.INT8), {"input_0": 48, "output_0": 0}, True),
        (widened, ([16], DType.INT8), {"input_0": 32, "output_0": 0}, False),
    ],
)
def test_the_replay_goes_by_exact_bytes(build, operand, offsets, is_safe):
    model = placed(model_of(build, operand), **{"input_0": 0} | offsets)
    assert (replay(model, current_plan(model)).fault is None) == is_safe


@pytest.mark.parametrize("plan", [b"", b"\0" * 11, np.array([0, 0, 9, 0], "<i4").tobytes()])
def test_a_plan_for_other_tensors_is_a_fault(plan):
    assert "does not fit" in replay(less_its_first_row(), plan).fault


def int8_chain():
    g = GraphBuilder()
    x = int8_input(g, [4, 64])
    x = g.Sub(g.Add(x, x, quantization=Q(0.1)), int8_input(g, [64]), quantization=Q(0.2))
    x = g.Quantize(g.Logistic(x, quantization=Q(2**-8, -128)), quantization=Q(0.01), dtype=x.dtype)
    x = g.Mul(x, x, quantization=Q(0.01))
    return g.model(g.Softmax(x, quantization=Q(2**-8, -128)))


def test_tflm_keeps_apart_what_xtensa_cannot_overlap():
    everything = {"ADD", "SUB", "LOGISTIC", "QUANTIZE", "MUL", "SOFTMAX"}
    tuning = ["tabulate_int8", "choose_cheaper_kernels"]
    bold, _ = optimized(int8_chain(), passes=[], target="cortex-m4", disable=tuning)
    assert in_place(bold) == everything
    for options in ({"passes": ["plan_memory"]}, {"passes": [], "target": "tflm"}):
        assert in_place(optimized(int8_chain(), **options)[0]) <= {"MUL"}
    model, result = optimized(bold, passes=[], target="tflm")
    assert in_place(model) <= {"MUL"} and not result.failures
    assert in_place(optimized(bold, passes=["plan_memory"])[0]) == everything


def test_a_computed_shape_lives_until_its_reshape():
    steps = [
        sharing.Step([], ["shape"]),
        sharing.Step([], ["x"]),
        sharing.Step(["x", "shape"], ["view"], views=[0]),
    ]
    found = sharing.Sharing(steps, {"shape": 16, "x": 64, "view": 64}, ["view"])
    assert found.curve() == [16, 80, 80]


def test_a_float_softmax_works_in_place_on_xtensa_too():
    """That port calls the reference kernel for it."""
    g = GraphBuilder()
    original = g.model(g.Neg(g.Softmax(g.Neg(g.input((8, 64))))))
    model, _ = optimized(original, target="tflm")
    assert "SOFTMAX" in in_place(model)
    assert_same_bits(original, model)


@pytest.fixture
def no_in_place(tmp_path):
    (tmp_path / "board.toml").write_text('extends = "tflm"\nin_place = false')
    return tmp_path / "board.toml"


def with_something_to_simplify():
    def build(g, x):
        y = g.Tanh(g.Neg(g.Neg(g.Reshape(g.Sin(x), [-1]))))
        return g.Reshape(g.Add(y, g.Cos(y)), [2, -1])

    return copy(model_of(build, [4, 64]))


def test_a_plan_does_not_outlive_a_target_that_forbids_it(no_in_place):
    planned, _ = optimized(with_something_to_simplify(), target="tflm")
    assert "TANH" in in_place(planned)
    assert "works in place" in str(*blockers(planned, load_target(no_in_place)))
    model, result = optimized(planned, target=no_in_place)
    assert in_place(model) <= {"RESHAPE"} and not result.failures
    assert_same_bits(planned, model)
    assert optimized(planned, target=no_in_place, disable=["plan_memory"])[1].failures


def test_a_target_of_its_own_forbids_it_too(tmp_path):
    (board := tmp_path / "board.toml").write_text('only = ["TANH"]\nin_place = false')
    planned, _ = optimized(model_of(lambda g, x: g.Tanh(x), [64]), passes=["plan_memory"])
    assert "works in place" in optimized(planned, target=board)[1].failures[0]
    assert not in_place(optimized(planned, target=board, enable=["plan_memory"])[0])


@pytest.mark.parametrize("options", [{}, {"target": "tflm"}, {"target": "cortex-m4"}])
@pytest.mark.parametrize("passes", [None, ["plan_memory"]])
def test_a_plan_never_becomes_bolder(options, passes):
    example = with_something_to_simplify()
    computed = [value.name for value in example.main.values() if not value.is_constant]
    cautious = placed(example, **{name: 1024 * n for n, name in enumerate(computed)})
    model, _ = optimized(cautious, passes=passes, **options)
    assert in_place(model) <= {"RESHAPE"}
    assert_same_bits(example, model)


def test_a_wrong_plan_that_came_with_the_file_is_replaced():
    example = less_its_first_row()
    wrong = placed(example, input_0=0, slice_3=0, output_0=0)
    assert "not safe" in str(*blockers(wrong, load_target("tflm")))
    model, result = optimized(wrong)
    assert any("came with the model goes" in note for note in result.notes)
    assert_same_bits(example, model)


def with_a_loop():
    generator = random_plans.Generator(0)
    generator.g = g = GraphBuilder()
    kept = g.Tanh(g.input([64]))
    wide = g.Mul(g.Cos(g.Abs(g.Add(generator.loop(kept), kept))), signed(8, 1))
    return copy(g.model(g.Neg(g.Sin(wide)), subgraphs=generator.subgraphs))


def test_a_plan_is_right_where_subgraphs_get_the_main_graphs_offsets():
    example = with_a_loop()
    model, _ = optimized(example, passes=["plan_memory"])
    assert_same_bits(example, random_plans.as_old_releases_read_it(model))
    count = sum(len(graph.values()) for graph in example.graphs)
    for_new_releases = copy(random_plans.with_offsets(example, [0, 0] + [-1] * (count - 2)))
    assert "before April 2023" in replay(example, current_plan(for_new_releases)).fault
    model, _ = optimized(for_new_releases)
    assert not (plan := current_plan(model)) or not replay(model, plan).fault


def test_the_way_to_preserve_all_tensors_is_told_and_works():
    from tflite_micro.python.tflite_micro.runtime import Interpreter, InterpreterConfig

    def load(model):
        config = InterpreterConfig.kPreserveAllTensors
        return Interpreter.from_bytes(
            to_bytes(model), arena_size=1 << 20, intrepreter_config=config
        )

    planned, result = optimized(with_something_to_simplify(), target="tflm")
    assert any("preserve_all_tensors" in note for note in result.notes)
    with pytest.raises(RuntimeError):
        load(planned)
    load(optimized(with_something_to_simplify(), target="tflm", disable=["plan_memory"])[0])
    load(optimized(planned, passes=["remove_memory_plan"])[0])


@pytest.mark.parametrize("seed", range(48))
def test_random_graphs_of_tiny_tensors_keep_every_bit(seed):
    assert random_plans.check(seed)["graphs"] == 1
