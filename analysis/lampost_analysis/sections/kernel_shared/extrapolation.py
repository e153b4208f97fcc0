"""The gap between simulation and limit at infinite size, pooled over settings.

A wrong limit leaves a relative gap that does not fall with size. One setting measures it to a few percent.
Many together measure their mean far better, because their draws are independent.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

# Sampling errors average out over settings and truncations may not, so in a weight they count this much more.
_TRUNCATION_WEIGHT = 5


class Extrapolated(NamedTuple):
    """The mean relative gap, its standard error with its degrees of freedom, and a bound on the 1/m² term."""

    gap: float
    error: float
    freedom: int
    truncation: float


def effective_count(errors: pd.Series) -> int:
    """The noisiest settings make up a pooled standard error, so it has only their degrees of freedom."""
    largest = errors.abs().max(skipna=False)
    if not 0 < largest < np.inf:
        return 1
    squares = (errors / largest) ** 2
    return int(squares.sum() ** 2 / (squares**2).sum())


def extrapolated(ladders: pd.DataFrame, keys: Sequence[str]) -> Extrapolated:
    """Fit a line in 1/m to the gaps of each setting, which `keys` name, and average where the lines end."""
    setting = ladders.groupby(list(keys)).ngroup()

    def total(values: pd.Series) -> pd.Series:
        return values.groupby(setting).sum().where(values.notna().groupby(setting).all())

    def mean(values: pd.Series) -> pd.Series:
        return values.groupby(setting).transform("mean")

    x = ladders.n_data.groupby(setting).transform("max") / ladders.n_data  # 1 at the largest size
    count = x.groupby(setting).transform("size")
    to_slope = (x - mean(x)) / (count * mean((x - mean(x)) ** 2))
    to_end = 1 / count - mean(x) * to_slope
    variance = total((to_end * ladders.error) ** 2)
    # The second-order term is taken as the square of the first, as in a geometric series. The first is the
    # measured slope, which an offset of the limit does not change, or the guess from the sizes if that is more.
    first_order = np.maximum(total(to_slope * ladders.gap).abs(), ladders.effect.groupby(setting).min() / 2)
    truncation = total(to_end * x**2).abs() * first_order**2
    # The median steadies the weights: a mean of skewed draws is low just where its own error seems small.
    doubt = variance + variance.median() + (_TRUNCATION_WEIGHT * truncation) ** 2
    share = ladders.share.groupby(setting).mean()  # of the gap's unit, that is the limit itself
    weight = share.clip(lower=0.01) / doubt
    weight /= (weight * share.clip(lower=0.01)).sum(skipna=False)
    errors = weight * np.sqrt(variance)
    return Extrapolated(
        gap=float((weight * total(to_end * ladders.gap)).sum(skipna=False)),
        error=float(np.sqrt((errors**2).sum())),
        freedom=effective_count(errors.fillna(0)) * (int(ladders.draws.min()) - 1),
        truncation=float((weight * truncation).sum()),
    )
