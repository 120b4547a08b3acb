"""Constraints that a table cannot express. A target's file refers to them by function name."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from functools import cache

from circle_rewrite.ir import Model, Node

NodeCheck = Callable[[Node], str | None]
"""Why the node cannot run. It may be a node that a rule proposes and no graph holds yet."""
ModelCheck = Callable[[Model], Iterator[tuple[Node | None, str]]]
"""Each reason that the model cannot run, with the node to blame if there is one."""

_NODE_CHECKS: dict[str, NodeCheck] = {}
_MODEL_CHECKS: dict[str, ModelCheck] = {}


def node_check(function: NodeCheck) -> NodeCheck:
    _NODE_CHECKS[function.__name__] = function
    return function


def model_check(function: ModelCheck) -> ModelCheck:
    _MODEL_CHECKS[function.__name__] = function
    return function


@cache
def all_checks() -> tuple[dict[str, NodeCheck], dict[str, ModelCheck]]:
    """Those that the modules of this package define."""
    for module in pkgutil.iter_modules(__path__, __name__ + "."):
        importlib.import_module(module.name)
    return _NODE_CHECKS, _MODEL_CHECKS
