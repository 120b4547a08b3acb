"""Turns floats into integers, or stores them in fewer bits."""

from collections.abc import Sequence
from dataclasses import dataclass

from circle_rewrite.ir import Model
from circle_rewrite.pipeline.candidate import Candidate, Contract, Stage, Trace
from circle_rewrite.quantization.quality import lowest_snr
from circle_rewrite.quantization.quantizer import quantize
from circle_rewrite.quantization.request import Quantizing
from circle_rewrite.rewrite import Pass, Session
from circle_rewrite.rewrite.options import PassOptions
from circle_rewrite.targets import Target


@dataclass(frozen=True, eq=False)
class Quantize(Stage):
    request: Quantizing
    options: PassOptions
    target: Target | None
    float_passes: Sequence[Pass]
    io_type: str | None

    contract = Contract.ACCURACY

    def run(self, model: Model, parent: Candidate, setting: None) -> Trace:
        session = Session(model, options=self.options)
        quality = quantize(session, self.request, self.target, self.float_passes, self.io_type)
        if not any(rewrite.pass_name == "quantize" for rewrite in session.rewrites):
            session.note("warning: there was nothing to quantize")
        snr = lowest_snr(output for each in quality for output in each.outputs)
        return Trace(rewrites=session.rewrites, notes=session.notes, quality=quality, snr=snr)
