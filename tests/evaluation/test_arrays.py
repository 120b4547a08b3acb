import zipfile

import numpy as np
import pytest

from circle_rewrite import UsageError, verify
from circle_rewrite.evaluation.samples import load_samples
from circle_rewrite.ir import DType, Quantization
from tests.support import GraphBuilder


def one_input(*typed):
    g = GraphBuilder()
    return g.model(g.Reshape(g.input([1, 3], *typed, name="image"), [3]))


def two_inputs():
    g = GraphBuilder()
    return g.model(g.Add(g.input([2], name="a"), g.input([2], name="b")))


def calls(path, model):
    (series,) = load_samples(path, model)
    return [{key: array.tolist() for key, array in call.items()} for call in series.calls]


@pytest.mark.parametrize(("shape", "count"), [((1, 3), 1), ((3,), 1), ((5, 3), 5), ((5, 1, 3), 5)])
@pytest.mark.parametrize("name", ["image", "x_test"])
def test_one_sample_or_a_stack_under_any_name(tmp_path, shape, count, name):
    np.savez(tmp_path / "s.npz", **{name: np.ones(shape)})
    assert calls(tmp_path / "s.npz", one_input()) == [{"image": [[1, 1, 1]]}] * count


def test_a_folder_holds_a_sample_a_file_or_an_input_a_file(tmp_path):
    for name, number in (("a", 1), ("b", 2)):
        np.save(tmp_path / name, np.full(2, number))
    assert calls(tmp_path, two_inputs()) == [{"a": [1, 1], "b": [2, 2]}]
    g = GraphBuilder()
    assert len(calls(tmp_path, g.model(g.Tanh(g.input([2]))))) == 2


def test_unnamed_arrays_go_by_position(tmp_path):
    np.savez(tmp_path / "s.npz", np.zeros(2), np.ones(2))
    assert calls(tmp_path / "s.npz", two_inputs()) == [{"a": [0, 0], "b": [1, 1]}]


def test_real_numbers_are_quantized_for_a_quantized_input(tmp_path):
    np.save(tmp_path / "s.npy", [[-1.0, 0.0, 2.0]])
    assert calls(tmp_path, one_input(DType.INT8, Quantization.of(0.5, 1))) == [
        {"image": [[-1, 1, 5]]}
    ]


@pytest.mark.parametrize(
    ("arrays", "model", "message"),
    [
        ({"x": np.ones(7)}, one_input(), r"shape \[7\] does not fit the input 'image'"),
        ({"a": np.ones(2)}, two_inputs(), "no array for the input 'b'"),
        ({"a": np.ones((3, 2)), "b": np.ones(2)}, two_inputs(), "different numbers"),
        ({"x": [[1, 2, 300]]}, one_input(DType.INT8), "do not fit the int8 input"),
        ({"x": np.array([{}])}, one_input(), "plain arrays"),
    ],
)
def test_samples_that_do_not_fit_are_named(tmp_path, arrays, model, message):
    np.savez(tmp_path / "s.npz", **arrays)
    with pytest.raises(UsageError, match=r"s\.npz: .*" + message):
        load_samples(tmp_path / "s.npz", model)


def test_other_files_in_an_archive_are_passed_over(tmp_path):
    np.savez(tmp_path / "s.npz", x=np.ones(3))
    with zipfile.ZipFile(tmp_path / "s.npz", "a") as archive:
        archive.writestr("README", "three ones")
    assert calls(tmp_path / "s.npz", one_input()) == [{"image": [[1, 1, 1]]}]


def test_a_damaged_archive_is_named(tmp_path):
    np.savez_compressed(path := tmp_path / "s.npz", x=np.ones(3))
    data = bytearray(path.read_bytes())
    data[55:70] = b"\xff" * 15
    path.write_bytes(data)
    with pytest.raises(UsageError, match=r"s\.npz: it is not a NumPy file"):
        load_samples(path, one_input())


def test_samples_find_what_random_inputs_miss(tmp_path):
    def clipped(limit):
        g = GraphBuilder()
        return g.model(g.Minimum(g.input([3]), limit))

    np.save(tmp_path / "loud.npy", [0, 5e5, 5e6])
    assert verify(clipped(1e6), clipped(2e6)).passed
    assert verify(clipped(1e6), clipped(2e6), data=tmp_path).failed


def test_samples_that_the_original_rejects_are_an_error(tmp_path):
    g = GraphBuilder()
    model = g.model(g.Gather(np.arange(10.0), g.input([2], DType.INT32)))
    np.save(tmp_path / "s.npy", [1, 30])
    with pytest.raises(UsageError, match="rejects the given samples"):
        verify(model, model, data=tmp_path)
