"""Exact results against the saddle point, and where the limits fail by their own error estimates."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from lampost_analysis.labels import describe
from lampost_analysis.plotting.chart import Band, Chart, Dots, Guide
from lampost_analysis.plotting.figure import figure
from lampost_analysis.plotting.scales import drawable
from lampost_analysis.sections import Check, Figure, Needs, Part, Table, axes, cached, claiming
from lampost_analysis.sections.curves import logarithmic, stacked, thinned
from lampost_analysis.sections.deep_linear.posteriors import exact_values, point
from lampost_analysis.sections.margins import networks
from lampost_analysis.verdicts import UNDECIDED, reach

_SADDLE_ROUNDING = 1e-9
_SYMBOLS = {"variance_ratio": "$c$", "log_density": r"$\log D$"}
_SADDLE_CLAIMS = {output: f"Saddle point: {symbol}" for output, symbol in _SYMBOLS.items()}
# Each limit's output, and its name in prose.
_LIMITS = {
    "log_density_limit": ("log_density", r"$\log D$"),
    "log_evidence_limit": ("log_evidence", r"$\log Z$"),
    "variance_ratio_limit": ("variance_ratio", "$c$"),
    "variance_ratio_first_order": ("variance_ratio", "$c$ to first order"),
}
_FAILS = 0.01  # an error above it, relative for c and absolute for a log
_FACTOR, _SHARE = 3, 0.95  # the estimate is within that factor of the true error on that share of cells
_ROUNDING = 1e-11
_FEWEST_CELLS, _MOST_MARKERS = 40, 1500
_CLAIM = "The limits' error estimates are within a factor of 3"


def _at_saddle(cube: xr.Dataset, output: str) -> Check:
    name = _SADDLE_CLAIMS[output]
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
    allowed = 2 * table["doubt"] + _SADDLE_ROUNDING * (table["theory"].abs() + (not is_relative))
    strain = ((table["value"] - table["theory"]).abs() / allowed).fillna(np.inf)
    worst = table.loc[strain.idxmax()]
    where = point(worst, ["depth", "width", "n_data", "nu", "sigma2"])
    rule = f"within the neglected terms; the worst of {len(table):,}, at {where}"
    bound = allowed[strain.idxmax()]
    return Check(name, worst["theory"], worst["value"], bound, strain.max() <= 1, rule)


@claiming("The saddle point", _SADDLE_CLAIMS.values())
def saddle_point(cube: xr.Dataset) -> Iterator[Part]:
    """One large-size equation matches the exact results."""
    verdicts = [_at_saddle(cube, output) for output in _SADDLE_CLAIMS]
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


@cached
def _errors(cube: xr.Dataset) -> pd.DataFrame:
    """A row for each cell and limit, with its `estimated` error and, where known above rounding, its `true` one."""
    stored = [name for name in _LIMITS if f"{name}_error" in cube]
    if not stored:
        raise Needs("`log_density_limit_error` or `variance_ratio_limit_error` among the `outputs`")
    parts = []
    for name in stored:
        output = _LIMITS[name][0]
        known = [each for each in dict.fromkeys((name, output, "variance_ratio_limit")) if each in cube]
        rows = networks(cube, f"{name}_error", *known)
        limit, exact = (rows.get(each, pd.Series(np.nan, rows.index)) for each in (name, output))
        is_relative = output == "variance_ratio"
        unit = limit.abs() if is_relative else 1.0
        true = (exact - limit).abs()
        shifted = rows["n_data"] / 2 / rows.get("variance_ratio_limit", np.nan)  # P/2 + τ
        parts.append(
            rows[list(axes(cube))].assign(
                limit=name,
                estimated=rows[f"{name}_error"] / unit,
                true=true.where(true > _ROUNDING * (exact.abs() + (not is_relative))) / unit,
                smallest_shape=(shifted + np.minimum(rows["narrowest"] - rows["n_data"], 0) / 2).clip(1e-6),
            )
        )
    return pd.concat(parts, ignore_index=True)


def _chart(cube: xr.Dataset, x: str, xlabel: str, needs: str) -> Chart:
    table = _errors(cube)
    table = table[(drawable(table[[x, "estimated"]]) > 0).all(axis=1)]
    if table.empty:
        raise Needs(needs)
    groups = table.groupby("limit", sort=False)
    table = stacked((_LIMITS[str(name)][1], thinned(rows, _MOST_MARKERS)) for name, rows in groups)
    return logarithmic(Chart(table, x, [Dots("estimated")], named="curve"), xlabel, "estimated error")


@figure
def limit_validity(cube: xr.Dataset) -> Chart:
    """Each limit's estimated error against the smallest shape at the saddle, with the cells where it fails."""
    xlabel = r"smallest shape at the saddle  $\min a + \tau$"
    chart = _chart(cube, "smallest_shape", xlabel, "`variance_ratio` among the `outputs`")
    return replace(chart, layers=[*chart.layers, Guide(y=_FAILS, dashes="--")])


