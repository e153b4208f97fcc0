"""The 1/N laws of the variance ratio: at fixed λ_prior, and at fixed depth."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from lampost.errors import InputError
from lampost.theory import deep_linear
from lampost.theory.deep_linear.regimes import FiniteDepth
from lampost_analysis.fits import Estimate
from lampost_analysis.laws.estimate import as_formula
from lampost_analysis.laws.finding import Finding
from lampost_analysis.laws.points import Points
from lampost_analysis.laws.series.exact import limit_of
from lampost_analysis.laws.series.fit import fit_series
from lampost_analysis.laws.statement import state_law
from lampost_analysis.plotting.chart import Chart, Dots, Layer, Line
from lampost_analysis.plotting.figure import figure
from lampost_analysis.sections import Figure, Needs, Part, Summary, Table, cached, claiming
from lampost_analysis.sections.deep_linear.claims import Rehearsed, Trial, claim, entry
from lampost_analysis.sections.deep_linear.posteriors import (
    exact_values,
    layers_of_shape,
    legends,
    longest_lines,
    point,
    scattered,
    with_legend,
)

FIXED = {
    "lambda_prior": ["lambda_prior_label", "alpha_label", "nu"],
    "depth": ["shape", "depth", "alpha_label", "nu", "sigma2"],
}
_NEEDS = {
    "lambda_prior": r"three or more widths at fixed `lambda_prior`, `alpha` and $\nu$, with $\sigma^2 = 1$",
    "depth": r"three or more widths at fixed depth, `alpha`, $\nu$ and $\sigma^2$",
}
_MOST_CURVES = 12
_PRECISION = 1e-12  # of the exact variance ratio, relative
_LAW = {"series": "ratio_to_limit", "size": "width", "power": 1, "limit": 1.0, "precision": _PRECISION}
# Each fitted quantity, in words and with the relative tolerance aimed at.
_QUANTITIES = {
    "exponent": ("exponent of the correction", 0.01),
    "limit": (r"extrapolated $c_\infty$", 1e-4),
    "correction": ("coefficient $C$ of $1/N$", 1e-3),
}
_DEEP, _EQUAL, _UNEQUAL = r"Fixed $\lambda_\mathrm{prior}$", "Fixed depth", "Fixed depth, unequal widths"


@dataclass(frozen=True)
class _Widening:
    """Exact results along the width, with the law's `limit` and `correction` at each row's realised ratios."""

    rows: pd.DataFrame
    trials: dict[str, Trial]
    finding: Finding | None


def at_fixed_depth(rows: pd.DataFrame) -> FiniteDepth:
    """The fixed-depth theory at the rows of one curve, which share their layers."""
    widths, counts = layers_of_shape(rows["shape"].iloc[0], rows["depth"].iloc[0])
    return deep_linear.finite_depth(counts, rows["alpha"], rows["nu"], rows["sigma2"], relative_widths=widths)


def _curve(rows: pd.DataFrame, fixed: str) -> _Widening | None:
    """None if its widths are too small to show the exponent."""
    if fixed == "depth":
        law = at_fixed_depth(rows)
        rows = rows.assign(limit=law.variance_ratio, correction=law.correction)
    else:
        deep = deep_linear.fixed_lambda_prior(rows["lambda_prior"], rows["alpha"], rows["nu"])
        rows = rows.assign(limit=1.0, correction=deep.correction, printed=deep.printed_correction)
    limit, width, last = rows["limit"].to_numpy(), rows["width"].to_numpy(), rows.iloc[-1]
    drift = (rows["correction"].to_numpy() - last["correction"]) / width  # what rounded sizes add to C/N

    @functools.cache
    def fitted(values: tuple[float, ...]) -> Finding:
        """By the law `series`, as a user's curve is. The verdict is left to the rehearsal."""
        if not np.isfinite(values).all():
            raise InputError("a value is not finite.")
        table = pd.DataFrame({"width": width, "ratio_to_limit": values / limit - drift})
        law = state_law(f"deep_linear.fixed_{fixed}", _LAW, set(table))
        points = Points(table, table["ratio_to_limit"].to_numpy(), np.arange(len(table)), noise=False)
        return fit_series(law, points, {})

    def measure(values: np.ndarray) -> dict[str, Estimate]:
        found = fitted(tuple(values)).constants
        return {"exponent": found["power"], "correction": found["c1"]}

    def extrapolate(values: np.ndarray) -> dict[str, Estimate]:
        ratio = limit_of(width, values / limit - drift, _PRECISION)
        return {"limit": Estimate(ratio.value * last["limit"], ratio.uncertainty * last["limit"])}

    where = point(last, FIXED[fixed])
    found = Rehearsed(rows, measure, where)
    limits, coefficient = (
        (["depth_limit"], "depth_coefficient") if fixed == "depth" else ([], "lambda_prior_correction")
    )
    if not found.can_decide("exponent", 1.0, limits):
        return None
    trials = {
        "exponent": found.trial("exponent", 1.0, laws=limits),
        "correction": found.trial("correction", last["correction"], laws=[*limits, coefficient]),
        "limit": Rehearsed(rows, extrapolate, where).trial("limit", last["limit"], laws=limits),
    }
    return _Widening(rows, trials, fitted(tuple(rows["value"])) if found.measured else None)


