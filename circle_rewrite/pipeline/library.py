"""The main job as the library's functions."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from circle_rewrite import formats
from circle_rewrite.errors import ModelError, UsageError
from circle_rewrite.formats import StrPath
from circle_rewrite.formats.files import format_named_by, naming
from circle_rewrite.ir import Model
from circle_rewrite.ir.rollback import restored_on_error
from circle_rewrite.ops.validation import first_problem
from circle_rewrite.passes import select_passes
from circle_rewrite.passes.circle.conversion import convert
from circle_rewrite.pipeline.compatibility import Compatibility
from circle_rewrite.pipeline.files import rewrite_file
from circle_rewrite.pipeline.footprint import cost_for
from circle_rewrite.pipeline.options import FILE_OPTIONS, Options
from circle_rewrite.pipeline.result import Result
from circle_rewrite.pipeline.stages import run_stages
from circle_rewrite.pipeline.user_rules import RuleSource, user_passes
from circle_rewrite.rewrite import Session
from circle_rewrite.rewrite.driver import run_passes
from circle_rewrite.rewrite.editor import require_model
from circle_rewrite.rewrite.explain import near_misses
from circle_rewrite.rewrite.pricing import Pricing
from circle_rewrite.rewrite.trace import Miss

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from circle_rewrite.pipeline.keywords import FileKeywords, Keywords


def optimize(model: Model, **options: Unpack[Keywords]) -> Result:
    """Rewrite a model in place. `docs/usage.md` lists the options."""
    require_model(model, "optimize")
    given, defaults = Options(**options).checked(), Options()
    for name in FILE_OPTIONS:
        if getattr(given, name) not in (None, getattr(defaults, name)):
            raise UsageError(f"{name} is about a written file: use optimize_file")
    with restored_on_error(model):
        return run_stages(model, given)


def optimize_file(source: StrPath, destination: StrPath, **options: Unpack[FileKeywords]) -> Result:
    """Load, optimize and save. If the result has `failures`, nothing was written."""
    return rewrite_file(Path(source), Path(destination), Options(**options).checked())


def save(model: Model, path: StrPath) -> None:
    """Write a model, after converting it if the name ends in the other format's extension.

    A broken graph is refused. After any failure, whatever was at `path` is still there.
    """
    require_model(model, "save")
    with naming(path):
        if problem := first_problem(model):
            raise ModelError(f"the graph is broken: {problem}")
        convert(model, format_named_by(path) or model.format)
    formats.save(model, path)


def explain(model: Model, pass_name: str, *, rules: Sequence[RuleSource] = ()) -> list[Miss]:
    """Optimize a copy with this pass enabled, and return the places that the pass left.

    The pass of your own `rules` is called "user_rules", unless they bring a `Pass` of their own.
    """
    require_model(model, "explain")
    asked = [each for each in user_passes(Options(rules=rules).rules) if each.name == pass_name]
    options = Options(enable=[] if asked else [pass_name], rules=rules)
    passes = options.selected_passes(model)
    if model.sealed:
        reason = f"the model is left as it is, because {model.sealed}"
        return [Miss(pass_name, pass_name, 0, n.kind, n.name, reason) for n in model.main][:1]
    session = Session(model.clone(), pricing=Pricing(cost_for(model, None)))
    Compatibility(session, [each.name for each in user_passes(options.rules)])
    run_passes(session, passes)
    return near_misses(session, asked or select_passes([pass_name]))
