"""Samsung's runtime, in a process of its own: it aborts on some models."""

import importlib.util
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from circle_rewrite.formats import to_bytes

needs_onert = pytest.mark.skipif(not importlib.util.find_spec("onert"), reason="no onert")

_SCRIPT = """
import pathlib, pickle, sys
from onert import infer
session = infer.session("model.circle")
outputs = session.infer(pickle.load(sys.stdin.buffer))
pathlib.Path("outputs").write_bytes(pickle.dumps([output.copy() for output in outputs]))
"""


def run_on_onert(model, *arrays):
    """The main graph's outputs. Raises RuntimeError if it does not run."""
    assert model.format == "circle"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.circle").write_bytes(to_bytes(model))
        done = subprocess.run(
            [sys.executable, "-c", _SCRIPT],
            input=pickle.dumps(list(arrays)),
            cwd=folder,
            capture_output=True,
            timeout=120,
        )
        if done.returncode:
            raise RuntimeError(done.stderr.decode(errors="replace") or done.returncode)
        return pickle.loads(Path(folder, "outputs").read_bytes())
