"""An old release of TFLite as a target, or as a further limit on one."""

import re
from dataclasses import replace

from circle_rewrite.errors import UsageError
from circle_rewrite.formats.runtime_version import parse_release, release_name
from circle_rewrite.targets.checks.micro_files import inline_buffers
from circle_rewrite.targets.costs import cost_model
from circle_rewrite.targets.target import Target

_OLDEST = (1, 13, 0)
_OFFSET_BUFFERS = (2, 15, 0)
"""The first release that is relied on to read weights after the flatbuffer."""
_LOWERINGS = (
    "inline_composites",
    "restate_versions",
    "expand_weights",
    "expand_hybrid_weights",
    "decompose_operators",
    "simplify_layers",
    "keep_integers",
    "approximate_gelu",
    "reduce_rank",
    "widen_types",
    "compute_in_float",
    "unroll_loops",
)


def on_release(target: Target | None, version: str) -> Target:
    release = parse_release(version)
    if not re.fullmatch(r"v?\d+\.\d+(\.\d+)?", version) or release < _OLDEST:
        raise UsageError(
            f"runtime has to be a TFLite release from 1.13 on, such as 2.7, not {version!r}"
        )
    name = f"TFLite {release_name(release)}"
    base = target or Target(name=name, has_every_kernel=True, cost=cost_model("xnnpack"))
    passes, checks = [*base.passes, *_LOWERINGS], base.model_checks
    if release < _OFFSET_BUFFERS:
        passes.append("repair_model")
        checks = list(dict.fromkeys([*checks, inline_buffers]))
    return replace(base, release=release, passes=passes, model_checks=checks)
