"""What the models that read a user's file share."""

import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lampost.errors import InputError

if TYPE_CHECKING:
    from lampost.data import ReadOptions


def file_name(value: Any) -> str:
    """A name that YAML may have read as a number, such as a column's position."""
    if isinstance(value, bool) or not isinstance(value, str | int | Path):
        raise InputError(
            f"a file, column or sheet is named by text, not by {value!r:.80}. Put the name in quotes."
        )
    return str(value)


@functools.lru_cache(maxsize=256)
def say_once(file: str, note: str) -> None:
    """Warns of something in a user's file, once in a process."""
    logging.getLogger("lampost").warning("%s: %s.", file, note)


def reading_options(given: Mapping[str, np.ndarray | None]) -> "ReadOptions":
    """From those of the parameters `drop`, `ignore`, `sheet` and `decimal` that are given."""
    from lampost.data import ReadOptions

    chosen = {}
    for name in (name for name in ("drop", "ignore", "sheet", "decimal") if name in given):
        if (values := given[name]) is None or np.unique(values).size != 1:
            raise InputError(f"{name} says how the file is read, so it takes one value and cannot be swept.")
        chosen[name] = values.item(0)
    ignore = chosen.pop("ignore", "").split("|")
    return ReadOptions(**chosen, ignore=list(filter(None, ignore)), spelling="{}: {}")
