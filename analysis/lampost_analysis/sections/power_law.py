"""The report of `power_law`: its learning curves, its best split of a budget, and real matrices."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from lampost_analysis.labels import describe
from lampost_analysis.memory import cached
from lampost_analysis.plotting.chart import Chart, Dots, Line
from lampost_analysis.plotting.figure import figure
from lampost_analysis.runs import estimates, samples
from lampost_analysis.runs.blocks import spread
from lampost_analysis.sections import Check, Figure, Needs, Part, Table, axes, claiming, finished, section
from lampost_analysis.sections.curves import logarithmic
from lampost_analysis.verdicts import reach

_SIZES = ("n_data", "width")
_UNLIMITED = 1e6  # a size this many times the next below stands for infinity
_MOST_CURVES = 5
_FEWEST = 6  # points of a frontier
_MOST_FRONTIERS = 40
_EACH = "No simulated error strays from the theory"
_MEAN = "Simulated errors are not biased against the theory"
_FEWEST_DRAWS = 12
_LARGEST_ALLOWANCE = 0.2
_LOOSEST = 0.15  # a wider bound on the mean gap supports nothing
_RESOLVED = 1e-18  # a smaller simulated error may be rounding


def _leading_output(cube: xr.Dataset) -> str:
    """The test error if the cube holds it, and else the training error."""
    return "test_error" if "test_error" in estimates(cube) else "train_error"


def _errors(cube: xr.Dataset, output: str, *suffixes: str) -> pd.DataFrame:
    """The finished cells, with a column for each suffix. A size that the cube lacks is infinite."""
    names = {f"{output}_{suffix}": suffix for suffix in suffixes}
    table = finished(cube, *names, keep=_SIZES).rename(columns=names)
    return table.assign(**{name: np.inf for name in ("width", "n_modes") if name not in table})


def _other_axes(cube: xr.Dataset, *names: str) -> list[str]:
    """The given parameters that vary along other dimensions than these names do."""
    taken = {dimension for name in names if name in cube.coords for dimension in cube[name].dims}
    return [name for name, dimension in axes(cube).items() if dimension not in taken]


def _is_limited(sizes: pd.Series) -> pd.Series:
    """False for a last size so far from the others that it would crush a figure."""
    distinct = np.unique(sizes)
    return sizes < (
        distinct[-1] if distinct.size > 2 and distinct[-1] > _UNLIMITED * distinct[-2] > 0 else np.inf
    )


def _cells(cube: xr.Dataset, output: str, simulated: bool) -> pd.DataFrame:
    if simulated or f"{output}_limit" not in cube:
        with contextlib.suppress(Needs):
            return _errors(cube, output, "mc", "mc_se", "limit")
        return _errors(cube, output, "mc", "mc_se").assign(limit=np.nan)
    return _errors(cube, output, "limit").assign(mc=np.nan, mc_se=np.nan)


@figure
def power_law_curves(
    cube: xr.Dataset,
    *,
    output: str = "test_error",
    along: str = "n_data",
    by: str | None = None,
    simulated: bool = False,
) -> Chart:
    """`output` along an axis, for some values of `by`, in the cells that have theory or that were `simulated`.

    The other axes are fixed as the title says: sizes at their largest, and the rest at their first value.
    """
    if missing := [name for name in (along, by) if name and name not in axes(cube)]:
        raise Needs(f"an axis of `{missing[0]}`")
    rows, fixed = _cells(cube, output, simulated), {}
    for name in _other_axes(cube, along, by or ""):
        fixed[name] = rows[name].max() if name in (*_SIZES, "n_modes") else rows[name].iloc[0]
        rows = rows[rows[name] == fixed[name]]
    rows = rows.loc[_is_limited(rows[along]), [*axes(cube), "limit", "mc", "mc_se"]]
    layers = [
        Line("limit", width=1),
        *[Dots("limit", marker="_", size=3.5)] * simulated,
        Dots("mc", error="mc_se"),
    ]
    chart = Chart(rows, along, layers, by=by or (), most=_MOST_CURVES, title=describe(cube, fixed))
    return replace(chart, ylabel=output.replace("_", " "), yscale="log")


def _numeric_axes(cube: xr.Dataset) -> list[str]:
    """The sizes first, and then the longest."""
    names = [name for name in axes(cube) if cube[name].dtype.kind in "iuf"]
    return sorted(names, key=lambda name: (cube[name].size < 4, name not in _SIZES, -cube[name].size))


def _curve_figure(cube: xr.Dataset, output: str, along: str, by: str, simulated: bool = False) -> Figure:
    """The figure of one error along an axis, with its caption and its file's name."""
    shown = (
        "Lines are the theory" + ", and points are means over real matrices with standard errors" * simulated
    )
    caption = f"The {output.replace('_', ' ')} along `{along}`{f', by `{by}`' if by else ''}. {shown}."
    options = {"output": output, "along": along, "by": by, "simulated": simulated}
    name = "_".join([output, *["simulated"] * simulated, "along", along, *(["by", by] if by else [])])
    return Figure(power_law_curves, caption, options, name)


