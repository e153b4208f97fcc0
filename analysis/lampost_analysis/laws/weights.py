"""How noisy each point is, where standard errors or repeats say."""

import numpy as np
from scipy import special

from lampost_analysis.laws.points import Points, codes


def noise_scale(points: Points, variables: list[str], on_logs: bool) -> tuple[np.ndarray, str]:
    """What divides each residual, and a few words on where it comes from."""
    if points.error is not None:
        return points.error / (points.value if on_logs else 1), "their standard errors"
    if points.repeats:
        cell = codes(points.table, [*dict.fromkeys([*variables, *points.inputs * points.is_cube])])
        columns = [points.value, *map(points.column, variables)]
        scale = _from_repeats(np.log(points.value) if on_logs else points.value, cell, columns)
        if scale is not None:
            return scale, "the scatter of their repeats"
    return np.ones(len(points)), ""


def _from_repeats(values: np.ndarray, cell: np.ndarray, columns: list[np.ndarray]) -> np.ndarray | None:
    """Each cell's standard deviation, drawn towards a power law of its mean and its variables.

    A variance from a few repeats is so rough that weighting by it alone does harm. It is moderated by as much
    as the cells agree (Smyth, Stat. Appl. Genet. Mol. Biol. 3, 2004, article 3).
    """
    counts = np.bincount(cell)
    means = np.bincount(cell, values) / counts
    squares = np.bincount(cell, (values - means[cell]) ** 2)
    usable = (counts > 1) & (squares > 1e-26 * means**2)
    if usable.sum() < 3:
        return None
    half = (counts[usable] - 1) / 2
    logs = np.log(squares[usable] / 2) - special.digamma(half)  # unbiased for the log of the variance
    centres = [np.bincount(cell, column) / counts for column in columns]
    terms = [np.ones(len(counts)), *(np.log(each) for each in centres if (each > 0).all())]
    design = np.stack(terms[: max(usable.sum() // 3, 1)], axis=1)
    smooth = design @ np.linalg.lstsq(design[usable], logs, rcond=1e-6)[0]
    scatter = np.sum((logs - smooth[usable]) ** 2) / (len(logs) - design.shape[1])
    chance = special.polygamma(1, half)
    excess = max(scatter - chance.mean() * (1 + np.sqrt(2 / len(logs))), 0)
    smooth[usable] += (logs - smooth[usable]) * excess / (excess + chance)
    return np.exp(smooth / 2)[cell]
