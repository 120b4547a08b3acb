import os
import re
from pathlib import Path

import pytest

from circle_rewrite import load
from circle_rewrite.formats import to_bytes
from tests.support import GraphBuilder, custom, kinds, run_command
from tests.support.files import LFS_POINTER, WRONG_RULE, model_for_wrong_rule, saved, small_model

pytestmark = pytest.mark.usefixtures("here")


def optimize(*flags, model=None):
    saved(model or small_model(), "in.tflite")
    return run_command("optimize", "in.tflite", "-o", "out.tflite", *flags)


def test_the_main_job():
    result = optimize("--verify")
    assert result.exit_code == 0
    assert kinds(load("out.tflite")) == ["PRELU", "ADD"]
    for line in (
        r"PRELU +0 +1 +\+1",
        r"all operators +6 +2 +-4",
        r"bytes +[\d,]+ +[\d,]+",
        r"fuse_prelu +1",
        "verification: passed",
    ):
        assert re.search(line, result.stdout), result.stdout
    assert sorted(os.listdir()) == ["in.tflite", "out.tflite"]


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        (["--passes", "none"], 6),
        (["--passes", "fuse_prelu"], 2),
        (["--passes", "none", "--enable", "replace_sub_with_add, fuse_prelu"], 2),
        (["--passes", "fuse_prelu", "--disable", "fuse_prelu"], 6),
    ],
)
def test_choosing_passes(flags, count):
    assert optimize(*flags).exit_code == 0
    assert len(kinds(load("out.tflite"))) == count


def test_a_misspelt_pass_gets_the_nearest_name():
    result = optimize("--enable", "fuse_perlu")
    assert result.exit_code == 2
    assert "did you mean 'fuse_prelu'" in result.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (to_bytes(small_model())[:300], "truncated"),
        (b"<html>404 Not Found</html>", "not a model"),
        (LFS_POINTER, "Git LFS pointer"),
        (None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize(
    "command", [["optimize", "-o", "out.tflite"], ["inspect"], ["verify", "bad.tflite"]]
)
def test_an_unusable_file_gets_one_line_and_exit_2(content, cause, command):
    if content is not None:
        Path("bad.tflite").write_bytes(content)
    result = run_command(*command, "bad.tflite")
    assert result.exit_code == 2
    assert re.fullmatch(f"error: bad.tflite: .*{cause}.*\n", result.stderr)
    assert not Path("out.tflite").exists()


def test_a_wrong_rule_is_caught_and_named_and_nothing_is_written():
    Path("wrong.py").write_text(WRONG_RULE)
    Path("out.tflite").write_text("the last good one")
    result = optimize("--rules", "wrong.py", "--verify", model=model_for_wrong_rule())
    assert result.exit_code == 1
    assert "rule abs_is_relu of user_rules at node 'magnitude' is at fault" in result.stderr
    assert "the first tensor that differs is 'magnitude'" in result.stderr
    assert Path("out.tflite").read_text() == "the last good one"
    assert sorted(os.listdir()) == ["in.tflite", "out.tflite", "wrong.py"]


def test_a_model_that_cannot_run_is_written_but_not_called_verified():
    g = GraphBuilder()
    result = optimize("--verify", model=g.model(custom(g, "Mystery", g.input([2]))))
    assert result.exit_code == 0
    assert re.search("could not verify: .*Mystery", result.stdout)
    assert "passed" not in result.stdout
    assert run_command("verify", "in.tflite", "out.tflite").exit_code == 1


def test_names_from_a_model_stay_text():
    g = GraphBuilder()
    name = "[bold]x[/oops]\x1b[2J"
    outputs = [optimize(model=g.model(custom(g, name, g.input([2], name=name)))).stdout]
    outputs += [run_command("inspect", "in.tflite", *flags).stdout for flags in ([], ["--graph"])]
    for output in outputs:
        assert r"[bold]x[/oops]\x1b[2J" in output
        assert "\x1b" not in output
