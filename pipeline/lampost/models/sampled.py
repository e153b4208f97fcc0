"""The variables of a sampled method: means and medians over its draws, with their standard errors."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lampost.contract.model import Output


def with_errors(suffix: str, estimates: Mapping[str, Any]) -> dict[str, float]:
    """The variables `<name><suffix>` and `<name><suffix>_se`, from a value and its error for each name."""
    return {
        name + suffix + ending: float(number)
        for name, pair in estimates.items()
        for ending, number in zip(("", "_se"), pair, strict=True)
    }


def paired(values: Any, errors: Any) -> dict[str, tuple[Any, Any]]:
    """Estimates by name, from a named tuple of values and one of their errors."""
    return dict(zip(values._fields, zip(values, errors, strict=True), strict=True))


def mean_and_error(values: np.ndarray) -> tuple[float, float]:
    """The standard error is infinite if it cannot be measured."""
    is_measurable = values.size > 1 and np.isfinite(values).all()
    error = np.std(values, ddof=1) / math.sqrt(values.size) if is_measurable else math.inf
    return float(np.mean(values)), error


def mean(name: str, values: np.ndarray) -> dict[str, float]:
    """The `_mc` and `_mc_se` variables of some draws."""
    return with_errors("_mc", {name: mean_and_error(values)})


def mean_and_median(name: str, values: np.ndarray) -> dict[str, float]:
    """The median's error comes from the order statistics about two standard errors to each side of it."""
    ordered, count = np.sort(values), values.size
    rank = max(round((count + 1) / 2 - math.sqrt(count)), 1)
    low, high = ordered[rank - 1], ordered[-rank]
    is_measurable = count > 1 and np.isfinite(high)
    error = (high - low) * math.sqrt(count) / (2 * (count + 1 - 2 * rank)) if is_measurable else math.inf
    return mean(name, values) | with_errors("_mc_median", {name: (np.median(values), error)})


def median_outputs(output: Output) -> tuple[Output, Output]:
    """The declarations of an output's median and of its standard error."""
    name = f"{output.name}_mc_median"
    return (
        Output(name, f"{output.description}, median over drawn matrices", output.symbol),
        Output(f"{name}_se", f"standard error of {name}"),
    )
