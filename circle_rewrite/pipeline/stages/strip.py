"""Drops inner names and debug data. It comes last, because passes make names of their own."""

from circle_rewrite.edits.naming import strip
from circle_rewrite.ir import Model
from circle_rewrite.pipeline.candidate import Candidate, Contract, Stage, Trace

__all__ = ["Strip", "strip"]


class Strip(Stage):
    contract = Contract.GRAPH

    def run(self, model: Model, parent: Candidate, setting: None) -> Trace:
        strip(model)
        return Trace()
