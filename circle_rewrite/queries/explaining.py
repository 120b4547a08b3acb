"""Why a pass leaves the nodes that it nearly matches."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from circle_rewrite.ir import Model
from circle_rewrite.passes import select_passes
from circle_rewrite.pipeline.options import Options, pass_names
from circle_rewrite.pipeline.run import rewrite_model
from circle_rewrite.rewrite.editor import require_model
from circle_rewrite.rewrite.explain import near_misses
from circle_rewrite.rewrite.trace import Miss

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from circle_rewrite.pipeline.keywords import Keywords


def explain(model: Model, pass_name: str, **options: Unpack[Keywords]) -> list[Miss]:
    """Optimize a copy as `optimize` would, with this pass on, and return the places that it left.

    The pass of your own `rules` is called "user_rules", unless they bring a `Pass` of their own.
    """
    require_model(model, "explain")
    given = Options(**options).checked()
    asked = [p for p in given.own_passes if p.name == pass_name] or select_passes([pass_name])
    if model.sealed:
        reason = f"the model is left as it is, because {model.sealed}"
        return [Miss(pass_name, pass_name, 0, n.kind, n.name, reason) for n in model.main][:1]
    # A pass that is on anyway is not named, since that would lift its price.
    if pass_name not in (each.name for each in given.selected_passes(model.format)):
        given = replace(given, enable=[*pass_names(given.enable), pass_name])
    result = rewrite_model(copy := model.clone(), replace(given, strip=False))
    return near_misses(copy, result.refusals, asked)
