"""The before/after table of one model."""

from circle_rewrite.cli.terminal import say, show_table
from circle_rewrite.result import Result


def show_result(result: Result) -> None:
    before, after = result.operators_before, result.operators_after
    say(f"{result.source} -> {result.destination or 'nothing written'}")
    kinds = sorted(before | after, key=lambda kind: (after[kind] - before[kind], kind))
    show_table(
        ["operator", "before", "after", "change"],
        (_row(kind, before[kind], after[kind]) for kind in kinds),
        [
            _row("all operators", before.total(), after.total()),
            _row("bytes", result.bytes_before or 0, result.bytes_after or 0),
        ],
        numeric=3,
    )
    if result.rewrites:
        say()
        show_table(["pass", "rewrites"], result.rewrites_by_pass.most_common(), numeric=1)
    say()
    for note in result.notes:
        say(f"note: {note}")
    if result.verification is not None:
        say(f"verification: {result.verification}")


def _row(title: str, before: int, after: int) -> tuple[str, int, int, str]:
    return title, before, after, f"{after - before:+,}" if after != before else ""
