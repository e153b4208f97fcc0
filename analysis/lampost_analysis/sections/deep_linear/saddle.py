"""Exact results against the one saddle point that holds in every regime."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from lampost_analysis.sections import Check, Needs, Part, section
from lampost_analysis.sections.deep_linear.lines import point
from lampost_analysis.sections.deep_linear.posteriors import exact_values
from lampost_analysis.verdicts import UNDECIDED

ROUNDING = 1e-9
_SYMBOLS = {"variance_ratio": "$c$", "log_density": r"$\log D$"}
_CLAIMS = {output: f"Saddle point: {symbol}" for output, symbol in _SYMBOLS.items()}


def _check(cube: xr.Dataset, output: str) -> Check:
    name = _CLAIMS[output]
    try:
        table = exact_values(cube, output)
    except Needs as lacking:
        return Check.undecided(name, lacking.what)
    is_relative = output == "variance_ratio"
    table = table[table["doubt"] < 0.1 * (table["theory"] if is_relative else 1)]
    if table.empty:
        return Check.undecided(
            name, f"larger widths and data sizes, to compare {_SYMBOLS[output]} with its limit"
        )
    allowed = 2 * table["doubt"] + ROUNDING * (table["theory"].abs() + (not is_relative))
    strain = ((table["value"] - table["theory"]).abs() / allowed).fillna(np.inf)
    worst = table.loc[strain.idxmax()]
    where = point(worst, ["depth", "width", "n_data", "nu", "sigma2"])
    rule = f"within the neglected terms; the worst of {len(table):,}, at {where}"
    bound = allowed[strain.idxmax()]
    return Check(name, worst["theory"], worst["value"], bound, strain.max() <= 1, rule)


@section(
    "The saddle point", list(_CLAIMS.values()), claim="One large-size equation matches the exact results."
)
def saddle_point(cube: xr.Dataset) -> Iterator[Part]:
    """The section that holds the exact variance ratio and log D to their limits."""
    verdicts = [_check(cube, output) for output in _CLAIMS]
    if all(check.verdict == UNDECIDED for check in verdicts):
        raise Needs(verdicts[0].needs)
    yield (
        r"One equation covers every regime and unequal widths. Over the shapes $a = P/2, N_1/2, \ldots, N_L/2$, "
        r"$$\sum_a \log\left(1 + \frac{\tau}{a}\right) = \log\frac{\nu}{\sigma^{2(L+1)}}, \qquad "
        r"c \to \frac{P}{P + 2\tau}.$$ "
        r"The exact $c$ is compared with this limit and its first correction, and $\log D$, the part of the log "
        "evidence that depends on the architecture, with its limit. The uncertainty is the size of the next terms."
    )
    yield from verdicts
