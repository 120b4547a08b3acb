"""Programs, build files and reports that were written for a release keep working."""

from tests.released.interface import RECORD, interface


def test_nothing_that_was_released_is_gone():
    assert set(RECORD.read_text().splitlines()) - set(interface()) == set()
