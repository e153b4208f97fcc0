"""The limiting spectra against real matrices, and against a second solver."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from lampost.errors import NotConverged
from lampost.theory import pencil
from lampost_analysis.memory import cached
from lampost_analysis.plotting.chart import Chart, Dots, Line
from lampost_analysis.plotting.figure import figure
from lampost_analysis.runs import samples
from lampost_analysis.runs.blocks import spread
from lampost_analysis.sections import Check, Figure, Needs, Part, Table, claiming
from lampost_analysis.sections.curves import headed, logarithmic, stacked
from lampost_analysis.sections.kernel_shared.gap import FEWEST_DRAWS
from lampost_analysis.sections.kernel_shared.results import (
    constants,
    is_asymptotic,
    is_bundled,
    narrowest,
    settings,
)
from lampost_analysis.sections.kernel_spectrum.settings import (
    by_setting,
    fullest_size,
    name_of,
    needed,
)
from lampost_analysis.verdicts import reach

_MOST_CURVES = 6
_CLAIM = "The gap between the simulated and the limiting distribution shrinks with size"
_MOST_SETTINGS = 8
_MOST_POINTS = 24
_TOLERANCE = 1e-6
_PENCIL = "The density matches that of the linear pencil"


def _is_comparable(table: pd.DataFrame) -> pd.Series:
    # A distribution has no interpolation threshold to keep clear of, just as an error at infinite ridge has none.
    table = table.assign(gamma=np.inf, teacher="none")
    return is_asymptotic(table) & is_bundled(table)


def _is_smeared(table: pd.DataFrame, smallest: pd.Series) -> pd.Series:
    """Whether an eigenvalue is near a multiple of the identity that the nonlinear parts add to the kernel.

    At finite size that multiple varies from sample to sample. An atom or a narrow bulk there converges in
    position, but not in its cumulative distribution at a fixed point.
    """
    has_features = table.kernel.isin(["second_layer", "ntk"])
    ridge, noise = table.atom_position, constants(table).beta.where(has_features, 0.0)
    factor = np.exp(5 / np.sqrt(smallest))

    def is_near(centre: pd.Series) -> pd.Series:
        return table.eigenvalue.between(centre / factor, centre * factor, inclusive="neither")

    return is_near(ridge) | is_near(ridge + noise)


@cached
def _gaps(cube: xr.Dataset) -> pd.DataFrame:
    """For each setting and size, the largest gap between the distributions, over eigenvalues that all sizes have."""
    table = needed(cube, "cumulative_mc", "cumulative_mc_se", "cumulative_limit")
    if (draws := samples(cube, "cumulative_mc")) < FEWEST_DRAWS:
        raise Needs(f"`monte_carlo.samples` of {FEWEST_DRAWS} or more")
    keys = settings(cube)
    table = table[_is_comparable(table)].drop_duplicates([*keys, "n_data", "eigenvalue"])
    table = table.assign(narrowest=narrowest(table))
    sizes = table.groupby(keys).n_data
    is_shared = table.groupby([*keys, "eigenvalue"]).n_data.transform("size") == sizes.transform("nunique")
    is_smeared = _is_smeared(table, table.groupby(keys).narrowest.transform("min"))
    table = table[is_shared & ~is_smeared & (sizes.transform("max") >= 2 * sizes.transform("min"))]
    if table.empty:
        raise Needs(
            "one setting, with an activation known by name, simulated at the same eigenvalues for two values of "
            "`n_data`, one at least twice the other (`monte_carlo.points: all` keeps the pairs), with all "
            r"dimensions 16 or more and, for a network, $m \le n_0^2/8$"
        )
    gap = (table.cumulative_mc - table.cumulative_limit).abs().fillna(np.inf)
    table = table.assign(
        gap=gap, excess=gap - reach(len(table), draws - 1) * table.cumulative_mc_se.fillna(0)
    )
    table["excess"] = table.groupby([*keys, "n_data"]).excess.transform("max")
    worst = table.sort_values("gap").drop_duplicates([*keys, "n_data"], keep="last")
    return worst.sort_values([*keys, "n_data"])


def _verdict(cube: xr.Dataset) -> Check:
    small, large = (
        _gaps(cube).drop_duplicates(settings(cube), keep=end).reset_index(drop=True)
        for end in ("first", "last")
    )
    ratio = small.n_data / large.n_data
    # The last term serves a setting whose corrections happen to cancel at the smaller size.
    used = (large.excess / (np.sqrt(ratio) * small.gap + 1 / large.narrowest)).where(small.gap <= 1, np.inf)
    worst = int(used.fillna(np.inf).argmax())
    return Check(
        _CLAIM,
        small.gap[worst] * ratio[worst],
        large.gap[worst],
        large.cumulative_mc_se[worst],
        used[worst] <= 1,
        rf"worst of {len(large):,} settings: at most the smallest size's gap, shrunk as $1/\sqrt{{m}}$, plus "
        "sampling error and $1/n$",
    )


def _by_size(cube: xr.Dataset) -> pd.DataFrame:
    chosen = spread([rows for _, rows in _gaps(cube).groupby(settings(cube))], _MOST_CURVES)
    table = stacked((name_of(cube, rows.iloc[0]) or "simulated", rows) for rows in chosen)
    return table[["curve", *settings(cube), "n_data", "eigenvalue", "gap", "cumulative_mc_se"]]


@figure
def kernel_spectrum_gap(cube: xr.Dataset) -> Chart:
    """The largest gap between the simulated and the limiting distribution, against the number of samples."""
    table = _by_size(cube)
    sizes = np.unique(table.n_data)
    guide = pd.DataFrame({"n_data": sizes, "gap": 1.5 * table.gap.max() * sizes[0] / sizes})
    layers = [
        Dots("gap", error="cumulative_mc_se", is_joined=True),
        Line("gap", guide, dashes=":", label="$1/m$"),
    ]
    chart = Chart(table, "n_data", layers, named="curve")
    return logarithmic(chart, "number of samples  $m$", r"largest gap in $F(\lambda)$")


@claiming("Real matrices approach the limit", [_CLAIM])
def approach(cube: xr.Dataset) -> Iterator[Part]:
    """The spectra of real matrices come closer to the theory as they grow."""
    verdict = _verdict(cube)
    yield (
        r"$F(\lambda)$ is the fraction of the eigenvalues at or below $\lambda$, from real data and weights, with "
        "the true nonlinear features and the exact tangent kernel. Its largest gap to the limit should fall as "
        "$1/m$ until it meets the sampling error, where a wrong formula would leave a gap that stays. Below, "
        "$n$ is the least dimension. "
        "Eigenvalues near a multiple of the identity that a nonlinearity adds to the kernel are left out, "
        "because finite size smears an atom or a narrow bulk there."
    )
    yield verdict
    yield Figure(kernel_spectrum_gap, "The largest gap over the eigenvalues, with its standard error.")
    columns = {
        "curve": "setting",
        "n_data": "$m$",
        "gap": "largest gap",
        "cumulative_mc_se": "standard error",
        "eigenvalue": r"at $\lambda$",
    }
    yield Table(
        "gap_by_size", "The gap at each size.", headed(_by_size(cube), columns), ["setting"], digits=3
    )


def _differences(rows: pd.DataFrame) -> np.ndarray:
    """Relative to the density plus 1 / (mean eigenvalue), as on an edge only the absolute error is small."""
    row, student = rows.iloc[0], constants(rows.head(1)).iloc[0]
    phi, psi = row.true_phi, row.true_psi
    m, n0 = pencil.Dimension(1), pencil.Dimension(phi)
    x = pencil.gaussian(n0, m, 1 / phi)
    mean = {"linear": 1.0, "second_layer": 0.0}.get(row.kernel, row.readout_std**2 * student.zeta)
    theta = mean * x.T @ x
    if row.kernel in ("second_layer", "ntk"):
        n1 = pencil.Dimension(phi / psi)
        f = pencil.gaussian(n1, n0, student.zeta / n1.size) @ x + pencil.gaussian(
            n1, m, student.beta / n1.size
        )
        theta, mean = theta + f.T @ f, mean + student.zeta + student.beta
    shifted = rows.eigenvalue.to_numpy() - row.atom_position
    # Rounding decides between 0 and infinity on an atom or a hard edge.
    clear = np.abs(shifted) > 1e-8 * (mean + row.atom_position)
    try:
        wanted = pencil.density(theta, shifted[clear])
    except NotConverged:
        return np.zeros(0)
    return np.abs(rows.density_limit.to_numpy()[clear] - wanted) / (wanted + 1 / (mean or 1))


@claiming("A second solver", [_PENCIL])
def second_solver(cube: xr.Dataset) -> Iterator[Part]:
    """An independent solver gives the same spectra."""
    table = needed(cube, "density_limit")
    is_linear = table.kernel == "linear"
    is_known = is_linear | constants(table).zeta.notna()
    table = table[
        is_known & table.phi.between(1e-4, 1e4) & (is_linear | table.psi.fillna(1).between(1e-4, 1e4))
    ]
    found = [np.zeros(0)]
    for positions in spread(list(by_setting(cube, table).values()), _MOST_SETTINGS):
        rows = fullest_size(table.iloc[positions])
        halves = (
            np.flatnonzero(side).tolist() for side in (rows.density_limit > 0, ~(rows.density_limit > 0))
        )
        found.append(_differences(rows.iloc[[row for half in halves for row in spread(half, _MOST_POINTS)]]))
    differences = np.concatenate(found)
    if not differences.size:
        raise Needs(r"an activation known by name, and $\phi$ and $\psi$ between $10^{-4}$ and $10^4$")
    yield (
        r"In the limit the kernel acts as $c + a X^T X + F^T F$ with $F = WX + A$, for Gaussian $X$, $W$ and $A$. "
        "`lampost.theory.pencil` linearises that expression and solves its operator-valued equation, by code "
        f"that the model does not use. It gave the density again at {differences.size:,} of the cube's cells."
    )
    yield Check.within(_PENCIL, 0.0, differences.max(), 0.0, _TOLERANCE)
