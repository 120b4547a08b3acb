"""Schedules from the least work to the least state.

They start with all steady rows kept. Giving up one tensor's history makes the hop compute those
rows again, from a longer history further up. The next schedule is always the one that adds the
least work for each byte that it frees.
"""

import math
from collections.abc import Iterator

from circle_rewrite.ir import Value
from circle_rewrite.streaming.flow import Flow
from circle_rewrite.streaming.schedule import Keep, Schedule

_WORK_PER_BYTE = 1
"""What a byte of state costs a hop at the least, since interpreters copy it several times."""
_MOST_HANDOVERS = 4


def fastest(flow: Flow, hop: int) -> Schedule:
    schedule = Schedule(flow, flow.motions(hop), {})
    for leaner in leaner_than(schedule):
        if _price(schedule, leaner) > _WORK_PER_BYTE:
            break
        schedule = leaner
    return schedule


def leaner_than(schedule: Schedule) -> Iterator[Schedule]:
    """Each has less state than the one before.

    A move's price hardly changes with moves elsewhere, so only the cheapest is priced again.
    """
    flow, prices = schedule.flow, dict[tuple[Value, Keep], float]()
    trials: dict[tuple[Value, Keep], Schedule | None] = {}
    while moves := [
        (value, keep)
        for value in schedule.histories
        for keep in (Keep.RECENT, Keep.NONE)
        if value in flow.steps and keep < schedule.keeps.get(value, Keep.ALL)
    ]:
        move = min(moves, key=lambda each: prices.get(each, -math.inf))
        if prices.get(move) == math.inf:
            if all(each in trials for each in moves):
                break
            prices.clear()  # What freed nothing some moves ago may do so now.
        elif trial := trials.get(move):
            schedule, trials = trial, {}
            yield schedule
        else:
            trials[move] = trial = _without(schedule, *move)
            prices[move] = _price(schedule, trial) if trial else math.inf
    input_only = Schedule(flow, schedule.motions, dict.fromkeys(flow.steps, Keep.NONE))
    if input_only.state_bytes < schedule.state_bytes:
        yield input_only


def _price(old: Schedule, new: Schedule) -> float:
    return (new.work - old.work) / (old.state_bytes - new.state_bytes)


def _without(schedule: Schedule, value: Value, keep: Keep) -> Schedule | None:
    """The history that takes over may be larger. It then goes too, until the state has shrunk."""
    flow, trial, grown = schedule.flow, schedule, [value]
    for _ in range(_MOST_HANDOVERS):
        keeps = {each: min(keep, trial.keeps.get(each, keep)) for each in grown}
        if keeps.items() <= trial.keeps.items():
            break
        trial = Schedule(flow, schedule.motions, {**trial.keeps, **keeps})
        if trial.state_bytes < schedule.state_bytes:
            return trial
        grown = [
            each
            for each, history in trial.histories.items()
            if each in flow.steps and history != schedule.histories.get(each)
        ]
    return None
