import numpy as np
import pytest

from circle_rewrite import ModelError, UsageError, load
from circle_rewrite.edits.apply import apply_edits
from circle_rewrite.edits.request import Edits
from circle_rewrite.ir import Model, Signature
from circle_rewrite.ops import custom_op
from tests.support import GraphBuilder, copy, custom, kinds, optimized, run, signed
from tests.verification.variables import assign, initialize, read


def named(value, name):
    value.name = name
    return value


def interface(model):
    (signature,) = model.signatures
    sides = [[value.name for value in side] for side in (model.main.inputs, model.main.outputs)]
    assert sides == [
        [v.name for v in side.values()] for side in (signature.inputs, signature.outputs)
    ]
    return sides


def chain():
    g = GraphBuilder()
    a, b = g.input([None, 4], name="a"), g.input([None, 4], name="b")
    left, right = g.Split(1, named(g.Tanh(a), "t;1,x"), num_splits=2)
    total = named(g.Add(named(left, "left"), named(right, "right")), "total")
    return g.model(named(g.Neg(total), "y"), named(g.Abs(b), "z"))


@pytest.mark.parametrize(
    ("request_", "inputs", "outputs", "operators"),
    [
        ({"outputs": ["t;1,x"]}, ["a"], ["t;1,x"], 1),
        ({"outputs": ["z", "y"], "inputs": ["b", "a"]}, ["b", "a"], ["z", "y"], 5),
        ({"inputs": ["total", "b"]}, ["total", "b"], ["y", "z"], 2),
        ({"inputs": ["a", "left"], "outputs": ["total"]}, ["a", "left"], ["total"], 3),
        ({"add_outputs": ["right", "y"]}, ["a", "b"], ["y", "z", "right"], 5),
        ({"inputs": ["total"], "outputs": ["y"], "batch": 3}, ["total"], ["y"], 1),
    ],
)
def test_cuts(edit, request_, inputs, outputs, operators):
    model, _ = edit(chain(), **request_)
    assert (interface(model), len(model.main)) == ([inputs, outputs], operators)


def test_a_dropped_input_is_reported(edit):
    assert edit(chain(), outputs=["y"])[1] == ["no output needs the input 'b', dropped"]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"outputs": ["totl"]}, "unknown tensor 'totl'; did you mean 'total'"),
        ({"inputs": ["total"]}, "also depend on 'b'"),
        ({"outputs": ["y", "y"]}, "'y' is listed twice"),
        ({"outputs": "y"}, "a list of names"),
        ({"signature": "serving"}, "did you mean 'serving_default'"),
    ],
)
def test_wrong_requests(edit, request_, message):
    with pytest.raises(UsageError, match=message):
        edit(chain(), **request_)


def test_a_part_of_a_long_name_gets_the_whole(edit):
    g, name = GraphBuilder(), "model/block_1/Relu;model/block_1/BiasAdd;model/block_1/Conv2D"
    model = g.model(named(g.Neg(named(g.Tanh(g.input([3])), name)), "model/block_1/Neg"))
    assert optimized(model, outputs=["block_1/Relu"])[0].main.outputs[0].name == name
    with pytest.raises(UsageError, match=f"did you mean 'model/block_1/Neg' or '{name}'"):
        edit(model, outputs=["block_1"])


def test_a_tensor_inside_a_subgraph_says_so(edit):
    b, g = GraphBuilder("body"), GraphBuilder()
    body = b.graph(b.Neg(named(b.Tanh(b.input([3])), "deep")))
    with pytest.raises(UsageError, match="'deep' lies inside subgraph 1"):
        edit(g.model(g.Abs(g.input([3])), subgraphs=[body]), outputs=["deep"])


def test_a_shared_name_is_told_apart_by_index(edit):
    g = GraphBuilder()
    original = g.model(g.Neg(named(g.Abs(named(g.Tanh(g.input([3])), "t")), "t")))
    with pytest.raises(UsageError, match="choose one of '#1', '#2'"):
        edit(original, outputs=["t"])
    assert kinds(edit(original, outputs=["#1"])[0]) == ["TANH"]


@pytest.mark.parametrize(
    ("request_", "left"), [({"outputs": ["t"]}, "TANH"), ({"inputs": ["c"]}, "NEG")]
)
def test_a_custom_operator_is_cut_off(edit, request_, left):
    g = GraphBuilder()
    y = g.Neg(named(custom(g, "Decoder", named(g.Tanh(g.input([3])), "t")), "c"))
    assert kinds(edit(g.model(y), **request_)[0]) == [left]


