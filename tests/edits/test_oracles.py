"""Each edit of seeded random graphs is right or refused. `oracles.py` runs many more."""

import pytest

from tests.edits.oracles import ORACLES, RIGHT, WRONG, outcomes

SIZE_EDITS = ("rebuilt", "dynamic", "resized", "batch_in_parts")


@pytest.mark.parametrize("kind", ORACLES)
def test_no_result_is_wrong(kind):
    count, least = (40, 5) if kind in SIZE_EDITS else (10, 9)
    found = outcomes(kind, range(count))
    assert [seed for seed, outcome in found.items() if outcome == WRONG] == []
    assert list(found.values()).count(RIGHT) >= least
