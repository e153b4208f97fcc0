"""Bayesian deep linear networks at zero noise.

The source is Hanin and Zlokapa, Bayesian Interpolation with Deep Linear Networks, version of January 3, 2023.
An architecture is `layers`, a list of (width, count) pairs. Names load on first use, so that a caller pays
only for the libraries that it needs.
"""

# ruff: noqa: F401

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lampost.theory.deep_linear.evidence import (
        exact,
        log_prior_density,
        log_prior_moments,
        optimal_sigma2,
    )
    from lampost.theory.deep_linear.limits import asymptotic
    from lampost.theory.deep_linear.multiprecision import precise
    from lampost.theory.deep_linear.predictive import (
        characteristic_function,
        perpendicular_norm2,
        predictive_density,
        predictive_quantile,
    )
    from lampost.theory.deep_linear.regimes import (
        best_depth,
        best_lambda_prior,
        best_sigma2,
        finite_depth,
        fixed_lambda_post,
        fixed_lambda_prior,
    )
    from lampost.theory.deep_linear.sampling import monte_carlo

_HOMES = {
    "exact": "evidence",
    "log_prior_density": "evidence",
    "log_prior_moments": "evidence",
    "optimal_sigma2": "evidence",
    "asymptotic": "limits",
    "precise": "multiprecision",
    "monte_carlo": "sampling",
    "characteristic_function": "predictive",
    "perpendicular_norm2": "predictive",
    "predictive_density": "predictive",
    "predictive_quantile": "predictive",
    "best_depth": "regimes",
    "best_lambda_prior": "regimes",
    "best_sigma2": "regimes",
    "finite_depth": "regimes",
    "fixed_lambda_post": "regimes",
    "fixed_lambda_prior": "regimes",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
