import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from circle_rewrite import load
from circle_rewrite.analysis.memory.arena import PLAN_METADATA, arena_bytes, best_plan
from circle_rewrite.analysis.memory.given_plan import plan_fault
from circle_rewrite.analysis.memory.kernels import EVERY_OVERLAP, IN_PLACE
from circle_rewrite.analysis.memory.model import MemoryModel
from circle_rewrite.analysis.memory.order import better_order
from circle_rewrite.analysis.memory.sizes import live_bytes
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import DType, Quantization, Value
from circle_rewrite.ops import builtin_op
from circle_rewrite.targets import blockers, load_target
from tests.support import GraphBuilder, copy, optimized, signed
from tests.support.int8 import random_int8
from tests.targets.cases import F32, I8, build
from tests.targets.micro import assert_same_bits, on_micro

runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")

TFLM = load_target("tflm")
BOTH = ["reorder_for_memory", "plan_memory"]
Q = Quantization.of(0.05, 3)


@pytest.fixture
def measured(capfd):
    """The runtime's own figure for the part of the arena that it plans."""

    def head(model):
        size = 2 * arena_bytes(model) + (4 << 20)
        runtime.Interpreter.from_bytes(to_bytes(model), arena_size=size).print_allocations()
        return int(re.search(r"head (\d+)", capfd.readouterr().err)[1])

    return head


def feeds(model):
    chance = np.random.default_rng(0)

    def draw(x):
        numbers = chance.uniform(4, 100, x.shape)
        if x.dtype is DType.BOOL:
            return numbers < 50
        return (numbers / 50 if x.dtype.is_float else numbers).astype(x.dtype.numpy)

    return [draw(x) for x in model.main.inputs]


def assert_same_on_micro(original, planned):
    expected, actual = on_micro([(model, feeds(original)) for model in (original, planned)])
    assert not isinstance(expected, str), expected
    np.testing.assert_equal(actual, expected)


def branches(count=3):
    """Wide tensors that the file's order keeps alive together."""
    g = GraphBuilder()
    x = g.input([1, 8])
    wide = [g.FullyConnected(x, signed(256, 8, seed=n)) for n in range(count)]
    narrow = [g.FullyConnected(each, signed(4, 256)) for each in wide]
    return copy(g.model(g.Concatenation(*narrow, axis=1)))


def test_live_bytes_counts_what_exists_while_each_node_runs():
    g = GraphBuilder()
    x = g.input([None, 10])
    early = g.Mean(x, [1])
    model = g.model(early, g.Tanh(g.Add(x, signed(10))))
    assert live_bytes(model.main) == [44, 84, 84]


def test_a_model_without_operators_has_an_empty_curve():
    g = GraphBuilder()
    model = g.model(g.input([3]))
    assert (live_bytes(model.main), arena_bytes(model)) == ([], 16)
    assert not optimized(model, passes=BOTH)[1].rewrites


def test_branches_run_one_after_another(measured):
    model, result = optimized(branches(), passes=["reorder_for_memory"])
    assert [rewrite.rule for rewrite in result.rewrites] == ["lower_the_peak"]
    assert measured(model) < 1200 < 3072 < measured(branches())
    assert_same_on_micro(branches(), model)


def test_the_order_stays_where_the_plan_for_the_new_one_fails_its_check(monkeypatch):
    def fails_if_reordered(model, plan, memory):
        return None if names(model) == names(branches()) else "it overlaps"

    def names(model):
        return [node.name for node in model.main]

    monkeypatch.setattr("circle_rewrite.passes.memory.planning.plan_fault", fails_if_reordered)
    assert not optimized(branches(), passes=["reorder_for_memory"])[1].rewrites


def test_branches_beyond_one_window_are_ordered_too():
    model, _ = optimized(branches(210), passes=["reorder_for_memory"])
    assert max(live_bytes(model.main)) <= 2 * 210 * 16


def test_nodes_with_effects_keep_their_order():
    model = branches()
    wide = list(model.main)[:3]
    for node in wide:
        node.pinned = True
    assert [node for node in better_order(model.main) if node.pinned] == wide


def test_a_chain_works_in_one_buffer(measured):
    g = GraphBuilder()
    original = g.model(g.Sin(g.Reshape(g.Tanh(g.Add(g.input([4, 64]), 1)), [2, 128])))
    model, result = optimized(original, passes=["plan_memory"])
    assert [rewrite.rule for rewrite in result.rewrites] == ["write_offline_plan"]
    assert (measured(original), measured(model)) == (2048, 1024)
    assert_same_on_micro(original, model)


