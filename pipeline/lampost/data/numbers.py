"""Numbers as they are written in spreadsheets: either decimal mark, and groups of thousands."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

Cell = str | float
TRUTH_NOTE = "read true as 1 and false as 0"

# A NaN that a run wrote means that it diverged, and a blank only that nothing was measured. As in R, the two differ
# in one bit, which travels with the number through every copy, join and sort. Here it is the sign.
WRITTEN_NAN = math.copysign(math.nan, -1)
NAN_WORDS = ["nan", "NaN", "NAN", "-nan"]
JSON_NUMBERS: dict[str, Any] = {"parse_constant": lambda word: WRITTEN_NAN if word == "NaN" else float(word)}
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)  # as programs write one

_TYPOGRAPHY = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": "'"})
_TRUTH = {"true": 1.0, "false": 0.0}
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 and 1.234


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?P<group>[{other} '])\d{{3}}(?:(?P=group)\d{{3}})*)"
    return re.compile(rf"[-+]?(?=[{mark}]?\d){whole}(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?")


_PATTERNS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}


def is_written(values: Any) -> Any:
    """A mask of the floats that are not blank."""
    return ~np.isnan(values) | np.signbit(values)


def is_filled(column: pd.Series) -> np.ndarray:
    """As `is_written`, for a column of any type."""
    return is_written(column.to_numpy()) if column.dtype == float else column.notna().to_numpy()


def as_written(values: np.ndarray) -> np.ndarray:
    """Floats of which none is blank."""
    return np.where(np.isnan(values), WRITTEN_NAN, values)


def parse(cell: object, decimal: str | None) -> tuple[float, str]:
    """The cell's value, NaN if it has none, and words for anything that was reinterpreted on the way.

    Unless the file has shown its `decimal` mark, 1,234 is in doubt, and has no value.
    """
    if isinstance(cell, float):
        return cell, ""
    text = str(cell).translate(_TYPOGRAPHY).strip()
    if match := _PATTERNS[decimal or "point"].fullmatch(text):
        if (group := match["group"]) and decimal:
            return float(text.replace(group, "").replace(",", ".")), f"read {group!r} as separating thousands"
        return math.nan if group else float(text.replace(",", ".")), ""
    if text.lower() in _TRUTH:
        return _TRUTH[text.lower()], TRUTH_NOTE
    if text.lower() in NAN_WORDS:
        return WRITTEN_NAN, ""
    return float(text) if text.lower() in ("inf", "-inf", "infinity", "-infinity") else math.nan, ""


def is_number(cell: Cell) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return any(not math.isnan(parse(cell, decimal)[0]) for decimal in _PATTERNS)


def is_blank(cell: Cell) -> bool:
    """Whether the cell is text with nothing but spaces."""
    return isinstance(cell, str) and not cell.strip()


def numbers_in(column: pd.Series, decimal: str | None) -> tuple[np.ndarray, str]:
    """A column's values, and what was reinterpreted."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float), TRUTH_NOTE if column.dtype.kind == "b" else ""
    codes, cells = pd.factorize(column.astype(str))
    parsed = [parse(cell, decimal) for cell in cells]
    values = np.array([*(value for value, _ in parsed), math.nan])  # a missing cell has the code -1
    return values[codes], next((change for _, change in parsed if change), "")


def decimal_mark(cells: Iterable[tuple[int, object]], separator: str) -> tuple[str | None, str]:
    """The mark that these cells show, if any, and the first of them that could mean either."""
    votes: Counter[str] = Counter()
    doubt = ""
    for row, cell in cells:
        if isinstance(cell, str) and ("." in cell or "," in cell):
            text = cell.translate(_TYPOGRAPHY).strip()
            if not _EITHER.fullmatch(text):
                votes.update(decimal for decimal, pattern in _PATTERNS.items() if pattern.fullmatch(text))
            elif "," in text or separator == ";":
                doubt = doubt or f"row {row} holds {text!r}"
            if votes.total() > 1000:
                break
    return max(_PATTERNS, key=votes.__getitem__) if votes else None, doubt
