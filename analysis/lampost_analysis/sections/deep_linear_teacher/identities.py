"""Checks of the drawn data sets that hold at any size, on any grid."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from lampost.theory.deep_linear.teacher import expected_bias
from lampost_analysis.sections import Needs, Part, section
from lampost_analysis.sections._margins import every_cell, finished


@section("Checks that hold at any size")
def identities(cube: xr.Dataset) -> Iterator[Part]:
    if not all(f"{name}_mc" in cube for name in ("bias", "variance", "test_error")):
        raise Needs("the method `monte_carlo`, with all three outputs")
    rows = finished(cube, "bias_mc", "bias_mc_se", "variance_mc", "test_error_mc")
    yield (
        "The mean bias is known exactly at every size, and the test error of each data set is its bias plus its "
        "variance. The method `data_matrices` repeats the drawn errors by least squares on real input matrices."
    )
    exact = expected_bias(rows.n_data, rows.n_input, rows.label_noise)
    yield every_cell(cube, "Bias at finite size", exact, rows.bias_mc, rows.bias_mc_se)
    total = rows.bias_mc + rows.variance_mc
    yield every_cell(cube, "Test error is bias plus variance", total, rows.test_error_mc, 0.0)
    if "test_error_data_matrices" not in cube:
        raise Needs("the method `data_matrices`, to compare with least squares on real input matrices")
    for output, words in (("test_error", "Test error"), ("variance", "Variance")):
        names = [f"{output}_{suffix}" for suffix in ("data_matrices", "data_matrices_se", "mc", "mc_se")]
        real, real_error, drawn, drawn_error = (finished(cube, *names)[name] for name in names)
        yield every_cell(
            cube, f"{words} on real input matrices", drawn, real, np.hypot(real_error, drawn_error)
        )
