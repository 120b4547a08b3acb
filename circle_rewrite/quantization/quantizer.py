"""Makes quantized copies of a model: the cheapest that holds first, then more precise ones."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from circle_rewrite.evaluation.noise import lowest_snr
from circle_rewrite.evaluation.samples import Samples
from circle_rewrite.ir import DType, Model, Node
from circle_rewrite.ops import mac_count
from circle_rewrite.passes import select_passes
from circle_rewrite.quantization.calibration import Feed
from circle_rewrite.quantization.fake_quantization import adopt_fake_quantization
from circle_rewrite.quantization.integers import CalibratedModel, Plan, Request
from circle_rewrite.quantization.judge import Judge
from circle_rewrite.quantization.keeping_float import named_by
from circle_rewrite.quantization.notes import cost_of_repair, notes_on
from circle_rewrite.quantization.packing import pack_weights
from circle_rewrite.quantization.ports import pixel_scales, port_type_for, unlike_joins
from circle_rewrite.quantization.precision import IntegerKernels, reals
from circle_rewrite.quantization.preparation import prepare
from circle_rewrite.quantization.random_inputs import ruin_on_random_inputs
from circle_rewrite.quantization.request import Quantizing
from circle_rewrite.quantization.search import Plans
from circle_rewrite.quantization.standards import REPAIRED_DB
from circle_rewrite.rewrite import Pass, Session
from circle_rewrite.rewrite.driver import run_passes
from circle_rewrite.rewrite.options import PassOptions
from circle_rewrite.rewrite.trace import Rewrite
from circle_rewrite.runtime import LiteRT, RunError
from circle_rewrite.support.progress import progress_bar
from circle_rewrite.targets import Target
from circle_rewrite.targets.firmware import firmware_check

_QUANTIZE = Pass("quantize", "Float numbers become integers, or take fewer bits.", grows_file=True)
_WEIGHING, _LOCATING = (8, 2e9), (2, 1e9)
"""For a trial of a clipping weight, and for one of the many that locate a fault: the fewest
samples, and the arithmetic that more of them may take."""
_MOST_TRIAL_SAMPLES = 128


@dataclass(frozen=True)
class Quantized:
    """A quantized model, before the target's own passes."""

    model: Model
    rewrites: list[Rewrite]
    notes: list[str]
    worst_layers: list[tuple[str, float]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """What no choice can mend, such as wrong samples. No further choice follows."""


class Quantizer:
    def __init__(
        self,
        model: Model,
        judge: Judge,
        asked: Quantizing,
        target: Target | None,
        passes: Sequence[Pass],
        options: PassOptions,
        io_type: str | None,
    ) -> None:
        """`passes` are those that ran on the float `model`, which is left as it is."""
        self._judge, self._asked, self._target = judge, asked, target
        self._passes, self._io_type = passes, io_type
        self._given, self._model, self._kernels = model, model.clone(), IntegerKernels(target)
        self._misread = firmware_check(model, target)
        self._session = Session(self._model, self._kernels, options=options)
        self._session.kernel_checks.append(self._misread)

    def choices(self) -> Iterator[Quantized]:
        """Those that hold on the choosing samples, on LiteRT. If none does, the nearest one."""
        is_kept_float = named_by(self._asked.keep_float, self._model)
        if self._asked.quantize in ("weights", "float16"):
            yield self._packed(is_kept_float)
        else:
            yield from self._integers(is_kept_float)

    def _packed(self, is_kept_float: Callable[[Node], bool]) -> Quantized:
        session = self._session
        dtype = DType.INT8 if self._asked.quantize == "weights" else DType.FLOAT16
        if dtype is DType.INT8:
            run_passes(session, select_passes(["fold_dequantize"]))
        session.step = _QUANTIZE, "pack_weights"
        for rewriter in session.rewriters():
            for note in pack_weights(rewriter, dtype, is_kept_float):
                session.note(note)
        faults = self._judge.sample_faults()
        if not self._judge.splits and session.rewrites:
            try:
                faults = ruin_on_random_inputs(self._given, self._model, session.options.timeout)
            except RunError as error:
                session.note(f"warning: what the rounding costs was not checked, since {error}")
        return Quantized(self._model, session.rewrites, session.notes, [], faults)

    def _integers(self, is_kept_float: Callable[[Node], bool]) -> Iterator[Quantized]:
        session, splits = self._session, self._judge.splits
        self._prepare()
        faults = self._judge.sample_faults()
        graphs = [split.calibration.entry.graph_in(self._model) for split in splits]
        dtype = DType[str(self._asked.quantize).upper()]
        port_type = port_type_for(self._io_type, dtype)
        pinned = pixel_scales(graphs, self._asked.scaling, self._io_type)
        request = Request(dtype, self._kernels, port_type, pinned, self._misread, is_kept_float)
        with progress_bar("calibrating", 2 * sum(len(each.calibration) for each in splits)) as step:
            feeds = [replace(self._feed(split.calibration), advance=step) for split in splits]
            calibrated = CalibratedModel(session, feeds, request)
        for number, graph in enumerate(self._model.graphs):
            if graph not in calibrated.graphs and any(n.op.macs and reals(n) for n in graph):
                session.note(f"subgraph {number} stays float: no samples reach it")
        if port_type:
            precisions = calibrated.precisions(Plan())
            faults += [
                text
                for g in graphs
                for text in unlike_joins(g, precisions, port_type, self._judge.reference)
            ]
        if faults:
            yield replace(self._choice(calibrated, Plan(), request), failures=faults)
            return
        if calibrated.poles and not port_type and not calibrated.precisions(Plan()).types:
            yield self._unchanged(calibrated, request)
            return
        # Calibration samples alone would favour tight ranges, which clip little of them.
        parts = (part for split in splits for part in (split.calibration, split.choice))
        weighing = [self._feed(_affordable(part, *_WEIGHING)) for part in parts]
        choosing = [self._feed(_affordable(split.choice, *_LOCATING)) for split in splits]
        yield from self._holding(
            calibrated, Plans(calibrated, weighing, choosing, request), request
        )

    def _unchanged(self, calibrated: CalibratedModel, request: Request) -> Quantized:
        """Without the preparations, whose last bits a pole would magnify.

        A division also magnifies those of the float rewrites, by more than samples can bound.
        """
        found = self._judge.measure(self._given, "choice", on_target=False)
        notes = list(notes_on(calibrated.precisions(Plan()), request))
        differs = any(output.rms_error for each in found for output in each.outputs)
        failures = [
            f"no operator can be quantized, since the divisor of {pole} comes near zero and "
            "magnifies any error: add a constant to the divisor, or end before it with --outputs"
            for pole in calibrated.poles
            if differs and len(pole.operands) == 2
        ]
        return Quantized(self._given, [], notes, failures=failures[-1:])

    def _prepare(self) -> None:
        session = self._session
        session.step = _QUANTIZE, "adopt_fake_quantization"
        for rewriter in session.rewriters():
            adopt_fake_quantization(rewriter)
        prepare(session, self._passes, bool(self._target))
        self._judge.fall_back_on(self._model)
        session.step = _QUANTIZE, "to_integers"

    def _feed(self, samples: Samples) -> Feed:
        graph, runtime = samples.entry.graph_in(self._model), LiteRT(self._session.options.timeout)
        calls = partial(samples.for_inputs, graph.inputs)
        return Feed(self._model, graph, calls, samples.are_independent, runtime)

    def _holding(
        self, calibrated: CalibratedModel, plans: Plans, request: Request
    ) -> Iterator[Quantized]:
        """Each plan is measured as a whole model, on all of the choosing samples."""
        judge, remaining = self._judge, iter(plans)
        plain = self._choice(calibrated, next(remaining), request)
        found = judge.measure(plain.model, "choice", on_target=False)
        fault = judge.objections(found) or judge.rare_errors(plain.model)
        is_offered = not (fault or judge.objections(found, with_margin=True))
        if is_offered:
            yield plain
        nearest, nearest_holds = plain, not fault
        has_budget = self._asked.min_snr is not None or self._asked.max_accuracy_loss is not None
        for plan in remaining:
            # A float model is no way to meet a budget. It is only better than a ruined one.
            if not plans.leaves_a_layer(plan) and (has_budget or is_offered or nearest_holds):
                break
            choice = self._choice(calibrated, plan, request)
            choice.notes.append(
                cost_of_repair(plan, plain.model, choice.model, self._target, fault)
            )
            found = judge.measure(choice.model, "choice", on_target=False)
            is_good = (
                has_budget or lowest_snr(o for each in found for o in each.outputs) >= REPAIRED_DB
            )
            holds = not (judge.objections(found) or judge.rare_errors(choice.model))
            if holds and is_good and not judge.objections(found, with_margin=True):
                is_offered = True
                yield choice
            elif not nearest_holds:
                nearest, nearest_holds = choice, holds
        if not is_offered:
            yield nearest

    def _choice(self, calibrated: CalibratedModel, plan: Plan, request: Request) -> Quantized:
        prepared = self._session
        session = Session(self._model, step=prepared.step)
        with calibrated.converted(plan, session):
            model = self._model.clone()
        notes = [*prepared.notes, *notes_on(calibrated.precisions(plan), request)]
        return Quantized(
            model, [*prepared.rewrites, *session.rewrites], notes, calibrated.worst_layers(plan)
        )


def _affordable(samples: Samples, fewest: int, macs: float) -> Samples:
    count = np.clip(macs / (sum(map(mac_count, samples.graph)) + 1), fewest, _MOST_TRIAL_SAMPLES)
    return samples.subset(range(0, len(samples), math.ceil(len(samples) / count)))
