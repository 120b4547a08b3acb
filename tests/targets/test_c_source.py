import shutil
import subprocess

import pytest

from circle_rewrite import save
from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Buffer, DType, Value
from circle_rewrite.ops import builtin_op, custom_op
from circle_rewrite.schema import schema_of
from circle_rewrite.targets import load_target
from circle_rewrite.targets.c_source import identifier, registration_methods, write_c_source
from tests.support import GraphBuilder, custom, signed
from tests.support.int8 import Q, int8_input, layer

# The methods of micro_mutable_op_resolver.h, which the runtime's wheel does not include.
RESOLVER_METHODS = """
    Abs Add AddN ArgMax ArgMin AssignVariable AveragePool2D BatchMatMul BatchToSpaceNd
    BroadcastArgs BroadcastTo CallOnce Cast Ceil CircularBuffer Concatenation Conv2D Cos CumSum
    Delay DepthToSpace DepthwiseConv2D Dequantize DetectionPostprocess Div Elu EmbeddingLookup
    Energy Equal EthosU Exp ExpandDims FftAutoScale Fill FilterBank FilterBankLog
    FilterBankSpectralSubtraction FilterBankSquareRoot Floor FloorDiv FloorMod Framer
    FullyConnected Gather GatherNd Greater GreaterEqual HardSwish If Irfft L2Normalization L2Pool2D
    LeakyRelu Less LessEqual Log LogSoftmax LogicalAnd LogicalNot LogicalOr Logistic MaxPool2D
    Maximum Mean Minimum MirrorPad Mul Neg NotEqual OverlapAdd PCAN Pack Pad PadV2 Prelu Quantize
    ReadVariable ReduceMax ReduceMin Relu Relu6 Reshape ResizeBilinear ResizeNearestNeighbor
    ReverseV2 Rfft Round Rsqrt SelectV2 Shape Sin Slice Softmax SpaceToBatchNd SpaceToDepth Split
    SplitV Sqrt Square SquaredDifference Squeeze Stacker StridedSlice Sub Sum Svdf Tanh Transpose
    TransposeConv UnidirectionalSequenceLSTM Unpack VarHandle While Window ZerosLike
"""
# Kernels that are newer than that header. Their names follow the same scheme.
NEWER_METHODS = "Decode DynamicUpdateSlice ReduceAll"

FIRMWARE = """
#include <cstdint>
#include <cstdio>
#include "net.h"
#include "net.h"
enum TfLiteStatus { kTfLiteOk, kTfLiteError };
template <unsigned Count> struct Resolver {
  unsigned used = 0;
  TfLiteStatus Take() { return ++used <= Count ? kTfLiteOk : kTfLiteError; }
  TfLiteStatus AddFullyConnected() { return Take(); }
  TfLiteStatus AddTanh() { return Take(); }
};
int main() {
  Resolver<NET_OP_COUNT> enough;
  Resolver<1> too_small;
  if (!net_register_ops(enough) || enough.used != 2 || net_register_ops(too_small)) return 1;
  if (reinterpret_cast<std::uintptr_t>(net_data) % 16) return 2;
  std::fwrite(net_data, 1, sizeof net_data, stdout);
}
"""
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")


def saved(tmp_path, *custom_names):
    g = GraphBuilder()
    y = g.Tanh(g.FullyConnected(g.Tanh(g.input([1, 5])), signed(3, 5)))
    for name in custom_names:
        y = custom(g, name, y)
    save(g.model(y), tmp_path / "m.tflite")
    return tmp_path / "m.tflite"


def built_and_run(tmp_path, compiler, standard, source):
    (tmp_path / "main.cc").write_text(FIRMWARE)
    for command in (
        [compiler, standard, *STRICT, "-c", source, "-o", "net.o"],
        ["c++", "-std=c++11", *STRICT, "main.cc", "net.o", "-o", "firmware"],
    ):
        subprocess.run(command, cwd=tmp_path, check=True)
    return subprocess.run([tmp_path / "firmware"], check=True, capture_output=True).stdout


@needs_compiler
@pytest.mark.parametrize(
    ("compiler", "standard", "source"),
    [("cc", "-std=c11", "net.c"), ("c++", "-std=c++17", "net.cc")],
)
def test_the_compiled_array_is_the_file_and_is_aligned(tmp_path, compiler, standard, source):
    model = saved(tmp_path)
    assert write_c_source(model, tmp_path / source) == []
    assert built_and_run(tmp_path, compiler, standard, source) == model.read_bytes()


