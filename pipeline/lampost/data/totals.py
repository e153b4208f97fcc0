"""A total under a table would pass for a run."""

import re

import numpy as np
import pandas as pd

from lampost.errors import InputError

_TOTAL = re.compile(r"(?i)(.*[ -])?(sub)?totals?:?")
# Each may also be a setting, as pooling is.
_MEAN = re.compile(r"(?i)(.* )?(mean|average|avg|all|sum|overall)\.?:?")
_LEAST_SUMMED = 4  # rows, so that 1, 2, 3 is no sum


def refuse_totals(table: pd.DataFrame) -> None:
    """Raises `InputError` for a row that is called a total, or for a last row that sums or averages the others."""
    if len(table) < 3 or all(each.kind in "biuf" for each in table.dtypes):
        return
    numbers = table.select_dtypes("number").to_numpy(dtype=float, na_value=np.nan)
    sums, counts = np.nansum(numbers[:-1], axis=0), np.isfinite(numbers[:-1]).sum(axis=0)
    is_sum = (
        np.isclose(numbers[-1], sums, 1e-3, 0)
        & ((numbers[:-1] > 0).sum(axis=0) >= _LEAST_SUMMED)
        & ~(numbers < 0).any(axis=0)
    )
    is_mean = np.isclose(numbers[-1], sums / counts.clip(1), 5e-3, 0) | np.isclose(numbers[-1], sums, 1e-3, 0)
    for name, column in table.select_dtypes(exclude=["number", "bool"]).items():
        words = column.astype(str).fillna("")
        occurrences = words.value_counts()
        named = [word for word in occurrences.index if "otal" in word.lower() and _TOTAL.fullmatch(word)]
        found = [word for word in named if occurrences[word] == 1 or "sub" in word.lower()]
        if found == ["total"] and 0 < (at := (words == "total").argmax()) < len(words) - 1:  # or a setting
            found *= bool(np.isclose(numbers[at], np.nansum(numbers[:at], axis=0), 1e-3).any())
        last, is_known = words.iloc[-1], ~np.isnan(numbers[-1])
        if occurrences[last] == 1 and is_known.any():
            is_summary = is_mean[is_known].all() and _MEAN.fullmatch(last)
            found += [last] if is_summary or (is_sum | is_mean)[is_known].all() & is_sum.any() else []
        if found:
            position = int(words.isin(found).argmax())
            raise InputError(
                f"{table.index.name or 'row'} {table.index[position]} has {words.iloc[position]!r:.60} under {name}, "
                "and looks like a total of other rows, not a run. Remove the row."
            )