@pytest.mark.parametrize("needs", ["the application", "a later node", "a later view"])
def test_what_is_still_needed_is_not_overwritten(needs):
    g = GraphBuilder()
    first = g.Neg(g.input([4, 64]))
    if needs == "the application":
        original = g.model(first, g.Tanh(g.Reshape(first, [256])))
    elif needs == "a later node":
        original = g.model(g.Sub(g.Tanh(g.Reshape(first, [1, 4, 64])), first))
    else:
        original = g.model(g.Tanh(first), g.Reshape(first, [256]))
    model, _ = optimized(original, passes=["plan_memory"])
    assert arena_bytes(model) == 2048
    assert_same_on_micro(original, model)


@pytest.mark.parametrize("kind", sorted(IN_PLACE))
def test_each_kernel_that_is_trusted_works_in_place(kind):
    op, ran = builtin_op(kind), 0
    types = [DType.BOOL] if "LOGICAL" in kind else [DType.FLOAT32, DType.INT8, DType.INT16]
    for dtype in types:
        for shapes in ([[3, 37]] * 2, [[3, 37], [37]], [[3, 1], [3, 37]])[
            : 3 if op.required > 1 else 1
        ]:
            g = GraphBuilder()
            scale = {DType.INT8: Q, DType.INT16: Quantization.of(2**-12)}.get(dtype)
            operands = [g.input(shape, dtype, scale) for shape in shapes[: op.required]]
            if kind == "SELECT_V2":
                operands.insert(0, g.input([3, 37], DType.BOOL))
            if scale and kind in ("LOGISTIC", "SOFTMAX", "TANH"):
                narrow = Quantization.of(2**-7) if kind == "TANH" else Quantization.of(2**-8, -128)
                scale = narrow if dtype is DType.INT8 else Quantization.of(2**-15)
            original = g.model(g.emit(op, *operands, dtype=dtype, quantization=scale))
            if blockers(original, TFLM):
                continue
            model, memory = copy(original), MemoryModel(in_place=EVERY_OVERLAP)
            plan = best_plan(model, memory=memory).metadata
            assert not plan_fault(model, plan, memory)
            model.set_metadata(PLAN_METADATA, plan)
            assert arena_bytes(model) < arena_bytes(original)
            assert_same_on_micro(original, model)
            ran += 1
    assert ran


def looked_up(g, x, row=()):
    table = g.constant(random_int8(256, *row), DType.INT8, Q)
    positions = g.Add(g.Cast(x, dtype=DType.INT32), 128)
    return g.Gather(table, positions), positions


@pytest.mark.parametrize("count", [16, 21, 64, 257, 1000, 4099])
def test_a_lookup_works_in_the_bytes_of_its_positions(measured, count):
    g = GraphBuilder()
    original = g.model(looked_up(g, g.input([count], DType.INT8, Q))[0])
    model, _ = optimized(original, passes=["plan_memory"])
    assert measured(model) == arena_bytes(model) < 4 * count + 32
    assert_same_bits(original, model)


@pytest.mark.parametrize("needs", ["the bytes", "a view of them", "the positions", "whole rows"])
def test_a_lookup_overwrites_nothing_that_is_still_needed(needs):
    g = GraphBuilder()
    x = g.input([2, 160], DType.INT8, Q)
    view = g.Slice(x, [1, 0], [1, 160])
    result, positions = looked_up(g, x, row=[8] * (needs == "whole rows"))
    others = {"the bytes": x, "a view of them": view, "the positions": positions}
    later = [g.Concatenation(*[others[needs]] * 2, axis=1)] if needs in others else []
    original = g.model(result, *later)
    assert_same_bits(original, optimized(original, passes=["plan_memory"])[0])


def test_a_gather_with_batches_leaves_its_positions_alone():
    """Firmware with assertions reads them again, and aborts. The wheel has none."""
    g = GraphBuilder()
    table = g.constant(random_int8(2, 100), DType.INT8, Q)
    original = g.model(g.Gather(table, g.input([2, 64], DType.INT32), axis=1, batch_dims=1))
    assert best_plan(original).arena_bytes == 2 * 64 * (4 + 1)


def test_no_plan_is_written_where_the_runtime_does_as_well():
    g = GraphBuilder()
    model, result = optimized(g.model(g.FullyConnected(g.input([1, 8]), signed(4, 8))), passes=BOTH)
    assert not result.rewrites
    assert not model.find_metadata(PLAN_METADATA)


