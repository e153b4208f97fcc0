"""What every reader returns, what it may be told, and the limits that it keeps."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lampost.errors import InputError

MAX_NUMBERS = 10**8
MAX_BYTES = 3 * 10**9


@dataclass(frozen=True)
class ReadOptions:
    drop: str = "none"  # or "rows", "columns" or "both": what to do about cells that are not numbers
    ignore: Sequence[str] = ()  # columns, or arrays of an NPZ file
    sheet: str | None = None
    sheet_option: str = "sheet"  # its name, in messages
    decimal: str | None = None  # "point" or "comma"
    spelling: str = "--{} {}"  # of an option and its value, in messages

    def spell(self, option: str, value: str) -> str:
        return "`" + self.spelling.format(option, value) + "`"


@dataclass
class Table:
    """A file's cells. One that is not a number is NaN."""

    names: list[str] | None  # None if the file has no header; "" for a column that has no name
    values: np.ndarray
    row_numbers: np.ndarray  # as the user's own program shows them
    first_text: dict[int, tuple[int, str]] = field(
        default_factory=dict
    )  # column -> (row, cell), if not a number
    summary_rows: int = 0  # at the end, that call themselves a total, a mean or another statistic
    notes: list[str] = field(default_factory=list)
    retyped: dict[int, str] = field(default_factory=dict)  # column -> what was reinterpreted in it


def fold(name: str) -> str:
    """A name without its letter case and spacing."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def listing(items: Sequence[object], most: int = 8) -> str:
    shown = ", ".join(f"{item!r:.40}" for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def check_size(numbers: int) -> None:
    if numbers > MAX_NUMBERS:
        raise InputError(
            f"it holds {numbers:,} cells or more, and the limit is {MAX_NUMBERS:,}. Save fewer rows or columns."
        )
