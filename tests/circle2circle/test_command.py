import pytest

from circle_rewrite import load, save
from tests.support import GraphBuilder, assert_same_results, kinds, run_command, signed


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs circle2circle in a folder that has in.circle and in.tflite."""
    monkeypatch.chdir(tmp_path)
    g = GraphBuilder()
    x = g.Transpose(g.input([1, 3, 4, 5]), [0, 2, 3, 1])
    y = g.Relu(g.Conv2D(x, signed(2, 1, 1, 3), signed(2)))
    x.name, y.name = "nhwc", "features"
    model = g.model(g.Sub(g.Transpose(y, [0, 3, 1, 2]), 1.0))
    for name in ("in.tflite", "in.circle"):
        save(model, name)
    return lambda line: run_command("circle2circle", *line.split())


@pytest.mark.parametrize(
    ("files", "format_name"),
    [("in.circle out", "circle"), ("in.tflite out", "tflite"), ("in.tflite out.circle", "circle")],
)
def test_just_the_named_passes_run(command, files, format_name):
    done = command(f"{files} --fuse_activation_function")
    model = load(files.split()[1])
    assert (done.exit_code, done.output, model.format) == (0, "", format_name)
    assert kinds(model) == ["TRANSPOSE", "CONV_2D", "TRANSPOSE", "SUB"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--sparsify_tensor w in.circle out", "--sparsify_tensor is not implemented"),
        ("--fuse_bcq in.circle out", "--fuse_bcq is not implemented"),
        ("--fuse_instnorm in.tflite out", "needs .circle output"),
        ("--O1 --fuse_instnorm in.tflite out", "needs .circle output"),
        ("-O2 in.circle out", "'2' is not '1'"),
        ("--fuse_prelus in.circle out", "--fuse_prelu"),
        ("--change_outputs featurs in.circle out", "did you mean 'features'"),
        ("missing.circle out", "missing.circle: No such file"),
        ("in.circle", "give IN and OUT"),
        ("-i in.circle in.circle out", "either as IN OUT"),
    ],
)
def test_nothing_is_ignored(command, tmp_path, line, message):
    done = command(line)
    assert (done.exit_code, (tmp_path / "out").exists()) == (2, False)
    assert message in done.stderr


def test_o1_on_tflite_says_what_it_leaves_out(command):
    assert "O1 runs without fuse_instnorm" in command("-O1 in.tflite out").stderr
    assert "RELU" not in kinds(load("out"))
    assert command("--O1 --mute_warnings in.tflite out").output == ""


def test_switches_as_one_optimize_spells_them(command):
    assert command("-O 1 -i in.circle -o out").exit_code == command("-v").exit_code == 0
    assert "RELU" not in kinds(load("out"))


def test_a_shape_switch_without_its_pass_only_warns(command):
    done = command("--nchw_to_nhwc_input_shape in.circle out")
    assert "no effect without convert_nchw_to_nhwc" in done.stderr
    assert load("out").main.inputs[0].shape == (1, 3, 4, 5)


def test_metadata_of_the_former_layout_is_pointed_out(command):
    model = load("in.tflite")
    model.set_metadata("TFLITE_METADATA", b"described")
    save(model, "described.tflite")
    done = command("--convert_nchw_to_nhwc --nchw_to_nhwc_input_shape described.tflite out")
    assert "TFLITE_METADATA" in done.stderr


@pytest.mark.parametrize("names", ["features,nhwc", "features,nhwc,"])
def test_change_outputs(command, names):
    command(f"--change_outputs {names} in.circle out")
    model = load("out")
    assert [value.name for value in model.main.outputs] == ["features", "nhwc"]
    assert kinds(model) == ["TRANSPOSE", "CONV_2D", "RELU"]


def test_verbose_counts_the_operators_of_the_file_as_before(command):
    done = command("--change_outputs features -V in.circle out")
    assert ["all", "operators", "5", "3", "-2"] in map(str.split, done.stdout.splitlines())


@pytest.mark.parametrize(
    ("sides", "shapes", "transposes"),
    [
        ([], [(1, 3, 4, 5), (1, 2, 4, 5)], 2),
        (["input"], [(1, 4, 5, 3), (1, 2, 4, 5)], 1),
        (["input", "output"], [(1, 4, 5, 3), (1, 4, 5, 2)], 0),
    ],
)
def test_nchw_to_nhwc_shapes(command, sides, shapes, transposes):
    switches = " ".join(f"--nchw_to_nhwc_{side}_shape" for side in sides)
    command(f"--convert_nchw_to_nhwc {switches} in.circle out")
    model = load("out")
    assert [value.shape for value in (*model.main.inputs, *model.main.outputs)] == shapes
    assert kinds(model).count("TRANSPOSE") == transposes


def test_profile_data_and_verbose(command):
    done = command(
        "--fuse_activation_function --generate_profile_data -V --disable_validation in.circle out"
    )
    assert "fuse_activation_function" in done.stdout
    assert {"ONE_source_table", "ONE_op_table"} <= {entry.name for entry in load("out").metadata}


ONECC = """\
[onecc]
one-optimize=True

