"""Checks that hold on any data."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from lampost_analysis.sections import Check, Needs, Part, cells, section
from lampost_analysis.sections.deep_linear_data.selection import COVERAGES, EVIDENCE, finished

_TOLERANCE = 1e-6
_RIDGE = {
    EVIDENCE: "evidence",
    "holdout_error": "held-out error",
    "holdout_log_density": "held-out log density",
}


def _gaps(rows: pd.DataFrame, name: str) -> pd.Series:
    """Differences relative to the size of what is rounded on the way."""
    exact, ridge = rows[name], rows[f"{name}_ridge"]
    size = {EVIDENCE: rows["n_data"], "holdout_error": rows["noise_variance"]}.get(name, 1.0)
    return ((exact - ridge).abs() / (ridge.abs() + size)).fillna(np.inf)


def _against_ridge(cube: xr.Dataset) -> Iterator[Check]:
    for name, words in _RIDGE.items():
        if name in cube and f"{name}_ridge" in cube:
            rows = cells(cube, [name, f"{name}_ridge"], where="depth == 0").dropna(subset=[f"{name}_ridge"])
            if len(rows):
                rule = f"largest relative difference over {len(rows):,} cells, at most $10^{{-6}}$"
                worst = _gaps(rows, name).max()
                yield Check.within(
                    f"At depth 0 the {words} is that of Bayesian ridge", 0, worst, 0, _TOLERANCE, rule
                )


def _violations(name: str, holds: pd.Series) -> Iterator[Check]:
    if len(holds):
        count = int((~holds).sum())
        yield Check(name, 0, count, 0, not count, f"cells that break it, of {len(holds):,}")


@section("Checks that hold on any data")
def identities(cube: xr.Dataset) -> Iterator[Part]:
    table = finished(cube)
    yield (
        "At depth 0 the model is Bayesian ridge regression, which the method `ridge` computes by a QR "
        "factorisation, with no SVD and no integral. With hidden layers, `monte_carlo` draws real weight matrices "
        "and weights them by the data, in the cells where those weights do not collapse; it is scored below."
    )
    ridge: list[Part] = list(_against_ridge(cube))
    yield from ridge or [
        Needs("the method `ridge` and cells at depth 0 with noise, for the check against ridge")
    ]
    if EVIDENCE in table:
        noisy = table[table["noise_variance"] > 0]
        ceiling = (
            -(noisy["n_data"] - noisy["centre"].astype(int)) / 2 * np.log(2 * np.pi * noisy["noise_variance"])
        )
        holds = noisy[EVIDENCE] <= ceiling + _TOLERANCE * (noisy["n_data"] + ceiling.abs())
        yield from _violations("No evidence exceeds the likelihood of a perfect fit", holds)
    if "holdout_coverage" in table:
        shares = table.loc[table["n_holdout_realised"] > 0, [*COVERAGES.values()]]
        holds = (np.diff(shares, axis=1, prepend=0, append=1) >= 0).all(axis=1)
        yield from _violations("A wider interval covers at least as many labels", pd.Series(holds))
