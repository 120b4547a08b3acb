from pathlib import Path

import pytest

from circle_rewrite import UsageError, load, optimize, optimize_file
from circle_rewrite.pipeline.config import load_config
from tests.support import kinds, run_command
from tests.support.files import WRONG_RULE, model_for_wrong_rule, saved, small_model

pytestmark = pytest.mark.usefixtures("here")


def options(text, source="models/a.tflite", **flags):
    Path("c.toml").write_text(text)
    return load_config(Path("c.toml")).options_for(
        Path(source), Path(source).relative_to("models"), flags
    )


def optimize_here(model, *flags):
    return run_command("optimize", saved(model, "in.tflite"), "-o", "out.tflite", *flags)


def test_overrides_follow_the_settings_and_flags_win():
    text = """
        verify = true
        max-bytes = 100
        disable = ["fuse_prelu", "fuse_gelu"]
        [[override]]
        match = "audio/**/*.tflite"
        max_bytes = 200
        enable = "fuse_gelu"
    """
    assert (options(text).max_bytes, options(text).disable) == (100, ["fuse_prelu", "fuse_gelu"])
    audio = options(text, "models/audio/kws.tflite")
    assert (audio.verify, audio.max_bytes, audio.disable) == (True, 200, ["fuse_prelu"])
    flagged = options(text, verify=False, enable=["fuse_prelu"])
    assert (flagged.verify, flagged.disable) == (False, ["fuse_gelu"])
    assert options(text, passes=["fuse_prelu"]).disable == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("verfy = true", "unknown key 'verfy'; did you mean 'verify'"),
        ('enable = ["fuse_perlu"]', "did you mean 'fuse_prelu'"),
        ('verify = "yes"', "verify has to be true or false"),
        ("max_bytes = true", "max_bytes has to be a whole number"),
        ("jobs = 0", "at least 1"),
        ("[[override]]\nverify = true", "needs `match`"),
        ('[[override]]\nmatch = "*"\njobs = 2', "unknown key 'jobs'"),
        ("verify = ", "line 1|end of document"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(text, message):
    with pytest.raises(UsageError, match=rf"c\.toml: .*({message})"):
        options(text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("circle-rewrite.toml", '\ufeffpasses = "none"\r\n'),
        ("pyproject.toml", '[project]\nname = "app"\n[tool.circle-rewrite]\npasses = []'),
    ],
)
def test_the_file_is_found_in_the_working_directory(name, text):
    Path(name).write_bytes(text.encode())
    assert optimize_here(small_model()).exit_code == 0
    assert len(kinds(load("out.tflite"))) == 6


def test_paths_start_from_the_file():
    Path("settings").mkdir()
    Path("settings/mine.py").write_text(WRONG_RULE)
    Path("settings/c.toml").write_text('rules = ["mine.py"]\nreport = "r.json"')
    assert optimize_here(model_for_wrong_rule(), "--config", "settings/c.toml").exit_code == 0
    assert "abs_is_relu" in Path("settings/r.json").read_text()


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ("max_bytes = 100", "over the budget of 100"),
        ("max_arena = 100", "the arena takes"),
        ('forbidden_operators = ["pre*"]', "PRELU is forbidden"),
    ],
)
def test_a_budget_fails_the_build(budget, message):
    Path("circle-rewrite.toml").write_text(budget)
    result = optimize_here(small_model())
    assert (result.exit_code, Path("out.tflite").exists()) == (1, False)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.circle-rewriter]\nverify = true", "no table"),
        ("max_bytes = 1\n[tool.circle-rewrite]\nverify = true", "max_bytes belongs inside"),
        ('tool = "x"', "no table"),
    ],
)
def test_settings_are_never_passed_over_silently(text, message):
    with pytest.raises(UsageError, match=message):
        options(text)


@pytest.mark.parametrize("glob", ["audio", "audio/", r"audio\*.tflite", "KWS.*"])
def test_globs_as_people_write_them(glob):
    text = f"[[tool.circle_rewrite.override]]\nmatch = '{glob}'\nverify = true"
    assert options(text, "models/audio/kws.tflite").verify
    assert not options(text, "models/other.tflite").verify


def test_budgets_from_python_are_never_passed_over_silently():
    path = saved(small_model(), "in.tflite")
    assert optimize_file(path, "out.tflite", forbidden_operators="ABS, PRELU").failures
    with pytest.raises(UsageError, match="did you mean 'CONV_2D'"):
        optimize_file(path, "out.tflite", forbidden_operators=["CONV2D"])
    with pytest.raises(UsageError, match="use optimize_file"):
        optimize(load(path), verify=True)
