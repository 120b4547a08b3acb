"""Each pass switch does its work through the command, alone and as part of O1."""

import pytest

from circle_rewrite import load, save
from circle_rewrite.circle2circle.switches import O1, PASS_SWITCHES
from circle_rewrite.passes import all_passes
from circle_rewrite.runtime import LiteRT
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verifier import Verifier
from tests.circle2circle.examples import EXAMPLES
from tests.support import kinds, model_of, run_command


def built(build, shape, format_name):
    model = model_of(build, list(shape))
    model.format = format_name
    return model


def rewritten(name, switch, format_name, folder):
    """The example before and after the command, once the results are shown to be equal."""
    example = EXAMPLES[name]
    source, destination = (folder / f"{stem}.{format_name}" for stem in ("in", "out"))
    save(built(example.build, example.shape, format_name), source)
    done = run_command("circle2circle", switch, source, destination)
    assert done.exit_code == 0, done.stderr
    expected = built(example.twin, example.shape, format_name) if example.twin else source
    subjects = (Subject.of(model, LiteRT()) for model in (expected, destination))
    verification = Verifier(*subjects, sizes_fixed=all_passes()[name].changes_interface).verify()
    assert verification.passed, verification
    return load(source), load(destination)


def test_every_implemented_switch_has_an_example():
    assert len(PASS_SWITCHES) == 85
    assert set(O1) <= EXAMPLES.keys() == all_passes().keys() & PASS_SWITCHES
    assert len(EXAMPLES) >= 80


@pytest.mark.parametrize("name", EXAMPLES)
def test_alone(name, tmp_path):
    example, format_name = EXAMPLES[name], all_passes()[name].only_format or "tflite"
    before, after = rewritten(name, f"--{name}", format_name, tmp_path)
    if example.leaves:
        assert " ".join(kinds(after)) == example.leaves
    if example.shows:
        assert example.shows(after.main) and not example.shows(before.main)
    else:
        assert kinds(after) != kinds(before)


@pytest.mark.parametrize("name", O1)
def test_in_o1_on_circle(name, tmp_path):
    before, after = rewritten(name, "--O1", "circle", tmp_path)
    assert kinds(after) != kinds(before)
