"""Holds the gpu table to LiteRT's own accelerator, where that finds a driver."""

import numpy as np
import pytest

from circle_rewrite import DType, optimize_file, save
from circle_rewrite.formats import to_bytes
from circle_rewrite.runtime import Gpu
from circle_rewrite.targets import blockers, load_target
from tests.support.checks import optimized
from tests.support.graphs import copy, cut, model_of, signed, sparse
from tests.support.networks import random_network

IMAGE = [1, 6, 6, 4]


def upsampled(g, x, **options):
    return g.TransposeConv(
        [1, 12, 12, 4], signed(4, 2, 2, 4), x, signed(4), stride_h=2, stride_w=2, **options
    )


GRAPHS = {
    "sparse weights": (lambda g, x: g.FullyConnected(x, sparse(g, DType.FLOAT32)), [1, 40], False),
    "activated TRANSPOSE_CONV": (lambda g, x: upsampled(g, x, activation=1), IMAGE, False),
    "reversed slice": (lambda g, x: cut(g, x, np.s_[:], np.s_[::-1]), IMAGE, False),
    "one operand twice": (lambda g, x: g.Add(g.Sub(x, x), g.Tanh(x)), IMAGE, False),
    "TRANSPOSE_CONV, RELU": (lambda g, x: g.Relu(upsampled(g, x)), IMAGE, True),
    "depth multiplier": (
        lambda g, x: g.DepthwiseConv2D(x, signed(1, 3, 3, 8), signed(8)),
        IMAGE,
        True,
    ),
    "UNPACK": (lambda g, x: g.Unpack(x, axis=3), IMAGE, True),
    "ADD_N of two": (lambda g, x: g.AddN(x, g.Tanh(x)), IMAGE, True),
    "SLICE of a matrix": (lambda g, x: g.Slice(x, [0, 2], [1, 4]), [1, 8], True),
}


@pytest.fixture(scope="module")
def gpu():
    if not Gpu().is_available():
        pytest.skip("the GPU accelerator finds no driver")
    return Gpu()


@pytest.mark.parametrize(("compute", "shape", "runs"), GRAPHS.values(), ids=GRAPHS)
def test_the_table_says_what_runs_and_lowers_the_rest(compute, shape, runs):
    model = copy(model_of(compute, shape))
    assert bool(blockers(model, load_target("gpu"))) != runs
    assert not optimized(model, target="gpu")[1].blockers


@pytest.mark.parametrize(("compute", "shape", "runs"), GRAPHS.values(), ids=GRAPHS)
def test_the_accelerator_agrees(gpu, compute, shape, runs):
    model = model_of(compute, shape)
    assert bool(gpu.placement(to_bytes(model)).on_cpu) != runs
    assert not gpu.placement(to_bytes(optimized(model, target="gpu")[0])).on_cpu


def test_verification_runs_there(gpu, tmp_path):
    save(random_network(1, DType.FLOAT32), tmp_path / "m.tflite")
    result = optimize_file(tmp_path / "m.tflite", tmp_path / "o.tflite", target="gpu", verify=True)
    assert "passed: on the GPU accelerator" in str(result.target_verification)


def test_an_operand_is_copied_rather_than_read_twice():
    example = model_of(lambda g, x: g.Sub(x, x, activation=1), IMAGE)
    model = optimized(model_of(GRAPHS["one operand twice"][0], IMAGE), target="gpu")[0]
    assert all(len(set(node.inputs)) == len(node.inputs) for node in model.main)
    assert "tell_operands_apart" in {r.rule for r in optimized(example, target="gpu")[1].rewrites}