def test_state_stays_only_where_it_is_read(edit):
    init, g = GraphBuilder("init"), GraphBuilder()
    for name in "pq":
        assign(init, name, init.constant(signed(3)))
    initializer = initialize(g, init)
    y = named(g.Tanh(g.input([3])), "stateless")
    for name in "pq":
        y = named(g.Add(y, read(g, name, (3,))), name)
        assign(g, name, y)
    original = g.model(y, subgraphs=[initializer])
    model, _ = edit(original, outputs=["p"])
    assert [node.kind for node in model.main].count("ASSIGN_VARIABLE") == 1
    assert kinds(edit(original, outputs=["stateless"])[0]) == ["TANH"]


def two_signatures():
    signatures = []
    for key, spelling in (("encode", "Tanh"), ("decode", "Neg")):
        g = GraphBuilder(key)
        graph = g.graph(g.Abs(named(getattr(g, spelling)(g.input([1, 3])), f"{key}/inner")))
        signatures.append(Signature(key, graph, {"x": graph.inputs[0]}, {"y": graph.outputs[0]}))
    return Model([signature.graph for signature in signatures], signatures=signatures)


def test_one_signature_is_kept(edit):
    model, _ = edit(two_signatures(), signature="decode", add_outputs=["decode/inner"])
    (signature,) = model.signatures
    assert kinds(model) == ["NEG", "ABS"]
    assert (list(signature.inputs), list(signature.outputs)) == (["x"], ["y", "decode/inner"])


def test_a_subgraph_that_a_custom_operator_may_call_keeps_its_number():
    def with_spare_graph():
        model, g = two_signatures(), GraphBuilder()
        model.graphs.append(g.graph(g.Neg(g.input([3]))))
        return model

    apply_edits(with_spare_graph(), Edits(signature="decode"))
    model = with_spare_graph()
    next(iter(model.graphs[1])).become(custom_op("Caller"))
    with pytest.raises(ModelError, match="subgraph 2 would get another number, and Caller"):
        apply_edits(model, Edits(signature="decode"))


def test_every_signature_takes_the_batch(edit):
    model, _ = edit(two_signatures(), batch=2)
    assert [signature.outputs["y"].shape for signature in model.signatures] == [(2, 3)] * 2


def test_a_tensor_of_another_signature_says_which(edit):
    with pytest.raises(UsageError, match="belongs to signature 'decode'"):
        edit(two_signatures(), outputs=["decode/inner"])


def test_metadata_of_the_former_interface_is_pointed_out(edit):
    original = chain()
    original.set_metadata("TFLITE_METADATA", b"described")
    assert "TFLITE_METADATA" in edit(original, outputs=["z", "y"])[1][0]
    assert not edit(original, outputs=["y", "z"])[1]


def test_a_sealed_model_refuses():
    g = GraphBuilder()
    model = copy(g.model(custom(g, "edgetpu-custom-op", g.input([3]))))
    with pytest.raises(ModelError, match="cannot be edited, because it is compiled"):
        apply_edits(model, Edits(strip=True))


def test_resnet8_chains_at_every_boundary(corpus):
    path = corpus("mlperf_resnet8")
    nodes = list(load(path).main)
    boundaries = []
    for position, node in enumerate(nodes[:-1], start=1):
        later = nodes[position:]
        crossing = {
            v for n in later for v in n.operands if not v.is_constant and v.producer not in later
        }
        boundaries += [node.name] * (len(crossing) == 1)
    assert len(boundaries) == 7
    x = 100 * signed(2, 32, 32, 3)
    for name in boundaries:
        head, tail = load(path), load(path)
        apply_edits(head, Edits(outputs=[name]))
        apply_edits(tail, Edits(inputs=[name]))
        assert len(head.main) + len(tail.main) == len(nodes)
        np.testing.assert_array_equal(run(tail, *run(head, x)), run(load(path), x))


@pytest.mark.parametrize(("side", "names"), [("outputs", ["y"]), ("inputs", ["a", "b"])])
def test_a_cut_replaces_a_side_of_a_signature_that_names_an_inner_tensor(side, names):
    model = chain()
    inner = next(node.output for node in model.main if node.kind == "ADD")
    setattr(model.signatures[0], side, {"stale": inner})
    with pytest.raises(ModelError, match=f"'stale': choose the {side} with --{side}"):
        apply_edits(copy(model), Edits(batch=2))
    apply_edits(model, Edits(**{side: names}))
    assert interface(model)[side == "outputs"] == names
    assert not copy(model).signatures[0].inner_tensors()
