"""Exact results against the one saddle point that holds in every regime."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from lampost_analysis.sections import Check, Needs, Part, section
from lampost_analysis.sections.deep_linear.lines import point
from lampost_analysis.sections.deep_linear.posteriors import exact_values

ROUNDING = 1e-9


def _check(cube: xr.Dataset, output: str, name: str) -> Check | Needs:
    try:
        table = exact_values(cube, output)
    except Needs as lacking:
        return lacking
    is_relative = output == "variance_ratio"
    table = table[table["doubt"] < 0.1 * (table["theory"] if is_relative else 1)]
    if table.empty:
        return Needs(f"larger widths and data sizes, to compare {name} with its limit")
    allowed = 2 * table["doubt"] + ROUNDING * (table["theory"].abs() + (not is_relative))
    strain = ((table["value"] - table["theory"]).abs() / allowed).fillna(np.inf)
    worst = table.loc[strain.idxmax()]
    where = point(worst, ["depth", "width", "n_data", "nu", "sigma2"])
    rule = f"within the neglected terms; the worst of {len(table):,}, at {where}"
    bound = allowed[strain.idxmax()]
    return Check(f"Saddle point: {name}", worst["theory"], worst["value"], bound, strain.max() <= 1, rule)


@section("The saddle point")
def saddle_point(cube: xr.Dataset) -> Iterator[Part]:
    verdicts = [_check(cube, "variance_ratio", "$c$"), _check(cube, "log_density", r"$\log D$")]
    if isinstance(verdicts[0], Needs) and isinstance(verdicts[1], Needs):
        raise verdicts[0]
    yield (
        r"One equation covers every regime and unequal widths. Over the shapes $a = P/2, N_1/2, \ldots, N_L/2$, "
        r"$$\sum_a \log\left(1 + \frac{\tau}{a}\right) = \log\frac{\nu}{\sigma^{2(L+1)}}, \qquad "
        r"c \to \frac{P}{P + 2\tau}.$$ "
        r"The exact $c$ is compared with this limit and its first correction, and $\log D$, the part of the log "
        "evidence that depends on the architecture, with its limit. The uncertainty is the size of the next terms."
    )
    yield from verdicts
