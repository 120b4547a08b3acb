"""Constraints that a table cannot express. A target's file refers to them by function name."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from circle_rewrite.ir import Model, Node

NodeCheck = Callable[[Node], str | None]
"""Why the node cannot run. It may be a node that a rule proposes and no graph holds yet."""
Findings = Iterator[tuple[Node | None, str]]
"""Each reason that a model cannot run, with the node to blame if there is one."""
ModelCheck = Callable[[Model], Findings]
TargetCheck = Callable[[NodeCheck, Model], Findings]
"""A check of the model that also gets the target's own verdict on a node."""


class Checks(NamedTuple):
    of_nodes: dict[str, NodeCheck]
    of_models: dict[str, ModelCheck]
    with_targets: dict[str, TargetCheck]


_CHECKS = Checks({}, {}, {})


def node_check(function: NodeCheck) -> NodeCheck:
    _CHECKS.of_nodes[function.__name__] = function
    return function


def model_check(function: ModelCheck) -> ModelCheck:
    _CHECKS.of_models[function.__name__] = function
    return function


def target_check(function: TargetCheck) -> TargetCheck:
    _CHECKS.with_targets[function.__name__] = function
    return function


@cache
def all_checks() -> Checks:
    """Those that the modules of this package define."""
    for module in pkgutil.iter_modules(__path__, __name__ + "."):
        importlib.import_module(module.name)
    return _CHECKS
