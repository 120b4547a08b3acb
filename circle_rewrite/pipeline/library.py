"""The main job as the library's functions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from circle_rewrite import formats
from circle_rewrite.errors import UsageError
from circle_rewrite.formats import StrPath
from circle_rewrite.formats.files import format_named_by, naming
from circle_rewrite.ir import Model
from circle_rewrite.options import USER_RULES, Options
from circle_rewrite.passes import select_passes
from circle_rewrite.pipeline.files import rewrite_file
from circle_rewrite.pipeline.models import rewrite_model
from circle_rewrite.result import Result
from circle_rewrite.rewrite import Rule, Session
from circle_rewrite.rewrite.driver import run_passes
from circle_rewrite.rewrite.explain import near_misses
from circle_rewrite.rewrite.trace import Miss

_FILE_OPTIONS = (
    "verify",
    "verify_data",
    "c_array",
    "max_bytes",
    "max_arena",
    "forbidden_operators",
)


def optimize(model: Model, **options: Any) -> Result:
    """Rewrite a model in place. `docs/usage.md` lists the options."""
    given, defaults = Options(**options).checked(), Options()
    for name in _FILE_OPTIONS:
        if getattr(given, name) not in (None, getattr(defaults, name)):
            raise UsageError(f"{name} is about a written file: use optimize_file")
    return rewrite_model(model, given)


def optimize_file(source: StrPath, destination: StrPath, **options: Any) -> Result:
    """Load, optimize and save. If the result has `failures`, nothing was written."""
    return rewrite_file(Path(source), Path(destination), Options(**options).checked())


def save(model: Model, path: StrPath) -> None:
    """Write a model, after converting it if the name ends in the other format's extension.

    If that fails, whatever was at `path` is still there.
    """
    from circle_rewrite.conversion import convert

    with naming(path):
        convert(model, format_named_by(path) or model.format)
    formats.save(model, path)


def explain(model: Model, pass_name: str, *, rules: Sequence[Rule | str | Path] = ()) -> list[Miss]:
    """Optimize a copy with this pass enabled, and return the places that the pass left.

    The pass of your own `rules` is called "user_rules".
    """
    return explain_in_place(formats.from_bytes(formats.to_bytes(model)), pass_name, rules)


def explain_in_place(
    model: Model, pass_name: str, rules: Sequence[Rule | str | Path]
) -> list[Miss]:
    is_own = pass_name == USER_RULES
    options = Options(enable=[] if is_own else [pass_name], rules=rules)
    passes = options.selected_passes(model)
    if model.sealed:
        reason = f"the model is left as it is, because {model.sealed}"
        return [Miss(pass_name, pass_name, 0, n.kind, n.name, reason) for n in model.main][:1]
    session = Session(model)
    run_passes(session, passes)
    return near_misses(session, passes[:1] if is_own else select_passes([pass_name]))
