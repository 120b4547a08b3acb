"""What each operator costs on each runtime. `benchmarks/fit_costs.py` fits the prices."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

from circle_rewrite.analysis.cost import INSTRUCTIONS, CostModel, Steps
from circle_rewrite.analysis.memory.model import REFERENCE
from circle_rewrite.targets import decoding_cost
from circle_rewrite.targets.costs import xnnpack

PRICES = Path(__file__).parent.with_name("data") / "costs"
COST_NAMES = ("cortex-m4", "cortex-m55", "tflm", "xnnpack")


@cache
def cost_model(name: str) -> CostModel:
    if name == "xnnpack":
        # Timings scatter, and processors differ, so only a clear difference counts.
        return CostModel(
            name=name,
            unit="nanoseconds",
            work=xnnpack.work,
            prices=prices_of(name),
            margin=0.5,
            slack=4000,
            unpacks_once=True,
        )
    if name == "tflm":
        # The processor is not known. Kernels without vectors are the usual case.
        usual, unit = cost_model("cortex-m4"), "Cortex-M4 instructions"
        return replace(usual, name=name, unit=unit, margin=0.1, slack=1000, memory=REFERENCE)
    from circle_rewrite.targets.costs.cmsis_nn import CmsisNn

    kernels = CmsisNn(helium=name == "cortex-m55")
    return CostModel(
        name=name,
        unit=INSTRUCTIONS,
        work=decoding_cost.with_decoding(kernels.work),
        prices=prices_of(name) | decoding_cost.PRICES,
        margin=0.02,
        slack=100,
        memory=kernels,
    )


def prices_of(name: str) -> dict[str, Steps]:
    return json.loads((PRICES / f"{name}.json").read_bytes())
