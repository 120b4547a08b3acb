import pytest

from circle_rewrite.errors import RewriteError, UsageError
from circle_rewrite.ir import Activation, DType, Quantization
from circle_rewrite.targets import blockers, builtin_targets, load_target
from tests.support import GraphBuilder, custom, kinds, model_of, optimized, signed


@pytest.fixture
def target_file(tmp_path):
    def write(text):
        path = tmp_path / "board.toml"
        path.write_text(text)
        return path

    return write


def reasons(target, build, shape=(2, 3), dtype=DType.FLOAT32):
    model = model_of(build, (shape, dtype))
    return [blocker.reason for blocker in blockers(model, load_target(target))]


@pytest.mark.parametrize("name", builtin_targets())
def test_builtin_targets_load(name):
    target = load_target(name)
    assert target.name == name and target.summary and "ADD" in target.kernels


def test_a_misspelled_target_gets_the_nearest_name():
    with pytest.raises(UsageError, match="did you mean 'tflm'"):
        load_target("tflmicro")


def test_only_restricts_the_operators_and_keeps_their_limits(target_file):
    path = target_file('extends = "tflm"\nonly = ["EXP"]\ncustom = ["MY_OP"]')
    assert reasons(path, lambda g, x: custom(g, "MY_OP", g.Exp(x))) == []
    assert reasons(path, lambda g, x: g.Sin(x)) == ["board has no such kernel"]
    assert reasons(path, lambda g, x: g.Exp(x), dtype=DType.INT32) == [
        "the kernel does not take int32 -> int32"
    ]


def test_a_list_of_names_is_a_whole_target(target_file):
    path = target_file('only = ["EXP", "GELU"]\nwithout = ["TILE"]')
    assert reasons(path, lambda g, x: g.Sin(g.Gelu(g.Exp(x)))) == ["board has no such kernel"]


def test_limits_for_every_operator_narrow_those_of_the_base(target_file):
    path = target_file('extends = "tflm"\n[every_operator]\ntypes = ["int8|int32"]\nmax_rank = 2')
    assert "float32" in reasons(path, lambda g, x: g.Add(x, x))[0]
    assert reasons(path, lambda g, x: g.Add(x, x), dtype=DType.INT32) == []
    assert reasons(path, lambda g, x: g.Exp(x), dtype=DType.INT32)
    padded = reasons(path, lambda g, x: g.Pad(x, [[1, 1]] * 3), (2, 2, 2), DType.INT32)
    assert "stops at 2" in padded[0]


@pytest.mark.parametrize("target", builtin_targets())
def test_a_custom_operator_is_not_the_builtin_one_of_its_name(target):
    assert f"{target} has no such kernel" in reasons(target, lambda g, x: custom(g, "ADD", x, x))


def test_an_entry_changes_only_the_keys_that_it_gives(target_file):
    path = target_file('extends = "tflm"\n[operators]\nTRANSPOSE.max_rank = 1\nGELU = {}')
    assert reasons(path, lambda g, x: g.Gelu(x)) == []
    assert "stops at 1" in reasons(path, lambda g, x: g.Transpose(x, [1, 0]))[0]
    assert "int32" in reasons(path, lambda g, x: g.Transpose(x, [0]), (2,), DType.INT32)[0]


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ('types = ["f32 i8 -> f32"]', "does not take float32 -> float32"),
        ("min_rank = 3", "starts at 3"),
        ("max_broadcast_rank = 1", "broadcasts at rank 2"),
        ('constant = ["x"]', "needs a constant as its operand 'x'"),
        ("options.activation = [0]", "activation = "),
    ],
)
def test_each_limit_has_its_reason(target_file, entry, reason):
    path = target_file(f"[operators.ADD]\n{entry}")
    (found,) = reasons(path, lambda g, x: g.Add(x, 1, activation=Activation.RELU))
    assert reason in found