@cached
def _curves(cube: xr.Dataset, fixed: str) -> list[_Widening]:
    table = exact_values(cube, "variance_ratio", unit_variance=fixed == "lambda_prior")
    table = table[~table["is_optimal"] & (table["doubt"] < 0.1 * table["theory"])]
    kinds = [rows for _, rows in table.groupby(table["shape"] != "")] if fixed == "depth" else [table]
    lines = [
        line
        for rows in kinds
        for line in longest_lines(rows, FIXED[fixed], "width", 3, _MOST_CURVES // len(kinds))
    ]
    if not lines:
        raise Needs(_NEEDS[fixed])
    curves = [curve for line in lines if (curve := _curve(line, fixed))]
    if not curves:
        raise Needs(f"{_NEEDS[fixed]}, that are large enough for the $1/N$ term to lead")
    return curves


def _chart(cube: xr.Dataset, fixed: str, most: int, layers: list[Layer], ylabel: str, yscale: str) -> Chart:
    if fixed not in FIXED:
        raise Needs("`fixed` to be `depth` or `lambda_prior`")
    lines = [
        curve.rows.assign(**vars(curve.trials["correction"].measured), variance_ratio=curve.rows["value"])
        for curve in scattered(_curves(cube, fixed), most)
    ]
    rows = with_legend(lines, FIXED[fixed])
    gap, width = rows["variance_ratio"] / rows["limit"] - 1, rows["width"]
    sizes = ["curve", "depth", "width", "narrowest", "n_data", "nu", "sigma2"]
    table = rows.filter([*sizes, "variance_ratio", "limit", "correction", "printed"]).assign(
        gap=gap,
        scaled_gap=width * gap,
        distance=gap.abs(),
        predicted_distance=rows["correction"].abs() / width,
        residual=(gap - rows["value"] / width).abs(),
        uncertainty=rows["uncertainty"] / width + _PRECISION,
    )
    return Chart(
        table, "width", layers, named="curve", xlabel="width  $N$", ylabel=ylabel, xscale="log", yscale=yscale
    )


@figure
def finite_size_limit(cube: xr.Dataset, *, fixed: str = "depth", most: int = 4) -> Chart:
    """The variance ratio against width with its limit, at `fixed` "depth" or "lambda_prior"."""
    layers = [Dots("variance_ratio"), Line("limit")]
    return _chart(cube, fixed, most, layers, "posterior variance ratio  $c$", "auto")


@figure
def finite_size_gap(cube: xr.Dataset, *, fixed: str = "lambda_prior", most: int = 4) -> Chart:
    """The distance of the variance ratio from its limit against width, at `fixed` "lambda_prior" or "depth"."""
    layers = [Dots("distance"), Line("predicted_distance")]
    return _chart(cube, fixed, most, layers, r"$|c/c_\infty - 1|$", "log")


@figure
def finite_size_coefficient(
    cube: xr.Dataset, *, fixed: str = "lambda_prior", most: int = 4, printed: bool = True
) -> Chart:
    """N (c/c∞ − 1) against width, with the predicted coefficient; at fixed λ_prior, with the `printed` one too."""
    layers = [Dots("scaled_gap"), Line("correction", label="$C$")]
    if printed and fixed == "lambda_prior":
        layers.append(Line("printed", dashes=":", label="$C$ printed (January 3, 2023)"))
    return _chart(cube, fixed, most, layers, r"$N\,(c/c_\infty - 1)$", "linear")


@figure
def finite_size_residuals(cube: xr.Dataset, *, fixed: str = "lambda_prior", most: int = 4) -> Chart:
    """What the fitted limit and 1/N term leave of the exact variance ratio."""
    layers: list[Layer] = [Dots("residual", error="uncertainty", is_joined=True)]
    return _chart(cube, fixed, most, layers, r"$|c/c_\infty - 1 - C_\mathrm{fit}/N|$", "log")


def _claims(*titles: str) -> list[str]:
    return [f"{title}: {words}" for title in titles for words, _ in _QUANTITIES.values()]


def _verdicts(title: str, curves: list[_Widening], lacking: str = "") -> Iterator[Part]:
    for name, (quantity, (words, aim)) in zip(_claims(title), _QUANTITIES.items(), strict=True):
        trials = [curve.trials[quantity] for curve in curves]
        yield claim(name, trials, aim, f"more or larger widths, for the {words}" if curves else lacking)


def _findings(cube: xr.Dataset, fixed: str) -> Iterator[Part]:
    curves = _curves(cube, fixed)
    drift = max(
        (curve.rows[name] / curve.rows[name].iloc[-1] - 1).abs().max()
        for curve in curves
        for name in ("alpha", fixed)
    )
    if drift > 1e-9:
        yield (
            f"Rounded sizes make the ratios drift by up to {100 * drift:.2g}% along a curve. Each point is "
            "compared with the limit at its own ratios, and the fits are referred to those at the largest width."
        )
    for curve in curves:
        checks = [
            claim(words, [curve.trials[name]], aim, "larger widths")
            for name, (words, aim) in _QUANTITIES.items()
        ]
        if curve.finding:
            yield entry(
                curve.finding,
                checks,
                **{name.removesuffix("_label"): curve.rows[name].iloc[-1] for name in FIXED[fixed]},
            )
    stem = f"fixed_{fixed}"
    for draw, caption, only in (
        (finite_size_limit, "Exact results (markers) and their limits (lines).", "depth"),
        (finite_size_gap, "Exact results (markers) and the predicted $|C|/N$ (lines).", fixed),
        (
            finite_size_coefficient,
            "The same times $N$, with the right coefficient and the printed one.",
            "lambda_prior",
        ),
        (finite_size_residuals, "Residuals of the fitted $1/N$ term.", fixed),
    ):
        if only == fixed:
            yield Figure(draw, caption, {"fixed": fixed}, draw.__name__.replace("finite_size", stem))
    names = legends([curve.rows for curve in curves], FIXED[fixed])
    frame = pd.DataFrame(
        {
            "curve": name,
            "exponent": as_formula(curve.trials["exponent"].measured),
            r"$c_\infty$ fitted": as_formula(curve.trials["limit"].measured),
            r"$c_\infty$": curve.trials["limit"].predicted,
            "$C$ fitted": as_formula(curve.trials["correction"].measured),
            "$C$": curve.trials["correction"].predicted,
            **({"$C$ printed": curve.rows["printed"].iloc[-1]} if fixed == "lambda_prior" else {}),
        }
        for name, curve in zip(names, curves, strict=True)
    )
    # One table would be wider than a printed page.
    for name, columns in (("limits", frame.columns[1:4]), ("coefficients", frame.columns[4:])):
        caption = f"Fitted and predicted {name}. Uncertainties include the truncation of the series in $1/N$."
        shown = frame[["curve", *columns]]
        yield Table(f"{stem}_{name}", caption, shown, prose=list(shown), digits=10)


@claiming(r"The $1/N$ law at fixed $\lambda_\mathrm{prior}$", _claims(_DEEP))
def fixed_lambda_prior_law(cube: xr.Dataset) -> Iterator[Part]:
    """When depth and data grow with the width, the posterior tends to the one that the evidence prefers, and
    the gap falls as 1/width."""
    curves = _curves(cube, "lambda_prior")
    yield (
        r"When depth and data grow in step with the width, at $\sigma^2 = 1$, the posterior becomes the one "
        r"that the evidence prefers, whatever $\nu$ is: "
        r"$$c = 1 + \frac{C}{N} + \ldots, \qquad "
        r"C = \frac{1}{\alpha}\left(1 - \frac{\log\nu}{\lambda_\mathrm{prior}}\right).$$ "
        "The exponent is fitted first; the limit and $C$ are then extrapolated. Theorem 4.1 of Hanin and Zlokapa "
        "(version of January 3, 2023) prints another constant, which is shown beside this one."
    )
    yield from _verdicts(_DEEP, curves)
    yield from _findings(cube, "lambda_prior")
    for trial, printed in ((each.trials["correction"], each.rows["printed"].iloc[-1]) for each in curves):
        off, doubt = abs(trial.measured.value - trial.predicted), trial.measured.uncertainty
        if trial.is_decisive and abs(trial.measured.value - printed) > 10 * (off + doubt):
            yield Summary(
                "The coefficient of 1/width printed in the paper (Theorem 4.1) disagrees with the exact results: "
                f"at {trial.where} it is {printed:.3g}, where they give {trial.measured.value:.3g}."
            )
            break


@claiming("The limit at fixed depth", _claims(_EQUAL, _UNEQUAL))
def fixed_depth_law(cube: xr.Dataset) -> Iterator[Part]:
    """At a fixed depth the prior keeps a say however wide the network is, and the gap to that limit falls as
    1/width."""
    curves = _curves(cube, "depth")
    yield (
        r"At fixed depth and $\alpha = P/N$ the prior keeps a say (Hanin and Zlokapa, version of January 3, 2023, "
        r"Theorem 3.3). For layers of widths $w_l N$, "
        r"$$c = c_\infty \left(1 + \frac{C}{N} + \ldots\right), \qquad c_\infty = \frac{1}{1 + z/\alpha}, \qquad "
        r"\left(1 + \frac{z}{\alpha}\right) \prod_l \left(1 + \frac{z}{w_l}\right) = \frac{\nu}{\sigma^{2(L+1)}},$$ "
        r"$$C = \frac{1}{\alpha + z}\left(1 - \frac{2}{(\alpha + z) B_1} + \frac{B_2}{B_1^2}\right), \qquad "
        r"B_k = (\alpha + z)^{-k} + \sum_l (w_l + z)^{-k}.$$"
    )
    for title, kind in ((_EQUAL, "equal"), (_UNEQUAL, "unequal")):
        some = [curve for curve in curves if (curve.rows["shape"].iloc[0] == "") == (kind == "equal")]
        yield from _verdicts(title, some, f"three or more sizes of a network whose layers have {kind} widths")
    yield from _findings(cube, "depth")
