"""How the evidence rewards depth: its slope in λ_post, and the exponential penalty on shallow networks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from lampost.theory import deep_linear
from lampost_analysis.fits import Estimate, fit_finite_size
from lampost_analysis.laws.estimate import as_formula
from lampost_analysis.laws.series.exact import limit_of
from lampost_analysis.plotting.chart import Chart, Dots, Line
from lampost_analysis.plotting.figure import figure
from lampost_analysis.sections import Figure, Needs, Part, Table, cached, claiming
from lampost_analysis.sections.curves import logarithmic, thinned
from lampost_analysis.sections.deep_linear.claims import Rehearsed, Trial, claim
from lampost_analysis.sections.deep_linear.collapse import LAMBDA_POST
from lampost_analysis.sections.deep_linear.finite_size import FIXED, at_fixed_depth
from lampost_analysis.sections.deep_linear.posteriors import (
    exact_values,
    law_lines,
    longest_lines,
    numbered,
    point,
    scattered,
    some_values,
    with_legend,
)

# The gain in evidence is measured up to here: it has all but stopped, and the law needs λ_post ≪ P.
_LAST_LAMBDA_POST = 10.5
_SLOPE = "Evidence: slope over $P t^2/4$, at the largest $P$"
_APPROACH = "Evidence: exponent in $1/P$ of the slope's approach"
_RATE = r"Penalty on a fixed depth: rate $\kappa$"


@cached
def _slopes(cube: xr.Dataset) -> pd.DataFrame:
    """For each ν and P, a line along λ_post whose depth is the nearest to P."""
    table = exact_values(cube, "log_density", unit_variance=True)
    table = table[(table["lambda_post"] <= _LAST_LAMBDA_POST) & (np.abs(np.log(table["nu"])) > 0.01)]
    table = numbered(table[table["doubt"] < 0.5], ["nu", "n_data", "depth", "shape"], "lambda_post", 2)
    if table.empty:
        raise Needs(
            r"an axis of width or `lambda_post` at fixed depth and `n_data`, with $\lambda_\mathrm{post} \leq 10$, "
            r"$\sigma^2 = 1$ and $\nu \neq 1$"
        )
    table = some_values(table, "nu", 4)
    distance = np.abs(np.log(table["depth"] / table["n_data"]))
    distance = distance.mask(table["n_data"] == table["n_data"].max(), -table["depth"])
    chosen = distance.groupby([table["nu"], table["n_data"]]).idxmin()
    return table[table["line"].isin(table.loc[chosen, "line"])]


def _gain(start: np.ndarray, end: np.ndarray, nu: np.ndarray) -> np.ndarray:
    """What the law adds to log Z over P between two values of λ_post: its slope, integrated in log λ_post."""
    nodes, weights = np.polynomial.legendre.leggauss(96)
    half = np.log(end / start) / 2
    lambdas = np.sqrt(start * end) * np.exp(half * nodes[:, None])
    return half * (weights @ (lambdas * deep_linear.fixed_lambda_post(lambdas, nu).evidence_slope))


def _slope_ratios(cube: xr.Dataset) -> pd.DataFrame:
    """A row a line, whose `value`, `theory` and `doubt` are for the mean slope over its prediction."""
    lines = _slopes(cube).groupby("line")
    first, last = lines.first(), lines.last()
    predicted = last["n_data"] * _gain(
        first["lambda_post"].to_numpy(), last["lambda_post"].to_numpy(), last["nu"].to_numpy()
    )
    return last.assign(
        value=(last["value"] - first["value"]) / predicted,
        theory=(last["theory"] - first["theory"]) / predicted,
        doubt=(last["doubt"] + first["doubt"]) / predicted,
    )


def _slope_trials(rows: pd.DataFrame) -> tuple[Trial, Trial]:
    """The ratio at the largest P, and the exponent with which it gets there."""
    largest = Rehearsed(
        rows,
        lambda ratios: {"ratio": Estimate(ratios[-1], 0.0)},
        point(rows.iloc[-1], ["depth", "n_data", "nu"]),
    )
    approach = Rehearsed(
        rows,
        lambda ratios: {"exponent": fit_finite_size(ratios, rows["n_data"], limit=1.0).exponent},
        point(rows.iloc[-1], ["nu"]),
    )
    return largest.trial("ratio", 1.0, biased=True, laws=["slope"]), approach.trial(
        "exponent", 1.0, laws=["slope"]
    )


@figure
def evidence_slope(cube: xr.Dataset, *, most: int = 4) -> Chart:
    """The slope of the log evidence in λ_post over P, at `most` data sizes, with its limit t²/4."""
    table = _slopes(cube)
    table = some_values(table[table["nu"] == table["nu"].max()], "n_data", most)
    before = table.groupby("line")[["lambda_post", "value"]].shift()
    table = table.assign(
        slope=(table["value"] - before["value"])
        / (table["lambda_post"] - before["lambda_post"])
        / table["n_data"],
        lambda_post=np.sqrt(table["lambda_post"] * before["lambda_post"]),
    ).dropna(subset="lambda_post")
    lines = [thinned(rows, 44) for _, rows in table.groupby("line")]
    # Each series takes every third point in turn, so that none hides another.
    table = pd.concat(rows[index % 3 :: 3] if len(rows) > 20 else rows for index, rows in enumerate(lines))
    limit = law_lines(
        table, "lambda_post", "nu", lambda *at: deep_linear.fixed_lambda_post(*at).evidence_slope
    )
    ylabel = r"$P^{-1}\,\partial \log Z / \partial \lambda_\mathrm{post}$"
    table, title = table[["depth", "n_data", "nu", "lambda_post", "slope"]], point(table.iloc[0], ["nu"])
    chart = Chart(table, "lambda_post", [Dots("slope"), limit], by=["depth", "n_data"], title=title)
    return logarithmic(chart, LAMBDA_POST, ylabel)


@figure
def evidence_convergence(cube: xr.Dataset) -> Chart:
    """The relative distance of the evidence's mean slope in λ_post from P t²/4, against P."""
    rows = _slope_ratios(cube)
    table = rows[["depth", "n_data", "nu"]].assign(slope_ratio=rows["value"], gap=(rows["value"] - 1).abs())
    chart = Chart(table, "n_data", [Dots("gap", is_joined=True)], by="nu")
    return logarithmic(chart, "data size  $P$", r"|slope over $P\,t^2/4$ $-\,1$|")