def test_versions_limit_what_rules_create(target_file):
    g = GraphBuilder()
    model = g.model(g.Transpose(g.input((2, 3, 2, 3, 2)), [4, 3, 2, 1, 0]))
    path = target_file('extends = "tflm"\n[operators]\nTRANSPOSE.max_version = 3')
    assert "version 4" in blockers(model, load_target(path))[0].reason
    lowered, result = optimized(model, target=path)
    assert not result.failures and max(node.version for node in lowered.nodes()) <= 3


def test_no_rule_creates_what_the_firmware_lacks(target_file):
    g = GraphBuilder()
    model = g.model(g.Div(1, g.Sqrt(g.input((4,)))))
    assert kinds(optimized(model, target="tflm")[0]) == ["RSQRT"]
    path = target_file('extends = "tflm"\nwithout = ["RSQRT"]')
    assert kinds(optimized(model, target=path)[0]) == ["SQRT", "DIV"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends = ", "Invalid value"),
        ("", "has no operators"),
        ('extend = "tflm"', "did you mean 'extends'"),
        ('extends = "tfl"', "did you mean 'tflm'"),
        ('extends = "tflm"\nonly = 1', "only has to be a list with text in each place"),
        ('extends = "tflm"\nonly = [1]', "only has to be a list"),
        ('extends = "tflm"\nonly = ["CONV2D"]', "did you mean 'CONV_2D'"),
        ('extends = "tflm"\npasses = ["fold_shapes"]', "did you mean 'fold_shape'"),
        ("[operators]\nCONV2D = {}", "did you mean 'CONV_2D'"),
        ("[operators]\nADD = 1", "ADD has to be a table"),
        ('[operators]\nADD.types = ["f33"]', "unknown type 'f33'"),
        ("[operators]\nADD.max_rank = true", "ADD.max_rank has to be a whole number"),
        ('[operators]\nADD.checks = ["nothing"]', "unknown check"),
        ('[operators]\nADD.constant = ["z"]', "unknown ADD operand"),
        ("[operators]\nADD.options.activation = 0", "ADD.options has to be a table with a list"),
        ('[operators]\nCONV_2D.options.padding = ["SAME"]', "a list with a number"),
        ('operators = ["ADD"]', "the key for a list of names is 'only'"),
        ("[operators]\nconv_2d.max_rank = 2", "write 'conv_2d' as 'CONV_2D'"),
        ("[operators]\nMyOp = {}", "declared in 'custom'"),
        ('extends = "tflm"\nonly = ["GELU"]', "tflm has no kernel for GELU"),
        ('extends = "tflm"\nruntime = "tflite_micro"', "did you mean 'tflite-micro'"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(target_file, text, message):
    with pytest.raises(UsageError, match=rf"board\.toml: .*{message}"):
        optimized(model_of(lambda g, x: g.Exp(x), [2]), target=target_file(text))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"absent\.toml: No such file"):
        load_target(tmp_path / "absent.toml")


def test_a_move_that_the_firmware_lacks_in_every_type_is_only_reported(target_file):
    g = GraphBuilder()
    x, y = (g.input((16,), DType.INT8, Quantization.of(0.1)) for _ in range(2))
    path = target_file('extends = "tflm"\nwithout = ["CONCATENATION"]')
    lowered, result = optimized(g.model(g.Concatenation(x, y)), target=path)
    assert kinds(lowered) == ["CONCATENATION"] and len(result.failures) == 1


def test_a_check_that_breaks_is_an_error_and_not_a_limit_of_the_kernel(target_file):
    path = target_file('[operators]\nEXP.checks = ["symmetric_filter"]')
    with pytest.raises(RewriteError, match=r"check of the target failed on EXP.*'filter'"):
        reasons(path, lambda g, x: g.Exp(x))


def test_a_node_that_lacks_an_operand_is_called_malformed():
    (node,) = model_of(lambda g, x: g.FullyConnected(x, signed(2, 3)), [2, 3]).main
    node.inputs[1] = None
    assert "malformed: the number of operands" in load_target("tflm").unsupported_reason(node)