@needs_compiler
def test_names_from_the_model_stay_text(tmp_path):
    model = saved(tmp_path, 'a"*/\n#error é??/', "ends in \\")
    notes = write_c_source(model, tmp_path / "net.cc")
    assert len(notes) == 2
    assert "#define NET_OP_COUNT 4" in (tmp_path / "net.h").read_text("ascii")
    assert built_and_run(tmp_path, "c++", "-std=c++11", "net.cc") == model.read_bytes()


RESOLVER = """
namespace tflite { inline int Register_CONV_2D_INT8() { return 8; } }
struct Resolver {
  int kernel = -1;
  int AddConv2D(int registration = 0) { kernel = registration; return 0; }
};
"""
REGISTERING = """
#include "net.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"
int main() { Resolver resolver; net_register_ops(resolver); return resolver.kernel; }
"""


def convolutions(tmp_path, second=DType.INT8):
    g = GraphBuilder()
    x = layer(g, "Conv2D", int8_input(g, (1, 4, 4, 2)), (2, 1, 1, 2))
    weights = Value("w", second, (2, 1, 1, 2), Q(0.1), Buffer(bytes(second.bytes_for(4))))
    save(g.model(g.Conv2D(x, weights, quantization=Q(1))), tmp_path / "m.tflite")
    return tmp_path / "m.tflite"


@needs_compiler
@pytest.mark.parametrize(
    ("flags", "kernel"),
    [(["-DCMSIS_NN"], 8), ([], 0), (["-DCMSIS_NN", "-DNET_GENERAL_KERNELS"], 0)],
)
def test_a_build_with_cmsis_nn_gets_the_int8_kernels(tmp_path, flags, kernel):
    write_c_source(convolutions(tmp_path), tmp_path / "net.cc", load_target("cortex-m4"))
    (folder := tmp_path / "tensorflow/lite/micro").mkdir(parents=True)
    (folder / "micro_mutable_op_resolver.h").write_text(f"#pragma once{RESOLVER}")
    (tmp_path / "main.cc").write_text(REGISTERING)
    subprocess.run(["c++", *STRICT, *flags, "main.cc"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == kernel


@pytest.mark.parametrize(("target", "second"), [("cortex-m4", DType.INT4), ("tflm", DType.INT8)])
def test_other_types_and_targets_keep_the_general_kernel(tmp_path, target, second):
    write_c_source(convolutions(tmp_path, second), tmp_path / "net.cc", load_target(target))
    assert "resolver.AddConv2D()" in (tmp_path / "net.h").read_text()


@pytest.mark.parametrize(
    ("stem", "name"),
    [("kws-v1.2", "kws_v1_2"), ("3d", "model_3d"), ("模型", "model"), ("__a  b_", "a_b")],
)
def test_any_file_name_gives_an_identifier(stem, name):
    assert identifier(stem) == name


def test_every_kernel_of_the_target_has_a_method_of_the_resolver():
    builtins = schema_of("tflite").codes["BuiltinOperator"]
    kinds = load_target("tflm").kernels
    ops = {builtin_op(kind) if kind in builtins else custom_op(kind) for kind in kinds}
    methods = list(registration_methods(ops).values())
    assert len(set(methods)) == len(ops)
    assert set(methods) <= {f"Add{name}" for name in f"{RESOLVER_METHODS} {NEWER_METHODS}".split()}


def test_a_builtin_without_a_kernel_gets_no_method():
    assert registration_methods({builtin_op("GELU")}) == {builtin_op("GELU"): None}


def test_the_array_cannot_take_the_place_of_its_header(tmp_path):
    with pytest.raises(UsageError, match=r"net\.h: .* has to end in \.c"):
        write_c_source(saved(tmp_path), tmp_path / "net.h")


@pytest.mark.parametrize("own", [["main.h"], ["main.cc"], ["main.h", "main.cc"]])
def test_code_that_we_did_not_write_is_not_replaced(tmp_path, own):
    model = saved(tmp_path)
    for name in own:
        (tmp_path / name).write_bytes(b"// \xa9 Somebody\nint main();\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(UsageError, match=f"would replace {own[0]}, .* Choose another name"):
        write_c_source(model, tmp_path / "main.cc")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "header",
    [
        b"/* Generated by circle-rewrite. */\n#ifndef NET_H_INCLUDED\n",
        b"\xef\xbb\xbf// A licence.\r\n/* Generated by circle-rewrite. */\r\n",
        b"",
    ],
    ids=["released", "reformatted", "empty"],
)
def test_our_own_header_is_replaced(tmp_path, header):
    (tmp_path / "net.h").write_bytes(header)
    write_c_source(saved(tmp_path), tmp_path / "net.cc")
    assert "NET_ARENA_SIZE" in (tmp_path / "net.h").read_text()
