"""Simulation against theory. The theory is a limit, so the verdict is that the gap shrinks with size."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter
from scipy import stats

from lampost_analysis.reporting import Check, Figure, Needs, Part, Table, cached, figure, section, series
from lampost_analysis.sections.kernel_shared.regime import REGIME, is_asymptotic, narrowest
from lampost_analysis.sections.kernel_shared.results import OUTPUTS, draws, settings, simulated

FEWEST_DRAWS = 6
_FALSE_ALARM = 1e-5  # of one check, over all of its cells


def reach(cube: xr.Dataset, cells: int, pooled: int = 1) -> float:
    """How many standard errors the worst of `cells` means may be off, each made of `pooled` cells."""
    return float(stats.t.isf(_FALSE_ALARM / (2 * cells), pooled * (draws(cube) - 1)))


@cached
def comparable(cube: xr.Dataset, output: str) -> pd.DataFrame:
    """The simulated cells that the limit should describe, with their relative `gap` to it and its `error`."""
    table = simulated(cube, output)
    if draws(cube) < FEWEST_DRAWS:
        raise Needs(f"`monte_carlo.samples` of {FEWEST_DRAWS} or more, for a verdict on the simulation")
    table = table[is_asymptotic(table)] if len(table) else table
    # An error that vanishes in the limit has no relative gap, so a hundredth of the labels' size is added.
    unit = table.limit + 0.01 * (
        table.label_noise + (table.teacher != "none") + ~table.centred * table.readout_std**2
    )
    unit = unit.where(unit != 0, 1.0)
    return table.assign(
        gap=(table.mc - table.limit) / unit, error=table.mc_se / unit, narrowest=narrowest(table)
    )


@cached
def _ladders(cube: xr.Dataset, output: str) -> pd.DataFrame:
    """The cells of the settings whose sizes span a factor of 2 or more."""
    table = comparable(cube, output).sort_values("n_data").drop_duplicates([*settings(cube), "n_data"])
    sizes = table.groupby(settings(cube)).n_data
    table = table[sizes.transform("max") >= 2 * sizes.transform("min")]
    if table.empty:
        raise Needs(
            "one setting of `phi` and `psi` simulated at two values of `n_data`, one at least twice the other "
            f"(`monte_carlo.points: all` keeps the pairs), with {REGIME}"
        )
    return table


def _pairs(cube: xr.Dataset, output: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """For each setting, its largest cell and the largest of at most half that size."""
    table, keys = _ladders(cube, output), settings(cube)
    small = table[2 * table.n_data <= table.groupby(keys).n_data.transform("max")]
    first, last = (
        rows.drop_duplicates(keys, keep="last").set_index(keys).sort_index() for rows in (small, table)
    )
    return first, last


def _worst_setting(cube: xr.Dataset, output: str) -> Check:
    small, large = _pairs(cube, output)
    shrink = np.sqrt(small.n_data / large.n_data)
    error = np.hypot(large.error, shrink * small.error)
    errors = reach(cube, len(large))
    # The last term serves a setting whose corrections happen to cancel at the smaller size.
    bound = shrink * small.gap.abs() + errors * error + 2 / large.narrowest
    used = (large.gap.abs() / bound).fillna(np.inf).to_numpy()
    worst = int(used.argmax())
    rule = (
        rf"worst of {len(large):,} settings: at most the smaller size's gap, shrunk as $1/\sqrt{{m}}$, "
        f"plus {errors:.1f} standard errors and $2/n$"
    )
    name = f"The gap in the {OUTPUTS[output]} shrinks with size"
    predicted = small.gap.iloc[worst] * shrink.iloc[worst] ** 2
    return Check(name, predicted, large.gap.iloc[worst], error.iloc[worst], used[worst] <= 1, rule)


def _extrapolation(cube: xr.Dataset, output: str) -> Check:
    small, large = _pairs(cube, output)
    lever = small.n_data / (large.n_data - small.n_data)
    correction = lever * (large.gap - small.gap)
    errors = np.hypot((1 + lever) * large.error, lever * small.error)
    error = float(np.sqrt(np.sum(errors**2))) / len(large)
    # The noisiest settings make up the standard error, so it has only their degrees of freedom.
    pooled = max(int(np.sum(errors**2) ** 2 / np.sum(errors**4)), 1) if 0 < error < np.inf else 1
    # What would be left over if the gap fell only as 1 / sqrt(m).
    truncation = (
        abs((correction * np.sqrt(large.n_data / small.n_data)).mean()) + (1 / large.narrowest).mean()
    )
    errors_allowed = reach(cube, 1, pooled)
    return Check.within(
        f"The mean gap in the {OUTPUTS[output]} extrapolates to zero",
        0.0,
        (large.gap + correction).mean(skipna=False),
        error,
        errors_allowed * error + truncation,
        f"within {errors_allowed:.1f} standard errors plus the truncation of the $1/m$ series, {truncation:.2g}",
    )


def _by_size(cube: xr.Dataset) -> pd.DataFrame:
    frames = []
    for output in (name for name in OUTPUTS if f"{name}_mc" in cube):
        table = _ladders(cube, output)
        if "steps" in table:
            table = table[table.steps > 0] if (table.steps > 0).any() else table
        groups = table.assign(square=table.gap**2, variance=table.error**2).groupby("n_data")
        columns = {"settings": groups.size(), "rms_gap": groups.square.mean() ** 0.5}
        columns |= {"rms_error": groups.variance.mean() ** 0.5}
        frames.append(pd.DataFrame(columns).reset_index().assign(output=output))
    return pd.concat(frames)[["output", "n_data", "settings", "rms_gap", "rms_error"]]


@figure
def kernel_gap_by_size(cube: xr.Dataset, ax: Axes) -> pd.DataFrame:
    """The root-mean-square relative gap between simulation and limit, against the number of samples."""
    table = _by_size(cube)
    for index, (output, rows) in enumerate(table.groupby("output")):
        spread = rows.rms_error / np.sqrt(rows.settings)
        ax.errorbar(rows.n_data, rows.rms_gap, spread, label=OUTPUTS[str(output)], **series(index))
        ax.plot(rows.n_data, rows.rms_error, ":", color=f"C{index}", label="its sampling error")
    ax.set(xscale="log", xlabel="number of samples  $m$", ylabel="relative gap to the limit, r.m.s.")
    ax.set_yscale("log" if (table.rms_gap > 0).all() else "linear")
    if table.n_data.nunique() <= 6:
        ax.set_xticks(sizes := table.n_data.unique(), [f"{size:.0f}" for size in sizes])
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.legend()
    return table


@section("Real matrices approach the limit")
def approach(cube: xr.Dataset) -> Iterator[Part]:
    outputs = [name for name in OUTPUTS if f"{name}_mc" in cube] or ["test_error"]
    checks = [check(cube, output) for output in outputs for check in (_worst_setting, _extrapolation)]
    yield (
        "The simulation draws real data and weights, with the true nonlinear features and the exact tangent "
        "kernel, and shares no equation with the theory. At finite size the two must differ, so no fixed "
        "tolerance is used. Instead the relative gap must shrink as all dimensions grow together, setting by "
        "setting, and its mean must extrapolate in $1/m$ to zero; $n$ is the smallest dimension. The verdict "
        f"covers {len(_ladders(cube, outputs[0])):,} of {len(simulated(cube, outputs[0])):,} simulated cells: "
        f"those with a partner of another size, and with {REGIME}."
    )
    yield from checks
    yield Figure(kernel_gap_by_size, "The gap falls with size until it is sampling error alone.")
    yield Table("gap_by_size", "The relative gap between simulation and limit.", _by_size(cube), digits=3)


def confirmation(cube: xr.Dataset, name: str, moves: list[tuple[pd.Series, pd.Series]]) -> Check | Needs:
    """Whether the simulation shows the changes that the limit predicts between pairs of `comparable` cells."""
    claims = []
    for start, end in moves:
        predicted, error = end.limit - start.limit, float(np.hypot(start.mc_se, end.mc_se))
        # A change must stand out from the finite-size corrections, or a right simulation could miss it.
        if abs(predicted) > 20 / min(start.narrowest, end.narrowest) * min(start.limit, end.limit) > 0:
            claims.append((predicted, end.mc - start.mc, error))
    if not claims:
        return Needs(f"a simulation large enough to resolve the claim: {name}")
    predicted, measured, error = np.transpose(claims)
    errors = reach(cube, len(claims), 2)
    shown = (np.sign(predicted) * measured + errors * error) / np.abs(predicted)
    worst = int(np.argmin(np.nan_to_num(shown, nan=-np.inf)))
    passed = shown[worst] >= 0.5
    rule = f"at least half of the limit's change, within {errors:.1f} standard errors"
    rule = f"worst of {len(claims)} curves: {rule}" if len(claims) > 1 else rule
    return Check(name, predicted[worst], measured[worst], error[worst], passed, rule)
