"""Other forms of the same int8 computation. The engine takes the one that costs the target least.

Each form gives the same bits on TFLite Micro's reference and CMSIS-NN kernels. LiteRT rounds some
operators differently, so these passes are only for targets that run TFLite Micro.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import product
from typing import Any

from circle_rewrite.ops.micro_evaluation import int8_quantization
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, Pattern, require, static_shape
from circle_rewrite.rewrite.rules import Function

choose_cheaper_kernels = Pass(
    "choose_cheaper_kernels",
    "An int8 operator with a slow kernel becomes others that give the same bits sooner.",
    grows_file=True,
    needs_target=True,
)


def tuning(pattern: Pattern, **choices: Sequence[Any]) -> Callable[[Function], Function]:
    """Add a rule for int8, which is tried with each of the choices for its further argument."""
    forms = [dict(zip(choices, each, strict=True)) for each in product(*choices.values())]

    def add(function: Function) -> Function:
        @wraps(function)
        def if_int8(b: Builder, **labels: Any) -> Any:
            for value in (b.root.data[0], *b.root.outputs):
                require(int8_quantization(value), "it is not int8 with one scale")
                static_shape(value)
            return function(b, **labels)

        choose_cheaper_kernels.rule(pattern, quantized=ANY_SCALE, forms=forms)(if_int8)
        return function

    return add
