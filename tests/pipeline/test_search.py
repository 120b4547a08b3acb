"""The search on stages that only claim figures, so that each of its decisions shows."""

import math
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

from circle_rewrite.pipeline.budget import LEAST, Budget, Limit
from circle_rewrite.pipeline.candidate import Choice, Contract, Stage, Trace
from circle_rewrite.pipeline.metrics import Platform
from circle_rewrite.pipeline.plan import Plan
from circle_rewrite.pipeline.search import Search
from tests.support import GraphBuilder


@dataclass(eq=False)
class Claiming(Stage):
    """A setting is the RAM and the cost of its candidate. One that costs nothing does not run."""

    offer: object
    made: list = field(default_factory=list)
    contract = Contract.BITS

    def choices(self, parent, aim, siblings):
        yield from self.offer(aim) if callable(self.offer) else self.offer

    def run(self, model, parent, setting):
        self.made.append(setting)
        return Trace(notes=[setting])

    def metrics(self, model, platform, trace):
        ((ram, cost),) = trace.notes
        return SimpleNamespace(
            model=model, ram=ram, instructions=cost, runs=cost > 0, digest=(ram, cost)
        )


def best(budget, *stages):
    g = GraphBuilder()
    search = Search(Plan(list(stages), Platform(None, None, 1), []), g.model(g.Abs(g.input([2]))))
    return search.best(budget).setting


def test_a_fallback_is_only_made_for_the_limit_that_it_helps():
    stage = Claiming([Choice((90, 10)), Choice((50, 20), {Limit.RAM})])
    assert best(Budget(ram=100), stage) == (90, 10) and stage.made == [(90, 10)]
    assert best(Budget(ram=60), stage) == (50, 20)
    stage.made.clear()
    assert best(Budget(instructions=5), stage) == (90, 10) and stage.made == [(90, 10)]


def test_a_choice_that_may_be_faster_is_tried_once_a_result_fits():
    stage = Claiming([Choice((90, 100)), Choice((90, 99.5), (), 99.5), Choice((95, 70), (), 60)])
    assert best(Budget(), stage) == (95, 70) and (90, 99.5) not in stage.made


def test_what_turns_out_no_faster_is_not_taken_further():
    first, second = (
        Claiming([Choice((90, 100)), Choice((80, 120), (), 60)]),
        Claiming([Choice((1, 100))]),
    )
    best(Budget(), first, second)
    assert len(first.made) == 2 and len(second.made) == 1


@pytest.mark.parametrize("ram", [LEAST, 50])
def test_a_budget_is_never_worse_off_than_no_budget(ram):
    """This stage does best when it is asked for nothing, as a heuristic may."""
    stage = Claiming(lambda aim: [Choice((45, 10) if aim.ram == math.inf else (70, 10))])
    assert best(Budget(ram=ram), stage) == (45, 10)


def test_a_budget_that_the_least_ram_meets_is_met():
    stage = Claiming(lambda aim: [Choice((45, 12) if aim.ram == LEAST else (70, 10))])
    assert best(Budget(ram=50), stage) == (45, 12)


def test_a_common_prefix_is_made_once():
    first = Claiming([Choice((90, 10))])
    second = Claiming(lambda aim: [Choice((max(min(aim.ram, 90), 60), 11))])
    assert best(Budget(ram=50), first, second) == (60, 11)
    assert len(first.made) == 1


def test_what_the_target_cannot_run_is_not_taken_for_fitting():
    stage = Claiming(
        [Choice((90, 10)), Choice((40, 0), {Limit.RAM}), Choice((55, 20), {Limit.RAM})]
    )
    assert best(Budget(ram=60), stage) == (55, 20)


def test_a_slow_choice_that_gained_nothing_raises_the_bar_for_the_next():
    class Slow(Claiming):
        is_slow = True

    promises = [Choice((91, 100), (), 98.5), Choice((92, 100), (), 98.5), Choice((93, 80), (), 80)]
    stage = Slow([Choice((90, 100)), *promises])
    assert best(Budget(), stage) == (93, 80) and (92, 100) not in stage.made
