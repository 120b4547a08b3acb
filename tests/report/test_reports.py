import json
import re
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from circle_rewrite import optimize_all, save
from circle_rewrite.report import write_report
from circle_rewrite.report.charts import axis
from tests.support import GraphBuilder, custom, run_command, signed
from tests.support.files import (
    LFS_POINTER,
    TESTDATA,
    WRONG_RULE,
    model_for_wrong_rule,
    saved,
    small_model,
)
from tests.support.networks import mobile_network

SCRIPT = "</td></svg><script>document.title='owned'</script>"
SCHEMA = json.loads((TESTDATA.parent / "schema" / "report.schema.json").read_text())


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    saved(small_model(), folder / "in" / "small.tflite")
    saved(model_for_wrong_rule(), folder / "in" / "wrong.tflite")
    (folder / "in" / "pointer.tflite").write_bytes(LFS_POINTER)
    g = GraphBuilder()
    inner = g.Neg(custom(g, SCRIPT, g.input([2], name=SCRIPT)))
    inner.name = SCRIPT + "2"
    saved(g.model(g.Neg(inner), g.Tanh(inner)), folder / "in" / "<script>.tflite")
    (folder / "wrong.py").write_text(WRONG_RULE)
    flags = ["--report", folder / "r.json", "--report", folder / "r.html"]
    flags += ["--rules", folder / "wrong.py", "--verify"]
    assert run_command("optimize", folder / "in", "-o", folder / "out", *flags).exit_code == 1
    return folder


def test_the_json_report_follows_its_schema(reports):
    report = json.loads((reports / "r.json").read_text())
    jsonschema.validate(report, SCHEMA)
    assert report["summary"] == {"written": 2, "unchanged": 0, "failed": 2}
    models = {Path(model["input"]).stem: model for model in report["models"]}
    small = models["small"]
    assert small["before"]["operators"] == 6
    assert small["after"]["operators_by_type"] == {"ADD": 1, "PRELU": 1}
    assert [r["origins"] for r in small["rewrites"] if r["pass"] == "fuse_prelu"] == [
        [0, 1, 2, 3, 4]
    ]
    assert models["wrong"]["verification"]["fault"]["rule"] == "abs_is_relu"
    assert models["<script>"]["verification"]["status"] == "unverified"
    assert "Git LFS" in models["pointer"]["errors"][0]


def test_a_report_of_another_kind_is_refused_before_any_work(here):
    result = run_command(
        "optimize", saved(small_model(), "in.tflite"), "-o", "out.tflite", "--report", "r.txt"
    )
    assert (result.exit_code, Path("out.tflite").exists()) == (2, False)


def test_the_page_works_offline_in_chromium(reports):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as tools:
        page = tools.chromium.launch(executable_path=chromium).new_page(offline=True)
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        page.goto((reports / "r.html").as_uri())

        def column(number):
            return page.locator(f"#models td:nth-child({number})").all_inner_texts()

        page.click("th:has-text('Operators')")
        assert column(9)[1:] == sorted(column(9)[1:], key=int)
        page.click("th:has-text('Operators')")
        assert column(9)[:-1] == sorted(column(9)[:-1], key=int, reverse=True)
        page.click("#models >> text=small.tflite")
        playwright.expect(page.locator(".graph text", has_text="PRELU")).to_be_visible()
        assert SCRIPT in page.text_content("main")
        assert (page.title(), page.locator("script").count()) == ("circle-rewrite report", 1)
        assert (len(requests), errors) == (1, [])


def test_an_entry_of_the_first_release_is_still_drawn(here):
    save(mobile_network(16), "m.tflite")
    (entry,) = optimize_all(["m.tflite"], "build", target="tflm")
    for side in ("before", "after"):
        for key in ("ram_bytes", "macs", "cost", "cost_unit", "costs", "weight_bytes"):
            del entry[side][key]
    for key in ("arena", "quantization", "budgets", "candidates", "interface"):
        del entry[key]
    write_report([entry], "report.html")
    assert "Live tensor memory" in Path("report.html").read_text(encoding="utf-8")


def test_the_page_draws_the_budget_and_the_arena(here):
    save(mobile_network(), "m.tflite")
    (entry,) = entries = optimize_all(["m.tflite"], "build", max_ram="80KB")
    write_report(entries, "report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert "budget 80 KB" in page and "Cost by layer" in page
    assert (
        max(offset + size for offset, size, *_ in entry["arena"]["blocks"])
        == entry["after"]["arena_bytes"]
    )
    jsonschema.validate(entry, {"$defs": SCHEMA["$defs"], "$ref": "#/$defs/model"})
    (budget,), (taken,) = entry["budgets"], [c for c in entry["candidates"] if c["is_taken"]]
    assert (budget["limit"], budget["reached"], budget["holds"]) == (
        81920,
        taken["ram_bytes"],
        True,
    )
    assert not all(each["fits"] for each in entry["candidates"])
    order = ["1 of 1", "at most 80 KB", "Interface", "What RAM costs", "RAM by layer", "Rewrites"]
    assert sorted(order, key=page.index) == order


def test_the_page_leads_with_a_missed_budget_and_with_the_loss(here):
    g = GraphBuilder()
    x = g.input([1, 16], name="serving/" * 20 + "features")
    save(g.model(g.FullyConnected(x, signed(4, 16), signed(4))), "m.tflite")
    np.savez("samples.npz", signed(60, 16))
    options = {"quantize": "int8", "calibrate": "samples.npz", "min_snr": 20, "max_flash": 100}
    write_report(optimize_all(["m.tflite"], "build", **options), "report.html")
    text = re.sub(r"<[^>]*>", "", Path("report.html").read_text(encoding="utf-8"))
    order = ["1 of 2", "missed flash", "holds signal to noise", "held-out samples", "Interface"]
    assert sorted(order, key=text.index) == order
    assert "serving/" * 6 not in text and "to_integers" not in text and "refused" not in text


@pytest.mark.parametrize(
    ("high", "is_bytes", "labels"),
    [
        (204_800, True, ["0 B", "50 KB", "100 KB", "150 KB", "200 KB"]),
        (7_700_000, False, ["0", "2M", "4M", "6M", "8M"]),
        (0, True, ["0 B", "1 B"]),
    ],
)
def test_an_axis_has_round_numbers(high, is_bytes, labels):
    assert [label for _, label in axis(high, 100, is_bytes=is_bytes).ticks()] == labels