[one-optimize]
# Written by the build.
input_path=in.circle
output_path = 100%.circle
fuse_activation_function=True
replace_sub_with_add={}
"""


@pytest.mark.parametrize(
    ("value", "last"),
    [
        ("True", "ADD"),
        ("1", "ADD"),
        ("no", "ADD"),
        ("FALSE", "SUB"),
        ("False # for now", "SUB"),
        ("False ; for now", "SUB"),
        ("0", "SUB"),
        ("N", "SUB"),
        ("", "SUB"),
    ],
)
def test_onecc_values(command, tmp_path, value, last):
    (tmp_path / "a.cfg").write_text(ONECC.format(value), "utf-8-sig", newline="\r\n")
    done = command("-C a.cfg")
    assert kinds(load("100%.circle")) == ["TRANSPOSE", "CONV_2D", "TRANSPOSE", last]
    assert ("means on" in done.stderr) == (value == "no")


def test_the_command_line_adds_to_the_file(command, tmp_path):
    (tmp_path / "a.cfg").write_text(ONECC.format("False"))
    command("--config a.cfg -o out --replace_sub_with_add")
    assert kinds(load("out"))[-1] == "ADD"


@pytest.mark.parametrize("text", ["[onecc]\ninclude=O1\n[one-optimize]", "[one-optimize]\nO1=True"])
def test_o1_in_a_file(command, tmp_path, text):
    (tmp_path / "a.cfg").write_text(text)
    command("-C a.cfg in.circle out")
    assert "RELU" not in kinds(load("out"))


def test_a_file_can_turn_a_member_of_o1_off(command, tmp_path):
    text = "[onecc]\ninclude=O1\n[one-optimize]\nfuse_activation_function=False"
    (tmp_path / "a.cfg").write_text(text)
    command("-C a.cfg in.circle out")
    assert "RELU" in kinds(load("out"))


def test_paths_in_a_file_may_start_at_home(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.cfg").write_text("[one-optimize]\ninput_path=~/in.circle\noutput_path=~/out")
    assert (command("-C a.cfg").exit_code, (tmp_path / "out").exists()) == (0, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"[one-optimize]\nfuse_prelus=False", "a.cfg: unknown key 'fuse_prelus'; did you mean"),
        (b"[one-optimize]\nsparsify_tensor=w", "not implemented"),
        (b"[onecc]\ninclude=O2\n[one-optimize]", "not implemented"),
        (b"[one-optimize]\ninclude=O1", "belongs in the [onecc] section"),
        (b"[one-optimize]\nfuse_prelu=1\nfuse_prelu=0", "line 3"),
        (b"[one-quantize]", "no [one-optimize] section"),
        ("[one-optimize]".encode("utf-16"), "UTF-8"),
    ],
)
def test_wrong_onecc_files(command, tmp_path, text, message):
    (tmp_path / "a.cfg").write_bytes(text)
    done = command("-C a.cfg in.circle out")
    assert done.exit_code == 2
    assert message in done.stderr


def test_a_real_circle_file(command, corpus):
    source = corpus("one_onnx_conv_transposes")
    assert (
        run_command("circle2circle", "--O1", "--convert_nchw_to_nhwc", source, "out").exit_code == 0
    )
    assert kinds(load("out")).count("TRANSPOSE") <= 2
    assert_same_results(load(source), load("out"))
