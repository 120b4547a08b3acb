"""What has to hold for every real model. `pytest --models=FOLDER` runs it."""

import csv
import zipfile

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from circle_rewrite import load, optimize, optimize_file
from circle_rewrite.analysis.memory.sizes import elements
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import hint
from circle_rewrite.runtime import Micro
from circle_rewrite.verification.on_target import RUNTIME_TOLERANCE
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verifier import Verifier
from tests.support import assert_same_results, kinds, optimized, run
from tests.support.files import contents
from tests.support.old_runtime import RELEASE, OldRuntime, compare_on_old_runtime, needs_old_runtime


def manifest_row(path):
    """What the folder's manifest.tsv says of the model, if there is one."""
    if not (manifest := path.with_name("manifest.tsv")).exists():
        return {}
    rows = csv.DictReader(manifest.read_text().splitlines(), delimiter="\t")
    return next((row for row in rows if row["file"] == path.name), {})


def associated_files(path):
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_no_passes_lose_nothing(model_path, tmp_path):
    optimize_file(model_path, written := tmp_path / "out.tflite", passes=[])
    assert contents(written.read_bytes()) == contents(model_path.read_bytes())
    assert associated_files(written) == associated_files(model_path)


def test_inferred_shapes_are_the_interpreters(model_path):
    model = load(model_path)
    assert not {node.kind for node in model.nodes() if node.op.is_opaque and not node.op.is_custom}
    try:
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(str(model_path), experimental_op_resolver_type=resolver)
        interpreter.allocate_tensors()
        if any(node.kind == "SHAPE" for node in model.main):
            for details in interpreter.get_input_details():
                interpreter.set_tensor(
                    details["index"], np.ones(details["shape"], details["dtype"])
                )
            interpreter.invoke()
    except (RuntimeError, ValueError):
        pytest.skip("LiteRT does not run it")
    actual = {
        tensor["index"]: tensor["shape"].tolist() for tensor in interpreter.get_tensor_details()
    }
    for value in (value for node in model.main if node.op.pure for value in node.outputs):
        assert [hint(dim) for dim in value.shape] == actual[value.position], value


def test_the_default_pipeline(model_path, tmp_path):
    result = optimize_file(model_path, written := tmp_path / "out.tflite", verify=True)
    row, verification = manifest_row(model_path), result.verification
    assert not result.failures
    if row.get("runs_in_litert") == "yes":
        assert verification.passed or "stays constant" in verification.message, verification
    if row.get("operators_after_google", "").isdigit() and "flex" not in row["features"]:
        fixed = optimized(load(model_path))[
            1
        ]  # Google's optimizer takes static sizes as facts too.
        assert fixed.operators_after.total() <= int(row["operators_after_google"])
    assert result.bytes_after <= 1.02 * result.bytes_before
    assert associated_files(written) == associated_files(model_path)
    original, again = load(model_path), load(written)
    assert [e.name for e in again.metadata] == [e.name for e in original.metadata]
    for side in ("inputs", "outputs"):
        assert [v.name for v in getattr(again.main, side)] == [
            v.name for v in getattr(original.main, side)
        ]
    optimize(again)
    assert to_bytes(again) == written.read_bytes()


@pytest.mark.parametrize(
    ("name", "count"), [("mtcnn_pnet", 3), ("mtcnn_onet", 5), ("torch_superres", 6)]
)
def test_prelu_is_found(corpus, name, count):
    assert kinds(optimized(load(corpus(name)))[0]).count("PRELU") == count


def test_no_abs_is_left_in_gtcrn(corpus):
    assert "ABS" not in kinds(optimized(load(corpus("gtcrn_micro_onnx2tf_f32")))[0])


def test_the_known_answers_beside_the_corpus(corpus):
    table = corpus("manifest.tsv").parent.with_name("cases") / "cases.tsv"
    if not table.exists():
        pytest.skip("there is no cases folder beside the corpus")
    for row in csv.DictReader(table.read_text().splitlines(), delimiter="\t"):
        model, _ = optimized(load(table.with_name(row["file"])))
        assert row["most_operators"] == "any" or len(kinds(model)) <= int(row["most_operators"]), (
            row
        )
        assert_same_results(
            load(table.with_name(row["results_of"].replace("itself", row["file"]))), model
        )


@needs_old_runtime
def test_it_runs_on_an_old_release(model_path):
    if manifest_row(model_path).get("runs_in_litert") != "yes":
        pytest.skip("LiteRT does not run it")
    model, result = optimized(load(model_path), runtime=RELEASE)
    assert not result.failures
    if any(n.kind.endswith("LSTM") and n.x.quantization for n in model.nodes()):
        subjects = (Subject.of(each, OldRuntime()) for each in (model_path, model))
        verification = Verifier(*subjects, None).verify()  # Its int8 kernel computes otherwise.
    else:
        tolerance = max(result.tolerance or 0, RUNTIME_TOLERANCE)
        verification = compare_on_old_runtime(model_path, model, tolerance)
    # The original's own kernels may disagree as widely, as they do on sorted detections.
    has_no_evidence = any(
        why in verification.message for why in ("stays constant", "shows nothing")
    )
    assert verification.passed or has_no_evidence, verification


@pytest.mark.parametrize(
    ("name", "kilobytes"), [("person_detect", 70), ("emza", 144), ("mobilenet_v2_tinynn", 768)]
)
def test_it_fits(corpus, name, kilobytes):
    micro = pytest.importorskip("tests.targets.micro")
    original = load(corpus(name))
    model, _ = optimized(original, max_ram=f"{kilobytes}KB")
    assert Micro().arena(to_bytes(model)) <= kilobytes * 1024
    micro.assert_same_bits(original, model)


@pytest.mark.parametrize(
    ("name", "gain"), [("arm_kws_cnn", 1.1), ("cfu_hps_presence", 1.05), ("dtln_lstm", 1.4)]
)
def test_tuning_finds_room_in_a_full_arena(corpus, name, gain):
    micro = pytest.importorskip("tests.targets.micro")
    original = load(corpus(name))
    if elements(original.main.outputs[0]) == 1:
        # One byte hides most faults, so the model ends at the features of its first dense layer.
        dense = next(node for node in original.main if node.kind == "FULLY_CONNECTED")
        original, _ = optimized(original, passes=[], outputs=[dense.x.name])
    model, result = optimized(original, target="cortex-m55")
    assert result.before.cost > gain * result.after.cost
    assert result.after.ram_bytes <= result.before.ram_bytes
    micro.assert_same_bits(original, model)


@pytest.mark.parametrize("size", [64, 160])
def test_a_detector_takes_another_image_size(corpus, size):
    original = load(corpus("efinix_yolo_person"))
    shape = [1, size, size, 3]
    model, _ = optimized(original, input_shapes={original.main.inputs[0].name: shape})
    outputs = run(model, np.zeros(shape, np.int8))
    assert [each.shape[1] for each in outputs] == [size // 32, size // 16]


@pytest.mark.parametrize(("name", "count"), [("microwakeword_okay", 6), ("movenet_lightning", 26)])
def test_what_vela_leaves_on_the_cpu_is_counted_in_every_subgraph(corpus, tmp_path, name, count):
    pytest.importorskip("ethosu")
    notes = optimize_file(corpus(name), tmp_path / "out.tflite", target="ethos-u").notes
    assert any(f"-> {count} operators on the CPU" in note for note in notes)
