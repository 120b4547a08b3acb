import numpy as np
import pytest

from circle_rewrite import DType, GraphBuilder
from circle_rewrite.ir import Value, is_static
from circle_rewrite.ir.dims import symbol
from circle_rewrite.ops import builtin_op, custom_op
from circle_rewrite.passes.lowering.repairs import with_repaired_loops
from tests.support.checks import assert_same_results, optimized
from tests.support.graphs import kinds, signed
from tests.targets.micro import check_lowered, on_litert, on_micro

I32, STEPS, WEIGHTS = DType.INT32, 5, signed(16, 16) / 4


@pytest.fixture
def no_loops(tmp_path):
    (tmp_path / "board.toml").write_text('extends = "tflm"\nwithout = ["WHILE", "IF"]')
    return tmp_path / "board.toml"


def like(value):
    return Value("", value.dtype, value.shape)


def loop(g, values, step, limit=lambda g, values: STEPS):
    """Runs `step(g, i, *others)` while i < limit. Returns the results, and the two subgraphs."""
    condition, body = GraphBuilder("condition"), GraphBuilder("body")
    tested, (i, *others) = (
        [b.input(v.shape if is_static(v.shape) else [None] * v.rank, v.dtype) for v in values]
        for b in (condition, body)
    )
    graphs = (
        condition.graph(condition.Less(tested[0], limit(condition, tested))),
        body.graph(body.Add(i, 1), *step(body, i, *others)),
    )
    results = list(map(like, values))
    g.opaque(
        builtin_op("WHILE"),
        *values,
        results=results,
        cond_subgraph=graphs[0],
        body_subgraph=graphs[1],
    )
    return results, graphs


def cell(g, x, state):
    return g.Tanh(g.Add(g.FullyConnected(state, WEIGHTS), x))


def recurrent(**options):
    g = GraphBuilder()
    values = [g.constant(0), g.input([STEPS, 1, 16]), g.constant(signed(1, 16)), g.input([], I32)]
    results, graphs = loop(
        g, values, lambda b, i, x, state, n: [x, cell(b, b.Gather(x, i), state), n], **options
    )
    return g.model(results[2], subgraphs=graphs)


def test_a_loop_of_known_steps_is_unrolled_with_shared_weights(no_loops):
    model, result = check_lowered(recurrent(), [signed(STEPS, 1, 16), np.int32(0)], target=no_loops)
    assert "unroll_control_flow" in {rewrite.rule for rewrite in result.rewrites}
    assert len(model.graphs) == 1 and kinds(model).count("TANH") == STEPS
    assert len({n.filter.buffer for n in model.main if n.kind == "FULLY_CONNECTED"}) == 1


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        (lambda g, values: values[3], "only known at run time"),
        (lambda g, values: 10**9, "4,096 operators"),
    ],
)
def test_other_loops_stay_with_the_reason(no_loops, limit, reason):
    _, result = optimized(recurrent(limit=limit), target=no_loops)
    assert result.failures and any(reason in note for note in result.notes)


def test_a_target_with_loops_keeps_them():
    assert "WHILE" in kinds(optimized(recurrent(), target="tflm")[0])


def handing_on(step):
    """The model, its inputs, and what its graph computes."""
    g, feeds = GraphBuilder(), [signed(4, seed=seed) for seed in range(3)]
    values = [g.constant(0), *(g.input([4]) for _ in feeds)]
    results, graphs = loop(g, values, lambda b, i, *others: step(b.Add, *others))
    expected = feeds
    for _ in range(STEPS):
        expected = step(np.add, *expected)
    return g.model(*results[1:], subgraphs=graphs), feeds, expected


HANDED_ON = [
    lambda add, a, b, c: [add(a, b), a, c],
    lambda add, a, b, c: [b, a, add(c, a)],
    lambda add, a, b, c: [add(a, c), a, b],
    lambda add, a, b, c: [b, c, add(a, c)],
]


@pytest.mark.parametrize("step", HANDED_ON)
def test_a_loop_that_hands_a_variable_on_computes_what_its_graph_says(no_loops, step):
    example, feeds, expected = handing_on(step)
    np.testing.assert_allclose(on_litert([(with_repaired_loops(example), feeds)])[0], expected)
    for options in ({"target": "tflm"}, {"target": no_loops}, {"enable": ["repair_model"]}):
        model, result = optimized(example, **options)
        assert not result.failures
        for outputs in (*on_litert([(model, feeds)]), *on_micro([(model, feeds)])):
            np.testing.assert_allclose(outputs, expected, 1e-5)


