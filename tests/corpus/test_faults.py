"""Every row of `faults/faults.tsv` beside the corpus. Other tests rebuild each kind."""

import csv
import shlex

import numpy as np
import pytest

from circle_rewrite import check, load, verify
from circle_rewrite.runtime import LiteRT, Micro
from circle_rewrite.verification.inputs import GENTLER_STYLES, SIGNED_STYLES, draw, entries
from tests.support import kinds, run_command


def pytest_generate_tests(metafunc):
    folder = metafunc.config.getoption("models")
    table = folder and folder.resolve().with_name("faults") / "faults.tsv"
    lines = table.read_text().splitlines() if table and table.exists() else []
    rows = [row | {"folder": table.parent} for row in csv.DictReader(lines, delimiter="\t")]
    absent = pytest.param({}, marks=pytest.mark.skip(reason="no faults: pass --models=FOLDER"))
    metafunc.parametrize("row", rows or [absent], ids=lambda row: row.get("file"))


def inputs_for(source):
    if (given := source.with_suffix(".npy")).exists():
        return [np.load(given)]
    entry = entries(load(source))[-1]._replace(inputs=dict(enumerate(load(source).main.inputs)))
    style = (
        SIGNED_STYLES[0]
        if all(v.dtype.bits < 32 or v.dtype.is_float for v in entry.inputs.values())
        else GENTLER_STYLES[0]
    )
    return list(draw(entry, style, seed=1).calls[0].values())


@pytest.mark.corpus
def test_the_fault_is_mended(row, tmp_path, monkeypatch):
    monkeypatch.chdir(row["folder"])
    source, written, must = (
        row["folder"] / row["file"],
        tmp_path / "out.tflite",
        row["must"].split(),
    )
    if must == ["differs"]:
        assert verify(source, source.with_suffix(".other.tflite")).failed
        return
    done = run_command("optimize", source, "-o", written, *shlex.split(row["flags"]))
    assert done.exit_code == 0, done.output
    model, calls = load(written), [inputs_for(source)]
    assert not set(must[2:]) & set(kinds(model))
    if must[0] == "shape":
        assert ",".join(map(str, model.main.outputs[0].shape)) == must[1]
    elif must[0] == "runtime-or-note":
        assert max(node.version for node in model.main) < 4 or "needs TFLite" in done.output
    elif must[0] == "same":
        for pair in zip(
            *(LiteRT().outputs(str(each), calls)[0] for each in (source, written)), strict=True
        ):
            np.testing.assert_allclose(
                *pair, atol=1e-4 * np.ptp(pair[0]) * (pair[0].dtype.kind == "f")
            )
    elif must[0] != "written":
        pytest.importorskip("tflite_micro")
        assert not check(model, "tflm")
        actual = Micro().outputs(str(written), calls)[0]
        if any(kind.startswith("Flex") for kind in kinds(load(source))):
            return  # LiteRT has no Flex kernels. The tests of those rules hold them to TensorFlow.
        for wanted, got in zip(LiteRT().outputs(str(source), calls)[0], actual, strict=True):
            slack = {"f": 5e-3}.get(wanted.dtype.kind, 3 * (wanted.itemsize == 1))
            np.testing.assert_allclose(got.astype(float), wanted, rtol=0, atol=slack)
