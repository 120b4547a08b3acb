"""Every row of `faults/faults.tsv` beside the corpus. Other tests rebuild each kind."""

import csv
import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from circle_rewrite import check, load, verify
from circle_rewrite.analysis.memory.arena import current_plan
from circle_rewrite.evaluation.entries import Entry
from circle_rewrite.runtime import LiteRT, Micro, Series
from circle_rewrite.runtime.vela import compile_with_vela
from circle_rewrite.verification.inputs import GENTLER_STYLES, SIGNED_STYLES, draw
from tests.support import kinds, run_command


def pytest_generate_tests(metafunc):
    folder = metafunc.config.getoption("models")
    table = folder and folder.resolve().with_name("faults") / "faults.tsv"
    lines = table.read_text().splitlines() if table and table.exists() else []
    rows = [
        pytest.param(row | {"folder": table.parent}, id=row["file"])
        for row in csv.DictReader(lines, delimiter="\t")
    ]
    absent = pytest.param({}, marks=pytest.mark.skip(reason="no faults: pass --models=FOLDER"))
    metafunc.parametrize("row", rows or [absent])


def inputs_for(source):
    if (given := source.with_suffix(".npy")).exists():
        return [np.load(given)]
    inputs = dict(enumerate(load(source).main.inputs))
    has_indices = any(v.dtype.bits >= 32 and not v.dtype.is_float for v in inputs.values())
    style = GENTLER_STYLES[0] if has_indices else SIGNED_STYLES[0]
    return list(draw(Entry(None, inputs, {}), style, seed=1).calls[0].values())


def pairs(first, second, inputs, runtimes=(LiteRT, LiteRT)):
    if Micro in runtimes:
        pytest.importorskip("tflite_micro")
    both = zip((first, second), runtimes, strict=True)
    return zip(*(each().outputs(str(path), [inputs])[0] for path, each in both), strict=True)


def assert_same(first, second, inputs):
    for wanted, got in pairs(first, second, inputs):
        slack = 1e-4 * np.ptp(wanted) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, wanted, rtol=0, atol=slack)


def real_results(path, samples):
    """The first output for each sample, on an interpreter of its own, as an app converts them."""
    (x,), (y, *_) = load(path).main.inputs, load(path).main.outputs
    shaped = (each.reshape(1, *each.shape[-len(x.shape) + 1 :]) for each in samples)
    fed = [x.quantization.quantize(each, x.dtype) if x.quantization else each for each in shaped]
    outcomes = LiteRT().run(str(path), [Series(None, [{0: each}]) for each in fed])
    results = np.concatenate([outcome[0][0] for outcome in outcomes])
    return y.quantization.dequantize(results) if y.quantization else results


@dataclass
class Must:
    """One method for each word of the column `must`."""

    source: Path
    written: Path
    output: str

    def same(self):
        assert_same(self.source, self.written, inputs_for(self.source))

    def expected(self):
        right = self.source.with_suffix(".expected.tflite")
        assert_same(right, self.written, inputs_for(right))

    def resized(self, shape):
        x = np.random.default_rng(0).standard_normal(tuple(map(int, shape.split(","))), np.float32)
        assert_same(self.source, self.written, [x])

    def shape(self, sizes):
        assert ",".join(map(str, load(self.written).main.outputs[0].shape)) == sizes

    def runtime_or_note(self):
        versions = [node.version for node in load(self.written).main]
        assert max(versions) < 4 or "needs TFLite" in self.output

    def micro(self):
        assert not check(load(self.written), "tflm")
        if any(kind.startswith("Flex") for kind in kinds(load(self.source))):
            self.source = self.written  # LiteRT has no Flex kernels. Other tests use TensorFlow's.
        for wanted, got in pairs(
            self.source, self.written, inputs_for(self.source), (LiteRT, Micro)
        ):
            slack = {"f": 5e-3}.get(wanted.dtype.kind, 3 * (wanted.itemsize == 1))
            np.testing.assert_allclose(got.astype(float), wanted, rtol=0, atol=slack)

    cmsis = micro_or_note = micro

    def micro_bits(self):
        for wanted, got in pairs(
            self.source, self.written, inputs_for(self.source), (Micro, Micro)
        ):
            np.testing.assert_array_equal(got, wanted)

    def not_in_place(self):
        model = load(self.written)
        offsets = np.frombuffer(current_plan(model) or bytes(12), "<i4")[3:]
        spans = {
            value: range(offset, offset + value.dtype.bytes_for(np.prod(value.shape)))
            for value, offset in zip(model.main.values(), offsets, strict=False)
            if offset >= 0
        }
        for node in (node for node in model.main if node.kind != "RESHAPE"):
            written = {place for value in node.outputs for place in spans.get(value, ())}
            assert all(written.isdisjoint(spans.get(value, ())) for value in node.operands)

    def decoded_in_time(self):
        decodes = [node for node in load(self.written).main if node.kind == "TFLM_DECODE"]
        assert decodes
        assert all(set(v.users) == {node.next} for node in decodes for v in node.outputs)

    def snr(self, decibels, part=":"):
        samples = np.load(self.source.with_suffix(".test.npz"))["x"]
        bounds = (each.split(":") for each in part.split(","))
        index = (slice(None), *(slice(*(int(n) if n else None for n in each)) for each in bounds))
        wanted, got = (real_results(path, samples) for path in (self.source, self.written))
        assert np.isfinite(got).all()
        wanted, got = wanted[index[-wanted.ndim :]], got[index[-wanted.ndim :]]
        assert np.mean((wanted - got) ** 2) <= wanted.var() / 10 ** (float(decibels) / 10)

    def accuracy(self):
        data = np.load(self.source.with_suffix(".test.npz"))
        before, after = (
            np.mean(real_results(path, data["x"]).argmax(-1) == data["y"])
            for path in (self.source, self.written)
        )
        assert after >= before - 0.03

    def vela(self, also=None):
        pytest.importorskip("ethosu")
        assert compile_with_vela(self.written, 300).cpu_operators == 0
        if also:
            getattr(self, also)()

    def settles(self):
        assert "never settle" not in self.output


@pytest.mark.corpus
def test_the_fault_is_mended(row, tmp_path, monkeypatch):
    monkeypatch.chdir(row["folder"])
    source, written = row["folder"] / row["file"], tmp_path / "out.tflite"
    if row["must"] == "differs":
        assert verify(source, source.with_suffix(".other.tflite")).failed
        return
    must, _, absent = row["must"].partition(" without ")
    must, _, present = must.partition(" with ")
    word, *arguments = must.split()
    done = run_command("optimize", source, "-o", written, *shlex.split(row["flags"]))
    may_refuse = {"settles": (1,)}.get(word, (1, 2) if word.endswith("-or-refused") else ())
    if done.exit_code in may_refuse:
        assert "error:" in done.stderr and "never settle" not in done.stderr
        assert not written.exists()
        return
    assert done.exit_code == 0, done.output
    left = set(kinds(load(written)))
    assert left.isdisjoint(absent.split()) and left.issuperset(present.split())
    if word != "written":
        name = word.removesuffix("-or-refused").replace("-", "_")
        getattr(Must(source, written, done.output), name)(*arguments)