@section("Learning curves")
def learning_curves(cube: xr.Dataset) -> Iterator[Part]:
    """The section that draws the error along the grid's numeric axes."""
    if not (numeric := _numeric_axes(cube)):
        raise Needs("a numeric axis, such as `n_data` or `width`")
    yield (
        r"Ridge regression on $P$ Gaussian samples, through $N$ random linear features if `width` is given. In a "
        r"power law, mode $k$ has the variance $k^{-a}$ and carries $k^{-1-2ar}$ of the labels' variance, for "
        r"capacity $a$ and source $r$. Without ridge or noise the test error then falls as $P^{-2a\min(r, 1)}$ when "
        r"data are the limit, and as $N^{-2a\min(r, 1/2)}$ when width is. A line breaks off where the error is "
        r"infinite, as at $N = P$ without a ridge, or zero."
    )
    output = _leading_output(cube)
    for along in [name for name in numeric if name in _SIZES or name == numeric[0]]:
        others = sorted(_other_axes(cube, along), key=lambda name: (name != "source", name not in _SIZES))
        for by in others[: 2 if along == numeric[0] else 1] or [""]:
            yield _curve_figure(cube, output, along, by)


def _frontier(rows: pd.DataFrame) -> pd.DataFrame:
    """The cells that beat every cheaper one, up to the budget at which the grid's edge cuts them off."""
    rows = rows[_is_limited(rows.n_data) & _is_limited(rows.width)]
    rows = rows.assign(compute=rows.n_data.astype(float) * rows.width).sort_values(["compute", "limit"])
    best = rows[rows.limit < rows.limit.cummin().shift(fill_value=np.inf)]
    is_first, is_last = (
        (best.n_data == edge(rows.n_data)) | (best.width == edge(rows.width)) for edge in (np.min, np.max)
    )
    start = best.compute[is_first].max() if is_first.any() else 0
    return best[(best.compute > start) & ~is_last.cummax() & (best.limit > 0)]


@cached
def _frontiers(cube: xr.Dataset) -> list[tuple[dict[str, object], pd.DataFrame]]:
    table, names = _errors(cube, "test_error", "limit"), _other_axes(cube, *_SIZES)
    groups = list(table.groupby(names)) if names else [((), table)]
    found = [
        (dict(zip(names, key, strict=True)), _frontier(rows)) for key, rows in spread(groups, _MOST_FRONTIERS)
    ]
    found = [(key, rows) for key, rows in found if len(rows) >= _FEWEST]
    if not found:
        raise Needs("axes of `n_data` and `width` that hold the best split of several budgets")
    varying = [name for name in names if len({key[name] for key, _ in found}) > 1]
    return [({name: key[name] for name in varying}, rows) for key, rows in found]


@figure
def compute_frontier(cube: xr.Dataset) -> Chart:
    """The least test error on the grid against the compute, width × samples."""
    found = _frontiers(cube)
    table = pd.concat(rows[[*key, *_SIZES, "compute", "limit"]] for key, rows in found)
    layers = [Dots("limit", is_joined=True, size=0.8)]
    chart = Chart(table, "compute", layers, by=list(found[0][0]), most=_MOST_CURVES)
    return logarithmic(chart, "compute  $C = NP$", "least test error")


