"""Measures one model, or compares two, on the user's data."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from circle_rewrite.errors import ModelError, UsageError
from circle_rewrite.evaluation.assessment import Metric, assess
from circle_rewrite.evaluation.figures import Evaluation
from circle_rewrite.evaluation.names import Purpose
from circle_rewrite.evaluation.running import Device, device_for, outputs_of
from circle_rewrite.evaluation.samples import Samples, find_samples
from circle_rewrite.evaluation.scaling import PixelScaling
from circle_rewrite.formats import StrPath, load
from circle_rewrite.formats.files import naming
from circle_rewrite.ir import Array, Model
from circle_rewrite.runtime import RunError
from circle_rewrite.support.limits import DEFAULT_TIMEOUT, check_verification
from circle_rewrite.support.progress import progress_bar
from circle_rewrite.targets import blockers, load_target


def evaluate(
    model: Model | StrPath,
    other: Model | StrPath | None = None,
    *,
    data: str | Path,
    target: str | Path | None = None,
    runner: str | None = None,
    pixel_range: Sequence[float] = (),
    mean: Sequence[float] = (),
    std: Sequence[float] = (),
    metric: Metric | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Evaluation:
    """The accuracy of a model on labelled data, or of two with their difference.

    Without labels, the outputs of two models are compared. The samples are read as `model` takes
    them. `metric(outputs, labels)` takes the place of accuracy: it gets the real numbers of all
    samples as one array, or as a list for several outputs, and higher has to be better.
    """
    check_verification(timeout, None)
    (scaling := PixelScaling(pixel_range, mean, std)).check()
    sources = [model] if other is None else [model, other]
    models = [each if isinstance(each, Model) else load(each) for each in sources]
    samples = find_samples(data, models[0], Purpose.EVALUATION, scaling)[0]
    samples.fingerprints()
    if other is None and samples.labels is None and not metric:
        raise UsageError(f"{samples.path}: it has no labels: give some, or a model to compare with")
    loaded = load_target(target) if target else None
    devices, notes = [device_for(loaded, timeout, runner)] * len(models), []
    if other is not None and loaded and not loaded.falls_back and blockers(models[0], loaded):
        devices[0] = device_for(None, timeout)
        notes.append(f"the first model ran on LiteRT, since {loaded.name} cannot run it")
    with progress_bar("evaluating", len(models) * len(samples)) as advance:
        runs = [
            _outputs(*each, samples, advance) for each in zip(sources, models, devices, strict=True)
        ]
        found = assess(models[0], samples, runs, devices[-1].name, metric)
    if other is None and not found.scores:
        raise UsageError(f"{samples.path}: {found.notes[0]}")
    found.notes += notes
    return found


def _outputs(
    source: Model | StrPath,
    model: Model,
    device: Device,
    samples: Samples,
    advance: Callable[[int], None],
) -> Iterator[list[Array]]:
    with nullcontext() if isinstance(source, Model) else naming(source):
        try:
            yield from outputs_of(model, samples, device.runtime, advance)
        except RunError as error:
            raise ModelError(f"{device.name} cannot run it on the samples: {error}") from error
