"""What firmware can rely on in the generated files, whatever builds them."""

import re
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest

from circle_rewrite.codegen import generate
from circle_rewrite.codegen.host import compiler, run_on_host
from circle_rewrite.codegen.kernels.interface import Cost, Kernel
from circle_rewrite.codegen.kernels.portable import PORTABLE
from circle_rewrite.codegen.layers import Lookup
from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Padding
from tests.codegen.networks import F32, I8, I16, I32, Network
from tests.codegen.oracle import SANITIZERS, random_calls
from tests.support import custom, model_of

WARNINGS = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wvla"]


@cache
def many_kernels(dtype):
    g = Network(5, dtype)
    x = g.fed(1, 160, 6, 4)
    y = g.layer("DepthwiseConv2D", g.same_shape(x), (1, 3, 3, 4), padding=Padding.SAME)
    tall = g.layer("Conv2D", y, (2, 300, 1, 4), padding=Padding.SAME)
    makers = g.pool, g.resize, g.upsample, g.gate, g.crop, g.dense, g.flow, g.recurrent
    steps = g.lstm(g.Reshape(y, [1, 160, 24]), 4)
    return g.model(tall, steps, *(make(y) for make in makers), subgraphs=g.subgraphs)


def written(program, folder):
    (folder / f"{program.stem}.h").write_text(program.header)
    (folder / f"{program.stem}.c").write_text(program.source)
    return f"{program.stem}.c"


