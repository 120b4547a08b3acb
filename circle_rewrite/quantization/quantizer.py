"""Quantizes a model in place."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.names import Purpose
from circle_rewrite.evaluation.samples import Samples, find_samples
from circle_rewrite.ir import DType
from circle_rewrite.ops import mac_count
from circle_rewrite.passes import select_passes
from circle_rewrite.quantization.calibration import Feed
from circle_rewrite.quantization.integers import Feeds, IntegerQuantizer, Request
from circle_rewrite.quantization.packing import pack_weights
from circle_rewrite.quantization.precision import IntegerKernels, reals
from circle_rewrite.quantization.preparation import preparing_passes
from circle_rewrite.quantization.quality import Quality, compare
from circle_rewrite.quantization.request import Quantizing
from circle_rewrite.rewrite import Pass, Session
from circle_rewrite.rewrite.driver import run_passes
from circle_rewrite.runtime import LiteRT, Tensors
from circle_rewrite.support.progress import progress_bar
from circle_rewrite.targets import Target
from circle_rewrite.targets.checks.vendor_kernels import vendor_kernels

_QUANTIZE = Pass("quantize", "Float numbers become integers, or take fewer bits.", grows_file=True)
_FEWEST_SAMPLES = 4
_ONE_IN = 6
"""Of so many samples, one is held out."""
_TUNING_SAMPLES, _TUNING_MACS = (8, 128), 4e9
"""Each choice is tried on as many samples as take about so much arithmetic."""


def quantize(
    session: Session,
    asked: Quantizing,
    target: Target | None,
    passes: Sequence[Pass],
    io_type: str | None,
) -> list[Quality]:
    """One quality for each graph that there are samples for."""
    model = session.model
    found = (
        find_samples(asked.calibrate, model, Purpose.CALIBRATION, asked.scaling)
        if asked.calibrate
        else []
    )
    for samples in found:
        if len(samples) < _FEWEST_SAMPLES:
            advice = f"give at least {_FEWEST_SAMPLES}, and better a hundred"
            raise UsageError(f"{asked.calibrate}: {len(samples)} samples are too few: {advice}")
    session.target = kernels = IntegerKernels(target)
    session.kernel_checks.append(vendor_kernels)
    if asked.quantize in ("weights", "float16"):
        return _pack(session, DType.INT8 if asked.quantize == "weights" else DType.FLOAT16, found)
    run_passes(session, preparing_passes(passes, model))
    session.step = _QUANTIZE, "to_integers"
    dtype = DType[str(asked.quantize).upper()]
    port_type = {"int8": DType.INT8, "uint8": DType.INT8, "int16": dtype}.get(io_type or "")
    request, qualities = Request(dtype, kernels, port_type, asked.min_snr), []
    by_graph = {samples.graph: samples for samples in found}
    for rewriter in session.rewriters():
        if own := by_graph.get(rewriter.graph):
            with progress_bar("calibrating", 2 * len(own)) as advance:
                feeds = _feeds(own, LiteRT(session.options.timeout), advance)
                qualities.append(IntegerQuantizer(rewriter, feeds, request).quantize())
        elif any(map(reals, rewriter.graph)):
            session.note(f"subgraph {rewriter.number} stays float: no samples are for its inputs")
    return qualities


def _feeds(samples: Samples, runtime: LiteRT, advance: Callable[[int], None]) -> Feeds:
    """Held-out samples come from all over the set, as it is often sorted by class."""
    count = len(samples)
    held = set(np.random.default_rng(0).permutation(count)[: max(count // _ONE_IN, 1)].tolist())
    used = [n for n in range(count) if n not in held]
    affordable = np.clip(_TUNING_MACS / (sum(map(mac_count, samples.graph)) + 1), *_TUNING_SAMPLES)
    few = used[:: math.ceil(len(used) / affordable)]
    return Feeds(
        Feed(samples.graph, partial(_chosen, samples, set(used)), runtime, advance),
        Feed(samples.graph, partial(_chosen, samples, set(few)), runtime),
        Feed(samples.graph, partial(_chosen, samples, held), runtime),
    )


def _chosen(samples: Samples, numbers: Container[int]) -> Iterator[Tensors]:
    """By the position of each input."""
    positions = [samples.graph.inputs.index(value) for value in samples.entry.inputs.values()]
    for number, call in enumerate(samples):
        if not all(a.dtype.kind != "f" or np.isfinite(a).all() for a in call.values()):
            raise UsageError(f"{samples.path}: sample {number} holds NaN or infinity")
        if number in numbers:
            yield dict(sorted(zip(positions, call.values(), strict=True)))


def _pack(session: Session, dtype: DType, found: list[Samples]) -> list[Quality]:
    model, runtime = session.model, LiteRT(session.options.timeout)
    original = model.clone()
    if dtype is DType.INT8:
        run_passes(session, select_passes(["fold_dequantize"]))
    session.step = _QUANTIZE, "pack_weights"
    for rewriter in session.rewriters():
        pack_weights(rewriter, dtype)
    qualities = []
    for samples in found:
        graph, twin = samples.graph, original.graphs[model.graphs.index(samples.graph)]
        feed = Feed(graph, partial(_chosen, samples, range(len(samples))), runtime)
        outputs = compare(graph.outputs, feed.outputs(original, twin), feed.outputs(model, graph))
        qualities.append(Quality(len(samples), outputs, []))
    return qualities
