"""Linear or logarithmic: which suits some values."""

from typing import Any

import numpy as np

LARGEST = 1e150  # beyond it, an axis would overflow


def drawable(values: Any) -> Any:
    """A series or data frame with NaN for infinities, and for numbers that would overflow an axis."""
    return values.where(values.abs() < LARGEST)


def scale(values: Any) -> str:
    """The axis scale that suits these values: "log" if they are positive and span decades, else "linear"."""
    finite = np.asarray(values, dtype=float)
    finite = finite[np.isfinite(finite)]
    if not finite.size or finite.min() <= 0 or finite.max() < 10 * finite.min():
        return "linear"
    return "log" if np.median(np.unique(finite)) < 0.4 * finite.max() else "linear"
