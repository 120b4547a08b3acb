import numpy as np
import pytest

from circle_rewrite import DType, GraphBuilder, Padding, UsageError, optimize_file, save
from circle_rewrite.analysis.memory.arena import PLAN_METADATA, best_plan
from circle_rewrite.formats import to_bytes
from circle_rewrite.passes import load_pass
from circle_rewrite.passes.tiling.fitting import apply_regions
from circle_rewrite.passes.tiling.schedule import Tiling
from circle_rewrite.passes.tiling.search import Region
from circle_rewrite.rewrite import Session
from circle_rewrite.runtime import Micro
from circle_rewrite.support.sizes import parse_size
from circle_rewrite.targets.checks.esp_nn import esp_nn
from tests.support.checks import optimized, run_command
from tests.support.graphs import copy, cut, kinds, signed
from tests.support.int8 import int8_input
from tests.support.networks import convolution, mobile_network, random_network
from tests.targets.micro import assert_same_bits


def measured_ram(model):
    return Micro().arena(to_bytes(model))


def tiled(original, start, stop, tiling):
    """One region as it is told, with a plan in which the tiles share bytes."""
    model = copy(original)
    session = Session(model, step=(load_pass("tile_to_fit"), "tile_regions"))
    assert apply_regions(session, [Region(start, stop, tiling, 0, None)]), session.misses()
    model.set_metadata(PLAN_METADATA, best_plan(model).metadata)
    return model


def random_tiling(rng):
    axes, keeps_halo = [(1,), (2,), (1, 2), (-1,)][rng.integers(4)], bool(rng.integers(2))
    padded = ("CONV_2D", "DEPTHWISE_CONV_2D")[: rng.integers(3)]
    lead, is_fast, is_backwards = rng.choice([1, 0.4]), *rng.integers(2, size=2).astype(bool)
    tiling = Tiling(axes, int(rng.integers(2, 6)), keeps_halo, padded, lead, is_fast, is_backwards)
    return tiling._replace(whole_strides=bool(rng.integers(2)))


@pytest.mark.parametrize("seed", range(60))
def test_any_tiling_of_any_region_keeps_every_bit(seed):
    rng = np.random.default_rng(seed)
    original = random_network(seed, DType.INT8 if seed % 4 else DType.FLOAT32)
    start = int(rng.integers(2))
    stop = int(rng.integers(start + 2, len(original.main) + 1))
    assert_same_bits(original, tiled(original, start, stop, random_tiling(rng)))


@pytest.mark.parametrize("seed", range(8))
def test_the_least_ram_keeps_the_bits_and_the_slowdown(seed):
    original = random_network(100 + seed, DType.INT8 if seed % 4 else DType.FLOAT32, steps=3)
    model, result = optimized(original, max_ram="min")
    assert_same_bits(original, model)
    assert measured_ram(model) <= min(measured_ram(original), result.after.ram_bytes)
    assert result.after.cost <= 1.15 * result.before.cost
    assert result.after.macs <= 1.15 * result.before.macs


def test_a_budget_is_met_and_a_second_run_keeps_it():
    original = mobile_network()
    model, result = optimized(original, target="tflm", max_ram="80KB")
    assert "tile_regions" in {rewrite.rule for rewrite in result.rewrites}
    assert measured_ram(model) <= 80 * 1024 < measured_ram(original) / 3
    assert len(to_bytes(model)) < len(to_bytes(original)) + 200 * len(model.main)
    assert_same_bits(original, model)
    for options in ({}, {"target": "tflm"}, {"max_ram": "80KB"}):
        assert measured_ram(optimized(model, **options)[0]) <= measured_ram(model)


def test_a_larger_budget_costs_less():
    budgets = ("min", "120KB", "200KB")
    costs = [optimized(mobile_network(), max_ram=each)[1].after.cost for each in budgets]
    assert costs[0] > costs[1] >= costs[2]


def test_a_model_that_fits_is_not_tiled():
    plain, fitted = (
        optimized(mobile_network(), target="tflm", max_ram=n)[0] for n in (None, "1MB")
    )
    assert to_bytes(fitted) == to_bytes(plain)


def test_a_filter_absorbs_the_pad_at_the_peak():
    original = mobile_network(blocks=1)
    model = tiled(original, 2, 4, None)
    assert "PAD" not in kinds(model) and measured_ram(model) < 0.65 * measured_ram(original)
    assert_same_bits(original, model)


def test_tiles_that_a_vendors_kernel_gets_wrong_give_way_to_others():
    """ESP-NN overruns its buffer on a large band with an odd number of rows."""
    g = GraphBuilder()
    x = convolution(g, "Conv2D", int8_input(g, (1, 96, 96, 8)), 96, (1, 1))
    x = g.Pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    x = convolution(
        g, "DepthwiseConv2D", x, 0, (3, 3), stride_h=2, stride_w=2, padding=Padding.VALID
    )
    original = g.model(convolution(g, "Conv2D", x, 8, (1, 1)))
    (model, anywhere), (_, on_arm) = (
        optimized(original, target=target, max_ram="min", disable=["choose_cheaper_kernels"])
        for target in ("tflm", "cortex-m4")
    )
    assert anywhere.after.ram_bytes < 1.15 * on_arm.after.ram_bytes
    assert not any(map(esp_nn, model.main))
    assert_same_bits(original, model)


def test_a_final_pool_is_fed_by_groups_of_channels():
    g = GraphBuilder()
    x = convolution(g, "Conv2D", int8_input(g, (1, 14, 14, 16)), 256, (1, 1))
    original = g.model(g.Mean(x, [1, 2], quantization=x.quantization))
    model, result = optimized(original, max_ram="min")
    assert result.after.macs == result.before.macs
    assert measured_ram(model) < 0.4 * measured_ram(original)
    assert_same_bits(original, model)