@pytest.mark.parametrize(("step", "is_copied"), [(HANDED_ON[0], True), (HANDED_ON[3], False)])
def test_only_a_variable_that_moves_to_a_later_place_is_copied(step, is_copied):
    _, result = optimized(handing_on(step)[0], passes=["repair_model"])
    assert (
        "copy_handed_on_variables" in {rewrite.rule for rewrite in result.rewrites}
    ) == is_copied


def test_such_a_loop_keeps_its_results_on_litert_unless_it_is_repaired(no_loops):
    example, *_ = handing_on(HANDED_ON[0])
    assert_same_results(example, optimized(example)[0])
    model, result = optimized(example, target=no_loops, disable=["repair_model"])
    assert "WHILE" in kinds(model) and any("hands a variable on" in n for n in result.notes)


@pytest.mark.parametrize(("flag", "kind"), [(True, "TANH"), (False, "ABS")])
def test_a_constant_branch_is_inlined(no_loops, flag, kind):
    g, yes, no = GraphBuilder(), GraphBuilder("yes"), GraphBuilder("no")
    graphs = yes.graph(yes.Tanh(yes.input([2, 3]))), no.graph(no.Abs(no.input([2, 3])))
    x = g.input([2, 3])
    g.opaque(
        builtin_op("IF"),
        g.constant([flag]),
        x,
        results=[y := like(x)],
        then_subgraph=graphs[0],
        else_subgraph=graphs[1],
    )
    model, _ = check_lowered(g.model(y, subgraphs=graphs), [signed(2, 3)], target=no_loops)
    assert kinds(model) == [kind]


def flex(g, verb, *operands, dtype=DType.VARIANT, shape=()):
    result = Value("", dtype, tuple(symbol() if n is None else n for n in shape))
    g.opaque(custom_op(f"FlexTensorList{verb}"), *operands, results=[result])
    return result


def with_lists(batch):
    """As Keras writes a recurrent layer that returns sequences."""
    g = GraphBuilder()
    x, state = g.input([STEPS, batch, 16]), g.input([batch, 16])
    lists = (
        flex(g, "FromTensor", x, g.constant([-1, 16])),
        flex(g, "Reserve", g.constant([-1, 16]), g.constant(STEPS)),
    )

    def step(b, i, inputs, outputs, state):
        item = flex(
            b, "GetItem", inputs, i, b.constant([-1, 16]), dtype=DType.FLOAT32, shape=[batch, 16]
        )
        state = cell(b, item, state)
        return [inputs, flex(b, "SetItem", outputs, i, state), state]

    results, graphs = loop(g, [g.constant(0), *lists, state], step)
    stacked = flex(
        g, "Stack", results[2], g.constant([-1, 16]), dtype=DType.FLOAT32, shape=[STEPS, batch, 16]
    )
    return g.model(stacked, subgraphs=graphs)


def unrolled():
    g = GraphBuilder()
    x, states = g.input([STEPS, 1, 16]), [g.input([1, 16])]
    for item in g.Unpack(x, axis=0):
        states.append(cell(g, item, states[-1]))
    return g.model(g.Pack(*states[1:], axis=0))


@pytest.mark.parametrize("batch", [1, None])
def test_tensor_lists_become_builtin(no_loops, batch):
    feeds = [signed(STEPS, 1, 16), signed(1, 16)]
    for target in ("tflm", no_loops):
        _, result = check_lowered(with_lists(batch), feeds, twin=unrolled(), target=target)
        assert "stack_tensor_lists" in {rewrite.rule for rewrite in result.rewrites}


def test_lists_need_fixed_sizes():
    model, result = optimized(with_lists(None))
    assert "FlexTensorListStack" in kinds(model) and any("--input-shape" in n for n in result.notes)
    shapes = {"input_0": [STEPS, 1, 16], "input_1": [1, 16]}
    assert_same_results(unrolled(), optimized(with_lists(None), input_shapes=shapes)[0])
