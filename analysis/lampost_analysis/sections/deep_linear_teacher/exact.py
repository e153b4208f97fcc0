"""What holds at any size: the exact means beside the simulation, and identities among the drawn errors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import xarray as xr

from lampost.theory.deep_linear.teacher import expected_bias
from lampost_analysis.plotting.chart import Chart
from lampost_analysis.plotting.choosing import ranked_axes
from lampost_analysis.plotting.figure import figure
from lampost_analysis.plotting.picture import Picture
from lampost_analysis.plotting.scales import drawable
from lampost_analysis.runs import samples
from lampost_analysis.sections import Check, Figure, Needs, Part, Table, axes, claiming, label
from lampost_analysis.sections.curves import headed, thinned
from lampost_analysis.sections.generic.slices import family
from lampost_analysis.sections.margins import every_cell, networks

_SIMULATIONS = {
    "mc": ("monte_carlo", "drawn data sets"),
    "data_matrices": ("data_matrices", "real input matrices"),
}
_CLAIMS = {
    (output, suffix): f"Exact {output.replace('_', ' ')} against {words}"
    for suffix, (_, words) in _SIMULATIONS.items()
    for output in ("variance", "test_error")
}
_QUADRATURE = 1e-6
_HEADERS = {
    "test_error": "exact",
    "test_error_mc": "drawn",
    "test_error_mc_se": "standard error",
    "test_error_limit": "limit",
}
_BIAS = "Bias at finite size"
_REAL = {"test_error": "Test error on real input matrices", "variance": "Variance on real input matrices"}


def _at_smallest_sizes(cube: xr.Dataset, output: str, most: int) -> Picture:
    """Lines along the longest axis, with the fewest samples and inputs, where size matters most."""
    along = next(iter(ranked_axes(cube, output)), None)
    for name in {"n_data", "n_input"} & axes(cube).keys():
        if along and (home := axes(cube).get(name)) not in (None, axes(cube)[along]):
            cube = cube.isel({home: [int(cube[name].values.argmin())]})
    return family(cube, output, output, along, None, most)


@figure
def exact_test_error(cube: xr.Dataset, *, output: str = "test_error", most: int = 3) -> Chart:
    """The exact "test_error" or "variance" along the longest axis, with drawn data sets and the limit."""
    shown = _at_smallest_sizes(cube, output, most)
    return replace(shown.chart, table=shown.table())


def _check(cube: xr.Dataset, output: str, suffix: str) -> Check:
    name, drawn = _CLAIMS[output, suffix], f"{output}_{suffix}"
    try:
        rows = networks(cube, output, drawn, f"{drawn}_se")
    except Needs:
        return Check.undecided(name, f"`{output}` by the methods `exact` and `{_SIMULATIONS[suffix][0]}`")
    rows = rows[np.isfinite(rows[f"{drawn}_se"])]
    error = np.hypot(rows[f"{drawn}_se"], _QUADRATURE * drawable(rows[output]).fillna(0))
    needs = "cells away from the threshold"
    return every_cell(name, rows[output], rows[drawn], error, samples=samples(cube, drawn), needs=needs)


@claiming("The exact error at finite size", _CLAIMS.values())
def exact_means(cube: xr.Dataset) -> Iterator[Part]:
    """The exact test error at finite size matches simulations."""
    if "test_error" not in cube or "variance" not in cube:
        raise Needs("`variance` and `test_error` by the method `exact`")
    yield (
        r"Below the threshold the variance is $(1 - \alpha_0)\,\mathrm{E}[\nu\,c(\nu)]$, with $c$ the exact variance "
        r"ratio. The law of $\nu = \|\theta^*\|^2 N_0/P$ over Gaussian data sets is known at every size, so the mean "
        "is an integral and needs neither sampling nor a limit. The simulations share only $c$ with it."
    )
    for output, suffix in _CLAIMS:
        yield _check(cube, output, suffix)
    rows = networks(cube, "variance")
    if ((rows["n_input"] - rows["n_data"] == 1) & (rows["label_noise"] > 0)).any():
        yield (
            "With noise at $P = N_0 - 1$ the variance is finite, but a deep network owes most of it to data sets "
            "too rare to be drawn. The drawn mean has an infinite standard error there."
        )
    shown = _at_smallest_sizes(cube, "test_error", 3)
    for output in ("test_error", "variance"):
        caption = "The exact mean at the smallest sizes, beside the other methods."
        yield Figure(exact_test_error, caption, {"output": output}, f"exact_{output}")
    headers = {name: label(cube, name) for name in axes(cube)} | _HEADERS
    table = headed(thinned(shown.table(), 13), headers)
    yield Table("exact_test_error", "The test error at some of those points.", table, digits=5)


@claiming("Checks that hold at any size", [_BIAS, *_REAL.values()])
def identities(cube: xr.Dataset) -> Iterator[Part]:
    """Simulations agree with the identities that hold at any size."""
    if not all(f"{name}_mc" in cube for name in ("bias", "variance", "test_error")):
        raise Needs("the method `monte_carlo`, with all three outputs")
    rows = networks(cube, "bias_mc", "bias_mc_se", "variance_mc", "test_error_mc")
    yield (
        "The mean bias is known exactly at every size, and the test error of each data set is its bias plus its "
        "variance. The method `data_matrices` repeats the drawn errors by least squares on real input matrices."
    )
    draws = samples(cube, "bias_mc")
    exact = expected_bias(rows.n_data, rows.n_input, rows.label_noise)
    yield every_cell(_BIAS, exact, rows.bias_mc, rows.bias_mc_se, samples=draws)
    total = rows.bias_mc + rows.variance_mc
    yield every_cell(
        "Test error is bias plus variance", total, rows.test_error_mc, 0.0, samples=draws, kind="integrity"
    )
    if "test_error_data_matrices" not in cube:
        raise Needs("the method `data_matrices`, to compare with least squares on real input matrices")
    for output, claim in _REAL.items():
        names = [f"{output}_{suffix}" for suffix in ("data_matrices", "data_matrices_se", "mc", "mc_se")]
        real, real_error, drawn, drawn_error = (networks(cube, *names)[name] for name in names)
        error = np.hypot(real_error, drawn_error)
        yield every_cell(claim, drawn, real, error, samples=samples(cube, *names[::2]))
