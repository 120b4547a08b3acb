"""Random int8 networks under random budgets. The oracles are the runtimes and the file's size.

For a long run: python -m tests.compression.test_random_networks FIRST COUNT [RUNNER]
"""

import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite.ir import DType
from circle_rewrite.runtime import LiteRT, Micro, Runner
from tests.support import GraphBuilder, kinds
from tests.support.int8 import Q, int8_input, layer

pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
CHANNELS = (1, 3, 8, 16, 17, 32, 47)


class Network:
    def __init__(self, seed):
        self.g, self.pick = GraphBuilder(), random.Random(seed).choice
        self.rng = np.random.default_rng(seed)
        shape = [self.pick(each) for each in ([1, 1, 2], [1, 4, 5], [1, 3, 6], CHANNELS)]
        x = int8_input(self.g, shape)
        for _ in range(self.pick([1, 2, 3, 4])):
            x = self.pick([self.convolution] * 3 + [self.depthwise, self.gate, self.halves])(x)
        if self.pick([True, False]):
            x = self.g.Reshape(x, [x.shape[0], -1])
            x = self.layer("FullyConnected", x, (self.pick([1, 10, 33]), x.shape[1]))
        self.model = self.g.model(x)

    def layer(self, spelling, x, shape, **options):
        """With any numbers, those of four bits, few, or mostly zeros. Some filters are dead."""
        bell, small = self.rng.normal(0, 40, shape).clip(-127, 127), self.rng.integers(-8, 8, shape)
        weights = self.pick([bell, bell, small, small // 4 * 50 + 25, bell * (small > 4)])
        if spelling != "DepthwiseConv2D" and self.pick([True, False, False]):
            weights[1:][self.rng.random(len(weights) - 1) < 0.5] = 0
        options |= {"per_channel": self.pick([True, False]), "activation": self.pick([0, 1])}
        y = layer(self.g, spelling, x, weights.astype(np.int8), **options)
        y.quantization = Q(y.quantization.scale * max(weights.std(), 4) / 150, 5)
        if spelling == "FullyConnected" and self.pick([True, False]):
            y.producer.inputs[2] = None
        return y

    def convolution(self, x, strides=(1, 1, 2)):
        shape = self.pick(CHANNELS), self.pick([1, 3]), self.pick([1, 2, 3, 5]), x.shape[3]
        stride = self.pick(strides)
        dilation = self.pick([1, 1, 2]) if stride == 1 else 1
        return self.layer("Conv2D", x, shape, stride_w=stride, dilation_h_factor=dilation)

    def depthwise(self, x):
        return self.layer("DepthwiseConv2D", x, (1, 5, 5, x.shape[3]))

    def gate(self, x):
        factor = self.g.Logistic(x, quantization=Q(1 / 256, -128))
        return self.g.Mul(x, factor, quantization=Q(x.quantization.scale * 0.6, -90))

    def halves(self, x):
        g, count = self.g, x.shape[3]
        if count < 3:
            return x
        sliced = [g.Slice(x, [0, 0, 0, at], [-1, -1, -1, count - 2]) for at in (0, 1)]
        kept, other = self.pick([sliced, g.SplitV(x, [count // 2, -1], 3)])
        other = self.convolution(other, strides=[1])
        other.quantization = x.quantization
        return self.convolution(g.Concatenation(kept, other, axis=3))

    def samples(self, count):
        shape = count, *self.model.main.inputs[0].shape
        return self.rng.normal(10, 40, shape).clip(-128, 127).astype(np.int8)

    def options(self, size):
        pick, target = self.pick, self.pick([None, "tflm", "tflm", "cortex-m4", "cortex-m55"])
        flash = pick(["min", "min", int(size * 0.8), int(size * 0.6)])
        options = {
            "target": target,
            "max_flash": flash,
            "max_slowdown": pick([None, 50, 5000, 5000]),
        }
        options |= pick([{}, {}, {}, {"runtime": "2.7"}, {"runtime": "2.17"}, {"strip": True}])
        if target:
            options["max_ram"] = pick([None, "min", 12_000, 30_000, 10**6])
            options |= pick([{}, {}, {"forbidden_operators": ["TFLM_DECODE"]}, {"c_array": ".c"}])
        return options | pick([{}, {"min_snr": pick([8, 14, 25])}])


def outputs(runtime, model, samples):
    found = runtime.outputs(model.read_bytes(), [[each] for each in samples])
    return np.array(found, float)


def check(seed, folder, runner=None):
    network, source, written = Network(seed), folder / "m.tflite", folder / "o.tflite"
    cr.save(network.model, source)
    options = network.options(source.stat().st_size)
    if "min_snr" in options:
        options["calibrate"] = folder / "samples.npy"
        np.save(options["calibrate"], network.samples(120))
    result = cr.optimize_file(source, written, **options)
    if result.failures:
        return None
    model, flash, ram = cr.load(written), options["max_flash"], options.get("max_ram")
    assert flash == "min" or written.stat().st_size <= flash
    if options["target"] == "tflm" and isinstance(ram, int):
        assert Micro().arena(str(written)) <= ram
    if options.keys() & {"runtime", "forbidden_operators"} or not options["target"]:
        assert "TFLM_DECODE" not in kinds(model)
    if options.get("runtime") == "2.7":
        assert all(value.dtype is not DType.INT4 for value in model.values())
    runtime, samples = Micro() if options["target"] else LiteRT(), network.samples(100)
    wanted, found = (outputs(runtime, each, samples) for each in (source, written))
    if any("rounded" in note for note in result.notes):
        assert wanted.var() >= np.mean((found - wanted) ** 2) * 10 ** (options["min_snr"] / 10)
    else:
        np.testing.assert_array_equal(found, wanted)
    if runner and options["target"] and "TFLM_DECODE" not in kinds(model):
        np.testing.assert_array_equal(outputs(runner, written, samples[:2]), found[:2])
    return model


@pytest.mark.parametrize("seed", range(8))
def test_the_budgets_hold_and_the_results_stay(seed, tmp_path):
    check(seed, tmp_path)


if __name__ == "__main__":
    first, count, *command = sys.argv[1:]
    for seed in range(int(first), int(first) + int(count)):
        with TemporaryDirectory() as folder:
            print(seed, flush=True)
            check(seed, Path(folder), Runner(command=command[0]) if command else None)
