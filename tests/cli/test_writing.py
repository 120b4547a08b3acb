"""No command loses a file, whatever the disk does and wherever the output points."""

import errno
import os
import resource
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from circle_rewrite import load
from tests.support import GraphBuilder, kinds, run_command, signed
from tests.support.files import saved, small_model

WRITERS = [
    ("optimize in/a.tflite -o out/a.tflite", "out/a.tflite", 2),
    ("optimize in -o out --force", "out/a.tflite", 1),
    ("convert in/a.tflite out/a.circle", "out/a.circle", 2),
    ("circle2circle --O1 in/a.tflite out/a.circle", "out/a.circle", 2),
    ("optimize in/a.tflite -o a.tflite --c-array out/a.cc", "out/a.cc", 2),
    ("optimize in/a.tflite -o a.tflite --report out/a.json", "out/a.json", 2),
    ("optimize in/a.tflite -o a.tflite --report out/a.html", "out/a.html", 2),
]


@pytest.fixture(autouse=True)
def folders(here):
    saved(small_model(), "in/a.tflite")
    Path("out").mkdir()
    for suffix in ("tflite", "circle", "cc", "h", "json", "html"):
        Path(f"out/a.{suffix}").write_text("the last good one")


def files():
    return {path: path.read_bytes() for path in Path().glob("*/*") if path.is_file()}


@contextmanager
def file_size_limit(size):
    former = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)  # The limit would cut those files too.
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, former[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, former)


def assert_fails_cleanly(command, message, status):
    before = files()
    result = run_command(*command.split())
    assert (result.exit_code, result.stderr.count("\n")) == (status, 1)
    assert message in result.stderr
    assert files() == before


@pytest.mark.parametrize(("command", "victim", "status"), WRITERS)
def test_a_disk_that_fills_up_half_way(command, victim, status):
    fits_the_model = victim.endswith((".cc", ".json", ".html"))
    with file_size_limit(1200 if fits_the_model else 300):
        assert_fails_cleanly(command, f"{victim}: File too large", status)


def test_a_full_disk_that_only_shows_on_syncing(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    assert_fails_cleanly(WRITERS[0][0], "error: out/a.tflite: No space left on device", 2)


@pytest.mark.parametrize(("command", "victim", "status"), WRITERS)
def test_a_read_only_folder(monkeypatch, command, victim, status):
    def guarded(path, mode="r", *arguments, real=Path.open, **named):
        if path.parent.name == "out" and "x" in mode:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return real(path, mode, *arguments, **named)

    monkeypatch.setattr(Path, "open", guarded)  # Modes do not stop root, whom CI may be.
    assert_fails_cleanly(command, f"{victim}: Permission denied", status)


def test_a_model_whose_stamp_does_not_fit_is_still_written():
    with file_size_limit(1200):
        result = run_command("optimize", "in", "-o", "out")
    assert (result.exit_code, kinds(load("out/a.tflite"))) == (0, ["PRELU", "ADD"])
    assert "the next run redoes it" in result.stdout


def test_a_file_in_place_of_the_folder():
    command = "convert in/a.tflite out/a.h/a.circle"
    assert_fails_cleanly(command, "out/a.h/a.circle: Not a directory", 2)


@pytest.mark.parametrize(
    ("command", "operators"),
    [
        ("optimize big/m.tflite -o big/m.tflite --verify --c-array .cc", 1),
        ("optimize big -o big", 1),
        ("convert big/m.tflite big/m.tflite", 2),
        ("circle2circle --fuse_activation_function big/m.tflite big/m.tflite", 1),
    ],
)
def test_the_output_may_be_the_mapped_input(command, operators):
    g, weights = GraphBuilder(), signed(600, 600)
    saved(g.model(g.Relu(g.FullyConnected(g.input([1, 600]), weights))), "big/m.tflite")
    assert run_command(*command.split()).exit_code == 0
    nodes = list(load("big/m.tflite").main)
    assert len(nodes) == operators
    assert (nodes[0].filter.array == weights).all()


@pytest.mark.parametrize("model", ["in/a.tflite", "out/a.tflite"])
def test_a_report_never_replaces_a_model(model):
    Path("r.json").symlink_to(model)
    result = run_command("optimize", "in/a.tflite", "-o", "out/a.tflite", "--report", "r.json")
    assert result.exit_code == 2
    assert f"would overwrite the model {model}" in result.stderr
    assert kinds(load(model))


@pytest.mark.parametrize(
    ("flags", "model"),
    [("-o a.tflite --c-array in/m.cc", "in/m.h"), ("-o out/a.cc --c-array .cc", "out/a.cc")],
)
def test_a_c_array_never_replaces_a_model(flags, model):
    saved(small_model(), "in/m.h")
    assert_fails_cleanly(f"optimize in/m.h {flags}", f"would overwrite the model {model}", 2)


def test_an_output_that_is_a_link_stays_one_and_its_file_keeps_its_mode():
    Path("link.tflite").symlink_to("out/a.tflite")
    Path("out/a.tflite").chmod(0o640)
    assert run_command("optimize", "in/a.tflite", "-o", "link.tflite").exit_code == 0
    assert Path("link.tflite").is_symlink()
    assert Path("out/a.tflite").stat().st_mode & 0o777 == 0o640
    assert kinds(load("out/a.tflite")) == ["PRELU", "ADD"]
