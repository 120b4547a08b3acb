"""A table with a sample in each row, as a program or a spreadsheet saves it."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.names import is_label_name
from circle_rewrite.ir import Array

TABLE_SUFFIXES = (".csv", ".tsv")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_ROW_NUMBERS = ("", "#", "id", "index", "unnamed: 0", "timestamp")
_NUMBER = r"[-+]?(?=D?\d)([1-9]\d{0,2}(G\d{3})+|\d*)(D\d*)?([eE][-+]?\d+)?"
_NOTATIONS = {
    mark: re.compile(_NUMBER.replace("D", re.escape(mark)).replace("G", f"[{grouping}' ]"))
    for mark, grouping in ((".", ","), (",", "."))
}
"""By the decimal mark."""


class Table(NamedTuple):
    features: Array
    labels: Array | None
    lines: list[int]


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(file: Path, width: int, label_column: str | None) -> Table:
    """`width` columns of numbers, in the file's order, and at most one of labels."""
    delimiter, rows = _rows(file, width)
    header, rows = _split_header(file, rows, width)
    features, label = _roles(file, header, rows, width, label_column)
    numbers = _numbers(file, rows, features, delimiter)
    lines = [row.line for row in rows]
    if label is None:
        return Table(numbers, None, lines)
    if blank := next((row for row in rows if not row.cells[label]), None):
        raise UsageError(f"{file}: line {blank.line} has no label")
    if all(_is_number(row.cells[label]) for row in rows):
        return Table(numbers, _numbers(file, rows, [label], delimiter)[:, 0], lines)
    return Table(numbers, np.array([row.cells[label] for row in rows]), lines)


def _rows(file: Path, width: int) -> tuple[str, list[_Row]]:
    """By the first delimiter that gives the model its columns. A comma may be a decimal mark."""
    from charset_normalizer import from_path

    try:
        text = str(from_path(file, cp_isolation=_ENCODINGS).best() or "")
        for delimiter in "\t;|,":
            reader = csv.reader(
                io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True
            )
            rows = [_Row(reader.line_num, list(map(_plain, cells))) for cells in reader]
            rows = [row for row in rows if any(row.cells)]
            if 2 * sum(len(row.cells) >= max(width, 2) for row in rows) > len(rows):
                break
    except (OSError, csv.Error) as error:
        raise UsageError(f"{file}: {getattr(error, 'strerror', None) or error}") from error
    return delimiter, rows


def _plain(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").split())


def _is_number(cell: str) -> bool:
    return any(notation.fullmatch(cell) for notation in _NOTATIONS.values())


def _split_header(file: Path, rows: list[_Row], width: int) -> tuple[list[str], list[_Row]]:
    """Titles may stand above the header. Every row gets a cell for each column."""
    first = next((n for n, row in enumerate(rows) if _is_data(row.cells, width)), None)
    if first is None:
        raise UsageError(f"{file}: no row has the {width} numbers that the model takes")
    above = rows[first - 1].cells if first else []
    header = above if sum(map(bool, above)) >= width else []
    rows = rows[first:]
    count = max(len(row.cells) for row in rows)
    if header and (wide := next((r for r in rows if any(r.cells[len(header) :])), None)):
        raise UsageError(f"{file}: line {wide.line} has more cells than the header")
    padded = [_Row(line, cells + [""] * (count - len(cells))) for line, cells in rows]
    return (header + [""] * count)[:count] if header else [], padded


def _is_data(cells: list[str], width: int) -> bool:
    """pandas numbers the columns that have no name. A row with a gap in it is still data."""
    numbers = [cell for cell in cells if _is_number(cell)]
    counts_up = len(numbers) > 2 and numbers == list(map(str, range(len(numbers))))
    return 2 * len(numbers) > width and not counts_up


def _roles(
    file: Path, header: list[str], rows: list[_Row], width: int, asked: str | None
) -> tuple[list[int], int | None]:
    """The columns of the features, and that of the labels."""
    cells = list(zip(*(row.cells for row in rows), strict=True))
    names = [name.casefold() for name in header] or [str(n + 1) for n in range(len(cells))]
    columns = [n for n, column in enumerate(cells) if any(column)]
    if asked and asked.casefold() not in names:
        raise UsageError(f"{file}: there is no column {asked!r}, only {header or names}")
    named = [names.index(asked.casefold())] if asked else []
    if not asked:
        named = [n for n in columns if is_label_name(names[n]) and names[n] != "y"]
        # Beside a label, a z or a column of names, y is an axis.
        has_names = any(not any(map(_is_number, cells[n])) for n in columns)
        is_axis = "z" in names or ("x" in names and has_names and len(columns) == width + 1)
        if not (named or is_axis) and len(columns) > width:
            named = [n for n in columns if names[n] == "y"]
    label = named[-1] if named else None
    others = [n for n in columns if n != label]
    texts = [n for n in others if 2 * sum(map(_is_number, cells[n])) < len(rows)]
    features = [n for n in others if n not in texts]
    if len(features) > width:
        features = [n for n in features if names[n] not in _ROW_NUMBERS]
    if label is None:
        spare = [features[0], features[-1]] if len(features) == width + 1 else []
        candidates = [n for n in spare if _holds_classes(cells[n])] if spare else texts
        if len(candidates) == 1:
            (label,) = candidates
            features = [n for n in features if n != label]
    if len(features) != width:
        advice = f": name the labels' column, as in {file.name}:COLUMN" * (label is None)
        found = f"{file}: it has {len(features)} columns of numbers, and the model takes {width}"
        raise UsageError(found + advice * (len(features) > width))
    return features, label


def _holds_classes(column: Sequence[str]) -> bool:
    counts = Counter(column)
    is_whole = all(re.fullmatch(r"\d+([.,]0*)?", cell) for cell in counts)
    return is_whole and len(counts) < len(column)


def _numbers(file: Path, rows: list[_Row], columns: list[int], delimiter: str) -> Array:
    """One decimal mark has to fit all cells."""
    cells = dict.fromkeys(row.cells[n] for row in rows for n in columns)
    misfits = {
        mark: [cell for cell in cells if not notation.fullmatch(cell)]
        for mark, notation in _NOTATIONS.items()
    }
    mark = min(misfits, key=lambda each: len(misfits[each]))
    wrong, cause = misfits[mark], "is not a number like the others"
    if not any(misfits.values()) and delimiter != ",":
        wrong = [cell for cell in cells if "," in cell]
        cause = "may have a decimal comma or thousands: save it with decimal points"
    if wrong:
        line = next(row.line for row in rows if wrong[0] in (row.cells[n] for n in columns))
        raise UsageError(f"{file}: line {line}: {wrong[0]!r} {cause}")
    digits = str.maketrans({**dict.fromkeys(".,' "), mark: "."})
    numbers = {cell: float(cell.translate(digits)) for cell in cells}
    return np.array([[numbers[row.cells[n]] for n in columns] for row in rows])
