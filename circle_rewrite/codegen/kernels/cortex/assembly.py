"""Expands a template of Thumb assembly into a C function, and reads its costs off the result.

Templates are the `.s.jinja` files. A line that starts with % is a Jinja statement, ${...} is an
expression, and @ starts a comment. What stands between `.times N` and `.done` runs N times.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from circle_rewrite.codegen.kernels.interface import Call

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    undefined=StrictUndefined,
    line_statement_prefix="%",
    line_comment_prefix="@",
    variable_start_string="${",
    variable_end_string="}",
    auto_reload=False,
)
_TEMPLATES.filters["listed"] = lambda registers: "{" + ", ".join(registers) + "}"
_TEMPLATES.globals.update(min=min, max=max, zip=zip)

_LOW = r"r[0-7]"
_NARROW = re.compile(
    rf"""b(ne|eq|lo|hs)?\ .* | it.* | (mov|cmp)\ \w+,\ \w+ | add\ (\w+),\ \3,\ \w+
    | (add|sub)\ sp.* | (movs|subs|adds|cmp)\ {_LOW},\ \#\d+ | (ldr|str)\ {_LOW},\ \[sp.*
    | (ldr|str|strb)\ {_LOW},\ \[{_LOW}(,\ (\#[12]?\d|{_LOW}))?\]
    | ldrb\ {_LOW},\ \[{_LOW},\ {_LOW}\]
    | (ldm|stm)\ {_LOW}!,\ \{{({_LOW},\ )*{_LOW}\}}""",
    re.VERBOSE,
)
"""Instructions of 2 bytes. The others have 4."""
_CROWDED_LOADS = re.compile(
    r"(?P<product>vmladava\S+ \w+, (q\d), (q\d)\n)"
    r"(?P<load>vldr[bh]\S+ (?!\2|\3)q\d, \[r[135][],].*\n)(?=vldr)"
)
"""Helium overlaps a load with a product, but not with a load. So one product moves between two."""
_CALL, _ARGUMENT = 2, 1.2
"""Instructions in the caller."""


@dataclass(frozen=True)
class Routine:
    """A function that is all assembly, so that no compiler or option changes it."""

    name: str
    heading: str
    parameters: tuple[str, ...]
    lines: tuple[str, ...]
    instructions: float
    """Of one call, with the caller's."""
    code: int

    def called(self, call: Call, *arguments: object) -> str:
        assert len(arguments) == len(self.parameters)
        listed = ", ".join(f"{call.c('IN_ASSEMBLY')} {each}" for each in self.parameters)
        body = "".join(f'\n        "{line}\\n"' for line in self.lines)
        text = (
            f"/* {self.heading} */\n"
            f"{call.c('NAKED')} static void {self.name}({listed}) {{\n"
            f"    __asm__({body});\n}}"
        )
        return (
            f"{call.unit.function(self.name, text, self.code)}({', '.join(map(str, arguments))});"
        )


@lru_cache(maxsize=4096)
def assemble(template: str, **values: Any) -> Routine:
    """The template's first lines are `.about TEXT` and `.function NAME(PARAMETERS)`."""
    text = _TEMPLATES.get_template(f"{template}.s.jinja").render(values)
    heading, signature, *rest = filter(None, (line.strip() for line in text.splitlines()))
    name, _, parameters = signature.removeprefix(".function ").removesuffix(")").partition("(")
    rest = _CROWDED_LOADS.sub(r"\g<load>\g<product>", "\n".join(rest)).splitlines()
    lines, repeats, code = [], [1.0], 0
    instructions = _CALL + _ARGUMENT * (parameters.count(",") + 1)
    for line in rest:
        if line.startswith(".times"):
            repeats.append(repeats[-1] * float(line.split()[1]))
        elif line == ".done":
            repeats.pop()
        else:
            lines.append(line)
            if not line.endswith(":"):
                instructions += repeats[-1]
                code += 2 if _NARROW.fullmatch(line) else 4
    heading = heading.removeprefix(".about ")
    return Routine(name, heading, tuple(parameters.split(", ")), tuple(lines), instructions, code)
