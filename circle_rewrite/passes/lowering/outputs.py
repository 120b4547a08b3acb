"""Results of 64 bits, for a target that only computes 32."""

from circle_rewrite.ir import DType
from circle_rewrite.passes.lowering import makers
from circle_rewrite.passes.lowering.indexing import narrowed
from circle_rewrite.rewrite import ANY_SCALE, Pass, Session

narrow_outputs = Pass(
    "narrow_outputs",
    "An int64 output that the target cannot compute becomes int32, if every result fits.",
    changes_interface=True,
    needs_target=True,
)


@narrow_outputs.model_step
def return_int32(session: Session) -> None:
    """int64 arg_max(x) as an output → int32 arg_max(x), under the same name"""
    for rewriter in session.rewriters():
        if rewriter.graph not in session.model.entry_graphs():
            continue
        for value in [each for each in rewriter.graph.outputs if each.dtype is DType.INT64]:
            sources = makers(value)
            if value.uses or not any(map(session.unsupported_reason, sources)):
                continue
            with rewriter.transaction(sources[0]) as edit:
                b = edit.builder(sources[0], quantized=ANY_SCALE)
                result = narrowed(b, value)
                edit.update(value, dtype=DType.INT32)
                edit.replace(value, result)
            if edit.committed:
                session.note(f"output {value.name!r} is now int32 instead of int64")
