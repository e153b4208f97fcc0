"""The λ_post law, by which exact results at many (L, N, P) fall onto one curve, and its corrections."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lampost.theory import deep_linear
from lampost_analysis.fits import Estimate
from lampost_analysis.laws.estimate import as_formula
from lampost_analysis.laws.finding import Finding
from lampost_analysis.laws.fitting import fit_source
from lampost_analysis.plotting.chart import Chart, Dots, Guide, Words
from lampost_analysis.plotting.figure import figure
from lampost_analysis.sections import Figure, Needs, Part, Table, cached, claiming
from lampost_analysis.sections.curves import thinned
from lampost_analysis.sections.deep_linear.claims import Rehearsed, claim, entry
from lampost_analysis.sections.deep_linear.posteriors import (
    SYMBOLS,
    exact_values,
    law_lines,
    point,
    scattered,
    sloped,
    some_values,
)
from lampost_analysis.verdicts import UNDECIDED

LAMBDA_POST = f"${SYMBOLS['lambda_post']} = LP/N$"
_RATIO = "posterior variance ratio  $c$"
_FITTED_ROWS = 12_000
_LARGER = "a grid with three or more values each of depth, `n_data` and width, reaching $L, P \\gtrsim 100$"
_ON_THE_CURVE = r"Collapse: greatest relative distance from $1/(1+t)$, at the largest sizes"
_EXPONENTS = {
    name: f"Collapse: exponent ${letter}$ in $L^a P^b/N$"
    for name, letter in (("depth", "a"), ("n_data", "b"))
}
_SIZES = ["depth", "n_data", "width"]
_VARIABLES = {"$LP/N$": [1, 1], "$L/N$": [1, 0], "$P/N$": [0, 1], "$LP^2/N$": [1, 2]}
_LAW: dict[str, Any] = {
    "name": "deep_linear.collapse",
    "collapse": "log(variance_ratio)",
    "of": _SIZES,
    "curves": "nu",
    "start": {"depth": 1, "n_data": 1},
    "rivals": list(_VARIABLES.values()),
}
_RIVALS = "Collapse: scatter with $LP/N$, over that with the best of $L/N$, $P/N$ and $LP^2/N$"
_DEEPER = r"larger depths and data sizes, with $\lambda_\mathrm{post}$ near 1 and $\nu \neq 1$"
# Each correction: the size that it falls with, and the other correction.
_TERMS = {
    "data_correction": ("n_data", "depth_correction"),
    "depth_correction": ("effective_depth", "data_correction"),
}
_CORRECTION = "Collapse: the $1/{}$ correction, over its prediction"


@cached
def _against_limit(cube: xr.Dataset) -> pd.DataFrame:
    """The variance ratios at σ² = 1 with the law's `limit`, its two corrections, and their `smallness`."""
    table = exact_values(cube, "variance_ratio", unit_variance=True)
    law = deep_linear.fixed_lambda_post(table["lambda_post"], table["nu"])
    expansion = [
        2 * law.variance_ratio / table["n_data"],
        1 / table["effective_depth"],
        np.maximum(table["n_data"] * np.abs(law.t), 1) / table["narrowest"],
    ]
    table = table.assign(
        variance_ratio=table["value"],
        limit=law.variance_ratio,
        data_correction=law.data_correction,
        depth_correction=law.depth_correction,
        smallness=np.max(expansion, axis=0),
    )
    table = table[table["smallness"] < 0.5]
    is_wide = np.maximum(table["alpha"], table["lambda_prior"]) < 0.5
    if not is_wide.any() or table["lambda_post"].round(9).nunique() < 2:
        raise Needs(r"cells at several $\lambda_\mathrm{post}$, with $1 \ll L, P \ll N$ and $\sigma^2 = 1$")
    return table