@claiming("The slope of the evidence", [_SLOPE, _APPROACH])
def evidence_growth(cube: xr.Dataset) -> Iterator[Part]:
    """More depth for the same width raises the evidence, at the predicted rate."""
    table = _slope_ratios(cube)
    ratios, exponents = zip(*(_slope_trials(rows) for _, rows in table.groupby("nu")), strict=True)
    if not any(trial.is_decisive for trial in ratios):
        raise Needs(r"larger depths and data sizes, at $\lambda_\mathrm{post}$ near 1")
    yield (
        r"While $\lambda_\mathrm{post} \ll P$, more effective depth always raises the evidence (Hanin and Zlokapa, "
        r"version of January 3, 2023, Corollary 3.11): "
        r"$$\frac{\partial \log Z}{\partial \lambda_\mathrm{post}} \to \frac{P\,t^2}{4}.$$ "
        r"Both sides are averaged over the grid's range of $\lambda_\mathrm{post}$, up to 10. "
        "The uncertainty of their ratio is the finite-size term that the saddle point predicts."
    )
    yield claim(_SLOPE, ratios, 0.001, "a larger `n_data`")
    yield claim(
        _APPROACH,
        exponents,
        0.05,
        "three or more data sizes, with depths in proportion, to measure how fast the slope converges",
    )
    yield Figure(
        evidence_slope, "Differences between neighbouring exact results (markers) and the limit (line)."
    )
    if table["n_data"].nunique() > 1:
        yield Figure(
            evidence_convergence, "The slope's approach to its limit, at the depth nearest to each $P$."
        )


