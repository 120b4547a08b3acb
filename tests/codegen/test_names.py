"""Names and operands that meet in C where they did not in the model."""

import re

import pytest

from circle_rewrite.codegen import generate
from circle_rewrite.errors import UsageError
from tests.codegen.networks import I32
from tests.codegen.test_source import WARNINGS, output_of, written
from tests.support import custom, model_of


@pytest.mark.parametrize("stem", ["math", "String", "stdint"])
def test_the_header_hides_none_of_the_c_library(stem):
    with pytest.raises(UsageError, match="would hide"):
        generate(model_of(lambda g, x: g.Exp(x), [3]), stem)


def test_custom_operators_that_share_a_function_can_be_told_apart():
    model = model_of(lambda g, x: custom(g, "A-B", custom(g, "A_B", x)), [3])
    assert re.findall(r"net_custom_A_B\((\d)", generate(model).source) == ["0", "1"]


@pytest.mark.parametrize("tool", ["gcc", "clang"])
def test_a_tensor_is_compared_with_itself_without_a_warning(here, tool):
    model = model_of(lambda g, x: [g.Equal(x, x), g.Less(x, x), g.Maximum(x, x)], ([3], I32))
    output_of(tool, *WARNINGS, "-fsyntax-only", written(generate(model), here))
