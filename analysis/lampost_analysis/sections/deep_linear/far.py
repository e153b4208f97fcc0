"""Each law beside the saddle point, at sizes so large that nothing but a mistake can part them.

A rehearsal puts the distance between the two down to finite size, and allows for it. That is fair only if the
distance vanishes with size. Otherwise a mistake in a law would widen its own tolerance.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from lampost.theory import deep_linear

_NU, _RATIO, _ALPHA = np.array([0.4, 3.0]), np.array([1.7, 0.3]), 0.7
_LARGE, _HUGE = 1e6, 1e13
_STEP = 1e-3
_AGREEMENT = 1e-4  # relative, and far above the 1/_LARGE and _STEP² that are left


def _saddle(
    depth: ArrayLike, width: ArrayLike, n_data: float, sigma2: ArrayLike = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    limits = deep_linear.asymptotic([(width, depth)], n_data, 2 * n_data, _NU, sigma2)
    return limits.variance_ratio_first_order, limits.log_density


def _peak_near(start: np.ndarray, log_density: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """One Newton step towards the maximum, which leaves the maximum itself where it is."""
    low, middle, high = (log_density(start * np.exp(side * _STEP)) for side in (-1, 0, 1))
    return start * np.exp(-_STEP * (high - low) / (2 * (high - 2 * middle + low)))


def _collapse() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    def at(depth: float, n_data: float, factor: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        return _saddle(depth, depth * n_data / (factor * _RATIO), n_data)

    law, limit = deep_linear.fixed_lambda_post(_RATIO, _NU), at(_HUGE, _HUGE)[0]
    gain = at(_LARGE, _LARGE, 1 + _STEP)[1] - at(_LARGE, _LARGE, 1 - _STEP)[1]
    return {
        "curve": (law.variance_ratio, limit),
        "data_correction": (law.data_correction, _LARGE * (at(_HUGE, _LARGE)[0] / limit - 1)),
        "depth_correction": (law.depth_correction, _LARGE * (at(_LARGE, _HUGE)[0] / limit - 1)),
        "slope": (law.evidence_slope, gain / (2 * _STEP * _RATIO * _LARGE)),
    }


def _proportional() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    deep, shallow = (
        deep_linear.fixed_lambda_prior(_RATIO, _ALPHA, _NU),
        deep_linear.finite_depth(3, _ALPHA, _NU),
    )
    ratio, log_density = _saddle(_RATIO * _LARGE, _LARGE, _ALPHA * _LARGE)
    limit, loss = _saddle(3, _HUGE, _ALPHA * _HUGE)
    return {
        "lambda_prior_correction": (deep.correction, _LARGE * (ratio - 1)),
        "lambda_prior_evidence": (deep.log_density, log_density),
        "depth_limit": (shallow.variance_ratio, limit),
        "depth_coefficient": (
            shallow.correction,
            _LARGE * (_saddle(3, _LARGE, _ALPHA * _LARGE)[0] / limit - 1),
        ),
        "penalty": (shallow.penalty, -loss / _HUGE),
    }


def _optima() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    sigma2 = _NU**0.2
    searches: dict[str, tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]] = {
        "best_sigma2": (deep_linear.best_sigma2(3, _NU), lambda best: _saddle(3, _HUGE, _HUGE, best)[1]),
        "best_depth": (
            deep_linear.best_depth(sigma2, _NU),
            lambda best: _saddle(best, _HUGE, _HUGE, sigma2)[1],
        ),
        "best_lambda_prior": (
            deep_linear.best_lambda_prior(_NU),
            lambda best: _saddle(best * _LARGE, _LARGE, _LARGE)[1],
        ),
    }
    return {name: (best, _peak_near(best, log_density)) for name, (best, log_density) in searches.items()}


def mistaken_laws() -> frozenset[str]:
    """The laws that are not the limit of the saddle point. None is, unless a formula is wrong."""
    with np.errstate(all="ignore"):
        pairs = _collapse() | _proportional() | _optima()
    return frozenset(name for name, pair in pairs.items() if not np.allclose(*pair, rtol=_AGREEMENT, atol=0))