def output_of(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("tool", ["gcc", "clang"])
@pytest.mark.parametrize("language", [["-std=c11"], ["-x", "c++", "-std=c++11"]], ids=["c", "c++"])
def test_it_builds_without_a_warning(here, tool, language):
    names = [written(generate(many_kernels(t), f"net_{t}"), here) for t in (F32, I8, I16)]
    output_of(tool, *language, *WARNINGS, "-fsyntax-only", *names)


def test_it_has_no_variables_no_dependencies_and_a_small_stack(here):
    name = written(generate(many_kernels(I8)), here)
    flags = ["-mcpu=cortex-m4", "-mthumb", "-Os", "-fstack-usage", *WARNINGS]
    output_of("arm-none-eabi-gcc", *flags, "-c", name)
    symbols = [line.split()[-2:] for line in output_of("arm-none-eabi-nm", "net.o").splitlines()]
    assert {kind for kind, _ in symbols} <= set("TtrU")
    assert {name for kind, name in symbols if kind == "U"} <= {"memcpy", "memmove", "memset"}
    assert all(name.startswith("net_") for kind, name in symbols if kind == "T")
    frames = sorted(int(line.split()[1]) for line in (here / "net.su").read_text().splitlines())
    assert sum(frames[-4:]) < 1024  # No chain of calls is longer.


def test_position_independent_code_needs_no_relocated_data(here):
    output_of("gcc", "-fPIC", "-c", written(generate(many_kernels(I8)), here))
    assert not re.search(" [dDbB] ", output_of("nm", "net.o"))


def test_the_sanitizers_find_nothing_even_in_indices_out_of_range():
    if "ziglang" in compiler():
        pytest.skip("Zig has no address sanitizer")
    g = Network(1, I8)
    table, where = g.fed(5, 3), g.input([2], I32)
    indexed = g.model(g.Gather(table, where), g.Slice(table, where, [2, 2]))
    numbers = np.arange(15, dtype=np.int8).reshape(5, 3)
    jobs = [
        (generate(indexed, "indexed"), [[[numbers, np.int32([2**31 - 1, -9])]]]),
        (generate(many_kernels(I8), max_ram=0), [random_calls(many_kernels(I8), 2)]),
    ]
    [[[gathered, block]]], _ = run_on_host(jobs, ["-O0", *SANITIZERS])
    assert gathered.tolist() == numbers[[4, 0]].tolist()
    assert block.tolist() == numbers[3:, :2].tolist()


@pytest.mark.parametrize("level", ["-O1", "-O2", "-Os"])
def test_the_optimizer_drops_no_layer(level):
    """GCC 12 did, where it saw that the operand and the result lie in one arena."""
    g = Network(1, I8)
    model = g.model(g.Dequantize(x := g.fed(1, 6, 256)))
    calls = random_calls(model, 1)
    [[[[found]]]] = run_on_host([(generate(model), [calls])], [level])
    np.testing.assert_array_equal(found, x.quantization.dequantize(calls[0][0]))


def test_two_models_share_an_arena_and_the_firmware_supplies_a_custom_operator(here):
    first = model_of(lambda g, x: custom(g, "Add-N", g.Neg(x), options=b"\x07"), [3])
    second = model_of(lambda g, x: g.Mul(x, 2.0), [3])
    names = [written(generate(first, "first"), here), written(generate(second, "second"), here)]
    (here / "main.c").write_text("""
        #include <stdio.h>
        #include <string.h>
        #include "first.h"
        #include "second.h"
        void first_custom_Add_N(int instance, const void *const *inputs, void *const *outputs,
                                const uint8_t *options, size_t size) {
            const float *x = inputs[0], added = options[size - 1] + instance;
            for (int i = 0; i < 3; i++) ((float *)outputs[0])[i] = x[i] + added;
        }
        int main(void) {
            static _Alignas(16) char arena[FIRST_ARENA_SIZE + SECOND_ARENA_SIZE];
            float x[3] = {1, 2, 3};
            memcpy(first_input(arena, 0), x, first_input_bytes(0));
            first_invoke(arena, NULL);
            memmove(second_input(arena, 0), first_output(arena, 0), first_output_bytes(0));
            second_invoke(arena, NULL);
            memcpy(x, second_output(arena, 0), sizeof x);
            printf("%g %g %g", x[0], x[1], x[2]);
            return first_input(arena, 1) || first_output_bytes(-1);
        }
    """)
    output_of(*compiler(), *WARNINGS, "main.c", *names, "-o", "main")
    assert output_of("./main") == "12 10 8"


def test_names_from_the_model_stay_text(here):
    model = model_of(lambda g, x: custom(g, "op*/\n#error", g.Neg(x)), [3])
    for value in model.main.values():
        value.name = "a */ #error /* b\n#error ??/\\\n\x00é\u202e */"
    program = generate(model, "3 nets")
    assert (program.source + program.header).isascii()
    assert "void model_3_nets_invoke(" in program.header
    output_of(*compiler(), *WARNINGS, "-trigraphs", "-c", written(program, here))
    with pytest.raises(UsageError, match="cannot include"):
        generate(model, 'a"b')


def test_the_header_describes_the_interface():
    g = Network(1, I8)
    x = g.fed(1, 4, 3)
    header = generate(g.model(g.Dequantize(x)), "kws").header
    defines = dict(re.findall(r"#define KWS_(\w+) (.*)", header))
    assert (defines["INPUT_0_TYPE"], defines["OUTPUT_0_TYPE"]) == ("int8_t", "float")
    assert defines["INPUT_0_SHAPE"] == "{1, 4, 3}"
    assert np.float32(defines["INPUT_0_SCALE"][:-1]) == x.quantization.scale
    assert defines["INPUT_0_ZERO_POINT"] == f"({x.quantization.zero_point})"
    assert "OUTPUT_0_SCALE" not in defines


class Unrolled(Kernel):
    """A core's own kernel, specialized to the size of each layer."""

    computes = Lookup

    def accepts(self, layer):
        return layer.output.row_size < 10

    def cost(self, layer, core):
        return Cost(instructions=1)

    def emit(self, layer, call):
        function = call.given(COUNT=layer.output.row_size).c("unrolled")
        return [
            f"{function}({call.array('t', layer.entries)}, {call.inputs[0]}, {call.outputs[0]});"
        ]


def test_a_core_adds_kernels_and_nothing_else(here):
    (here / "mine.c").write_text(
        "static int8_t entry(const int8_t *t, int8_t x) { return t[x + 128]; }\n\n"
        "static void unrolled(const int8_t *t, const int8_t *in, int8_t *out) {\n"
        "    for (int i = 0; i < COUNT; i++) out[i] = entry(t, in[i]);\n}\n"
    )
    g = Network(1, I8)
    model = g.model(*(g.Abs(g.fed(size), quantization=g.scaled()) for size in (3, 5, 3, 20)))
    tuned = generate(model, "tuned", core=PORTABLE.extended("mine", [Unrolled()], here))
    assert [layer.kernel for layer in tuned.layers] == [*["Unrolled"] * 3, "AnyLookup"]
    assert re.findall(r"static \w+ (entry\w*|unrolled\w*)", tuned.source) == [
        "entry", "unrolled", "unrolled_2",
    ]  # fmt: skip
    calls = random_calls(model, 1)
    [[first]], [[second]] = run_on_host([(tuned, [calls]), (generate(model), [calls])])
    assert [each.tolist() for each in first] == [each.tolist() for each in second]
