"""`--state io`: a fresh interpreter for each call gives what one that remembers did."""

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Activation, DType, Value
from circle_rewrite.ops import GraphBuilder, builtin_op
from circle_rewrite.ops.variables import assign_variable, read_variable, variable_handle
from tests.streaming.networks import keyword_spotter
from tests.streaming.oracle import BUILTIN, assert_streams
from tests.support.graphs import copy, kinds, model_of, signed
from tests.support.recurrent import fused_lstm

VARIABLES = {"CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"}


def with_ports(original, tolerance=0, **options):
    model = copy(original)
    result = cr.optimize(model, state="io", **options)
    assert not result.failures and VARIABLES.isdisjoint(kinds(model))
    expected = assert_streams(original, model := copy(model), 12, BUILTIN, tolerance)
    assert np.ptp([call[0] for call in expected], axis=0).any()
    return model, result


def with_total(compute, first):
    """The model of `compute(g, x, handle)`, which gives its outputs and its subgraphs."""
    start = GraphBuilder("start")
    assign_variable(start, variable_handle(start, "total"), start.constant(first))
    g, initializer = GraphBuilder(), start.graph()
    x = g.input(first.shape)
    g.opaque(builtin_op("CALL_ONCE"), init_subgraph=initializer)
    outputs, subgraphs = compute(g, x, variable_handle(g, "total"))
    return g.model(*outputs, subgraphs=[initializer, *subgraphs])


def accumulate(g, x, handle):
    assign_variable(g, handle, total := g.Add(read_variable(g, handle, x), x))
    return total


def test_state_that_starts_as_zero_is_one_input_and_one_output():
    original = with_total(lambda *a: ([a[0].Neg(accumulate(*a))], []), np.zeros((1, 4), np.float32))
    model, result = with_ports(original)
    (signature,) = model.signatures
    assert list(signature.inputs) == ["input_0", "state_0"]
    assert list(signature.outputs) == ["output_0", "next_state_0"]
    assert kinds(model) == ["ADD", "NEG"] and len(model.graphs) == 1
    assert any("start them as zero bytes" in note for note in result.notes)


@pytest.mark.parametrize("shape", [(1, 4), (3, 2), (5,)])
def test_other_first_contents_are_the_models_own_business(shape):
    model, _ = with_ports(with_total(lambda *a: ([accumulate(*a)], []), signed(*shape)))
    assert [value.dtype for value in model.main.inputs[1:]] == [DType.FLOAT32, DType.INT32]


def test_reads_see_the_writes_before_them_and_may_be_outputs():
    def compute(g, x, handle):
        before = read_variable(g, handle, x)
        accumulate(g, x, handle)
        between = read_variable(g, handle, x)
        assign_variable(g, handle, x)
        return [before, between, read_variable(g, handle, x)], []

    with_ports(with_total(compute, signed(1, 4)))


def _handle_for(g, is_passed):
    return g.input((), DType.RESOURCE) if is_passed else variable_handle(g, "total")


@pytest.mark.parametrize("is_passed", [False, True])
def test_state_goes_through_a_branch(is_passed):
    def compute(g, x, handle):
        branches = []
        for name in ("then", "else"):
            b = GraphBuilder(name)
            own, inner = b.input(x.shape), _handle_for(b, is_passed)
            branches.append(b.graph(accumulate(b, own, inner) if name == "then" else b.Neg(own)))
        result = Value("", x.dtype, x.shape)
        g.opaque(
            builtin_op("IF"),
            *[g.Greater(g.Sum(x, [1]), 0.0), x, *[handle] * is_passed],
            results=[result],
            then_subgraph=branches[0],
            else_subgraph=branches[1],
        )
        return [g.Add(result, read_variable(g, handle, x))], branches

    with_ports(with_total(compute, signed(1, 4)), passes=[])


@pytest.mark.parametrize("is_passed", [False, True])
def test_state_goes_through_a_loop(is_passed):
    def compute(g, x, handle):
        test, body = GraphBuilder("test"), GraphBuilder("body")
        (count, _, _), (turn, own, inner) = (
            (b.input((), DType.INT32), b.input(x.shape), _handle_for(b, is_passed))
            for b in (test, body)
        )
        graphs = [
            test.graph(test.Less(count, 3)),
            body.graph(
                body.Add(turn, 1), body.Tanh(accumulate(body, own, inner)), *[inner] * is_passed
            ),
        ]
        values = [g.constant(0), x, *[handle] * is_passed]
        results = [Value("", value.dtype, value.shape) for value in values]
        loop = {"cond_subgraph": graphs[0], "body_subgraph": graphs[1]}
        g.opaque(builtin_op("WHILE"), *values, results=results, **loop)
        return [results[1]], graphs

    with_ports(with_total(compute, signed(1, 4)), passes=[])


def test_a_float_lstm_keeps_no_variable_tensor():
    model, _ = with_ports(model_of(lambda g, x: fused_lstm(g, x, 4), [1, 2, 3]), 1e-5)
    assert not any(value.is_variable for value in model.main.values())


def test_a_kernel_that_needs_a_variable_tensor_has_it_filled_from_the_state():
    def svdf(g, x):
        state, result = Value("", x.dtype, (1, 12)), Value("", x.dtype, (1, 4))
        state.is_variable = True
        weights = map(g.constant, (signed(4, 5), signed(4, 3), signed(4)))
        options = {"rank": 1, "activation": Activation.NONE}
        g.opaque(builtin_op("SVDF"), x, *weights, state, results=[result], **options).pinned = True
        return result

    _, result = with_ports(model_of(svdf, [1, 5]))
    assert any("still works in a variable tensor" in note for note in result.notes)


@pytest.mark.parametrize("is_int8", [True, False])
def test_a_stream_starts_from_zero_bytes(is_int8):
    with_ports(keyword_spotter(is_int8), 1e-5, stream=2)


def test_a_model_without_state_says_so():
    result = cr.optimize(model := keyword_spotter(), state="io")
    assert len(model.main.inputs) == 1
    assert any("has no state" in note for note in result.notes)


def test_a_variable_that_changes_its_size_is_refused():
    def compute(g, x, handle):
        return [g.Add(read_variable(g, handle, Value("", x.dtype, (2, 4))), x)], []

    with pytest.raises(ModelError, match="changes its size"):
        cr.optimize(with_total(compute, signed(1, 4)), state="io")