@cached
def _penalties(cube: xr.Dataset) -> list[tuple[pd.DataFrame, Trial]]:
    table = exact_values(cube, "log_density", unit_variance=True)
    table = table[(table["doubt"] < 0.5) & (np.abs(np.log(table["nu"])) > 0.01)]
    shallow = table[table["depth"].isin(np.unique(table["depth"])[:8])]
    lines = longest_lines(shallow, FIXED["depth"], "width", 4, 8) or longest_lines(
        table, FIXED["depth"], "width", 4, 8
    )
    found = [(rows, trial) for rows, trial in filter(None, map(_penalty, lines)) if trial.is_decisive]
    if not found:
        raise Needs(
            r"four or more large widths at fixed depth, `alpha` and $\nu \neq 1$, with $\sigma^2 = 1$"
        )
    return found


def _penalty(rows: pd.DataFrame) -> tuple[pd.DataFrame, Trial] | None:
    best = deep_linear.fixed_lambda_prior(
        deep_linear.best_lambda_prior(rows["nu"]), rows["alpha"], rows["nu"]
    )
    rates, width = at_fixed_depth(rows).penalty, rows["width"].to_numpy()

    def measure(values: np.ndarray) -> dict[str, Estimate]:
        # Without its factor √N, and what the drift of α adds, the loss over N is a series in 1/N.
        loss = (best.log_density - values + np.log(width) / 2) / width - (rates - rates[-1])
        return {"rate": limit_of(width, loss, 1e-11 * rates[-1])}

    found = Rehearsed(rows, measure, point(rows.iloc[-1], FIXED["depth"][:4]))
    laws = ["penalty", "lambda_prior_evidence"]
    if not found.can_decide("rate", rates[-1], laws):
        return None
    trial = found.trial("rate", rates[-1], laws=laws)
    # The fit absorbs the rehearsal's push, which is one power of N, so the next order is allowed for apart.
    trial = replace(trial, reach=np.maximum(trial.reach, rows["doubt"].iloc[-1] ** 2 / width[-1]))
    return rows.assign(loss=best.log_density - rows["value"], predicted=rates * width), trial


@figure
def evidence_penalty(cube: xr.Dataset, *, most: int = 5) -> Chart:
    """The log evidence that a fixed depth loses against the best λ_prior, against width, with κN."""
    table = with_legend(scattered([rows for rows, _ in _penalties(cube)], most), FIXED["depth"])
    table = table[["curve", "depth", "width", "n_data", "nu", "loss", "predicted"]]
    chart = Chart(table, "width", [Dots("loss"), Line("predicted")], named="curve")
    return logarithmic(chart, "width  $N$", r"$\log Z_\mathrm{best} - \log Z$")


@claiming("The penalty on shallow networks", [_RATE])
def shallow_penalty(cube: xr.Dataset) -> Iterator[Part]:
    """A shallow network with a badly scaled prior loses evidence exponentially in its width."""
    trials = [trial for _, trial in _penalties(cube)]
    yield (
        r"At $\sigma^2 = 1$ the evidence of a fixed depth is $e^{-\kappa N}$ of that at the best "
        r"$\lambda_\mathrm{prior}$, up to powers of $N$. With the $z$ of the fixed-depth limit and equal widths, "
        r"$$\kappa = \frac{\alpha}{2}\left(\frac{z}{\alpha} - \log\left(1 + \frac{z}{\alpha}\right)\right) + "
        r"\frac{L}{2}\left(z - \log(1+z)\right) \geq 0.$$ "
        "Corollary 3.8 of Hanin and Zlokapa (version of January 3, 2023) prints the opposite sign."
    )
    yield claim(_RATE, trials, 1e-3, "larger widths")
    yield Figure(
        evidence_penalty,
        r"Exact losses against the best deep network's limit (markers), and $\kappa N$ (lines).",
    )
    frame = pd.DataFrame(
        {"curve": trial.where, r"$\kappa$ fitted": as_formula(trial.measured), r"$\kappa$": trial.predicted}
        for trial in trials
    )
    yield Table("penalty_rates", "Extrapolated rates and their predictions.", frame, list(frame), digits=10)