def test_a_signal_is_tiled_along_its_one_axis():
    g = GraphBuilder()
    x = convolution(g, "Conv2D", g.Reshape(int8_input(g, (1, 900)), [1, 1, 900, 1]), 48, (1, 5))
    original = g.model(convolution(g, "Conv2D", x, 4, (1, 5), stride_w=4))
    model, _ = optimized(original, max_ram="min")
    assert measured_ram(model) < 0.5 * measured_ram(original)
    assert_same_bits(original, model)


def strided_signal(axis):
    """The second layer leaves an element over, so along the width a SLICE is put before it."""
    g, name = GraphBuilder(), "stride_h" if axis == 1 else "stride_w"
    x = int8_input(g, (1, *(3000, 1)[:: 3 - 2 * axis], 1))
    for channels, taps in (8, 9), (24, 5):
        window = (taps, 1)[:: 3 - 2 * axis]
        x = convolution(g, "Conv2D", x, channels, window, padding=Padding.VALID, **{name: 2})
    height, width = (50, 1)[:: 3 - 2 * axis]
    pool = {"filter_height": height, "filter_width": width, "padding": Padding.VALID, name: 50}
    return g.model(g.MaxPool2D(x, quantization=x.quantization, **pool))


def test_a_wide_signal_is_tiled_as_well_as_a_tall_one():
    tall, wide = (optimized(strided_signal(n), target="cortex-m4", max_ram="min") for n in (1, 2))
    assert wide[1].after.ram_bytes <= 1.1 * tall[1].after.ram_bytes < 0.6 * tall[1].before.ram_bytes
    assert_same_bits(strided_signal(2), wide[0])


@pytest.mark.parametrize("seed", range(12))
def test_tiles_pass_through_a_crop(seed):
    rng, g = np.random.default_rng(seed), GraphBuilder()
    x = convolution(g, "Conv2D", int8_input(g, (1, 14, 15, 3)), 6, (3, 3))
    begin = [0, *rng.integers(3, size=3).tolist()]
    size = [1, 11, 10, 4]
    box = [slice(start, start + count) for start, count in zip(begin, size, strict=True)]
    x = cut(g, x, *box) if seed % 2 else g.Slice(x, begin, size)
    original = g.model(convolution(g, "Conv2D", x, 4, (3, 2)))
    start, stop = [(0, 3), (0, 2), (1, 3)][seed % 3]
    model = tiled(original, start, stop, random_tiling(rng))
    assert_same_bits(original, model)


def test_a_grouped_convolution_is_not_split_by_channels():
    g = GraphBuilder()
    original = g.model(g.Relu(g.Conv2D(g.input((1, 8, 8, 4)), signed(8, 1, 1, 2), signed(8))))
    assert kinds(tiled(original, 0, 2, Tiling((-1,), 2, True))).count("CONV_2D") == 1


def test_what_cannot_fit_says_how_low_it_can_go(tmp_path):
    save(mobile_network(), source := tmp_path / "m.tflite")
    run = run_command("optimize", source, "-o", tmp_path / "out.tflite", "--max-ram", "10KB")
    assert (run.exit_code, (tmp_path / "out.tflite").exists()) == (1, False)
    for words in ("does not fit 10,240", "the least", "The peak holds", "--input-shape"):
        assert words in " ".join(run.stderr.split())


def test_the_other_budgets_hold(tmp_path):
    save(mobile_network(), source := tmp_path / "m.tflite")
    most = source.stat().st_size + 4000
    result = optimize_file(source, tmp_path / "a.tflite", max_ram="min", max_bytes=most)
    assert not result.failures and result.after.ram_bytes < result.before.ram_bytes
    result = optimize_file(source, tmp_path / "b.tflite", max_ram="min", max_slowdown=1)
    assert result.after.cost <= 1.01 * result.before.cost


def test_max_arena_gets_a_note_when_the_whole_arena_exceeds_it(tmp_path):
    model, result = optimized(mobile_network(), target="tflm")
    save(model, source := tmp_path / "m.tflite")
    notes = optimize_file(source, source, target="tflm", max_arena=result.arena_after).notes
    assert any("max_ram" in note for note in notes)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("256KB", 262144),
        ("256 KiB", 262144),
        ("256k", 262144),
        ("1.5MB", 1572864),
        ("70_000", 70000),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    "options",
    [
        {"max_ram": "lots"},
        {"max_ram": 0},
        {"max_ram": "1KB", "target": "gpu"},
        {"max_slowdown": -1},
    ],
)
def test_wrong_budgets_are_usage_errors(options):
    with pytest.raises(UsageError):
        optimized(mobile_network(), **options)


def test_int16_is_tiled_too(tmp_path):
    floats = random_network(3, DType.FLOAT32)
    np.save(tmp_path / "x.npy", signed(6, *floats.main.inputs[0].shape))
    options = {"quantize": "int16", "calibrate": tmp_path / "x.npy", "io_type": "int16"}
    original, _ = optimized(floats, target="tflm", **options)
    model, result = optimized(original, max_ram="min")
    assert "tile_to_fit" in result.rewrites_by_pass
    assert_same_bits(original, model)


def test_a_split_into_one_part_can_be_tiled():
    g = GraphBuilder()
    (x,) = g.Unpack(g.Tanh(g.input([8, 6, 1])), axis=2)
    original = g.model(g.Abs(x))
    assert_same_bits(original, tiled(original, 0, 3, Tiling((1,), 2, False, (), 1, False, False)))
