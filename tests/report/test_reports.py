import json
import shutil
from pathlib import Path

import jsonschema
import pytest

from circle_rewrite import optimize_all, save
from circle_rewrite.report import write_report
from tests.support import GraphBuilder, custom, run_command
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
    del entry["arena"], entry["quantization"]
    write_report([entry], "report.html")
    assert "Live tensor memory" in Path("report.html").read_text(encoding="utf-8")


def test_the_page_draws_the_budget_and_the_arena(here):
    save(mobile_network(), "m.tflite")
    (entry,) = entries = optimize_all(["m.tflite"], "build", max_ram="80KB")
    write_report(entries, "report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert "budget 81.9 kB" in page and "Cost by layer" in page
    assert (
        max(offset + size for offset, size, *_ in entry["arena"]["blocks"])
        == entry["after"]["arena_bytes"]
    )
