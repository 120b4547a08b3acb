import re

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite.analysis.memory.arena import PLAN_METADATA, current_plan
from circle_rewrite.formats import to_bytes
from circle_rewrite.rewrite import Session
from circle_rewrite.runtime import Micro
from circle_rewrite.support.sizes import parse_count, parse_frequency, parse_size
from tests.support import GraphBuilder, optimized, run_command, signed
from tests.support.int8 import Q, int8_input
from tests.support.networks import convolution, mobile_network, random_network
from tests.support.recurrent import gru_cell, looped

pytestmark = pytest.mark.usefixtures("here")


def optimize(model, *flags):
    cr.save(model, "m.tflite")
    return run_command("optimize", "m.tflite", "-o", "out.tflite", *flags)


def named(model):
    for value in model.main.values():
        if not (value.is_input or value.is_output):
            value.name = f"a/scope/as/long/as/converters/write/them/{value.name}" * 4
    model.main.touch()
    return cr.load(to_bytes(model))


def sigmoid_at_the_peak():
    """A lookup is far faster than LOGISTIC, and takes four times its RAM."""
    g = GraphBuilder()
    return g.model(g.Logistic(int8_input(g, (1, 60)), quantization=Q(1 / 256, -128)))


@pytest.mark.parametrize(
    ("parse", "text", "number"),
    [
        (parse_size, "400KB", 409_600),
        (parse_size, "204,800 bytes", 204_800),
        (parse_size, "1.1 MiB", 1_153_433),
        (parse_count, "2.3M", 2_300_000),
        (parse_count, "5e6", 5_000_000),
        (parse_frequency, "80 MHz", 80_000_000),
    ],
)
def test_amounts_are_read_as_people_write_them(parse, text, number):
    assert parse(text) == number


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--max-flash 1,5KB", "no size"),
        ("--max-flash 0", "no size"),
        ("--max-instructions many", "no count"),
        ("--clock 80", "lacks its unit"),
        ("--target gpu --max-instructions 5M", "only counted for"),
        ("--target gpu --max-ram 5MB", "has none"),
        ("--exact --quantize float16", "one of the two"),
    ],
)
def test_a_budget_that_makes_no_sense_is_refused(flags, words):
    run = optimize(sigmoid_at_the_peak(), *flags.split())
    assert run.exit_code == 2 and words in run.stderr


def test_every_size_takes_a_unit_in_the_configuration(here):
    (here / "circle-rewrite.toml").write_text('max_bytes = "0.1KB"\nmax_arena = "1KB"')
    run = optimize(sigmoid_at_the_peak())
    assert run.exit_code == 1 and "over the budget of 102" in run.stderr


def test_stripped_names_count_towards_the_flash():
    original = named(mobile_network(32))
    ram = optimized(original, target="tflm")[1].after.ram_bytes * 3 // 4
    free, _ = optimized(original, max_ram=ram, strip=True)
    flash = len(to_bytes(free)) + 200
    assert flash < len(to_bytes(original))
    model, result = optimized(original, max_ram=ram, max_flash=flash, strip=True)
    assert not result.failures and len(to_bytes(model)) <= flash
    (failure,) = optimized(original, max_bytes=flash)[1].failures
    assert "What would help: --strip" in failure


def test_instructions_may_take_the_ram_that_a_plain_run_keeps():
    original = sigmoid_at_the_peak()
    plain = optimized(original, target="cortex-m4")[1]
    assert plain.after.ram_bytes <= plain.before.ram_bytes
    most = plain.after.cost // 2
    result = optimized(original, target="cortex-m4", max_instructions=most)[1]
    assert not result.failures and result.after.cost <= most
    assert any("more RAM than it came with" in note for note in result.notes)


def test_a_miss_advises_a_limit_that_then_holds():
    original = mobile_network(32, blocks=1)
    least = optimized(original, max_ram="min", max_slowdown=60)[1].after.ram_bytes
    (failure,) = optimized(original, max_ram=least, max_slowdown=0)[1].failures
    percent = float(re.search(r"--max-slowdown (\d+)", failure)[1])
    assert not optimized(original, max_ram=least, max_slowdown=percent)[1].failures