def _chart(cube: xr.Dataset, most: int, points: int, x: str, y: str, ylabel: str = _RATIO) -> Chart:
    """At `most` values of ν, series at a few (L, P), whose markers do not overlap."""
    table = some_values(sloped(_against_limit(cube)), "nu", most)
    lines = [rows for _, rows in table.groupby(["depth", "n_data"])]
    is_zipped = max(rows["lambda_post"].nunique() for rows in lines) < 3  # the sizes move together
    lines, staggered = [table] if is_zipped else scattered(lines, 5), []
    for index, rows in enumerate(lines):
        values = np.unique(rows["lambda_post"])
        step = max(len(values) // points, 1)
        staggered.append(rows[rows["lambda_post"].isin(values[index * step // len(lines) :: step])])
    table = pd.concat(staggered).assign(residual=lambda rows: rows["value"] / rows["limit"] - 1)
    table = table[[*_SIZES, "nu", "lambda_post", "lambda_prior", "variance_ratio", "limit", "residual"]]
    exact = Dots(
        y, split="nu", size=1.2, is_joined=not is_zipped and (x, y) != ("lambda_post", "variance_ratio")
    )
    xlabel = LAMBDA_POST if x == "lambda_post" else f"${SYMBOLS[x]} = L/N$"
    by = [] if is_zipped else ["depth", "n_data"]
    return Chart(table, x, [exact], by=by, symbols=SYMBOLS, xlabel=xlabel, ylabel=ylabel, xscale="log")


@figure
def collapse(cube: xr.Dataset, *, most: int = 4) -> Chart:
    """The exact variance ratio at several (L, P) against λ_post, on the limiting curve of `most` values of ν."""
    chart = _chart(cube, most, 9, "lambda_post", "variance_ratio")
    limit = law_lines(
        chart.table, "lambda_post", "nu", lambda *at: deep_linear.fixed_lambda_post(*at).variance_ratio
    )
    starts = chart.table.sort_values("lambda_post").drop_duplicates("nu")
    starts = starts.assign(text=[point(row, ["nu"]) for _, row in starts.iterrows()])
    return replace(chart, layers=[*chart.layers, limit, Words("limit", starts, text="text")])


@figure
def collapse_rival(cube: xr.Dataset, *, most: int = 4) -> Chart:
    """The points of `collapse` against the rival variable λ_prior = L/N."""
    return _chart(cube, most, 9, "lambda_prior", "variance_ratio")


@figure
def collapse_residuals(cube: xr.Dataset, *, most: int = 2) -> Chart:
    """The relative distance of the exact variance ratio from the λ_post curve."""
    chart = _chart(cube, most, 20, "lambda_post", "residual", r"$c\,(1+t) - 1$")
    return replace(chart, layers=[*chart.layers, Guide(y=0)])


def _exponents(table: pd.DataFrame) -> Iterator[Part]:
    rows = table[(table["shape"] == "") & (table["smallness"] < 0.2) & (np.abs(np.log(table["nu"])) > 0.01)]
    rows = some_values(rows, "nu", 4)
    if len(rows) > _FITTED_ROWS:
        rows = rows.sample(_FITTED_ROWS, random_state=0)

    @functools.cache
    def fitted(values: tuple[float, ...]) -> Finding:
        """Stated and fitted as a user's law is. The verdict is left to the rehearsal."""
        return fit_source(rows[[*_SIZES, "nu"]].assign(variance_ratio=values), noise=False, **_LAW).groups[0]

    def measure(values: np.ndarray) -> dict[str, Estimate]:
        fit = fitted(tuple(values))
        own, *others = list(fit.scatters.values())[-len(_VARIABLES) :]
        exponents = {name: fit.constants[name] for name in _EXPONENTS}
        return {**exponents, "scatter": Estimate(own / max(min(others), 1e-300), 0.0)}

    found = Rehearsed(rows, measure)
    exponents = [claim(words, [found.trial(name, 1.0)], 0.01, _LARGER) for name, words in _EXPONENTS.items()]
    if all(check.verdict == UNDECIDED for check in exponents):
        raise Needs(f"{_LARGER}, to fit the exponents of the collapse")
    yield (
        f"The exponents in $L^a P^b/N$ are fitted to $\\log c$ at {len(rows):,} points, with a free smooth curve "
        r"for each $\nu$ and no use of the formula. Their uncertainty includes the drift when the smaller half "
        "of each size is dropped. The scatter about the curves is 0 for a perfect collapse and 1 for none."
    )
    yield from exponents
    yield claim(
        _RIVALS,
        [found.trial("scatter", 0.0, 2.0, biased=True)],
        0.05,
        f"{_LARGER}, to tell $LP/N$ from its rivals",
    )
    if found.measured:
        yield entry(fit := fitted(tuple(rows["value"])), exponents)
        shown = {"fitted": [as_formula(found.measured[name]) for name in _EXPONENTS]}
        shown |= {name: [f"${power}$" for power in powers] for name, powers in _VARIABLES.items()}
        frame = pd.DataFrame(
            [
                (name, *powers, scatter)
                for (name, powers), scatter in zip(shown.items(), fit.scatters.values(), strict=False)
            ],
            columns=["variable", "exponent of $L$", "exponent of $P$", "scatter"],
        )
        yield Table(
            "collapse_exponents", "The fitted scaling variable and its rivals.", frame, list(frame), digits=2
        )


def _on_the_curve(table: pd.DataFrame) -> Part:
    rows = table[table["smallness"] <= 4 * table["smallness"].min()]

    def measure(values: np.ndarray) -> dict[str, Estimate]:
        return {"distance": Estimate(float(np.abs(values / rows["limit"].to_numpy() - 1).max()), 0.0)}

    trial = Rehearsed(rows, measure).trial("distance", 0.0, 0.4, biased=True, laws=["curve"])
    return claim(_ON_THE_CURVE, [trial], 1e-9, "larger depths and data sizes, to test the curve")


@claiming(r"The $\lambda_\mathrm{post}$ law", [_ON_THE_CURVE, *_EXPONENTS.values(), _RIVALS])
def collapse_law(cube: xr.Dataset) -> Iterator[Part]:
    """In large networks the posterior depends on depth, width and data size only through depth × data size / width."""
    table = _against_limit(cube)
    yield (
        r"The posterior variance of a prediction is $c\,\nu\,\|x_\perp\|^2/N_0$. At $\sigma^2 = 1$ and large sizes, "
        r"depth, width and data size enter $c$ only through $\lambda_\mathrm{post} = P \sum_l 1/N_l$, which is "
        r"$LP/N$ for equal widths (Hanin and Zlokapa, version of January 3, 2023, Theorem 3.10): "
        r"$$c \to \frac{1}{1+t}, \qquad (1+t)\,e^{\lambda_\mathrm{post} t} = \nu.$$ "
        r"Depth carries the posterior from the prior's scale, $c = 1/\nu$, to the one that the evidence prefers, "
        "$c = 1$. Every comparison uses the ratios that the rounded sizes realise."
    )
    yield _on_the_curve(table)
    yield Figure(
        collapse, "Exact results (markers) and the limit (lines). The width changes along each curve."
    )
    yield Figure(collapse_residuals, r"What the limit leaves, at the smallest and the largest $\nu$.")
    yield from _exponents(table)
    yield Figure(collapse_rival, "The same results against $L/N$, a rival variable.")


@cached
def _terms(cube: xr.Dataset) -> pd.DataFrame:
    """With each correction over its size as `<correction>_term`, and the size of the next order as `neglected`."""
    table = _against_limit(cube)
    table = table[table["smallness"] < 0.1]
    if len(table) < 4:
        raise Needs(r"several cells with $L, P \gtrsim 30$ and $\sigma^2 = 1$")
    table = table.assign(**{f"{name}_term": table[name] / table[size] for name, (size, _) in _TERMS.items()})
    first_order = table["limit"] / table["n_data"] + table["depth_correction_term"].abs()
    return table.assign(neglected=table["smallness"] * first_order + 1e-10)


def _correction(cube: xr.Dataset, name: str, most: int, ylabel: str) -> Chart:
    size, other = _TERMS[name]
    table = some_values(sloped(_terms(cube)), "nu", most)
    # One correction shows best where the other's size is largest.
    other_size = table[_TERMS[other][0]]
    table = table[other_size >= 0.9 * other_size.groupby(table[size]).transform("max")]
    table = table.assign(
        measured=table[size] * (table["value"] / table["limit"] - 1 - table[f"{other}_term"])
    )
    table = pd.concat(thinned(rows, 37) for _, rows in table.sort_values(["lambda_post", size]).groupby("nu"))
    law = law_lines(table, "lambda_post", "nu", lambda *at: getattr(deep_linear.fixed_lambda_post(*at), name))
    table = table[["depth", "width", "n_data", "nu", "lambda_post", "measured", name]]
    return Chart(table, "lambda_post", [Dots("measured"), law], by="nu", xlabel=LAMBDA_POST, ylabel=ylabel)


@figure
def data_correction(cube: xr.Dataset, *, most: int = 4) -> Chart:
    """The 1/P correction to the λ_post law, measured and predicted, for `most` values of ν."""
    return _correction(cube, "data_correction", most, r"$P\,[c\,(1+t) - 1 - B/L]$")


@figure
def depth_correction(cube: xr.Dataset, *, most: int = 4) -> Chart:
    """The 1/L correction to the λ_post law, measured and predicted, for `most` values of ν."""
    return _correction(cube, "depth_correction", most, r"$L\,[c\,(1+t) - 1 - A/P]$")


@claiming(r"The $1/P$ and $1/L$ corrections", [_CORRECTION.format(letter) for letter in "PL"])
def collapse_corrections(cube: xr.Dataset) -> Iterator[Part]:
    """At finite data size and depth, the posterior departs from its limit as predicted."""
    rows = _terms(cube)
    neglected, limit = rows["neglected"].to_numpy(), rows["limit"].to_numpy()
    design = rows[[f"{name}_term" for name in _TERMS]].to_numpy() / neglected[:, None]
    inverse = np.linalg.pinv(design)
    # The worst that the neglected terms could do, since they are systematic and do not average out.
    bounds = np.abs(inverse).sum(axis=1)

    def measure(values: np.ndarray) -> dict[str, Estimate]:
        factors = inverse @ ((values / limit - 1) / neglected)
        return {name: Estimate(factors[index], bounds[index]) for index, name in enumerate(_TERMS)}

    found = Rehearsed(rows, measure)
    verdicts = {
        name: claim(
            _CORRECTION.format(letter),
            [found.trial(name, 1.0, laws=["curve", name])],
            0.01,
            f"{_DEEPER}, to measure the $1/{letter}$ term",
        )
        for name, letter in zip(_TERMS, "PL", strict=True)
    }
    if all(check.verdict == UNDECIDED for check in verdicts.values()):
        raise Needs(_DEEPER)
    yield (
        r"With $r = 1/(1 + \lambda_\mathrm{post}(1+t))$, the first corrections to the law are "
        r"$$c\,(1+t) - 1 = \frac{A}{P} + \frac{B}{L}, \qquad A = \frac{(1-r)^2}{1+t}, \qquad "
        r"B = -\frac{1}{2}\,\lambda_\mathrm{post}^2\,t^2\,r.$$ "
        r"For unequal widths, $L$ stands for $(\sum_l N_l^{-1})^2 / \sum_l N_l^{-2}$. "
        f"A free factor on each term is fitted to {len(rows):,} exact results. Its uncertainty is the most that "
        "terms of the next order could shift it."
    )
    yield from verdicts.values()
    for name, draw, letter in (
        ("data_correction", data_correction, "A"),
        ("depth_correction", depth_correction, "B"),
    ):
        if verdicts[name].verdict != UNDECIDED:
            yield Figure(draw, f"Exact results at several sizes (markers) and ${letter}$ (lines).")
