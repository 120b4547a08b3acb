import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.test_docs import ROOT, blocks


@pytest.mark.skipif(
    not all(map(shutil.which, ("arm-none-eabi-gcc", "qemu-system-arm"))),
    reason="it needs Arm's GCC and QEMU",
)
def test_the_walkthrough_ends_in_firmware_that_is_right(here):
    shutil.copytree(ROOT / "examples" / "walkthrough", here, dirs_exist_ok=True)
    script = f"""
        python() {{ "{sys.executable}" "$@"; }}
        circle-rewrite() {{ python -m circle_rewrite "$@"; }}
        {"".join(blocks("walkthrough.md", "sh"))}
    """
    done = subprocess.run(
        ["bash", "-ec", script],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) of 100 frames are right", done.stdout)[1]) >= 90
