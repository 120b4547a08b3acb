"""Finds the best candidate within a budget, among those that the stages can make."""

from collections.abc import Hashable
from itertools import pairwise

from circle_rewrite.ir import Model
from circle_rewrite.ir.cloning import Cloner
from circle_rewrite.pipeline.budget import Budget, Limit
from circle_rewrite.pipeline.candidate import Candidate, Choice, Stage
from circle_rewrite.pipeline.metrics import Metrics
from circle_rewrite.pipeline.plan import Plan

_LEAST_GAIN = 0.01
"""Once a result fits, another choice is only tried if it may save this share of the cost. Each
slow choice that fails to doubles that, since the next is much like it."""


class Search:
    """Goes depth first through each stage's choices, by branch and bound.

    The first choices lead straight to a result. From then on, a choice is only made if it may meet
    a limit that the best result so far misses, or if that result fits and it may be faster. Each
    candidate is made once, whichever budgets lead through it.
    """

    def __init__(self, plan: Plan, model: Model, *, in_place: bool = False) -> None:
        """`in_place` saves the copies, for a run that has no choices and never looks back."""
        self.root = Candidate(Metrics(model, plan.platform))
        self.results: dict[Candidate, None] = {}
        self._plan, self._in_place = plan, in_place
        self._children: dict[Candidate, dict[Hashable, Candidate]] = {}
        self._in_vain: set[Candidate] = set()

    def best(self, budget: Budget) -> Candidate:
        """The cheapest result that fits, or else the nearest."""
        for aim in budget.aims():
            # What the quick choices reach is a bound that spares most of the slow ones.
            for is_patient in (False, True):
                self._explore(self.root, 0, aim, is_patient)
            best = min(self.results, key=budget.rank)
            excess = budget.excess(best)
            if Limit.RAM not in excess and (Limit.FLASH not in excess or aim == budget):
                break
        return best if budget.missed(best) else self._revised(best, budget)

    def _revised(self, best: Candidate, budget: Budget) -> Candidate:
        """Without what a stage gave up for nothing, provided that it then fits as well."""
        for depth, (parent, made) in enumerate(pairwise(best.lineage)):
            stage = self._plan.stages[depth]
            if choice := stage.revised(made, best):
                # The earlier results would be a bound that hides the new ones.
                earlier, self.results = self.results, {}
                self._explore(self._child(parent, stage, choice.setting), depth + 1, budget, True)
                found = min(self.results, key=budget.rank)
                self.results = earlier | self.results
                if budget.excess(found).keys() <= budget.excess(best).keys():
                    return self._revised(found, budget)
        return best

    def _explore(self, parent: Candidate, depth: int, aim: Budget, is_patient: bool) -> None:
        if depth == len(self._plan.stages):
            self.results[parent] = None
            return
        stage = self._plan.stages[depth]
        siblings: list[Candidate] = []
        for choice in stage.choices(parent, aim, siblings):
            if not siblings:
                siblings.append(self._child(parent, stage, choice.setting))
                self._explore(siblings[0], depth + 1, aim, is_patient)
            elif (is_patient or not stage.is_slow) and self._may_be_better(choice, aim):
                child = self._child(parent, stage, choice.setting)
                known = choice._replace(least_cost=child.metrics.instructions)
                if child not in siblings and self._may_be_better(known, aim):
                    self._explore(child, depth + 1, aim, is_patient)
                siblings.append(child)
                if stage.is_slow and self._was_in_vain(child, aim):
                    self._in_vain.add(child)

    def _may_be_better(self, choice: Choice, aim: Budget) -> bool:
        best = min(self.results, key=aim.rank)
        if missed := aim.excess(best):
            return not missed.keys().isdisjoint(choice.helps)
        gain = _LEAST_GAIN * 2 ** len(self._in_vain)
        return choice.least_cost < (1 - gain) * best.metrics.instructions

    def _was_in_vain(self, made: Candidate, aim: Budget) -> bool:
        """Whether a result fits, and this candidate has not led to it."""
        best = min(self.results, key=aim.rank)
        return not aim.excess(best) and made not in best.lineage

    def _child(self, parent: Candidate, stage: Stage, setting: Hashable) -> Candidate:
        children = self._children.setdefault(parent, {})
        if setting not in children:
            cloner = Cloner({})
            model = parent.model if self._in_place else cloner.model(parent.model)
            trace = stage.run(model, parent, setting)
            metrics = stage.metrics(model, self._plan.platform, trace)
            made = Candidate(metrics, parent, stage, setting, trace, cloner.twins)
            # Settings that give the same file share one candidate, and all that follows it.
            same = (each for each in children.values() if each.metrics.digest == metrics.digest)
            children[setting] = next(same, made)
        return children[setting]
