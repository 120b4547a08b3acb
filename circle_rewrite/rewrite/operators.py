"""Every described operator as a pattern: `from ... import Add, Conv2D, PRelu`.

The names are the schema's without underscores, so describing an operator is all it takes.
"""

from circle_rewrite.rewrite.patterns import Operator


def __getattr__(spelling: str) -> Operator:
    return Operator.spelled(spelling)
