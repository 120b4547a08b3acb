"""Measures any model against the one that a lossy step started from, on samples set aside."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from circle_rewrite.analysis.memory.sizes import elements
from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.assessment import Outputs, assess
from circle_rewrite.evaluation.figures import Evaluation
from circle_rewrite.evaluation.names import Purpose, split_key
from circle_rewrite.evaluation.running import Device, device_for, outputs_of
from circle_rewrite.evaluation.samples import Samples, find_samples
from circle_rewrite.evaluation.scaling import PixelScaling
from circle_rewrite.evaluation.split import Split, split_samples
from circle_rewrite.ir import Array, Model
from circle_rewrite.quantization.calibration import needing_a_run
from circle_rewrite.quantization.rare_errors import exposed_outputs, rare_errors
from circle_rewrite.quantization.request import Quantizing
from circle_rewrite.quantization.standards import TELLING_SAMPLES, Standard
from circle_rewrite.runtime import RunError
from circle_rewrite.support.limits import DEFAULT_TIMEOUT
from circle_rewrite.support.progress import progress_bar
from circle_rewrite.targets import Target, blockers

Part = Literal["calibration", "choice", "report"]
_KEPT_ELEMENTS = 5e7


class Judge:
    """It reads and splits the samples once. Its lists have an item for each signature they fit."""

    def __init__(
        self,
        reference: Model,
        asked: Quantizing,
        target: Target | None,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        fits: bool = False,
    ) -> None:
        """`reference` has the interface that the samples are for. The judge keeps a copy.

        `fits` says that a step other than quantization is fitted to the samples.
        """
        self._fits = fits or asked.quantize in ("int8", "int16")
        self.reference = reference.clone()
        self._stand_ins: list[Model] = []
        self._asked, self._target, self._timeout = asked, target, timeout
        self._litert = device_for(None, timeout)
        self._wanted: dict[int, list[list[Array]]] = {}
        self.splits = self._split(self.reference)
        self.vetoes = 0
        """The results that held on the choosing samples, but not on the reporting ones."""

    def _split(self, model: Model) -> list[Split]:
        asked = self._asked
        calibration, data = (
            {each.graph: each for each in find_samples(source, model, purpose, asked.scaling)}
            if source
            else {}
            for source, purpose in (
                (asked.calibrate, Purpose.CALIBRATION),
                (asked.data, Purpose.EVALUATION),
            )
        )
        unlabelled = [samples for samples in data.values() if samples.labels is None]
        if unlabelled and asked.max_accuracy_loss is not None and not asked.metric:
            raise UsageError(f"{unlabelled[0].path}: max_accuracy_loss needs labels")
        if self._fits:
            return [split_samples(calibration.get(g), data.get(g)) for g in calibration | data]
        for samples in (calibration | data).values():
            samples.fingerprints()
        # Nothing is fitted or chosen, so all samples can go into the figures.
        return [Split(samples, samples, samples) for samples in (calibration | data).values()]

    def fall_back_on(self, model: Model) -> None:
        """A float model with the reference's results, in case LiteRT cannot run the reference."""
        self._stand_ins = [model.clone()]

    def sample_faults(self) -> list[str]:
        """Signs that the samples are wrong for the model, whatever is done to it."""
        faults = []
        for split in (each for each in self.splits if each.report.labels is not None):
            choice, report = (
                self._assess(samples, [self._reference_outputs(samples)], "")
                for samples in (split.choice, split.report)
            )
            faults += report.failures if choice.is_at_chance and report.is_at_chance else []
            if self._asked.max_accuracy_loss is not None and report.notes:
                raise UsageError(f"{split.report.path}: {report.notes[0]}")
        return faults

    def measure(self, model: Model, on: Part, *, on_target: bool = True) -> list[Evaluation]:
        """On the target's runtime, where that is installed and runs the model."""
        parts: list[Samples] = [getattr(split, on) for split in self.splits]
        with progress_bar("measuring", sum(map(len, parts))) as advance:
            return [
                self._measure(model, samples, self._device(model, samples, on_target), advance)
                for samples in parts
            ]

    def objections(self, found: list[Evaluation], *, with_margin: bool = False) -> list[str]:
        """Empty if the measured model is not ruined, and is within the user's budgets."""
        standard = Standard(self._asked.min_snr, self._asked.max_accuracy_loss, with_margin)
        pairs = zip(found, self.splits, strict=True)
        return [
            text for each, split in pairs for text in standard.objections(each, split.report.graph)
        ]

    def with_camera_cost(
        self, found: list[Evaluation], model: Model, original: Model, scaling: PixelScaling
    ) -> list[Evaluation]:
        """The accuracy before is then that of `original`, on images that no camera has changed.

        The ratios stay those against the reference, which sees the same frames as `model`.
        """
        if not ((source := self._asked.data) and found[0].change):
            return found
        frames, device = self.splits[0].report, self._device(model, self.splits[0].report, True)
        try:
            images, *_ = find_samples(source, original, Purpose.EVALUATION, scaling)
            before = list(outputs_of(original, images.subset(frames.numbers), self._litert.runtime))
        except (UsageError, RunError):
            found[0].notes.append(
                "the original does not take these samples as they are, so the accuracy before "
                "includes the camera's operators"
            )
            return found
        after = outputs_of(model, frames, device.runtime)
        whole = self._assess(frames, [before, after], device.name)
        whole.notes.append(f"with the camera alone: {whole.shown(found[0].scores[0])}")
        return [replace(whole, outputs=found[0].outputs, failures=found[0].failures), *found[1:]]

    def review(self, model: Model) -> list[str]:
        """Why a candidate may not be written.

        Labels are noisy, so one that was chosen with a margin may still be over the budget on the
        reporting samples. They then veto it, which leaves the search a more precise one to take.
        """
        faults = self.objections(self.measure(model, "choice")) or self.rare_errors(model)
        if not faults and self._asked.max_accuracy_loss is not None:
            faults = self.objections(self.measure(model, "report"))
            self.vetoes += bool(faults)
        return faults

    def rare_errors(self, model: Model, on: Part = "calibration") -> list[str]:
        """Only where the ratio is all that the user gets to judge an integer model by."""
        asked, faults = self._asked, list[str]()
        for split in self.splits:
            samples, count = getattr(split, on), len(split.report)
            is_judged = asked.trades_accuracy or asked.metric or split.report.labels is not None
            is_telling = count >= TELLING_SAMPLES and asked.quantize in ("int8", "int16")
            if is_telling and not is_judged and exposed_outputs(samples.graph):
                found = self._measure(model, samples, self._litert, None)
                faults += rare_errors(found, samples.graph, count)
        return faults

    def _device(self, model: Model, samples: Samples, on_target: bool) -> Device:
        target, is_main = self._target, samples.entry.graph_in(model) is model.main
        if not (on_target and target and is_main):
            return self._litert
        faults = [each for each in blockers(model, target) if not (target.falls_back and each.kind)]
        return self._litert if faults else device_for(target, self._timeout)

    def _measure(
        self, model: Model, samples: Samples, device: Device, advance: Callable[[int], None] | None
    ) -> Evaluation:
        wanted = self._reference_outputs(samples)
        got = outputs_of(model, samples, device.runtime, advance)
        try:
            found = self._assess(samples, [wanted, got], device.name)
        except RunError as error:
            failure = f"{device.name} cannot run the result on the samples: {error}"
            return Evaluation(len(samples), device.name, failures=[failure])
        if found.is_at_chance:  # That is for `sample_faults` to say, which sees more samples.
            found = replace(found, failures=found.failures[:-1])
        budget = self._asked.max_accuracy_loss
        if found.change and budget is not None and -100 * found.change.low > budget:
            most = f"{budget:g} point{'s' * (budget != 1)}"
            found.notes.append(f"these samples are too few to prove a loss of at most {most}")
        return found

    def _assess(self, samples: Samples, runs: list[Outputs], device: str) -> Evaluation:
        is_data = samples.path == split_key(self._asked.data or "")[0]
        samples = samples if is_data else samples.without_labels()
        return assess(
            self.reference, samples, runs, device, self._asked.metric if is_data else None
        )

    def _reference_outputs(self, samples: Samples) -> Outputs:
        """They are kept for the next measurement, unless they are very many."""
        if id(samples) in self._wanted:
            return self._wanted[id(samples)]
        ways: list[tuple[Model, Device]] = [
            (self.reference, self._litert),
            (self.reference, self._device(self.reference, samples, on_target=True)),
            *((model, self._litert) for model in self._stand_ins),
        ]
        model, device = next((each for each in ways if _runs(*each, samples)), ways[-1])

        def outputs() -> Outputs:
            with needing_a_run(device.name):
                yield from outputs_of(model, samples, device.runtime)

        size = sum(map(elements, samples.graph.outputs))
        if size * len(samples) > _KEPT_ELEMENTS:
            return outputs()
        return self._wanted.setdefault(id(samples), list(outputs()))


def _runs(model: Model, device: Device, samples: Samples) -> bool:
    try:
        return bool(list(outputs_of(model, samples.subset([0]), device.runtime)))
    except RunError:
        return False
