"""Checks that hold on any data."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from lampost_analysis.runs import cells
from lampost_analysis.sections import Check, Part, claiming
from lampost_analysis.sections.deep_linear_data.selection import COVERAGES, EVIDENCE, exact_cells

_TOLERANCE = 1e-6
_RIDGE = {
    EVIDENCE: "At depth 0 the evidence is that of Bayesian ridge",
    "holdout_error": "At depth 0 the held-out error is that of Bayesian ridge",
    "holdout_log_density": "At depth 0 the held-out log density is that of Bayesian ridge",
}


def _gaps(rows: pd.DataFrame, name: str) -> pd.Series:
    """Differences relative to the size of what is rounded on the way."""
    exact, ridge = rows[name], rows[f"{name}_ridge"]
    size = {EVIDENCE: rows["n_data"], "holdout_error": rows["noise_variance"]}.get(name, 1.0)
    return ((exact - ridge).abs() / (ridge.abs() + size)).fillna(np.inf)


def _against_ridge(cube: xr.Dataset, name: str, claim: str) -> Check:
    rows = pd.DataFrame()
    if name in cube and f"{name}_ridge" in cube:
        rows = cells(cube, [name, f"{name}_ridge"], where="depth == 0").dropna(subset=[f"{name}_ridge"])
    if rows.empty:
        return Check.undecided(claim, "this output by `exact` and by `ridge`, in cells at depth 0 with noise")
    rule = f"largest relative difference over {len(rows):,} cells, at most $10^{{-6}}$"
    return Check.within(claim, 0, _gaps(rows, name).max(), 0, _TOLERANCE, rule)


def _violations(name: str, holds: pd.Series, needs: str) -> Check:
    if not len(holds):
        return Check.undecided(name, needs, "integrity")
    return Check.never(name, int((~holds).sum()), f"cells that break it, of {len(holds):,}", "integrity")


@claiming("Checks that hold on any data", _RIDGE.values())
def identities(cube: xr.Dataset) -> Iterator[Part]:
    """Without hidden layers, the results are those of Bayesian ridge regression."""
    table = exact_cells(cube)
    yield (
        "At depth 0 the model is Bayesian ridge regression, which the method `ridge` computes by a QR "
        "factorisation, with no SVD and no integral. With hidden layers, `monte_carlo` draws real weight matrices "
        "and weights them by the data, in the cells where those weights do not collapse; it is scored below."
    )
    yield from (_against_ridge(cube, name, claim) for name, claim in _RIDGE.items())
    if EVIDENCE in table:
        noisy = table[table["noise_variance"] > 0]
        ceiling = (
            -(noisy["n_data"] - noisy["centre"].astype(int)) / 2 * np.log(2 * np.pi * noisy["noise_variance"])
        )
        holds = noisy[EVIDENCE] <= ceiling + _TOLERANCE * (noisy["n_data"] + ceiling.abs())
        yield _violations("No evidence exceeds the likelihood of a perfect fit", holds, "cells with noise")
    if "holdout_coverage" in table:
        shares = table.loc[table["n_holdout_realised"] > 0, [*COVERAGES.values()]]
        holds = (np.diff(shares, axis=1, prepend=0, append=1) >= 0).all(axis=1)
        yield _violations(
            "A wider interval covers at least as many labels", pd.Series(holds), "held-out rows"
        )
