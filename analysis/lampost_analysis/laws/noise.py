"""How noisy each point is, from standard errors, repeats or the residuals."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from lampost_analysis.laws.points import Points
from lampost_analysis.runs import codes

# The powers of a size that the noise may follow, with their odds against even noise before any data are seen.
_NOISE_POWERS = {-1.0: 0.01, -0.5: 0.04, -0.25: 0.03, 0.25: 0.03, 0.5: 0.06, 1.0: 0.2, 1.5: 0.01}


def noise_scale(points: Points, variables: list[str], on_logs: bool) -> tuple[np.ndarray, str]:
    """What divides each residual, and a few words on where it comes from."""
    if points.error is not None:
        return points.error / (points.value if on_logs else 1), "their standard errors"
    if points.repeats:
        cell = codes(points.table, [*dict.fromkeys([*variables, *points.inputs * points.is_cube])])
        columns = [points.value, *map(points.column, variables)]
        share = (points.run.max() + 1) / len(points)
        scale = _from_repeats(np.log(points.value) if on_logs else points.value, cell, columns, share)
        if scale is not None:
            return scale, "the scatter of their repeats"
    return np.ones(len(points)), ""


def _from_repeats(
    values: np.ndarray, cell: np.ndarray, columns: list[np.ndarray], share: float
) -> np.ndarray | None:
    """Each cell's standard deviation, drawn towards a power law of its mean and its variables.

    A variance from a few repeats is so rough that weighting by it alone does harm. It is moderated by as much
    as the cells agree (Smyth, Stat. Appl. Genet. Mol. Biol. 3, 2004, article 3). The points of a curve repeat its
    noise, so each counts as only this `share` of a run.
    """
    counts = np.bincount(cell)
    means = np.bincount(cell, values) / counts
    squares = np.bincount(cell, (values - means[cell]) ** 2)
    usable = (counts > 1) & (squares > 1e-26 * means**2)
    if usable.sum() < 3:
        return None
    freedom, squares = counts[usable] - 1, squares[usable]
    shapes, priors = _shapes([np.bincount(cell, column) / counts for column in columns])
    pooled = (squares / shapes[:, usable] ** 2).sum(axis=1) / freedom.sum()
    chances = special.softmax(
        np.log(priors) - share * (np.log(shapes[:, usable]) @ freedom + freedom.sum() / 2 * np.log(pooled))
    )
    smooth = chances @ np.log(pooled[:, None] * shapes**2)
    # Of the logs of the variances, and unbiased.
    gaps = np.log(squares / 2) - special.digamma(freedom / 2) - smooth[usable]
    by_chance = special.polygamma(1, freedom / 2)
    excess = max(np.mean(gaps**2) - by_chance.mean() * (1 + 6 / np.sqrt(share * len(gaps))), 0)
    smooth[usable] += gaps * excess / (excess + by_chance)
    return np.exp(smooth / 2)[cell]


def _shapes(sizes: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Even noise, and noise that is a power of one of the sizes (model, point); and the odds of each."""
    logs = [np.log(np.abs(size)) for size in sizes if (np.sign(size) * size[0] > 0).all()]
    logs = [np.clip(log - log.mean(), -7, 7) for log in logs if np.ptp(log) > 0.2]
    shapes = np.exp([np.zeros(len(sizes[0])), *(power * log for log in logs for power in _NOISE_POWERS)])
    return shapes, np.r_[1.0, np.tile([*_NOISE_POWERS.values()], len(logs)) / max(len(logs), 1)]


@dataclass(frozen=True)
class NoiseModels:
    """Ways in which the noise may vary: a `shape` (model, point) each, with its `chance` given the residuals.

    `squares` is what each leaves of the residuals, once they are divided by its shape.
    """

    shapes: np.ndarray
    squares: np.ndarray
    chances: np.ndarray
    freedom: int

    @classmethod
    def given(
        cls,
        residual: np.ndarray,
        directions: np.ndarray,
        sizes: list[np.ndarray],
        scale: np.ndarray,
        odds: float = 0.0,
    ) -> "NoiseModels":
        """Even noise, or a power of one of `sizes`, weighed by the restricted likelihood.

        `directions` (point, constant) are orthonormal, and span the changes that the fit can make. The residuals
        have been divided by `scale`, which is itself the noise's shape with these `odds`.
        """
        shapes, priors = _shapes(sizes)
        shapes, priors = np.vstack([shapes / scale, np.ones_like(scale)]), np.r_[priors, odds + 1e-300]
        freedom = len(residual) - directions.shape[1]
        basis, triangle = np.linalg.qr(directions / shapes[..., None])
        even = residual / shapes
        squares = np.sum((even - (basis @ (even[:, None] @ basis).mT)[..., 0]) ** 2, axis=1) + 1e-300
        volume = np.log(np.abs(np.diagonal(triangle, axis1=1, axis2=2))).sum(axis=1) + np.log(shapes).sum(
            axis=1
        )
        return cls(
            shapes, squares, special.softmax(np.log(priors) - volume - freedom / 2 * np.log(squares)), freedom
        )

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Fresh noise (resample, point). Its shape and its level are drawn too, since neither is known."""
        models = rng.choice(len(self.chances), count, p=self.chances)
        levels = np.sqrt(self.squares[models] / rng.chisquare(self.freedom, count))
        return levels[:, None] * self.shapes[models] * rng.normal(size=(count, self.shapes.shape[1]))
