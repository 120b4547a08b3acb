"""Samsung's runtime."""

import importlib.util

import pytest

from circle_rewrite.runtime import Onert

needs_onert = pytest.mark.skipif(not importlib.util.find_spec("onert"), reason="no onert")


def run_on_onert(model, *arrays):
    assert model.format == "circle"
    return Onert(120).outputs(model, [arrays])[0]
