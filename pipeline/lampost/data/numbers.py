"""Numbers as they are written in spreadsheets: either decimal mark, and groups of thousands."""

import math
import re
from collections import Counter
from collections.abc import Iterable

from lampost.data.table import ReadOptions
from lampost.errors import InputError

Cell = str | float

_TYPOGRAPHY = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": "'"})
_TRUTH = {"true": 1.0, "false": 0.0}
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 and 1.234


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?P<group>[{other} '])\d{{3}}(?:(?P=group)\d{{3}})*)"
    return re.compile(rf"[-+]?(?=[{mark}]?\d){whole}(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?")


_PATTERNS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}


def parse(cell: Cell, decimal: str) -> tuple[float, str]:
    """The cell's value, NaN if it has none, and words for anything that was reinterpreted on the way."""
    if not isinstance(cell, str):
        return cell, ""
    text = cell.translate(_TYPOGRAPHY).strip()
    if match := _PATTERNS[decimal].fullmatch(text):
        if group := match["group"]:
            return float(text.replace(group, "").replace(",", ".")), f"read {group!r} as separating thousands"
        return float(text.replace(",", ".")), ""
    if text.lower() in _TRUTH:
        return _TRUTH[text.lower()], "read true as 1 and false as 0"
    return math.nan, ""


def is_number(cell: Cell) -> bool:
    return any(not math.isnan(parse(cell, decimal)[0]) for decimal in _PATTERNS)


def is_blank(cell: Cell) -> bool:
    return isinstance(cell, str) and not cell.strip()


def decimal_mark(rows: Iterable[tuple[int, list[Cell]]], delimiter: str, options: ReadOptions) -> str:
    """The mark that these rows show. Where they could mean either, the delimiter must settle it."""
    if options.decimal:
        return options.decimal
    votes: Counter[str] = Counter()
    doubt = None
    for number, row in rows:
        for cell in [cell for cell in row if isinstance(cell, str) and ("." in cell or "," in cell)]:
            text = cell.translate(_TYPOGRAPHY).strip()
            if not _EITHER.fullmatch(text):
                votes.update(decimal for decimal, pattern in _PATTERNS.items() if pattern.fullmatch(text))
            elif "," in text or delimiter == ";":
                doubt = doubt or (number, text)
        if votes.total() > 1000:
            break
    if doubt and not votes:
        raise InputError(
            f"row {doubt[0]} holds {doubt[1]!r}, and nothing shows whether its mark is decimal or separates "
            f"thousands. Give the decimal mark with {options.spell('decimal', 'point')} or "
            f"{options.spell('decimal', 'comma')}."
        )
    return "comma" if votes["comma"] > votes["point"] else "point"
