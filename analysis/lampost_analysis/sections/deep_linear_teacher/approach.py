"""Drawn data sets beside the limit: where that can be trusted, and how the test error approaches it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from lampost.errors import InputError
from lampost.theory.deep_linear.teacher import Errors
from lampost_analysis.fits import fit_finite_size
from lampost_analysis.laws.estimate import DECISIVE, UNDEFINED, Estimate
from lampost_analysis.plotting.chart import Chart, Dots, Line
from lampost_analysis.plotting.figure import figure
from lampost_analysis.runs import samples
from lampost_analysis.sections import Check, Figure, Needs, Part, Table, axes, cached, claiming
from lampost_analysis.sections.curves import curves, headed, logarithmic
from lampost_analysis.sections.margins import every_cell, networks

_SMALLEST_SIZE = 16  # below it an expansion in 1/size says nothing
_SECOND_ORDER = 6  # the relative error of `test_error_first_order` stays below this over size²
_FEWEST_SIZES = 4
_PROPORTION = 1.1  # how far size × predicted gap may vary along a curve that follows the law
_CLEAR = 5  # standard errors by which a gap must be predicted to stand out
_FIRST_ORDER = "Test error at finite size, against the limit with its $1/N$ term"
_EXPONENT = "Exponent of the approach"


@cached
def with_limits(cube: xr.Dataset) -> pd.DataFrame:
    """Adds `rho` (log of ν over the prior's scale), the expansion's `smallest_size` and `remainder`."""
    names = [name + suffix for name in Errors._fields for suffix in ("_mc", "_mc_se", "_limit")]
    if not all(name in cube for name in names):
        raise Needs("the methods `asymptotic` and `monte_carlo`, with all three outputs")
    table = networks(cube, *names, "test_error_first_order").copy()
    sigma2 = table.get("sigma2_realised", table.sigma2).astype(float)
    table["rho"] = np.log(table.nu) - (table.depth + 1) * np.log(sigma2)
    # The posterior shifts P and every width by the same amount, P/c − P, and the smallest result counts.
    shifted = table.n_data * (1 - table.true_alpha0) * table.nu / table.variance_limit
    shifted = np.minimum(shifted, shifted - table.n_data + table.narrowest).where(table.depth > 0)
    sizes = [table.n_data, table.n_input, (table.n_input - table.n_data).abs(), shifted]
    table["smallest_size"] = pd.concat(sizes, axis=1).min(axis=1)
    table["remainder"] = _SECOND_ORDER * table.test_error_limit / table.smallest_size**2
    return table


def large(table: pd.DataFrame) -> pd.DataFrame:
    """The rows in which the expansion holds."""
    return table[(table.smallest_size >= _SMALLEST_SIZE) & table.test_error_limit.between(1e-300, 1e300)]


@cached
def _mean_gaps(cube: xr.Dataset) -> pd.DataFrame:
    """The relative gap to the limit at each P, averaged over the curves on which it is predicted to go as 1/P."""
    table = large(with_limits(cube)).copy()
    table["predicted"] = table.test_error_first_order / table.test_error_limit - 1
    table["gap"] = table.test_error_mc / table.test_error_limit - 1
    table["error"] = table.test_error_mc_se / table.test_error_limit
    by_sizes: dict[tuple[float, ...], list[pd.DataFrame]] = {}
    for along in {dimension: name for name, dimension in axes(cube).items()}.values():
        if along in ("n_data", "n_input", "width", "depth") or axes(cube)[along] not in cube.coords:
            for _, rows in curves(cube, table, along, least=_FEWEST_SIZES, most=500):
                rows = rows.sort_values("n_data")
                sign = np.sign(rows.predicted.iloc[0])
                coefficient = sign * rows.predicted * rows.n_data
                if rows.n_data.is_unique and 0 < coefficient.max() <= _PROPORTION * coefficient.min():
                    signed = rows.assign(gap=sign * rows.gap, predicted=sign * rows.predicted)
                    by_sizes.setdefault(tuple(rows.n_data), []).append(signed)
    if not by_sizes:
        raise Needs(
            f"an axis of {_FEWEST_SIZES} or more sizes along which $P$, $N_0$ and $N$ grow in proportion, for the "
            "exponent of the approach"
        )
    pooled = pd.concat(max(by_sizes.values(), key=lambda found: len(found) * len(found[0]) ** 2))
    gaps = pooled.groupby("n_data").agg(
        gap=("gap", "mean"),
        error=("error", lambda errors: np.linalg.norm(errors) / len(errors)),
        predicted=("predicted", "mean"),
        curves=("gap", "size"),
    )
    return gaps.reset_index()


@figure
def generalisation_approach(cube: xr.Dataset) -> Chart:
    """The relative gap between the test error and its limit against size, with the predicted 1/N term."""
    predicted = Line("predicted", colour="k", label="first order, no fitted parameter")
    layers = [Dots("gap", error="error", label="drawn data sets"), predicted]
    xlabel = "$P$, with the other sizes in proportion"
    gaps = _mean_gaps(cube)
    return logarithmic(
        Chart(gaps, "n_data", layers), xlabel, "relative gap to the limit", (gaps.gap > 0).all()
    )


@claiming("The $1/N$ approach of the test error", [_FIRST_ORDER, _EXPONENT])
def approach(cube: xr.Dataset) -> Iterator[Part]:
    """The test error nears its limit as 1/size, with the predicted coefficient."""
    rows = large(with_limits(cube))
    if rows.empty:
        raise Needs(f"cells in which $P$, $|N_0 - P|$ and the widths are at least {_SMALLEST_SIZE}")
    yield (
        r"At finite size the fitted noise adds $\epsilon P/(N_0-P-1)$ in place of $\epsilon P/(N_0-P)$, the "
        r"variance ratio $c$ has its own correction, and $\nu$ varies from one data set to the next. Each is of "
        "order $1/N$, and `test_error_first_order` holds all three. Below, $n$ is the smallest of the sizes."
    )
    yield every_cell(
        _FIRST_ORDER,
        rows.test_error_first_order,
        rows.test_error_mc,
        rows.test_error_mc_se,
        rows.remainder,
        f"a relative ${_SECOND_ORDER}/n^2$",
        samples=samples(cube, "test_error_mc"),
    )
    gaps = _mean_gaps(cube)
    yield _exponent(gaps)
    count = int(gaps.curves.iloc[0])
    averaged = f", averaged over {count} curves, each with the sign of its predicted gap" * (count > 1)
    yield Figure(generalisation_approach, f"The gap to `test_error_limit`{averaged}.")
    headers = {"n_data": "$P$", "gap": "relative gap", "error": "standard error", "predicted": "first order"}
    yield Table("approach", "The gaps in the figure.", headed(gaps, headers), digits=3)


def _exponent(gaps: pd.DataFrame) -> Check:
    wanting = Check.undecided(_EXPONENT, "more samples or a wider range of sizes")
    clear = gaps[gaps.predicted > _CLEAR * gaps.error]
    if len(clear) < _FEWEST_SIZES or clear.n_data.max() < 8 * clear.n_data.min():
        return wanting

    def fitted(values: pd.Series) -> Estimate:
        try:
            return fit_finite_size(values, clear.n_data.to_numpy(), errors=clear.error, limit=0.0).exponent
        except InputError:
            return UNDEFINED

    # Whether the sizes can decide is asked of the predicted gaps, so that wrong ones cannot excuse themselves.
    if not fitted(clear.predicted).uncertainty < DECISIVE:
        return wanting
    found = fitted(clear.gap)
    rule = "within twice the uncertainty, plus 0.05 for drifting ratios"
    return Check.within(
        _EXPONENT, 1, found.value, found.uncertainty, 2 * min(found.uncertainty, DECISIVE) + 0.05, rule
    )
