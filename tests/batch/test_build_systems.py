import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.files import TESTDATA

ROOT = TESTDATA.parent


@pytest.fixture
def build(here):
    """Copies an example beside one model, and gives a function that runs its build tool."""
    launcher = here / "bin" / "circle-rewrite"
    launcher.parent.mkdir()
    launcher.write_text(
        f'#!/bin/sh\nPYTHONPATH="{ROOT}" exec "{sys.executable}" -m circle_rewrite "$@"\n'
    )
    launcher.chmod(0o755)
    Path("models").mkdir()
    shutil.copy(TESTDATA / "gated_int8.tflite", "models")

    def run(tool, *arguments, succeeds=True):
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")
        if not Path("circle-rewrite.toml").exists():
            shutil.copytree(ROOT / "examples" / tool, here, dirs_exist_ok=True)
        path = f"{launcher.parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            [tool, *arguments], env={**os.environ, "PATH": path}, capture_output=True, text=True
        )
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_make(build):
    assert "verification: passed" in build("make")
    assert Path("build/gated_int8.tflite").exists()
    assert "optimize" not in build("make")


def test_cmake(build):
    build("cmake", "-B", "build")
    assert "verification: passed" in build("cmake", "--build", "build")
    assert b"TFL3" in Path("build/libmodels.a").read_bytes()
    Path("circle-rewrite.toml").write_text('target = "tflm"\nmax_bytes = 100\n')
    assert "100" in build("cmake", "--build", "build", succeeds=False)
