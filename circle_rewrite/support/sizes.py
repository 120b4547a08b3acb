"""Sizes as people write them."""

import re

from circle_rewrite.errors import UsageError

_SIZE = re.compile(r"(\d[\d_]*(?:\.\d+)?) *(?:([km])i?)?b?", re.IGNORECASE)
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}


def parse_size(text: str) -> int:
    """KB and KiB are both 1,024 bytes, as on a microcontroller's data sheet."""
    found = _SIZE.fullmatch(text.strip())
    if found and (size := int(float(found[1].replace("_", "")) * _UNITS[(found[2] or "").lower()])):
        return size
    raise UsageError(f"{text!r} is no size: write it like 262144, 256KB or 1.5MB, or give min")
