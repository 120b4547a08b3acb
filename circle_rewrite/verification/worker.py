"""Runs a model on LiteRT. `isolated.py` calls it in a process that may crash or be killed.

It imports nothing of this package, so that it starts quickly.
"""

import os
from typing import Any, NamedTuple

_LONGEST_MESSAGE = 300


class Series(NamedTuple):
    """Calls in a row on one fresh interpreter, so that state carries from one to the next."""

    signature: Any
    """None runs the main graph, whose inputs and outputs then go by position. With a tuple, a
    call runs those signatures in turn, and tensors go by (signature, name)."""
    calls: list[dict[Any, Any]]


def run(
    model: str | bytes, series: list[Series], delegate: bool, inner: list[str], reference: bool
) -> list[Any]:
    """For each series, the outputs of each call, or the interpreter's error message.

    `inner` names tensors of the main graph to return as well, unnamed ones as "#index".
    """
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    builtin = (
        OpResolverType.BUILTIN_REF
        if reference
        else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    )
    resolver = OpResolverType.AUTO if delegate else builtin
    outcomes: list[Any] = []
    for signature, calls in series:
        try:
            interpreter = Interpreter(
                model_path=os.fsencode(model) if isinstance(model, str) else None,
                model_content=None if isinstance(model, str) else model,
                experimental_op_resolver_type=resolver,
                experimental_preserve_all_tensors=bool(inner),
                num_threads=1,
            )
            if signature is None:
                outcomes.append([_call_main(interpreter, inputs, inner) for inputs in calls])
            elif isinstance(signature, tuple):
                outcomes.append([_call_in_turn(interpreter, signature, inputs) for inputs in calls])
            else:
                runner = interpreter.get_signature_runner(signature)
                outcomes.append([runner(**inputs) | _inner(interpreter, inner) for inputs in calls])
        # A signature's runner takes inputs as keywords, so one named "self" is a TypeError.
        except (RuntimeError, ValueError, TypeError, MemoryError) as error:
            message = " ".join(str(error).split()) or type(error).__name__
            outcomes.append(message[:_LONGEST_MESSAGE])
    return outcomes


def _call_main(interpreter: Any, inputs: dict[Any, Any], inner: list[str]) -> dict[Any, Any]:
    details = interpreter.get_input_details()
    for position, array in inputs.items():
        if tuple(details[position]["shape"]) != array.shape:
            interpreter.resize_tensor_input(details[position]["index"], array.shape)
    interpreter.allocate_tensors()
    for position, array in inputs.items():
        interpreter.set_tensor(details[position]["index"], array)
    interpreter.invoke()
    outputs = [
        interpreter.get_tensor(output["index"]) for output in interpreter.get_output_details()
    ]
    return dict(enumerate(outputs)) | _inner(interpreter, inner)


def _call_in_turn(
    interpreter: Any, keys: tuple[str, ...], inputs: dict[Any, Any]
) -> dict[Any, Any]:
    outputs = {}
    for key in keys:
        own = {name: array for (owner, name), array in inputs.items() if owner == key}
        results = interpreter.get_signature_runner(key)(**own)
        outputs.update({(key, name): array for name, array in results.items()})
    return outputs


def _inner(interpreter: Any, names: list[str]) -> dict[Any, Any]:
    wanted, found = set(names), {}
    for tensor in interpreter.get_tensor_details() if wanted else ():
        name = tensor["name"] or f"#{tensor['index']}"
        if name in wanted and tensor["shape"].all():
            found["inner", name] = interpreter.get_tensor(tensor["index"])
    return found
