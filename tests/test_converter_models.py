"""Models fresh from TensorFlow's converter, with TensorFlow's interpreter as a second oracle.

TensorFlow runs in processes of its own, which keeps it out of the ones that tests fork.
"""

import importlib.util
import subprocess
import sys

import pytest

from circle_rewrite import optimize_all
from tests.support.files import TESTDATA

COMPARE = """
import sys, numpy as np, tensorflow as tf

def run(path):
    interpreter = tf.lite.Interpreter(path)
    interpreter.allocate_tensors()
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    numbers = np.random.default_rng(0).uniform(-3, 3, given["shape"])
    scale = 40 if given["dtype"] == np.int8 else 1
    interpreter.set_tensor(given["index"], (scale * numbers).astype(given["dtype"]))
    interpreter.invoke()
    return interpreter.get_tensor(result["index"]).astype(float)

for original, rewritten in zip(sys.argv[1::2], sys.argv[2::2]):
    expected = run(original)
    assert np.abs(run(rewritten) - expected).max() < 1e-4 * np.ptp(expected), original
"""


@pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow"), reason="TensorFlow is not installed"
)
def test_keras_models_shrink_and_keep_their_results(tmp_path):
    subprocess.run(
        [sys.executable, TESTDATA / "make.py", tmp_path], check=True, capture_output=True
    )
    entries = optimize_all(tmp_path, tmp_path / "out", verify=True)
    assert len(entries) == 4
    for entry in entries:
        assert entry["verification"]["status"] == "passed"
        assert entry["after"]["operators"] < entry["before"]["operators"]
    paths = [entry[side] for entry in entries for side in ("input", "output")]
    done = subprocess.run([sys.executable, "-c", COMPARE, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_product_never_imports_tensorflow(tmp_path):
    job = f"cr.optimize_file({str(TESTDATA / 'gated_f32.tflite')!r}, {str(tmp_path / 'out')!r})"
    script = f"import sys, circle_rewrite as cr; {job}; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=TESTDATA.parent).returncode == 0
