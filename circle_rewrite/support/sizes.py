"""Sizes, counts and frequencies as people write them."""

import math
import re

from circle_rewrite.errors import UsageError

_NUMBER = r"((?:\d{1,3}(?:,\d{3})+|\d[\d_]*)(?:\.\d+)?(?:e\+?\d{1,2})?) *"


def parse_size(text: str | float) -> int:
    """KB and KiB are both 1,024 bytes, as on a microcontroller's data sheet."""
    return _parsed(text, "(?:([kmg])i?)?(?:b|bytes)?", 1024, "size", "262144, 256KB or 1.5MB")


def parse_count(text: str | float) -> int:
    return _parsed(text, "([kmg])?", 1000, "count", "2500000 or 2.5M")


def parse_frequency(text: str | float) -> int:
    hertz = _parsed(text, "([kmg])?(?:hz)?", 1000, "frequency", "80MHz")
    if hertz < 10_000:
        raise UsageError(f"a clock of {hertz} Hz lacks its unit: write it like 80MHz")
    return hertz


def format_size(size: float) -> str:
    """In the units that `parse_size` reads."""
    return _formatted(size, 1024, (" B", " KB", " MB", " GB"))


def format_count(count: float) -> str:
    return _formatted(count, 1000, ("", "k", "M", "G"))


def _formatted(number: float, base: int, units: tuple[str, ...]) -> str:
    power = sum(number >= base**n for n in range(1, len(units)))
    scaled = number / base**power
    return f"{round(scaled, 2 if scaled < 10 else 1):g}{units[power]}"


def _parsed(text: str | float, unit: str, base: int, what: str, examples: str) -> int:
    if found := re.fullmatch(_NUMBER + unit, str(text).strip(), re.IGNORECASE):
        power = " kmg".index((found[2] or " ").lower())
        number = float(re.sub("[,_]", "", found[1])) * base**power
        if 1 <= number < math.inf:
            return int(round(number, 3))
    raise UsageError(f"{text!r} is no {what}: write it like {examples}")
