"""Resolves the options into a list of stages. A stage is imported only if the plan has it."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from circle_rewrite.analysis.memory.arena import current_plan
from circle_rewrite.analysis.memory.decoding import DECODE
from circle_rewrite.analysis.memory.given_plan import memory_for
from circle_rewrite.edits.request import Edits
from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Model
from circle_rewrite.ops import custom_op
from circle_rewrite.pipeline.candidate import Stage
from circle_rewrite.pipeline.metrics import Platform
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.stages.rewrite import PassContext, Rewrite
from circle_rewrite.rewrite import Pass, Phase
from circle_rewrite.targets import Target
from circle_rewrite.targets.target import MICRO_RUNTIME

if TYPE_CHECKING:
    from circle_rewrite.pipeline.stages.compress import Compress


class Plan(NamedTuple):
    stages: list[Stage]
    platform: Platform
    passes: list[Pass]


def plan_for(
    model: Model, options: Options, format_name: str | None = None, c_stem: str | None = None
) -> Plan:
    """`format_name` is the format to convert it to, and `c_stem` the name of its C, if any."""
    if model.sealed and (options.asks_for_edits or options.quantize or options.changes_state):
        verb = "quantized" if options.quantize else "edited"
        raise ModelError(f"the model cannot be {verb}, because {model.sealed}")
    target, is_planned = options.loaded_target(), bool(current_plan(model))
    is_compiled = c_stem or (target and target.compiler)  # A compiler places the tensors anew.
    memory = None if is_compiled else memory_for(model, target.cost.memory if target else None)
    platform = Platform(target, memory, options.timeout)
    written_format = format_name or model.format
    passes = options.selected_passes(written_format, is_planned=is_planned)
    if target and target.runtime == MICRO_RUNTIME and _computes_first_state(model):
        wanted = options.portable_passes(written_format, ["fold_initializers"])
        passes += [p for p in wanted if p.name == "fold_initializers" and p not in passes]
    context = PassContext(platform, options, options.named_passes())
    may_pack = written_format == "tflite" and not c_stem
    if model.sealed:
        stages = [_edit(options, format_name)]
    elif options.quantize:
        stages = [
            *_quantizing(options, format_name, written_format, target),
            *_rewriting(_built_in(passes, options), context, options, may_pack),
        ]
    else:
        stages = [
            *_editing(options, format_name),
            *_camera(options),
            *_rewriting(passes, context, options, may_pack),
        ]
    if options.max_flash is not None and not (c_stem or model.sealed):
        from circle_rewrite.pipeline.stages.lean import Lean

        stages.append(lean := Lean.of(target, options.strip))
        platform = replace(platform, strip=lean.steps[-1])
    elif options.strip:
        from circle_rewrite.pipeline.stages.strip import Strip, strip

        stages.append(Strip())
        platform = replace(platform, strip=strip)
    if c_stem:
        stages += _compiling(c_stem, options)
    return Plan(stages, platform, passes)


def _compiling(c_stem: str, options: Options) -> Iterator[Stage]:
    """Samples are for whole windows, so the filters of a stream keep their numbers."""
    from circle_rewrite.pipeline.stages.compile import Compile

    stage = Compile(c_stem, options)
    if options.max_flash is not None and options.may_round and not options.changes_state:
        from circle_rewrite.pipeline.stages.narrow import Narrow

        yield Narrow(options, stage.allowances)
    yield stage


def _computes_first_state(model: Model) -> bool:
    calls = (node for node in model.nodes() if node.kind == "CALL_ONCE" and node.init_subgraph)
    return any(inner.op.pure for call in calls for inner in call.init_subgraph)


def _built_in(passes: Collection[Pass], options: Options) -> list[Pass]:
    """The user's own passes only run in the first stage that rewrites."""
    own = {each.name for each in options.own_passes}
    return [each for each in passes if each.name not in own]


def _edit(edits: Edits, format_name: str | None) -> Stage:
    from circle_rewrite.pipeline.stages.edit import Edit

    return Edit(edits, format_name)


def _editing(edits: Edits, format_name: str | None = None) -> list[Stage]:
    return [_edit(edits, format_name)] if edits.changes_interface or format_name else []


def _camera(options: Options) -> Iterator[Stage]:
    if options.camera:
        from circle_rewrite.pipeline.stages.camera import Camera

        yield Camera(options.scaling)


def _quantizing(
    options: Options, format_name: str | None, written_format: str, target: Target | None
) -> Iterator[Stage]:
    """Samples are for the edited model but for the types that it came with, so those come last."""
    from circle_rewrite.pipeline.stages.quantize import Quantize
    from circle_rewrite.quantization.preparation import HARMFUL

    named = options.named_passes()
    passes = options.portable_passes(written_format, without=set(HARMFUL) - named)
    yield from _editing(replace(options, io_type=None), format_name)
    yield from _camera(options)
    yield Rewrite(passes, PassContext(Platform(None, None, options.timeout), options, named))
    yield Quantize(options, options, target, passes, options.io_type)
    yield from _editing(Edits(io_type=options.io_type, camera=options.camera))


def _compressing(context: PassContext, options: Options, is_planned: bool) -> "Compress | None":
    """For LiteRT's own kernels and for TFLite Micro, unless the model is streamed."""
    target = context.platform.target
    is_micro = target and target.runtime == MICRO_RUNTIME and context.platform.memory
    is_litert = not target or target.has_every_kernel
    if options.max_flash is None or options.changes_state or not (is_micro or is_litert):
        return None
    from circle_rewrite.pipeline.stages.compress import Compress

    has_decoder = bool(target and target.has_kernel(custom_op(DECODE)))
    may_decode = has_decoder and not (options.runtime or options.forbids(DECODE))
    return Compress((), context, is_planned, may_decode, bool(options.c_array), options.may_round)


def _rewriting(
    passes: Collection[Pass], context: PassContext, options: Options, may_pack: bool
) -> Iterator[Stage]:
    def of(first: Phase, last: Phase) -> list[Pass]:
        return [each for each in passes if first <= each.phase <= last]

    yield Rewrite(of(Phase.RESOLVE, Phase.FIT), context)
    if options.changes_state:
        from circle_rewrite.pipeline.stages.stream import Stream

        # Time is easiest to follow in the simplified graph. What streaming adds is lowered too.
        yield Stream(options)
        passes, exact = _built_in(passes, options), replace(options, exact=True)
        yield Rewrite(of(Phase.RESOLVE, Phase.FIT), context._replace(options=exact))
    is_planned = any(each.name == "plan_memory" for each in passes)
    compress = _compressing(context, options, is_planned) if may_pack else None
    if compress and compress.may_round:
        from circle_rewrite.pipeline.stages.narrow import Narrow

        yield Narrow(options, compress.allowances)
    if of(Phase.TUNE, Phase.TUNE):
        from circle_rewrite.pipeline.stages.tune import Tune

        yield Tune(of(Phase.RESOLVE, Phase.TUNE), context)
    if tiling := of(Phase.TILE, Phase.TILE):
        from circle_rewrite.pipeline.stages.tile import Tile

        yield Tile(tiling, context)
    if compress:
        yield compress
    if planning := of(Phase.PLAN, Phase.PLAN):
        from circle_rewrite.pipeline.stages.memory_plan import PlanMemory

        yield PlanMemory(planning, context)
