"""Changes the interface and the format as the user asked."""

from dataclasses import dataclass

from circle_rewrite.edits.apply import apply_edits
from circle_rewrite.edits.request import Edits
from circle_rewrite.ir import Model
from circle_rewrite.passes.circle.conversion import convert
from circle_rewrite.pipeline.candidate import Candidate, Contract, Stage, Trace


@dataclass(frozen=True, eq=False)
class Edit(Stage):
    edits: Edits
    format_name: str | None

    contract = Contract.INTERFACE

    def run(self, model: Model, parent: Candidate, setting: None) -> Trace:
        notes = apply_edits(model, self.edits).notes
        return Trace(notes=[*notes, *convert(model, self.format_name or model.format)])
