"""Packed filters: each form has the interpreter's bits, and `--max-flash` takes what it needs."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite.codegen import NotCompilable, generate, qemu
from circle_rewrite.compression.encodings import as_int4, as_tables
from circle_rewrite.formats.files import to_bytes
from circle_rewrite.ir import Activation, DType, Padding, Quantization, Value
from circle_rewrite.ops import custom_op
from circle_rewrite.quantization.judge import Judge
from tests.codegen.cortex.check import needs_qemu
from tests.codegen.networks import I8, Network
from tests.codegen.oracle import faults, needs_micro, trial
from tests.codegen.packed import check, few_numbers, samples
from tests.support import copy

known_samples = cache(samples)


class Filled(Network):
    """All large filters have one kind of numbers."""

    def __init__(self, kind, bits=3):
        super().__init__(1, I8)
        self.kind, self.bits = kind, bits

    def scaled(self, reach=None, dtype=None):
        return Quantization.of(0.03, -5)

    def weights(self, *shape, axis=0, per_channel=False):
        usual = super().weights(*shape, axis=axis, per_channel=True)
        if not self.kind or np.prod(shape) < 1000:
            return usual
        numbers = few_numbers(self.numbers, shape, self.kind, self.bits)
        if self.kind != "zeros":  # Otherwise whole channels would be dead.
            means = np.median(
                numbers,
                tuple(range(1, len(shape))) if self.kind == "tables" else None,
                keepdims=True,
            )
            numbers = (numbers - means.astype(int)).clip(-127, 127)
        if self.kind == "range":
            numbers = numbers.clip(-(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1)
        factor = usual.array.std() / np.sqrt(np.mean(numbers**2))
        return self.constant(
            numbers, I8, Quantization.of(np.multiply(usual.quantization.scales, factor))
        )

    def classifier(self):
        relu = {"activation": Activation.RELU}
        x = self.layer(
            "Conv2D", self.fed(1, 9, 6, 16), (32, 3, 3, 16), padding=Padding.VALID, **relu
        )
        x = self.layer("FullyConnected", x, (64, 7 * 4 * 32), **relu)
        x = self.layer("FullyConnected", x, (128, 64), **relu)
        return copy(
            self.model(self.layer("FullyConnected", x, (4, 128), activation=Activation.NONE))
        )


def packed_count(result):
    return sum(layer.kernel == "Packed" for layer in result.program.layers)


@needs_micro
@pytest.mark.parametrize(
    "kernels", ["portable", *(pytest.param(k, marks=needs_qemu) for k in qemu.BOARDS)]
)
def test_odd_layers_in_every_form_give_the_bits_of_the_interpreter(kernels):
    forms, found = check(known_samples(1), kernels, 1)
    assert found == {}
    assert len(forms) == 5


def test_mostly_zeros_take_neither_time_nor_ram(here):
    model = Filled("zeros").classifier()
    plain = cr.compile(model, "net.c").program
    least = cr.compile(model, "net.c", max_flash="min", max_slowdown=3, verify=True)
    assert least.verification.status == "passed"
    assert least.program.flash < 0.4 * plain.flash
    assert least.program.ram <= plain.ram
    assert least.program.instructions < plain.instructions
    assert any("packed filters save" in note for note in least.notes)


def test_it_packs_no_more_than_the_flash_needs(here):
    model, room = Filled("tables").classifier(), {"max_ram": "16KB", "max_slowdown": 300}
    plain = cr.compile(model, "net.c", **room).program
    assert cr.compile(model, "net.c", max_flash=plain.flash, **room).program.source == plain.source
    little = cr.compile(model, "net.c", max_flash=plain.flash - 500, **room)
    least = cr.compile(model, "net.c", max_flash="min", **room)
    assert (packed_count(little), packed_count(least)) == (1, 3)
    assert plain.flash - 9000 < little.program.flash <= plain.flash - 500
    assert least.program.flash < 0.5 * plain.flash


def test_it_keeps_to_the_slowdown_and_to_the_ram(here):
    model = Filled("tables").classifier()
    fastest = cr.compile(model, "net.c", max_ram="16KB").program
    roomy = cr.compile(model, "net.c", max_flash="min", max_ram="16KB").program
    assert 0.8 * fastest.flash < roomy.flash < fastest.flash
    assert roomy.instructions <= 1.15 * fastest.instructions
    plain = cr.compile(model, "net.c", max_slowdown=300).program
    slow = cr.compile(model, "net.c", max_flash="min", max_slowdown=300).program
    assert 0.8 * plain.flash < slow.flash < plain.flash
    assert slow.ram <= plain.ram


def test_a_miss_names_the_ram_and_the_slowdown_that_would_do(here):
    model = Filled("tables").classifier()
    missed = cr.compile(model, "net.c", max_flash="40KB")
    assert not Path("net.c").exists()
    _, ram, _, percent = missed.failures[0].partition("What would help: ")[2].split()
    fitted = cr.compile(model, "net.c", max_flash="40KB", max_ram=ram, max_slowdown=int(percent))
    assert not fitted.failures


def test_ordinary_weights_stay_as_they_are(here):
    result = cr.compile(Filled(None).classifier(), "net.c", max_flash="min", max_slowdown=900)
    assert not packed_count(result)


@needs_qemu
@pytest.mark.parametrize(("target", "kernels"), [("cortex-m4", "dsp"), ("cortex-m55", "helium")])
def test_the_estimates_hold_on_the_core(here, target, kernels):
    options = {"max_flash": "min", "max_ram": "16KB", "max_slowdown": 400, "target": target}
    result = cr.compile(Filled("range").classifier(), "net.c", **options)
    measured = qemu.measure(result.program, qemu.BOARDS[kernels])
    assert packed_count(result) == 3
    assert result.program.flash == pytest.approx(measured.flash, rel=0.03)
    assert result.program.instructions == pytest.approx(measured.instructions, rel=0.08)


def test_a_stream_shares_its_packed_filters(here):
    g = Filled("range")
    x = g.fed(1, 20, 1, 32)
    for _ in range(2):
        x = g.layer("Conv2D", x, (32, 5, 1, 32), padding=Padding.SAME, activation=Activation.RELU)
    model, options = copy(g.model(x)), {"stream": 2, "max_ram": "16KB", "max_slowdown": 200}
    plain = cr.compile(model, "net.c", **options).program
    least = cr.compile(model, "net.c", max_flash="min", verify=True, **options)
    assert least.verification.status == "passed", least.verification
    assert least.program.flash < plain.flash - 4000


def test_a_budget_for_accuracy_buys_fewer_bits_where_the_flash_needs_them(here):
    model = Filled(None).classifier()
    np.save("samples.npy", np.random.default_rng(0).integers(-128, 128, (30, 9, 6, 16), np.int8))
    plain, options = cr.compile(model, "net.c").program, {"calibrate": "samples.npy", "min_snr": 12}
    assert not packed_count(cr.compile(model, "net.c", max_flash=plain.flash, **options))
    options |= {"max_ram": "16KB", "max_slowdown": 100}
    result = cr.compile(model, "net.c", max_flash=plain.flash - 15_000, **options)
    assert not result.failures
    assert any("filters are rounded" in note for note in result.notes)
    assert cr.compile(
        model, "net.c", max_flash=plain.flash - 15_000, exact=True, **options
    ).failures


def with_decoders(model):
    cr.optimize(model, target="tflm", max_flash="min", max_ram="48KB", max_slowdown=2000)
    assert model.operator_counts()["TFLM_DECODE"]
    return copy(model)


@needs_micro
def test_int4_filters_are_packed_again(here):
    model = Filled("range", 4).classifier()
    for layer in model.main:
        model.main.set_input(layer, 1, as_int4(layer.filter) or layer.filter)
    assert sum(layer.filter.dtype is DType.INT4 for layer in model.main) == 3
    options = {"max_flash": "min", "max_ram": "16KB", "max_slowdown": 100, "verify": True}
    result = cr.compile(model, "net.c", **options)
    assert packed_count(result) == 3
    assert result.verification.status == "passed"


@needs_micro
def test_a_file_with_decoders_compiles(here):
    g = Filled(None)
    numbers = (g.numbers.integers(-2, 2, (1, 3, 3, 8)) * np.arange(1, 9)).astype(np.int8)
    weights = Value("", I8, numbers.shape, Quantization.of([0.01] * 8, axis=3))
    pair = (Value.constant(np.frombuffer(each, np.uint8)) for each in as_tables(numbers, 3))
    g.opaque(custom_op("TFLM_DECODE"), *pair, results=[weights])
    g.weights = lambda *shape, **options: weights
    depthwise = g.layer("DepthwiseConv2D", g.fed(1, 7, 7, 8), numbers.shape, padding=Padding.SAME)
    models = [
        with_decoders(Filled("tables").classifier()),
        with_decoders(Filled("zeros").classifier()),
        copy(g.model(depthwise)),
    ]
    assert faults({n: trial(each, f"net{n}") for n, each in enumerate(models)}) == {}
    result = cr.compile(models[1], "net.c", max_flash="min", verify=True)
    assert result.verification.status == "passed"
    assert packed_count(result) >= 3
    assert not any("has to supply" in note for note in result.notes)


@pytest.mark.parametrize("spoil", [lambda a: a[:20], lambda a: np.append(np.uint8(1), a[1:])])
def test_a_decoder_that_cannot_be_read_is_refused(spoil):
    model = with_decoders(Filled("tables").classifier())
    decode = next(node for node in model.main if node.kind == "TFLM_DECODE")
    model.main.set_input(decode, 1, Value.constant(spoil(decode.inputs[1].array)))
    with pytest.raises(NotCompilable, match="TFLM_DECODE"):
        generate(model)


def test_a_note_on_more_ram_compares_the_c_with_c(here):
    g = Filled(None)
    x = g.fed(1, 12, 6, 8)
    for shape in (32, 1, 1, 8), (8, 1, 1, 32):
        x = g.layer("Conv2D", x, shape, padding=Padding.SAME, activation=Activation.RELU)
    fastest = cr.compile(model := copy(g.model(x)), "net.c", max_ram="1MB").program
    result = cr.compile(model, "net.c", max_flash="min", max_instructions=fastest.instructions)
    more = result.program.ram - cr.compile(model, "net.c").program.ram
    assert f"it takes {more:,} bytes more RAM than its C does by default" in result.notes


def test_a_filter_that_is_not_packed_keeps_its_numbers(here, monkeypatch):
    """The small filter is rounded first, and the large one then saves enough on its own."""
    g = Filled(None)
    x = g.fed(1, 6, 5, 13)
    x = g.layer("Conv2D", x, (33, 3, 3, 13), padding=Padding.SAME, activation=Activation.RELU)
    x = g.layer("FullyConnected", x, (8, 990), activation=Activation.RELU)
    model = copy(g.model(g.layer("FullyConnected", x, (8, 8), activation=Activation.NONE)))
    np.save("samples.npy", np.random.default_rng(0).integers(-128, 128, (30, 6, 5, 13), np.int8))
    options = {"target": "cortex-m4", "max_ram": "16KB", "max_slowdown": 200}
    flash = cr.compile(model, "net.c", **options).program.flash * 3 // 4
    reviewed, review = [], Judge.review
    monkeypatch.setattr(Judge, "review", lambda j, m: reviewed.append(to_bytes(m)) or review(j, m))
    result = cr.compile(
        model, "net.c", max_flash=flash, calibrate="samples.npy", min_snr=10, **options
    )
    assert not result.failures
    rounded = sum(each.pass_name == "narrow_weights" for each in result.rewrites)
    assert rounded == packed_count(result) == 1
    assert len(reviewed) == len(set(reviewed)) > 0  # Not once more for each C of a model.
