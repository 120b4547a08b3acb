"""A model as plain C.

`lowering` turns operators into layers, which read and write rows. A core's `kernels` price them,
`schedule` fuses them and places their rows, and `c` writes the files. `host` builds and runs those.
"""

from circle_rewrite.codegen.lowering.context import NotCompilable
from circle_rewrite.codegen.program import Program, generate

__all__ = ["NotCompilable", "Program", "generate"]
