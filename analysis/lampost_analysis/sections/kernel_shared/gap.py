"""Simulation against theory. The theory is a limit, so the verdict is that the gap shrinks with size."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter
from scipy import stats

from lampost_analysis.sections import (
    Check,
    Figure,
    Needs,
    Part,
    Table,
    cached,
    figure,
    number,
    section,
    series,
)
from lampost_analysis.sections.kernel_shared.regime import (
    REGIME,
    finite_size_effect,
    is_asymptotic,
    narrowest,
)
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
    # A vanishing error has no relative gap. Where both vanish there is nothing to compare, and elsewhere
    # a hundredth of the labels' size is added to the unit.
    labels = table.label_noise + (table.teacher != "none") + ~table.centred * table.readout_std**2
    table = table[~(np.maximum(table.limit.abs(), table.mc.abs()) <= 1e-4 * labels)]
    unit = table.limit + 0.01 * labels[table.index]
    return table.assign(
        gap=(table.mc - table.limit) / unit,
        error=table.mc_se / unit,
        narrowest=narrowest(table),
        effect=finite_size_effect(table),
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


def _pairs(cube: xr.Dataset, output: str, smaller: Literal["first", "last"] = "last") -> list[pd.DataFrame]:
    """For each setting, the first or last of its cells of at most half its largest size, and its largest."""
    table, keys = _ladders(cube, output), settings(cube)
    small = table[2 * table.n_data <= table.groupby(keys).n_data.transform("max")]
    ends = small.drop_duplicates(keys, keep=smaller), table.drop_duplicates(keys, keep="last")
    return [rows.set_index(keys).sort_index() for rows in ends]


def _rms(values: pd.Series) -> float:
    return float(np.sqrt(np.mean(values.to_numpy() ** 2)))


def _effective_count(errors: pd.Series) -> int:
    """The noisiest settings make up a pooled standard error, so it has only their degrees of freedom."""
    return int(np.sum(errors**2) ** 2 / np.sum(errors**4)) or 1 if 1e-70 < _rms(errors) < 1e70 else 1


def _overall(cube: xr.Dataset, output: str) -> Check:
    small, large = _pairs(cube, output, "first")
    shrink = np.sqrt(small.n_data / large.n_data)
    noise = np.hypot(large.error, shrink * small.error)
    count = _effective_count(noise)
    errors = np.sqrt(stats.f.isf(_FALSE_ALARM, count, count * (draws(cube) - 1)))
    bound = _rms(shrink * small.gap) + errors * _rms(noise) + _rms(1 / large.narrowest)
    rule = (
        rf"r.m.s. of {len(large):,} settings, from ${number(_rms(small.gap), 2)}$ at the smallest size: falls as "
        rf"$1/\sqrt{{m}}$ or faster, within {errors:.1f} standard errors and $1/n$"
    )
    predicted, measured = np.hypot(_rms(shrink**2 * small.gap), _rms(large.error)), _rms(large.gap)
    name = f"The gap in the {OUTPUTS[output]} shrinks with size"
    return Check(
        name, predicted, measured, _rms(large.error) / np.sqrt(count), measured <= bound < np.inf, rule
    )


def _worst_setting(cube: xr.Dataset, output: str) -> Check:
    small, large = _pairs(cube, output)
    shrink = np.sqrt(small.n_data / large.n_data)
    error = np.hypot(large.error, shrink * small.error)
    errors = reach(cube, len(large))
    # The last term serves a setting whose corrections happen to cancel at the smaller size.
    bound = shrink * small.gap.abs() + errors * error + 2 / large.narrowest
    used = (large.gap.abs() / bound).fillna(np.inf).to_numpy()
    worst = int(used.argmax())
    rule = rf"worst of {len(large):,}: falls as $1/\sqrt{{m}}$ or faster, within {errors:.1f} standard errors and $2/n$"
    name = f"The gap in the {OUTPUTS[output]} shrinks in every setting"
    predicted = small.gap.iloc[worst] * shrink.iloc[worst] ** 2
    return Check(name, predicted, large.gap.iloc[worst], error.iloc[worst], used[worst] <= 1, rule)


def _extrapolation(cube: xr.Dataset, output: str) -> Check:
    small, large = _pairs(cube, output)
    weight = large.effect**-2 / np.sum(large.effect**-2)  # settings nearer the limit say more about it
    lever = small.n_data / (large.n_data - small.n_data)
    correction = lever * (large.gap - small.gap)
    errors = weight * np.hypot((1 + lever) * large.error, lever * small.error)
    error = float(np.sqrt(np.sum(errors**2)))
    # What would be left over if the gap fell only as 1 / sqrt(m).
    slower = np.sum(weight * correction * np.sqrt(large.n_data / small.n_data))
    truncation = abs(slower) + np.sum(weight / large.narrowest)
    errors_allowed = reach(cube, 1, _effective_count(errors))
    return Check.within(
        f"The mean gap in the {OUTPUTS[output]} extrapolates to zero",
        0.0,
        (weight * (large.gap + correction)).sum(skipna=False),
        error,
        errors_allowed * error + truncation,
        f"within {errors_allowed:.1f} standard errors plus the truncation of the $1/m$ series, {truncation:.2g}",
    )


def _judged(cube: xr.Dataset) -> list[str]:
    """The outputs that allow a verdict. If there is none, it says what the first stored one needs."""
    found, lacks = [], []
    for output in [name for name in OUTPUTS if f"{name}_mc" in cube] or OUTPUTS:
        try:
            _ladders(cube, output)
            found.append(output)
        except Needs as lack:
            lacks.append(lack)
    if not found:
        raise lacks[0]
    return found


def _by_size(cube: xr.Dataset) -> pd.DataFrame:
    frames = []
    for output in _judged(cube):
        table = _ladders(cube, output)
        # Like is compared with like: the settings that have the most sizes.
        counts = table.groupby(settings(cube)).n_data.transform("size")
        table = table[counts == counts.max()]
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
        ax.plot(
            rows.n_data,
            rows.rms_error,
            ":",
            color=f"C{index}",
            label=f"sampling error of the {OUTPUTS[str(output)]}",
        )
    ax.set(xscale="log", xlabel="number of samples  $m$", ylabel="relative gap to the limit, r.m.s.")
    ax.set_yscale("log" if (table.rms_gap > 0).all() else "linear")
    if table.n_data.nunique() <= 6:
        ax.set_xticks(sizes := table.n_data.unique(), [f"{size:.0f}" for size in sizes])
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.legend()
    return table


@section("Real matrices approach the limit")
def approach(cube: xr.Dataset) -> Iterator[Part]:
    outputs = _judged(cube)
    checks = [
        check(cube, output) for output in outputs for check in (_overall, _worst_setting, _extrapolation)
    ]
    yield (
        "The simulation draws real data and weights, with the true nonlinear features and the exact tangent "
        "kernel, and shares no equation with the theory. At finite size the two must differ, so no fixed "
        "tolerance is used. Instead the relative gap must shrink as all dimensions grow together, overall and "
        "setting by setting, and its mean, weighted towards the larger networks, must extrapolate in $1/m$ to "
        "zero. In the rules, $n$ is the smallest dimension. The verdict "
        f"covers {len(_ladders(cube, outputs[0])):,} of {len(simulated(cube, outputs[0])):,} simulated cells: "
        f"those with a partner of another size, and with {REGIME}."
    )
    yield from checks
    yield Figure(
        kernel_gap_by_size, "The gap against size, and the part of it that sampling alone would give."
    )
    yield Table("gap_by_size", "The relative gap between simulation and limit.", _by_size(cube), digits=3)
