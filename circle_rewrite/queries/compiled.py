"""What `profile` tells about a model as generated C."""

from typing import Any

from circle_rewrite.codegen import Program
from circle_rewrite.codegen.qemu import BOARDS, Board, measure
from circle_rewrite.errors import Error
from circle_rewrite.ir import Model
from circle_rewrite.pipeline.compile_options import CompileOptions
from circle_rewrite.pipeline.plan import plan_for
from circle_rewrite.pipeline.search import Search
from circle_rewrite.runtime import RunError

_MOST_SIMULATED = 2_000_000_000
"""Instructions. QEMU takes about a minute for these."""


def add_compiled(facts: dict[str, Any], model: Model, target: str, timeout: float) -> None:
    """As `compile` would write it."""
    try:
        options = CompileOptions(target=target).checked()
        plan = plan_for(model, options, "tflite" if model.format != "tflite" else None, "net")
        best = Search(plan, model).best(options.budget)
    except Error as error:
        facts["notes"].append(f"it cannot be compiled to C: {error}")
        return
    if not (program := best.trace.program):
        facts["notes"].append(f"it cannot be compiled to C: {best.metrics.blockers[0]}")
        return
    facts["compiled"] = compiled = {
        "ram_bytes": program.ram,
        "flash_bytes": program.flash,
        "instructions": program.instructions,
        "layers": [
            {
                "operator": layer.kind or "COPY",
                "name": layer.name,
                "kernel": layer.kernel,
                "is_portable": layer.is_portable,
                "instructions": layer.instructions,
            }
            for layer in program.layers
        ],
    }
    assert plan.platform.target
    try:
        board = BOARDS[plan.platform.target.generated_kernels]
        _add_measured(compiled, program, board, timeout)
    except RunError as error:
        facts["notes"].append(f"the generated C was not run: {error}")


def _add_measured(compiled: dict[str, Any], program: Program, board: Board, timeout: float) -> None:
    if program.instructions > _MOST_SIMULATED:
        raise RunError(f"it takes more than {_MOST_SIMULATED:,} instructions")
    found = measure(program, board, timeout=timeout)
    compiled["measured"] = {
        "machine": board.machine,
        "instructions": found.instructions,
        "flash_bytes": found.flash,
        "stack_bytes": found.stack,
    }
    for layer, count in zip(compiled["layers"], found.layers, strict=True):
        layer["measured_instructions"] = count
