"""An edit of a random graph is refused, or verifies."""

import random
from collections import Counter

import pytest

from circle_rewrite import ModelError, UsageError, load, optimize, save
from circle_rewrite.edits.request import Edits
from circle_rewrite.edits.verifying import verify_edited
from circle_rewrite.ir import model_text
from circle_rewrite.ops import stored_constant
from tests.random_graphs.generator import random_model


def inner(model, choose):
    return choose(
        [value.name for node in model.main for value in node.outputs if not stored_constant(value)]
    )


def larger(model, choose):
    value = model.main.inputs[0]
    return {value.name: [size + choose([0, 0, 1, size]) for size in value.declared.sizes]}


REQUESTS = {
    "batch": lambda model, choose: {"batch": choose([1, 2, 3])},
    "shape": lambda model, choose: {"input_shapes": larger(model, choose)},
    "head": lambda model, choose: {"outputs": [inner(model, choose)], "channels_last": True},
    "tail": lambda model, choose: {
        "inputs": [inner(model, choose), *(v.name for v in model.main.inputs)]
    },
    "type": lambda model, choose: {"io_type": choose(["int8", "uint8", "int16", "float32"])},
}


def outcome(kind, seed, folder):
    source, result = folder / "source.tflite", folder / "result.tflite"
    save(random_model(seed), source)
    model = load(source)
    request = REQUESTS[kind](model, random.Random(seed).choice)
    try:
        optimize(model, passes=[], **request)
    except (ModelError, UsageError):
        return "refused"
    save(model, result)
    verification = verify_edited(source, result, Edits(**request))
    is_wrong = verification.failed and "on the original" not in verification.message
    assert not is_wrong, f"seed {seed}, {request}: {verification}\n{model_text(load(source))}"
    return verification.status


@pytest.mark.parametrize("kind", REQUESTS)
def test_edits_of_random_graphs(kind, tmp_path):
    outcomes = Counter(outcome(kind, seed, tmp_path) for seed in range(12))
    assert outcomes["passed"] >= 2, outcomes
