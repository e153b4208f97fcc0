"""Simulation against theory. That is a limit, so the gap must shrink with size, and its trends must show."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from lampost_analysis.labels import number
from lampost_analysis.plotting.chart import Chart, Dots, Line
from lampost_analysis.plotting.figure import figure
from lampost_analysis.runs import samples
from lampost_analysis.sections import Check, Figure, Needs, Part, Table, cached, claiming, spread
from lampost_analysis.sections.curves import logarithmic, thinned
from lampost_analysis.sections.kernel_shared.results import (
    OUTPUTS,
    REGIME,
    finite_size_effect,
    is_asymptotic,
    narrowest,
    settings,
    simulated,
    stored_outputs,
)
from lampost_analysis.verdicts import FALSE_ALARM, reach

# Sampling errors average out over settings and truncations may not, so in a weight they count this much more.
_TRUNCATION_WEIGHT = 5
_MOST = 200  # curves, and cells of each
FEWEST_DRAWS = 6
_BLUNTEST = 0.5  # a wider bound on a relative gap would test nothing
_SHARPER = "more or larger matrices, for a bound on the gap below one half"
_CLAIMS = (
    "The gap in the {} shrinks with size",
    "The gap in the {} shrinks in every setting",
    "The mean gap in the {} extrapolates to zero",
)


class Extrapolated(NamedTuple):
    """The mean relative gap, its standard error with its degrees of freedom, and a bound on the 1/m² term."""

    gap: float
    error: float
    freedom: int
    truncation: float


def _effective_count(errors: pd.Series) -> int:
    """The noisiest settings make up a pooled standard error, so it has only their degrees of freedom."""
    largest = errors.abs().max(skipna=False)
    if not 0 < largest < np.inf:
        return 1
    squares = (errors / largest) ** 2
    return int(squares.sum() ** 2 / (squares**2).sum())


def _extrapolated(ladders: pd.DataFrame, keys: Sequence[str]) -> Extrapolated:
    """Fit a line in 1/m to the gaps of each setting, which `keys` name, and average where the lines end.

    A wrong limit leaves a gap that does not fall with size. Many settings measure it far better than one.
    """
    setting = ladders.groupby(list(keys)).ngroup()

    def total(values: pd.Series) -> pd.Series:
        return values.groupby(setting).sum().where(values.notna().groupby(setting).all())

    def mean(values: pd.Series) -> pd.Series:
        return values.groupby(setting).transform("mean")

    x = ladders.n_data.groupby(setting).transform("max") / ladders.n_data  # 1 at the largest size
    count = x.groupby(setting).transform("size")
    to_slope = (x - mean(x)) / (count * mean((x - mean(x)) ** 2))
    to_end = 1 / count - mean(x) * to_slope
    variance = total((to_end * ladders.error) ** 2)
    # The second-order term is taken as the square of the first, as in a geometric series. The first is the
    # measured slope, which an offset of the limit does not change, or the guess from the sizes if that is more.
    first_order = np.maximum(total(to_slope * ladders.gap).abs(), ladders.effect.groupby(setting).min() / 2)
    truncation = total(to_end * x**2).abs() * first_order**2
    # The median steadies the weights: a mean of skewed draws is low just where its own error seems small.
    doubt = variance + variance.median() + (_TRUNCATION_WEIGHT * truncation) ** 2
    share = ladders.share.groupby(setting).mean()  # of the gap's unit, that is the limit itself
    weight = share.clip(lower=0.01) / doubt
    weight /= (weight * share.clip(lower=0.01)).sum(skipna=False)
    errors = weight * np.sqrt(variance)
    return Extrapolated(
        gap=float((weight * total(to_end * ladders.gap)).sum(skipna=False)),
        error=float(np.sqrt((errors**2).sum())),
        freedom=_effective_count(errors.fillna(0)) * (int(ladders.draws.min()) - 1),
        truncation=float((weight * truncation).sum()),
    )


def _clearest(rows: pd.DataFrame, sign: int) -> tuple[float, float, float] | None:
    """The predicted and measured change, and its error, between the two cells that resolve it best."""
    rows = thinned(rows, _MOST)
    limit, blur = rows.limit.to_numpy(), (finite_size_effect(rows) * rows.limit).to_numpy()
    with np.errstate(all="ignore"):
        clarity = np.triu(np.nan_to_num(sign * (limit - limit[:, None]) / (blur + blur[:, None])), 1)
    # A change must stand out from the finite-size corrections, or a right simulation could miss it.
    if not clarity.size or clarity.max() < 2:
        return None
    start, end = (rows.iloc[int(index)] for index in np.unravel_index(clarity.argmax(), clarity.shape))
    return end.limit - start.limit, end.mc - start.mc, np.hypot(start.mc_se, end.mc_se)


def trend(name: str, curves: Iterable[pd.DataFrame], sign: int = 1) -> Check:
    """The check that the error rises (or falls, for `sign` = -1) down the rows of each `comparable` curve."""
    chosen = spread(list(curves), _MOST)
    claims = [claim for rows in chosen if (claim := _clearest(rows, sign))]
    errors = reach(len(claims), 2 * (chosen[0].draws.min() - 1)) if claims else np.inf
    # Where the sampling error alone could pass the check, passing would show nothing.
    claims = [claim for claim in claims if not 2 * errors * claim[2] >= abs(claim[0])]
    if not claims:
        return Check.undecided(
            name, "simulated cells between which the limit changes so, with larger matrices or more of them"
        )
    predicted, measured, error = np.transpose(claims)
    shown = (sign * measured + errors * error) / np.abs(predicted)
    worst = int(np.argmin(np.nan_to_num(shown, nan=-np.inf)))
    rule = f"the change is at least half of the limit's, within {errors:.1f} standard errors"
    rule = f"worst of {len(claims)} curves: {rule}" if len(claims) > 1 else rule
    return Check(name, predicted[worst], measured[worst], error[worst], shown[worst] >= 0.5, rule)


@cached
def comparable(cube: xr.Dataset, output: str) -> pd.DataFrame:
    """The simulated cells that the limit should describe, with their relative `gap` to it and its `error`."""
    table = simulated(cube, output)
    if samples(cube, f"{output}_mc") < FEWEST_DRAWS:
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
        share=table.limit / unit,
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


def _overall(cube: xr.Dataset, output: str, name: str) -> Check:
    small, large = _pairs(cube, output, "first")
    shrink = np.sqrt(small.n_data / large.n_data)
    noise = np.hypot(large.error, shrink * small.error)
    count = _effective_count(noise)
    errors = np.sqrt(special.fdtri(count, count * (large.draws.min() - 1), 1 - FALSE_ALARM))
    bound = _rms(shrink * small.gap) + errors * _rms(noise) + _rms(1 / large.narrowest)
    rule = (
        rf"r.m.s. of {len(large):,} settings, from ${number(_rms(small.gap), 2)}$ at the smallest size: falls as "
        rf"$1/\sqrt{{m}}$ or faster, within {errors:.1f} standard errors and $1/n$"
    )
    predicted, measured = np.hypot(_rms(shrink**2 * small.gap), _rms(large.error)), _rms(large.gap)
    error, needs = _rms(large.error) / np.sqrt(count), "" if bound <= _BLUNTEST else _SHARPER
    return Check(name, predicted, measured, error, measured <= bound < np.inf, rule, needs=needs)


def _worst_setting(cube: xr.Dataset, output: str, name: str) -> Check:
    small, large = _pairs(cube, output)
    shrink = np.sqrt(small.n_data / large.n_data)
    error = np.hypot(large.error, shrink * small.error)
    errors = reach(len(large), large.draws.min() - 1)
    # The last term serves a setting whose corrections happen to cancel at the smaller size.
    bound = shrink * small.gap.abs() + errors * error + 2 / large.narrowest
    used = (large.gap.abs() / bound).fillna(np.inf).to_numpy()
    worst = int(used.argmax())
    rule = rf"worst of {len(large):,}: falls as $1/\sqrt{{m}}$ or faster, within {errors:.1f} standard errors and $2/n$"
    predicted = small.gap.iloc[worst] * shrink.iloc[worst] ** 2
    needs = "" if bound.min() <= _BLUNTEST else _SHARPER
    return Check(
        name, predicted, large.gap.iloc[worst], error.iloc[worst], used[worst] <= 1, rule, needs=needs
    )


def _extrapolation(cube: xr.Dataset, output: str, name: str) -> Check:
    found = _extrapolated(_ladders(cube, output), settings(cube))
    errors = reach(1, found.freedom)
    tolerance = errors * found.error + found.truncation
    rule = (
        f"within {tolerance:.1%}: {errors:.1f} standard errors plus the truncation of the $1/m$ series, "
        f"{found.truncation:.2g}"
    )
    needs = "" if tolerance <= _BLUNTEST else _SHARPER
    return Check(name, 0.0, found.gap, found.error, abs(found.gap) <= tolerance, rule, needs=needs)


def _lacks(cube: xr.Dataset, output: str) -> str:
    """What an error needs for a verdict, if anything."""
    try:
        _ladders(cube, output)
    except Needs as needs:
        return needs.what
    return ""


def _judged(cube: xr.Dataset) -> list[str]:
    """The outputs that allow a verdict. If there is none, it says what the first stored one needs."""
    if outputs := [output for output in OUTPUTS if not _lacks(cube, output)]:
        return outputs
    raise Needs(_lacks(cube, [*stored_outputs(cube), *OUTPUTS][0]))


def _by_size(cube: xr.Dataset) -> pd.DataFrame:
    frames = []
    for output in _judged(cube):
        table = _ladders(cube, output)
        # Like is compared with like: the settings that have the most sizes, and of those the largest.
        for statistic in ("size", "max", "min"):
            sizes = table.groupby(settings(cube)).n_data.transform(statistic)
            table = table[sizes == sizes.max()]
        groups = table.assign(square=table.gap**2, variance=table.error**2).groupby("n_data")
        columns = {"settings": groups.size(), "rms_gap": groups.square.mean() ** 0.5}
        columns |= {"rms_error": groups.variance.mean() ** 0.5}
        frames.append(pd.DataFrame(columns).reset_index().assign(output=output))
    return pd.concat(frames)[["output", "n_data", "settings", "rms_gap", "rms_error"]]


@figure
def kernel_gap_by_size(cube: xr.Dataset) -> Chart:
    """The root-mean-square relative gap between simulation and limit, against the number of samples."""
    table = _by_size(cube)
    table = table.assign(error=table.rms_error / np.sqrt(table.settings), curve=table.output.map(OUTPUTS))
    layers = [
        Dots("rms_gap", error="error", is_joined=True),
        Line("rms_error", dashes=":", label="sampling error"),
    ]
    chart = Chart(table, "n_data", layers, named="curve")
    return logarithmic(chart, "number of samples  $m$", "relative gap to the limit, r.m.s.")


@claiming("Real matrices approach the limit", [claim.format(OUTPUTS["test_error"]) for claim in _CLAIMS])
def approach(cube: xr.Dataset) -> Iterator[Part]:
    """The error of real networks comes closer to the theory as they grow."""
    outputs = _judged(cube)
    yield (
        "The simulation draws real data and weights, with the true nonlinear features and the exact tangent "
        "kernel, and shares no equation with the theory. At finite size the two must differ, so no fixed "
        "tolerance is used. Instead the relative gap must shrink as all dimensions grow together, overall and "
        "setting by setting. Each setting's gap is also extrapolated in $1/m$, and the weighted mean of those must "
        "be zero, which is the sharpest of these checks. In the rules, $n$ is the smallest dimension. The verdict "
        f"covers {len(_ladders(cube, outputs[0])):,} of {len(simulated(cube, outputs[0])):,} simulated cells: "
        f"those with a partner of another size, and with {REGIME}."
    )
    for output in dict.fromkeys(["test_error", *stored_outputs(cube)]):
        needs = _lacks(cube, output)
        for claim, check in zip(_CLAIMS, (_overall, _worst_setting, _extrapolation), strict=True):
            name = claim.format(OUTPUTS[output])
            yield Check.undecided(name, needs) if needs else check(cube, output, name)
    yield Figure(
        kernel_gap_by_size, "The gap against size, and the part of it that sampling alone would give."
    )
    yield Table("gap_by_size", "The relative gap between simulation and limit.", _by_size(cube), digits=3)
