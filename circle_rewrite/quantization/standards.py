"""When a lossy result may not be written: it is ruined, or it is over one of the user's budgets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from circle_rewrite.evaluation.classes import is_probability
from circle_rewrite.evaluation.figures import Evaluation
from circle_rewrite.evaluation.intervals import Estimate
from circle_rewrite.evaluation.noise import OutputQuality
from circle_rewrite.ir import Graph, Value
from circle_rewrite.ir.walks import upstream

FLOOR_DB = 10.0
REPAIRED_DB = 20.0
"""A repair that no budget asked for aims at this, and not just at the floor."""
FLOOR_POINTS = 5.0
FLOOR_EQUAL_SHARE = 0.5
_MARGIN = 1.5
"""Times the reach of a ratio's interval: the reporting samples have their own luck."""
TELLING_SAMPLES = 32
"""With so many, an interval that reaches far below the floor shows rare ruin, and not bad luck."""
_FEW_SAMPLES_MARGIN_DB = 2
_PROBABILITY_STEP = 1 / 256
_RANKING = (
    "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "TFLite_Detection_PostProcess", "TOPK_V2",
)  # fmt: skip


@dataclass(frozen=True)
class Standard:
    min_snr: float | None
    max_accuracy_loss: float | None
    with_margin: bool = False
    """For choosing: a result has to hold by enough that it will on other samples too."""

    def objections(self, found: Evaluation, graph: Graph) -> Iterator[str]:
        if found.failures:
            yield from found.failures
            return
        yield from self._noisy_outputs(found, graph)
        yield from self._lost_accuracy(found)

    def _noisy_outputs(self, found: Evaluation, graph: Graph) -> Iterator[str]:
        ruined: dict[Value, list[str]] = {}
        for port, output in zip(graph.outputs, found.outputs, strict=True):
            ruined[port] = [
                f"output {piece.name!r} is ruined: {reason}"
                for piece in output.pieces()
                if (reason := self._ruin(piece, port, found.samples))
            ]
            for piece in output.pieces():
                if self.min_snr is not None and self._falls_short(piece, self.min_snr):
                    kept = f"output {piece.name!r} keeps {piece.snr_db:.1f} dB"
                    yield f"{kept}, under the min_snr of {self.min_snr:g}"
        # Near ties reorder the rows of a ranked list. Its sorted scores still show the damage.
        ranked = [port for port in ruined if any(n.kind in _RANKING for n in upstream([port]))]
        is_excused = not all(ruined[port] for port in ranked)
        for port, reasons in ruined.items():
            if not (is_excused and port in ranked):
                yield from reasons

    def _ruin(self, piece: OutputQuality, port: Value, samples: int) -> str | None:
        if piece.equal_share is not None:
            chance = piece.equal_by_chance
            if piece.equal_share >= chance + FLOOR_EQUAL_SHARE * (1 - chance):
                return None
            luck = f", and {chance:.0%} would by chance" * bool(chance)
            return f"only {piece.equal_share:.0%} of its elements stay{luck}"
        # A score that the samples hardly move has no signal to speak of.
        is_lone_score = is_probability(port) and piece.top1_agreement is None
        if is_lone_score and piece.rms_error < _PROBABILITY_STEP / 2:
            return None
        if self.min_snr is not None and self.min_snr <= FLOOR_DB:
            return None
        bound = f"under the floor of {FLOOR_DB:g} (see --min-snr)"
        # The interval of a few samples is too wide to repair a model for.
        most_margin = math.inf if samples >= TELLING_SAMPLES else _FEW_SAMPLES_MARGIN_DB
        if self._falls_short(piece, FLOOR_DB, most_margin):
            return f"it keeps {piece.snr_db:.1f} dB, {bound}"
        low = piece.snr_interval[0] if piece.snr_interval else FLOOR_DB
        is_telling = samples >= TELLING_SAMPLES and low < FLOOR_DB / 2
        return f"it may keep as little as {low:.1f} dB, {bound}" if is_telling else None

    def _falls_short(
        self, piece: OutputQuality, least: float, most_margin: float = math.inf
    ) -> bool:
        if piece.snr_db is None or piece.snr_interval is None:
            return False
        reach = piece.snr_db - piece.snr_interval[0]
        return piece.snr_db - self.with_margin * min(_MARGIN * reach, most_margin) < least

    def _lost_accuracy(self, found: Evaluation) -> Iterator[str]:
        budget, expected = self.max_accuracy_loss, found.expected_loss
        limit = (FLOOR_POINTS if budget is None else budget) / 100
        bound = f"the floor of {FLOOR_POINTS:g} (see --max-accuracy-loss)"
        bound = bound if budget is None else f"the max_accuracy_loss of {budget:g}"
        if not found.change:
            if expected and expected.low > limit:
                points = 100 * expected.value
                yield f"its changed answers cost about {points:.1f} points, against {bound}"
        elif budget is not None or found.metric == "accuracy":
            loss, likely = -found.change.value, expected or Estimate(*[-found.change.value] * 3)
            if budget is not None:
                is_over = max(loss, self.with_margin * likely.high) > limit
            else:  # Labels are noisy, so a loss has to be certain, or borne out by the outputs.
                is_over = -found.change.high > limit or min(loss, likely.value) > limit
            if is_over:
                yield f"it loses {100 * loss:.2f} points of {found.metric}, against {bound}"