def _slopes(rows: pd.DataFrame) -> dict[str, float]:
    rows = rows.tail(max(2 * len(rows) // 3, _FEWEST))
    columns = {"error": rows.limit, "best $N$": rows.width, "best $P$": rows.n_data}
    return {name: np.polyfit(np.log(rows.compute), np.log(values), 1)[0] for name, values in columns.items()}


@section("The compute-optimal frontier")
def frontier(cube: xr.Dataset) -> Iterator[Part]:
    """The section that draws the compute-optimal cells, and measures their exponents."""
    found = _frontiers(cube)
    yield (
        r"For source $r \le 1/2$, without ridge or noise, the best split of a budget $C = NP$ has $N$ and $P$ grow "
        r"as $C^{1/2}$, and the error fall as $C^{-ar}$. Above $r = 1/2$ it favours width, and no exponent is "
        "claimed. These slopes are measured on the grid's own best cells, and are as coarse as its spacing."
    )
    yield Figure(compute_frontier, "The cells whose test error is below that of every cheaper cell.")
    yield Table(
        "frontier_exponents",
        "The power of the compute that each follows, over the upper two thirds of a frontier.",
        pd.DataFrame([key | _slopes(rows) for key, rows in found]),
        digits=3,
    )


def _allowance(table: pd.DataFrame) -> pd.Series:
    """A bound on the relative correction of finite size. It rests on a cell's parameters, not on its results."""
    p, n, m = table.n_data.astype(float), table.width, table.n_modes
    # Least squares has P - N - 1 where the theory has P - N, and a steep spectrum has fewer modes in play.
    gaps = [p, n, m, (p - np.minimum(n, m)).abs(), (n - m).abs().where(m < 2 * p).fillna(np.inf)]
    return 1.5 * table.get("capacity", 2.0) / pd.concat(gaps, axis=1).min(axis=1)


def _checks(cube: xr.Dataset) -> Iterator[Check]:
    outputs = [name for name in ("test_error", "train_error") if name in estimates(cube)]
    table = pd.concat([_errors(cube, name, "limit", "mc", "mc_se") for name in outputs], ignore_index=True)
    table["allowance"], draws = _allowance(table), samples(cube, f"{outputs[0]}_mc")
    table = table[(table.allowance <= _LARGEST_ALLOWANCE) & table.limit.between(_RESOLVED, 1e300)]
    if table.empty or draws < _FEWEST_DRAWS or "spectrum" in table:
        needs = (
            f"{_FEWEST_DRAWS} draws or more of a power law, at sizes that are 8 × `capacity` or more, and as far "
            "from one another. No bound is known on the finite-size gap of a spectrum from a file"
        )
        yield from (Check.undecided(name, needs) for name in (_EACH, _MEAN))
        return
    gap, error = table.mc / table.limit - 1, table.mc_se / table.limit
    # A skewed mean that falls short has too small a standard error as well, so the gap is taken in logs.
    bound = table.allowance + reach(len(table), draws / 2) * table.mc_se / table.mc
    excess = (np.log1p(gap).abs() / bound).fillna(np.inf)
    rule = (
        f"worst of {len(table):,} relative gaps, each within its noise and 1.5 × capacity over the least size"
    )
    worst = excess.idxmax()
    yield Check(_EACH, 0, gap[worst], error[worst], excess[worst] <= 1, rule)
    # Both errors of a cell come from the same draws.
    noise = np.sqrt(len(outputs) * (error**2).sum()) / len(table)
    tolerance = table.allowance.mean() + reach(1, draws / 2 * len(table) / len(outputs)) * noise
    rule = (
        f"mean relative gap, within {tolerance:.2g}: its noise, and the order of the finite-size correction"
    )
    needs = "more draws or larger sizes" * int(tolerance > _LOOSEST)
    yield Check(_MEAN, 0, gap.mean(), noise, abs(gap.mean()) <= tolerance, rule, needs=needs)


@claiming("Real matrices", [_EACH, _MEAN])
def real_matrices(cube: xr.Dataset) -> Iterator[Part]:
    """Regression on real random matrices has the predicted error."""
    checks, output = list(_checks(cube)), _leading_output(cube)
    yield (
        "The theory replaces each random matrix by its deterministic equivalent. Drawn matrices differ from it by a "
        "part in the smallest size, or in the distance from a threshold, so cells that are too near one are not judged."
    )
    yield from checks
    drawn = _errors(cube, output, "mc")
    varying = [name for name in _numeric_axes(cube) if drawn[name].nunique() > 1]
    for along in sorted(varying, key=lambda name: -drawn[name].nunique())[:1]:
        others = [name for name in _other_axes(cube, along) if drawn[name].nunique() > 1]
        for by in sorted(others, key=lambda name: name not in _SIZES)[:2] or [""]:
            yield _curve_figure(cube, output, along, by, simulated=True)


SECTIONS = [learning_curves, frontier, real_matrices]
REPLACES = {"slices", "heat_maps", "differences"}