def test_a_miss_advises_nothing_that_cannot_help():
    (failure,) = optimized(sigmoid_at_the_peak(), max_ram=100, max_flash="1MB")[1].failures
    assert "does not fit 100 bytes" in failure and "would help" not in failure


def test_a_limit_that_is_within_reach_is_not_blamed():
    original = mobile_network(32)
    ram = optimized(original, target="tflm")[1].after.ram_bytes * 3 // 4
    (failure,) = optimized(original, max_ram=ram, max_flash=100)[1].failures
    assert "the file takes" in failure


@pytest.mark.parametrize("seed", range(4))
def test_whatever_one_run_reaches_is_met_as_a_budget(seed):
    """The runtime measures the RAM, and the bits are those of the original there."""
    micro = pytest.importorskip("tests.targets.micro")
    original, target = random_network(seed, steps=1), ("tflm", "cortex-m55")[seed % 2]
    rams = []
    for wish in ({}, {"max_ram": "min"}):
        reached, found = optimized(original, target=target, **wish)
        rams.append(ram := cr.profile(reached, target)["loading_bytes"])
        model, result = optimized(original, target=target, max_ram=ram)
        assert not result.failures and result.after.cost <= 1.011 * found.after.cost
        micro.assert_same_bits(original, model)
        assert target != "tflm" or Micro().arena(to_bytes(model)) <= ram
    assert rams[1] <= rams[0]


def test_the_clock_gives_a_range_and_calls_it_an_estimate():
    run = optimize(mobile_network(32), "--target", "cortex-m4", "--clock", "80MHz")
    count = int(re.search(r"instructions +[\d,]+ +([\d,]+)", run.stdout)[1].replace(",", ""))
    fast, slow = map(float, re.search(r"about (\S+) to (\S+) ms: an estimate", run.stdout).groups())
    np.testing.assert_allclose([fast, slow], [1.5 * count / 8e4, 1.8 * count / 8e4], rtol=0.05)


def test_ethos_u_is_held_to_the_figure_of_vela():
    pytest.importorskip("ethosu")
    run = optimize(mobile_network(16, 1), "--target", "ethos-u", "--max-ram", "100")
    assert run.exit_code == 1
    sram = re.search(r"-> ([\d,]+) bytes of SRAM", run.stdout)[1]
    assert f"is {sram}, by Vela's count" in run.stderr


def test_before_is_measured_at_the_new_size():
    g = GraphBuilder()
    x = g.Conv2D(g.input([1, -1, -1, 3], name="x"), signed(4, 5, 5, 3), signed(4), padding=1)
    original = g.model(g.Conv2D(x, signed(4, 3, 1, 4), signed(4), padding=1))
    result = optimized(original, target="tflm", input_shapes={"x": [1, 20, 20, 3]})[1]
    assert result.before.cost == result.after.cost > 0
    unsized = optimized(original)[1].before
    assert min(unsized.macs, unsized.ram_bytes, *unsized.costs) >= 0


def test_a_search_leaves_the_callers_references_good():
    g = GraphBuilder()
    kept = convolution(g, "Conv2D", int8_input(g, (1, 8, 8, 3)), 4, (3, 3))
    model = g.model(result := g.Reshape(gone := g.Reshape(kept, [64, 4]), [256]))
    graph, layer, removed = model.main, kept.producer, gone.producer
    cr.optimize(model, target="cortex-m4", max_ram="min")
    assert model.main is graph and graph.outputs == (result,) and len(graph) == 2
    assert layer.graph is graph and result.producer.x is kept and removed.graph is None


