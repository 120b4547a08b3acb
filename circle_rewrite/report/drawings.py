"""Geometry for the report's drawings of rewrites. The template turns it into SVG."""

from typing import NamedTuple

from circle_rewrite.report.entries import Entry

_ROW, _BOX_HEIGHT, _GAP, _LETTER = 38, 22, 10, 6.6
_LONGEST_LABEL = 24

_Key = int | str
"""What a box stands for: a node by its position, or an operand by its name."""


class Box(NamedTuple):
    label: str
    is_operator: bool
    x: float
    y: float
    width: float
    height: float = _BOX_HEIGHT


class Diagram(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    edges: list[str]
    """SVG paths."""


def diagram(example: Entry, side: str) -> Diagram:
    """One side of a rewrite, top to bottom. Both sides give an operand the same letter."""
    letters = _letters([*example["before"], *example["after"]])
    nodes = example[side]
    writers = {name: index for index, node in enumerate(nodes) for name in node["outputs"]}
    labels: dict[_Key, str] = {i: n["operator"][:_LONGEST_LABEL] for i, n in enumerate(nodes)}
    sources: dict[_Key, list[_Key]] = {}
    for index, node in enumerate(nodes):
        sources[index] = [writers.get(name, name) for name in node["inputs"] if name is not None]
        labels.update({s: letters.get(s, "·") for s in sources[index] if isinstance(s, str)})
    rows = _rows(list(labels), sources)
    widths = {key: max(_BOX_HEIGHT, 14 + _LETTER * len(label)) for key, label in labels.items()}
    spans = [sum(widths[key] + _GAP for key in row) for row in rows]
    width = max(spans, default=0) + 4 * _GAP
    boxes = {}
    for level, (row, span) in enumerate(zip(rows, spans, strict=True)):
        x = (width - span + _GAP) / 2
        for key in row:
            place = round(x, 1), 1 + level * _ROW
            boxes[key] = Box(labels[key], isinstance(key, int), *place, round(widths[key], 1))
            x += widths[key] + _GAP
    edges = [
        _edge(boxes[s], boxes[key], width) for key in sources for s in dict.fromkeys(sources[key])
    ]
    height = max(len(rows) - 1, 0) * _ROW + _BOX_HEIGHT + 2
    return Diagram(round(width), height, list(boxes.values()), edges)


def _letters(nodes: list[Entry]) -> dict[str, str]:
    written = {name for node in nodes for name in node["outputs"]}
    read = dict.fromkeys(name for node in nodes for name in node["inputs"] if name is not None)
    return dict(zip((name for name in read if name not in written), "xyzwvutsrq", strict=False))


def _rows(keys: list[_Key], sources: dict[_Key, list[_Key]]) -> list[list[_Key]]:
    """Put everything one row above its highest user."""
    heights = dict.fromkeys(keys, 0)
    for _ in sources:
        for key, operands in sources.items():
            for source in operands:
                heights[source] = max(heights[source], heights[key] + 1)
    levels = sorted(set(heights.values()), reverse=True)
    return [[key for key in keys if heights[key] == level] for level in levels]


def _edge(source: Box, target: Box, width: float) -> str:
    x1, y1 = source.x + source.width / 2, source.y + source.height
    x2, y2 = target.x + target.width / 2, target.y
    if y2 - y1 < _ROW:
        middle = (y1 + y2) / 2
        return f"M{x1:.1f} {y1} C{x1:.1f} {middle} {x2:.1f} {middle} {x2:.1f} {y2}"
    side = -_GAP if x1 + x2 < width else width + _GAP  # Swing around the rows in between.
    return f"M{x1:.1f} {y1} C{side:.1f} {y1 + 8} {side:.1f} {y2 - 8} {x2:.1f} {y2}"