def test_scratch_buffers_are_counted(measured):
    g = GraphBuilder()
    x = g.Relu(g.input([1, 6, 6, 4], DType.INT8, Q), quantization=Q)
    weights = g.constant(np.ones([4, 2, 2, 4]), DType.INT8, Quantization.of(0.01))
    y = g.TransposeConv([1, 12, 12, 4], weights, x, stride_h=2, stride_w=2, quantization=Q)
    model = g.model(g.Mean(y, [1], quantization=Q))
    assert arena_bytes(model) == measured(model) > 4 * 576


@pytest.mark.parametrize("dtype", [F32, I8])
@pytest.mark.parametrize("name", ["Mean last", "Sum five axes", "ReduceMax spatial"])
def test_reductions_count_their_axes_in_scratch_buffers(measured, name, dtype):
    model, _ = build(name, dtype)
    assert arena_bytes(model) == measured(model)


def test_a_plan_leaves_room_for_a_loop(measured):
    cond, body, g = GraphBuilder("cond"), GraphBuilder("body"), GraphBuilder()
    count, _ = cond.input([1], DType.INT32), cond.input([64])
    test = cond.graph(cond.Less(count, [3]))
    count, x = body.input([1], DType.INT32), body.input([64])
    turn = body.graph(body.Add(count, 1), body.Sin(body.Add(x, 1)))
    x, results = g.input([4]), [Value("", DType.INT32, (1,)), Value("", DType.FLOAT32, (64,))]
    kept = g.Tanh(g.Reshape(g.Mul(g.Sub(g.Add(x, 1), 2), signed(256, 1)), [1024]))
    start = g.Cast(g.Mul(g.Slice(kept, [0], [1]), 0), dtype=DType.INT32), g.Slice(kept, [0], [64])
    g.opaque(builtin_op("WHILE"), *start, results=results, cond_subgraph=test, body_subgraph=turn)
    y = g.Neg(g.Mul(g.Reshape(kept, [16, 64]), results[1]))
    original = copy(g.model(y, subgraphs=[test, turn]))
    model, _ = optimized(original, passes=BOTH)
    assert arena_bytes(model) == measured(model) < measured(original) == arena_bytes(original)
    assert_same_on_micro(original, model)


def test_a_subgraph_keeps_its_tensors_until_its_last_call(measured):
    branch, g = GraphBuilder("branch"), GraphBuilder()
    graph = branch.graph(branch.Sin(branch.input([64])))
    flag, x = g.input([1], DType.BOOL), g.input([64])
    for _ in range(2):
        y = Value("", DType.FLOAT32, (64,))
        g.opaque(builtin_op("IF"), flag, x, results=[y], then_subgraph=graph, else_subgraph=graph)
        x = g.Mean(g.Mul(y, signed(32, 1)), [0])
    model = copy(g.model(x, subgraphs=[graph]))
    assert arena_bytes(model) == measured(model)


def test_a_graph_too_wide_to_place_gets_its_peak_and_no_plan():
    g = GraphBuilder()
    x = g.input([4])
    model = g.model(*(g.Neg(x) for _ in range(2100)))
    assert best_plan(model) == (arena_bytes(model), None) == (2101 * 16, None)


@given(st.lists(st.tuples(*[st.integers(0, 99)] * 3), min_size=4, max_size=30))
def test_random_graphs_keep_their_results_in_no_more_memory(steps):
    g = GraphBuilder()
    values = [g.input([1, 16]), g.input([1, 48])]
    for choice, first, second in steps:
        x, y = values[first % len(values)], values[-1 - second % len(values)]
        if choice % 4 == 0 and x.shape == y.shape:
            values.append(g.Sub(x, y))
        elif choice % 4 == 1:
            values.append(g.Reshape(g.Reshape(x, [-1, 4]), [1, -1]))
        elif choice % 4 == 2:
            values.append(g.FullyConnected(x, signed([16, 48, 160][second % 3], x.shape[1])))
        else:
            values.append(g.Sin(x))
    read = {value for node in g.nodes for value in node.operands}
    original = copy(g.model(*(v for v in values[2:] if v not in read or v is values[3])))
    model, _ = optimized(original, passes=BOTH)
    assert arena_bytes(model) <= arena_bytes(original)
    assert_same_on_micro(original, model)
    assert to_bytes(optimized(model, passes=BOTH)[0]) == to_bytes(model)


def test_real_models_get_the_arena_that_was_computed(model_path, measured):
    original = load(model_path)
    if blockers(original, TFLM) or original.sealed:
        pytest.skip("TFLite Micro does not run it as it is")
    model, _ = optimized(original, passes=BOTH)
    assert measured(model) == arena_bytes(model) <= measured(original) == arena_bytes(original)
