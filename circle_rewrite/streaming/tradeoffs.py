"""Schedules from the least work to the least state.

They start with all steady rows kept. Giving up one tensor's history makes the hop compute those
rows again, from a longer history further up. The next schedule is always the one that adds the
least work for each byte that it frees.
"""

from collections.abc import Iterator

from circle_rewrite.streaming.flow import Flow
from circle_rewrite.streaming.schedule import Keep, Schedule

_WORK_PER_BYTE = 1
"""What a byte of state costs a hop at the least, since interpreters copy it several times."""


def fastest(flow: Flow, hop: int) -> Schedule:
    schedule = Schedule(flow, flow.motions(hop), {})
    while (leaner := _leaner(schedule)) and _price(schedule, leaner) <= _WORK_PER_BYTE:
        schedule = leaner
    return schedule


def leaner_than(schedule: Schedule) -> Iterator[Schedule]:
    """Each has less state than the one before."""
    while leaner := _leaner(schedule):
        yield (schedule := leaner)


def _leaner(schedule: Schedule) -> Schedule | None:
    return min(_neighbours(schedule), key=lambda each: _price(schedule, each), default=None)


def _price(old: Schedule, new: Schedule) -> float:
    return (new.work - old.work) / (old.state_bytes - new.state_bytes)


def _neighbours(schedule: Schedule) -> Iterator[Schedule]:
    """The history that takes over may be larger. It then goes too, until the state has shrunk."""
    flow = schedule.flow
    for value in (each for each in schedule.histories if each in flow.steps):
        for keep in (Keep.RECENT, Keep.NONE):
            trial, grown = schedule, [value]
            while grown and trial.state_bytes >= schedule.state_bytes:
                keeps = {each: min(keep, trial.keeps.get(each, keep)) for each in grown}
                if keeps.items() <= trial.keeps.items():
                    break
                trial = Schedule(flow, schedule.motions, {**trial.keeps, **keeps})
                grown = [
                    each
                    for each, history in trial.histories.items()
                    if each in flow.steps and history != schedule.histories.get(each)
                ]
            if trial.state_bytes < schedule.state_bytes:
                yield trial
