import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest

from circle_rewrite import UsageError, load, optimize_all, rule
from circle_rewrite.rewrite import Var
from circle_rewrite.rewrite.operators import Neg
from circle_rewrite.support.atomic import staging
from tests.support import kinds, run_command
from tests.support.files import (
    LFS_POINTER,
    TESTDATA,
    WRONG_RULE,
    crashing_model,
    endless_model,
    model_for_wrong_rule,
    saved,
    small_model,
)

NAMES = ["a.tflite", "deep/er/B.TFLite", "deep/模型 1.tflite"]


@pytest.fixture(autouse=True)
def models(here):
    for seed, name in enumerate(NAMES):
        saved(small_model(seed), Path("in", name))
    Path("in/notes.txt").write_text("not a model")
    Path("in/._a.tflite").write_text("attributes from macOS")


def written(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".stamp")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def statuses(*arguments, **options):
    return [entry["status"] for entry in optimize_all(*arguments, **options)]


def test_the_tree_is_mirrored_and_bad_files_fail_alone():
    Path("in/pointer.tflite").write_bytes(LFS_POINTER)
    result = run_command("optimize", "in", "missing.tflite", "-o", "out", "--jobs", 2)
    assert result.exit_code == 1
    assert sorted(written("out")) == NAMES
    assert (
        "5 models: 3 written, 0 unchanged, 2 failed\nfailed: in/pointer.tflite, missing.tflite"
        in result.stdout
    )
    assert "in/pointer.tflite: the file is a Git LFS pointer" in result.stderr


def test_an_interpreter_that_crashes_or_hangs_fails_its_file_alone():
    saved(crashing_model(), "crash.tflite"), saved(endless_model(), "hang.tflite")
    entries = optimize_all(["crash.tflite", "hang.tflite"], "out", verify=True, timeout=3)
    assert [entry["status"] for entry in entries] == ["failed", "failed"]
    assert "did not finish" in entries[1]["errors"][0]
    assert not written("out")


def test_a_slash_makes_the_output_a_folder():
    assert run_command("optimize", "in/a.tflite", "-o", "out/").exit_code == 0
    assert list(written("out")) == ["a.tflite"]


def test_two_inputs_for_one_output_are_refused_before_any_work():
    saved(small_model(), "other/A.tflite")
    with pytest.raises(UsageError, match="would both be written"):
        optimize_all(["in", "other"], "out")
    assert not Path("out").exists()


def test_an_output_folder_inside_the_input_is_not_read():
    assert statuses("in", "in/out") == ["written"] * 3
    assert statuses("in", "in/out") == ["unchanged"] * 3


def test_a_second_run_only_redoes_what_changed():
    optimize_all("in", "out")
    before = Path("out/a.tflite").stat()
    assert statuses("in", "out") == ["unchanged"] * 3
    assert Path("out/a.tflite").stat().st_ino == before.st_ino
    saved(small_model(9), "in/a.tflite")
    Path("out", NAMES[1]).write_text("damaged")
    assert statuses("in", "out") == ["written", "unchanged", "written"]
    assert statuses("in", "out", force=True) == ["written"] * 3
    assert statuses("in", "out", disable=["fuse_prelu"]) == ["written"] * 3


def test_an_override_redoes_only_the_models_that_it_matches():
    optimize_all("in", "out")
    Path("c.toml").write_text('[[override]]\nmatch = "deep"\npasses = []')
    assert statuses("in", "out", config="c.toml") == ["unchanged", "written", "written"]


def test_a_changed_rule_file_or_a_damaged_stamp_redoes_the_work():
    Path("mine.py").write_text(WRONG_RULE)
    optimize_all("in", "out", rules=["mine.py"])
    assert statuses("in", "out", rules=["mine.py"]) == ["unchanged"] * 3
    Path("mine.py").write_text(WRONG_RULE.replace("b.Relu", "b.Tanh"))
    assert statuses("in", "out", rules=["mine.py"]) == ["written"] * 3
    next(Path("out").rglob("*.stamp")).write_text("{")
    assert statuses("in", "out", rules=["mine.py"]).count("written") == 1


@rule(Neg(Var("x")))
def neg_to_sub(b, x):
    return b.Sub(0.0, x)


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_any_executor_gives_the_same_bytes(pool):
    optimize_all("in", "one", passes=[], rules=[neg_to_sub])
    with pool(2) as executor:
        optimize_all("in", "two", passes=[], rules=[neg_to_sub], executor=executor)
    assert written("one") == written("two")
    assert "NEG" not in kinds(load("two/a.tflite"))