def test_instructions_may_take_some_more_ram_where_all_that_they_could_use_is_too_much():
    def sigmoids(*sizes):
        g = GraphBuilder()
        inputs = [int8_input(g, (1, size)) for size in sizes]
        return g.model(*(g.Logistic(x, quantization=Q(1 / 256, -128)) for x in inputs))

    original = sigmoids(300, 900)
    plain = optimized(original, target="cortex-m4")[1].after
    fastest = optimized(original, target="cortex-m4", max_instructions=1)[1].after
    limits = {"max_ram": fastest.ram_bytes - 100, "max_instructions": plain.cost * 9 // 10}
    assert not optimized(original, target="cortex-m4", **limits)[1].failures


def test_all_advice_holds_without_the_rest_of_it():
    original = mobile_network(32, blocks=1)
    least = optimized(original, max_ram="min", max_slowdown=60)[1].after.ram_bytes
    (failure,) = optimized(original, max_ram=least, max_slowdown=0, max_flash="1MB")[1].failures
    assert "--max-slowdown" in failure
    assert "--max-flash" not in failure and "--strip" not in failure


def cautiously_planned():
    """With a plan in which nothing works in place, as another tool may write it."""
    g = GraphBuilder()
    model = g.model(g.Abs(g.Neg(g.Neg(g.Tanh(g.input([1, 256]))))))
    plan = np.int32([0, 0, 5, 0, 1024, 0, 1024, 0]).tobytes()
    with Session(model).transaction("plan") as edit:
        edit.set_metadata(PLAN_METADATA, plan)
    return cr.load(to_bytes(model))


def test_a_plan_that_stands_in_the_way_is_named():
    bare, _ = optimized(cautiously_planned(), passes=["remove_memory_plan"])
    least = optimized(bare, max_ram="min")[1].after.ram_bytes
    assert "remove_memory_plan" in optimized(cautiously_planned(), max_ram=least)[1].failures[-1]
    assert "remove_memory_plan" not in optimized(cautiously_planned(), max_ram=9)[1].failures[-1]


def test_a_release_alone_renews_a_plan_and_has_a_report(here):
    g = GraphBuilder()
    model = g.model(g.Abs(g.Neg(g.Neg(g.Tanh(g.input([1, 256]))))))
    planned, _ = optimized(model, passes=["plan_memory"])
    run = optimize(planned, "--runtime", "2.17", "--report", "report.html")
    result = cr.load("out.tflite")
    assert run.exit_code == 0 and len(result.main) == 2 and current_plan(result)
    assert (here / "report.html").exists()


def test_a_plan_does_not_mix_the_arena_into_the_figure_of_vela():
    pytest.importorskip("ethosu")
    planned, _ = optimized(mobile_network(12, 1), max_ram="min")
    assert "by Vela's count" in optimize(planned, "--target", "ethos-u", "--max-ram", "100").stderr


def recurrent(steps):
    g = GraphBuilder()
    outputs, graphs = looped(g, g.input([steps, 1, 16]), gru_cell, 32)
    model = g.model(outputs)
    model.graphs += graphs
    return cr.load(to_bytes(model))


@pytest.mark.parametrize("write", [cr.optimize_file, cr.compile])
def test_instructions_count_every_round_of_a_loop(write):
    name = "out.c" if write is cr.compile else "out.tflite"
    for steps in (2, 20):
        cr.save(recurrent(steps), f"{steps}.tflite")
    short = write("2.tflite", name, target="cortex-m4").after
    result = write("20.tflite", name, target="cortex-m4", max_instructions=5 * short.cost)
    assert result.failures and result.after.cost > 9 * short.cost
    assert result.after.macs == 10 * short.macs


def test_no_budget_for_instructions_holds_for_a_loop_whose_rounds_vary():
    model = recurrent(4)
    (counter,) = (node.inputs[0] for node in model.main if node.kind == "WHILE")
    with cr.edit(model) as b:
        b.replace(counter, b.add_input((), cr.DType.INT32, name="first"))
    (failure,) = cr.optimize(model.clone(), max_instructions="1000M").failures
    assert "does not count all rounds" in failure
    assert any("all rounds" in note for note in cr.optimize(model, clock="80MHz").notes)


def test_a_model_is_not_written_over_its_samples():
    cr.save(recurrent(2), "m.tflite")
    np.savez("data.npz", x=signed(8, 2, 1, 16))
    with pytest.raises(cr.UsageError, match="overwrite the samples"):
        cr.optimize_file("m.tflite", "data.npz", verify_data="data.npz:x")
