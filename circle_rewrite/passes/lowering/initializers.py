"""Runs a subgraph that computes the first contents of variables ahead of time."""

from collections.abc import Iterator
from importlib.util import find_spec

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Array, Graph, Model, Node, Value
from circle_rewrite.ir.cloning import Cloner
from circle_rewrite.ir.walks import upstream
from circle_rewrite.rewrite import Pass, Session
from circle_rewrite.runtime import LiteRT, Micro, RunError, Runtime, Series
from circle_rewrite.runtime.base import RunOptions
from circle_rewrite.targets.target import MICRO_RUNTIME, Target

fold_initializers = Pass(
    "fold_initializers",
    "What CALL_ONCE computes for its variables becomes constants, from the target's kernels.",
    grows_file=True,
    needs_target=True,
)


@fold_initializers.model_step
def run_initializers_ahead(session: Session) -> None:
    """once: assign(v, f(constants)) → once: assign(v, constant)"""
    if not isinstance(target := session.target, Target):
        return
    for node in list(session.model.nodes()):
        if node.kind == "CALL_ONCE" and computed_assignments(graph := node.init_subgraph):
            try:
                contents = contents_on_target(graph, target, session.options.timeout)
            except RunError as error:
                session.refused(node, str(error))
            else:
                set_contents(session, graph, contents)


def computed_assignments(initializer: Graph) -> list[Node]:
    """Those whose value is no constant, and yet is the same on every run."""
    found = (n for n in initializer if n.kind == "ASSIGN_VARIABLE" and n.value.producer)
    return [node for node in found if not any(n.has_effects for n in upstream([node.value]))]


def contents_on(initializer: Graph, runtime: Runtime, delegate: bool = False) -> list[Array]:
    """For each of `computed_assignments`. Raises RunError."""
    values = [node.value for node in computed_assignments(initializer)]
    alone, cloner, needed = Graph(), Cloner({}), upstream(values)
    for node in filter(needed.__contains__, initializer):
        alone.insert(cloner.node(node))
    alone.set_interface((), map(cloner.value, values))
    (outcome,) = runtime.run(to_bytes(Model([alone])), [Series(None, [{}])], RunOptions(delegate))
    if isinstance(outcome, str):
        raise RunError(outcome)
    return list(outcome[0].values())


def contents_on_target(initializer: Graph, target: Target | None, timeout: float) -> list[Array]:
    """Integer kernels round differently from one runtime to the next."""
    *preferred, last = _runtimes(target, timeout)
    for runtime in preferred:
        try:
            return contents_on(initializer, runtime)
        except RunError:
            continue
    return contents_on(initializer, last)


def _runtimes(target: Target | None, timeout: float) -> Iterator[Runtime]:
    is_micro = bool(target and target.runtime == MICRO_RUNTIME)
    if is_micro and find_spec("tflite_micro"):
        yield Micro(timeout)
    if is_micro or (target and target.compiler):
        yield LiteRT(timeout, reference_kernels=True)
    yield LiteRT(timeout)


def set_contents(session: Session, initializer: Graph, contents: list[Array]) -> None:
    with session.transaction(initializer.name, forced=True) as edit:
        for node, numbers in zip(computed_assignments(initializer), contents, strict=True):
            edit.set_operand(node, 1, Value.constant(numbers, node.value.quantization), "first")
