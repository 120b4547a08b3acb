"""A run has one verdict, which says where it ran and where it did not."""

import pytest

import circle_rewrite as cr
from circle_rewrite.pipeline.checking import verify_result
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.plan import plan_for
from circle_rewrite.pipeline.search import Search
from circle_rewrite.rewrite import Var
from circle_rewrite.rewrite.operators import Abs
from circle_rewrite.runtime import Gpu, LiteRT
from circle_rewrite.verification import on_target, verifier
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import Verification, combined, either
from circle_rewrite.verification.verifier import Verifier
from tests.support import GraphBuilder, model_of, run_command, signed
from tests.support.networks import mobile_network

pytestmark = pytest.mark.usefixtures("here")


def optimize(model, *flags):
    cr.save(model, "m.tflite")
    return run_command("optimize", "m.tflite", "-o", "out.tflite", "--verify", *flags)


def magnitude():
    g = GraphBuilder()
    x = g.Tanh(g.Neg(g.Neg(g.input([1, 4, 4, 4]))))
    (y := g.Abs(x)).name = "magnitude"
    return g.model(g.Exp(y))


class WithoutMaximum(LiteRT):
    """A runtime whose MAXIMUM is wrong."""

    def run(self, model, series, how=None):
        shift = "MAXIMUM" in cr.load(model).operator_counts()
        outcomes = super().run(model, series)
        return [[{k: v + shift for k, v in call.items()} for call in each] for each in outcomes]


@cr.rule(Abs(Var("x")))
def abs_as_maximum(b, x):
    return b.Maximum(x, b.Neg(x))


def test_a_skipped_runtime_is_named(monkeypatch):
    monkeypatch.setattr(Gpu, "is_available", lambda _: False)
    run = optimize(magnitude(), "--target", "gpu")
    assert run.exit_code == 0 and run.stdout.count("verification:") == 1
    assert "ran on LiteRT; not run on the GPU accelerator" in run.stdout


def test_a_failure_on_the_target_alone_is_no_pass_and_is_bisected(monkeypatch):
    monkeypatch.setattr(on_target, "Gpu", WithoutMaximum)
    monkeypatch.setattr(WithoutMaximum, "is_available", lambda _: True, raising=False)
    cr.save(magnitude(), "m.tflite")
    result = cr.optimize_file(
        "m.tflite", "out.tflite", verify=True, target="gpu", rules=[abs_as_maximum]
    )
    verdict = result.verification
    assert verdict.failed and "passed" not in str(verdict) and result.destination is None
    assert (verdict.fault.rule, verdict.fault.node) == ("abs_as_maximum", "magnitude")
    assert verdict.ran_on == ("LiteRT", "the GPU accelerator")


def test_strict_fails_on_whatever_could_not_be_verified():
    pytest.importorskip("tflite_micro")
    g = GraphBuilder()
    model = g.model(g.Mul(g.Relu(g.Neg(g.Abs(g.input([1, 4])))), signed(4)))
    assert optimize(model, "--strict").exit_code == 0  # LiteRT shows the inner tensors.
    run = optimize(model, "--strict", "--target", "tflm")
    assert run.exit_code == 1 and "could not verify" in run.stderr


@pytest.mark.parametrize(("factor", "status"), [(1.01, "passed"), (-1.0, "unverified")])
def test_sensitivity_excuses_a_small_difference_and_not_the_whole_range(
    monkeypatch, factor, status
):
    def scaled(by):
        g = GraphBuilder()
        return g.model(g.Mul(g.input([8, 8]), by))

    monkeypatch.setattr(verifier, "sensitivity_reason", lambda *_: "the model is sensitive")
    assert cr.verify(scaled(1.0), scaled(factor)).status == status


def test_tiles_are_judged_by_kernels_that_round_every_element_alike(monkeypatch):
    monkeypatch.setattr(on_target, "find_spec", lambda _: None)
    run = optimize(mobile_network(32), "--max-ram", "min")
    assert run.exit_code == 0 and "tile_to_fit" in run.stdout
    assert "on LiteRT's reference kernels, results are bit-identical" in run.stdout
    assert "not run on TFLite Micro" in run.stdout


def test_the_parts_of_a_verdict():
    passed, loose = Verification("passed", "bit-identical"), Verification("unverified", "loose")
    assert either(loose, passed).passed and not either(passed, loose).passed
    lossy = combined([passed, Verification("measured", "it changes"), passed])
    assert not lossy.passed and "bit-identical" not in str(lossy) and "passed" not in str(lossy)


@pytest.mark.parametrize("may_be_resized", [False, True])
def test_static_inputs_are_resized_too_unless_they_are_declared_fixed(may_be_resized):
    def total(compute):
        g = GraphBuilder()
        return Subject.of(g.model(compute(g, g.input([1, 4, 4, 2]))), LiteRT())

    original = total(lambda g, x: g.Sum(x, [1, 2]))
    by_mean = total(lambda g, x: g.Mul(g.Mean(x, [1, 2]), 16.0))
    assert (
        Verifier(original, by_mean, may_be_resized=may_be_resized).verify().failed == may_be_resized
    )


@pytest.mark.parametrize(
    ("flags", "name"), [(["--runtime", "2.7"], "TFLite 2.7"), (["--target", "onert"], "onert")]
)
def test_a_runtime_that_nothing_here_starts_is_named(flags, name):
    assert f"not run on {name}" in optimize(magnitude(), *flags).stdout


def test_a_loss_is_measured_without_samples_too():
    g = GraphBuilder()
    cr.save(g.model(g.FullyConnected(g.input([1, 64]), signed(32, 64), signed(32))), "m.tflite")
    verdict = cr.optimize_file("m.tflite", "o.tflite", quantize="weights", verify=True).verification
    assert verdict.status == "measured" and 1e-4 < verdict.error < 0.05


def test_what_rounds_differently_during_tuning_is_no_failure(here):
    pytest.importorskip("tflite_micro")
    g = GraphBuilder()
    layer = g.Conv2D(g.input([1, 6, 6, 3]), signed(4, 3, 3, 3), signed(4))
    cr.save(model := g.model(g.Mul(layer, signed(4, seed=3))), "m.tflite")
    options = Options(target="cortex-m4", max_flash=100)
    (search := Search(plan_for(model, options), model)).best(options.budget)
    late = next(each for each in search.results if each.lineage[2].trace.rewrites)
    cr.save(late.model, "out.tflite")
    assert verify_result(late, here / "m.tflite", here / "out.tflite", options)[0].passed


def test_the_target_does_not_vouch_for_a_signature_that_it_did_not_run(monkeypatch):
    monkeypatch.setattr(on_target, "Gpu", LiteRT)
    monkeypatch.setattr(LiteRT, "is_available", lambda _: True, raising=False)
    model, other = magnitude(), model_of(lambda g, x: g.ZerosLike(x), [4])
    other.signatures[0].key = "silent"
    model.graphs += other.graphs
    model.signatures += other.signatures
    assert "could not verify" in optimize(model, "--target", "gpu").stdout


def test_a_lowering_for_the_stored_sizes_is_told():
    def enlarged(g, x):
        return g.ResizeBilinear(x, [8, 8], half_pixel_centers=True)

    model = model_of(enlarged, [1, 4, 4, 2])
    run = optimize(model, "--runtime", "2.1")
    assert run.exit_code == 0 and "may count on the stored sizes" in run.stdout
    assert "resizes an input gets other numbers" in run.stdout
    assert "resizes" not in optimize(model, "--runtime", "2.1", "--fixed-shapes").stdout
