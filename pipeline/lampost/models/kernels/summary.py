"""Means and medians over drawn matrices, with their standard errors."""

import math

import numpy as np

from lampost.contract.model import Output


def mean(name: str, values: np.ndarray) -> dict[str, float]:
    """The `_mc` and `_mc_se` variables of some draws. The error is infinite if it cannot be measured."""
    is_measurable = values.size > 1 and np.isfinite(values).all()
    error = np.std(values, ddof=1) / math.sqrt(values.size) if is_measurable else math.inf
    return {f"{name}_mc": float(np.mean(values)), f"{name}_mc_se": float(error)}


def mean_and_median(name: str, values: np.ndarray) -> dict[str, float]:
    """The median's error comes from the order statistics about two standard errors to each side of it."""
    ordered, count = np.sort(values), values.size
    rank = max(round((count + 1) / 2 - math.sqrt(count)), 1)
    low, high = ordered[rank - 1], ordered[-rank]
    is_measurable = count > 1 and np.isfinite(high)
    error = (high - low) * math.sqrt(count) / (2 * (count + 1 - 2 * rank)) if is_measurable else math.inf
    medians = {f"{name}_mc_median": float(np.median(values)), f"{name}_mc_median_se": float(error)}
    return mean(name, values) | medians


def median_outputs(output: Output) -> tuple[Output, Output]:
    """The declarations of an output's median and of its standard error."""
    name = f"{output.name}_mc_median"
    return (
        Output(name, f"{output.description}, median over drawn matrices", output.symbol),
        Output(f"{name}_se", f"standard error of {name}"),
    )
