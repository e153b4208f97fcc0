"""The cells that hold both drawn data sets and the limit, and how far the limit can be trusted."""

import numpy as np
import pandas as pd
import xarray as xr

from lampost.theory.deep_linear.teacher import Errors
from lampost_analysis.sections import Needs, cached
from lampost_analysis.sections._margins import networks

SMALLEST_SIZE = 16  # below it an expansion in 1/size says nothing
SECOND_ORDER = 6  # the relative error of `test_error_first_order` stays below this over size²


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
    table["remainder"] = SECOND_ORDER * table.test_error_limit / table.smallest_size**2
    return table


def large(table: pd.DataFrame) -> pd.DataFrame:
    """The rows in which the expansion holds."""
    return table[(table.smallest_size >= SMALLEST_SIZE) & table.test_error_limit.between(1e-300, 1e300)]
