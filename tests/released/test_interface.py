"""Programs, build files and reports that were written for a release keep working."""

import re

from tests.released.interface import RECORD, interface


def test_nothing_that_was_released_is_gone():
    assert set(RECORD.read_text().splitlines()) - set(interface()) == set()


def test_only_what_the_docs_show_is_promised():
    root = RECORD.parents[2]
    pages = [root / "README.md", *root.glob("docs/*.md")]
    shown = {word for page in pages for word in re.findall(r"\w+", page.read_text("utf-8"))}
    lines = RECORD.read_text().splitlines()
    python = (line for line in lines if line.startswith(("export ", "argument ", "result ")))
    assert [line for line in python if re.findall(r"\w+", line)[-1] not in shown] == []
