"""Bounds on what is accepted, far above any real model. `docs/limits.md` lists them."""

MAX_RANK = 32
MAX_SUBGRAPHS = 100_000
MAX_SUBGRAPH_NESTING = 64
MAX_OPERATORS = 5_000_000
MAX_TENSORS = 10_000_000
MAX_FOLDED_BYTES = 1 << 30
MAX_ARCHIVE_BYTES = 1 << 30
MAX_REPEATED_BYTES = 1 << 26
"""How far a file's shared parts may unfold beyond four times its size."""
MAX_EMPTY_EXTENT = 1 << 20
"""The product of the other sizes of a constant that has a size of 0."""
DEFAULT_TIMEOUT = 300.0
"""Seconds for one run of an interpreter."""
