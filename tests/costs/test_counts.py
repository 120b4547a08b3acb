"""Holds the prices to instructions that were measured on TFLite Micro with CMSIS-NN."""

import json

import pytest

from circle_rewrite.targets.costs import cost_model
from tests.costs.examples import COUNTS, EXAMPLES, example

MEASURED = json.loads(COUNTS.read_bytes())
CORES = ("cortex-m4", "cortex-m55")


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_price_is_near_the_count(name, core):
    price = cost_model(core).of_model(example(name))
    assert price == pytest.approx(MEASURED[name][core], rel=0.15)


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize(
    "forms", [("first layer", "first layer, folded"), ("dense", "dense as conv")]
)
def test_the_prices_choose_the_form_that_is_faster(forms, core):
    cheapest = min(forms, key=lambda name: cost_model(core).of_model(example(name)))
    assert MEASURED[cheapest][core] <= 1.02 * min(MEASURED[name][core] for name in forms)