def test_a_dask_cluster_gives_the_same_bytes():
    distributed = pytest.importorskip("distributed")
    optimize_all(["in", TESTDATA], "one")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        result = run_command(
            "optimize", "in", TESTDATA, "-o", "two", "--scheduler", cluster.scheduler_address
        )
    assert result.exit_code == 0, result.stderr
    assert written("one") == written("two")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_partial_model_and_the_next_finishes(ending):
    saved(endless_model(), "in/z.tflite")
    command = [sys.executable, "-m", "circle_rewrite", "optimize", "in", "-oout", "--verify", "-j2"]
    environment = {**os.environ, "PYTHONPATH": str(TESTDATA.parent)}
    with subprocess.Popen(
        command,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stdout if line.startswith(b"[3/4]"))
        os.killpg(process.pid, ending)
        assert b"Traceback" not in process.stderr.read()
    assert sorted(name for name in written("out") if not name.endswith(".partial")) == NAMES
    saved(small_model(), "in/z.tflite")
    assert sorted(statuses("in", "out", verify=True)) == ["unchanged"] * 3 + ["written"]
    assert sorted(written("out")) == [*NAMES, "z.tflite"]


def test_a_worker_that_is_killed_fails_its_own_file_alone():
    Path("fatal.py").write_text(WRONG_RULE.replace("b.Relu(x)", "__import__('os')._exit(9)"))
    saved(model_for_wrong_rule(), "in/b.tflite")
    result = run_command("optimize", "in", "-o", "out", "--jobs", 2, "--rules", "fatal.py")
    assert "failed: in/b.tflite\n" in result.stdout
    assert sorted(name for name in written("out") if not name.endswith(".partial")) == NAMES


def test_a_second_run_leaves_a_live_staging_file_alone():
    with staging(Path("out/a.tflite")) as staged:
        staged.write_bytes(b"at work")
        assert run_command("optimize", "in", "-o", "out").exit_code == 0
        assert staged.exists()


def test_a_changed_c_array_is_written_again():
    statuses("in", "out", c_array=".cc")
    Path("out/a.cc").write_text("// edited")
    assert sorted(statuses("in", "out", c_array=".cc")) == ["unchanged", "unchanged", "written"]


def test_results_that_would_be_one_file_are_refused():
    Path("out/deep/er").mkdir(parents=True)
    Path("out/a.tflite").symlink_to("deep/er/B.TFLite")
    with pytest.raises(UsageError, match="would both be written"):
        statuses("in", "out")
    saved(small_model(), "in/a.TFLITE")
    with pytest.raises(UsageError, match="would both be written"):
        statuses("in", "other", c_array=".cc")


def test_a_fifo_fails_alone():
    os.mkfifo("in/pipe.tflite")
    assert sorted(statuses("in", "out")) == ["failed"] + ["written"] * 3


def test_running_out_of_memory_is_said_plainly():
    Path("hungry.py").write_text(WRONG_RULE.replace("b.Relu(x)", "bytearray(1 << 60)"))
    saved(model_for_wrong_rule(), "b.tflite")
    result = run_command("optimize", "b.tflite", "-o", "c.tflite", "--rules", "hungry.py")
    assert "b.tflite" in result.stderr and "memory" in result.stderr
    assert "MemoryError" not in result.stderr


def test_requests_that_do_nothing_get_a_warning():
    Path("idle.py").write_text(WRONG_RULE)
    Path("circle-rewrite.toml").write_text('[[override]]\nmatch = "audio/*"\nverify = true\n')
    result = run_command(
        "optimize", "in/a.tflite", "-o", "a.tflite", "--rules", "idle.py", "--enable", "reduce_rank"
    )
    assert "audio/*" in result.output
    assert "abs_is_relu never fired" in result.output
    assert "reduce_rank only lowers what a target lacks" in result.output


def test_a_rerun_names_the_results_whose_models_are_gone():
    run_command("optimize", "in", "-o", "out", "--jobs", 1)
    assert not run_command("optimize", "in/a.tflite", "-o", "out/").stderr
    Path("in/a.tflite").unlink()
    rerun = run_command("optimize", "in", "-o", "out", "--jobs", 1)
    assert rerun.exit_code == 0 and Path("out/a.tflite").exists()
    assert rerun.stderr == "warning: out/a.tflite is left from in/a.tflite, which is gone\n"