@figure
def limit_error_estimates(cube: xr.Dataset) -> Chart:
    """Each limit's estimated error against its true distance from the exact value."""
    chart = _chart(cube, "true", "true error", "the method `exact`, and limits that differ from it")
    ends = chart.table["true"].agg(["min", "max"])
    band = pd.DataFrame({"true": ends, "low": ends / _FACTOR, "high": ends * _FACTOR})
    return replace(chart, layers=[*chart.layers, Band("low", band, to="high", colour="0.5")])


def _check(table: pd.DataFrame) -> Check:
    ratio = (table["estimated"] / table["true"])[np.isfinite(table["true"])]
    by_limit = ratio.between(1 / _FACTOR, _FACTOR).groupby(table["limit"]).agg(["mean", "size"])
    by_limit = by_limit[by_limit["size"] >= _FEWEST_CELLS]
    if by_limit.empty:
        return Check.undecided(_CLAIM, f"the method `exact` on {_FEWEST_CELLS} or more cells")
    worst = by_limit["mean"].idxmin()
    share, count = by_limit.loc[worst]
    error = np.sqrt(_SHARE * (1 - _SHARE) / count)
    rule = f"on {_SHARE:.0%} of {count:,.0f} cells or more, less sampling error; the worst is `{worst}`"
    return Check(_CLAIM, _SHARE, share, error, share >= _SHARE - reach(1, count) * error, rule)


@claiming("Where the limits fail", [_CLAIM])
def validity(cube: xr.Dataset) -> Iterator[Part]:
    """The large-size formulas can tell how far off they are."""
    table = _errors(cube)
    yield (
        r"The limits are series in $1/(a + \tau)$, over the shapes $a = P/2, N_1/2, \ldots, N_L/2$ with $\tau$ the "
        r"saddle. Each one's error is estimated by the first term that it leaves out. Errors are relative for $c$ "
        f"and absolute for a log, and a limit is said to fail where its estimate is above {_FAILS:g}."
    )
    yield _check(table)
    yield Figure(
        limit_validity, "The limits fail above the dashed line. Shapes below $10^{-6}$ are drawn there."
    )
    yield Figure(
        limit_error_estimates, f"The estimates need no exact value. Shaded: within a factor of {_FACTOR}."
    )
    summary = []
    for name, rows in table.groupby("limit", sort=False):
        estimated = rows["estimated"].fillna(np.inf)
        worst = rows.loc[estimated.idxmax()]
        summary.append(
            {
                "limit of": _LIMITS[str(name)][1],
                "fails in": f"{(estimated > _FAILS).sum():,} of {len(rows):,} cells",
                "largest error": estimated.max(),
                "at": describe(cube, worst[list(axes(cube))].to_dict()),
            }
        )
    caption = "The cells in which each limit fails, and the worst of them."
    yield Table("limit_validity", caption, pd.DataFrame(summary), prose=["limit of", "at"], digits=3)
