"""The functions that the package exports."""

import pytest

from circle_rewrite import UsageError, explain, load, optimize
from circle_rewrite.formats import to_bytes
from circle_rewrite.formats.metadata import COMPRESSION
from circle_rewrite.ir import Value
from circle_rewrite.ops import custom_op
from tests.random_graphs.generator import random_model
from tests.support import GraphBuilder, copy, model_of, optimized
from tests.support.files import TESTDATA


def test_explain_leaves_the_model_as_it_was():
    model = load(TESTDATA / "gated_f32.tflite")
    before = to_bytes(model)
    explain(model, "fuse_prelu")
    assert to_bytes(model) == before


def test_explain_says_why_a_sealed_model_is_left():
    model = load(TESTDATA / "gated_f32.tflite")
    model.set_metadata(COMPRESSION, b"tables")
    (miss,) = explain(copy(model), "fuse_prelu")
    assert "left as it is" in miss.reason


@pytest.mark.parametrize("options", [{"max_bytes": 0}, {"verify": True}, {"tolerance": -1}])
def test_optimize_refuses_options_that_it_cannot_honour(options):
    with pytest.raises(UsageError):
        optimize(model_of(lambda g, x: g.Exp(x), [2]), **options)


def test_optimize_takes_file_options_that_ask_for_nothing():
    model = model_of(lambda g, x: g.Neg(g.Neg(g.Exp(x))), [2])
    assert optimize(model, forbidden_operators=[], verify=False, c_array=None).rewrites


@pytest.mark.parametrize("name", ["MAXIMUM", "RESHAPE", "CONCATENATION", "DEQUANTIZE", "ROPE"])
def test_a_custom_operator_with_the_name_of_a_builtin_stays_custom(name):
    g = GraphBuilder()
    x = g.input([2, 3])
    result = Value("", x.dtype, x.shape)
    g.opaque(custom_op(name), g.Neg(g.Neg(x)), results=[result])
    (node,) = optimized(g.model(result))[0].main
    assert (node.kind, node.op.custom_code) == (f"CUSTOM:{name}", name)


def test_a_second_run_changes_nothing_when_only_another_signature_is_dynamic():
    model, other = model_of(lambda g, x: g.Exp(x), [2]), random_model(2818)
    other.signatures[0].key = "other"
    model.graphs += other.graphs
    model.signatures += other.signatures
    once, _ = optimized(model)
    assert to_bytes(optimized(once)[0]) == to_bytes(once)


def test_a_rules_file_that_is_named_by_a_relative_path_runs_once(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(
        "from circle_rewrite.rewrite import Var, rule\n"
        "print('loading')\n"
        "twice_negated = rule(-(-Var('x')))(lambda b, x: x)\n"
    )
    optimize(model_of(lambda g, x: g.Exp(x), [2]), rules=["mine.py"])
    assert capsys.readouterr().out == "loading\n"
