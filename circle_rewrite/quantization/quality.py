"""What quantization cost, on samples that neither calibration nor the search saw."""

from collections.abc import Iterator
from dataclasses import dataclass

from circle_rewrite.evaluation.figures import Evaluation
from circle_rewrite.evaluation.noise import OutputQuality


@dataclass(frozen=True)
class Quality:
    evaluation: Evaluation
    worst_layers: list[tuple[str, float]]
    """Each by its name, with the ratio in dB that storing its own result leaves."""

    @property
    def samples(self) -> int:
        return self.evaluation.samples

    @property
    def outputs(self) -> list[OutputQuality]:
        return self.evaluation.outputs

    def lines(self) -> Iterator[str]:
        yield from self.evaluation.lines("held-out samples")
        if self.worst_layers:
            listed = ", ".join(f"{name!r} ({snr:.1f} dB)" for name, snr in self.worst_layers)
            yield f"the layers that lose most: {listed}"
