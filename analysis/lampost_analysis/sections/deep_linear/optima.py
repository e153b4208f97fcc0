"""Model selection: the σ², depth and λ_prior of greatest evidence."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from lampost.theory import deep_linear
from lampost_analysis.fits import Estimate
from lampost_analysis.laws.estimate import as_formula
from lampost_analysis.plotting.chart import Chart, Dots
from lampost_analysis.plotting.figure import figure
from lampost_analysis.sections import Check, Figure, Needs, Part, Table, cached, claiming
from lampost_analysis.sections.curves import logarithmic
from lampost_analysis.sections.deep_linear.claims import Rehearsed, Trial, claim
from lampost_analysis.sections.deep_linear.posteriors import (
    SYMBOLS,
    exact_values,
    law_lines,
    point,
    scattered,
    some_values,
)
from lampost_analysis.sections.deep_linear.selection import (
    AT_OPTIMUM,
    evidence_map,
    largest_of_each,
    peak,
    peaked_lines,
    variance_at_optimum,
)


@dataclass(frozen=True)
class _BestValue:
    """How the best value of one parameter is looked for."""

    sizes: list[list[str]]  # ways of holding the other sizes fixed along a line; the first that works is used
    family: str  # the parameter that has a curve for each of its values
    law: Callable[[float, np.ndarray], np.ndarray]  # of the family's value and ν
    unit: Callable[[float, float], float]  # of tolerances, from the family's value and the prediction
    shift: float  # the peak is refined in log(parameter + shift)
    needs: str


_SEARCHES = {
    "sigma2": _BestValue(
        sizes=[["shape", "width", "n_data"]],
        family="depth",
        law=lambda depth, nu: deep_linear.best_sigma2(depth, nu),
        unit=lambda depth, best: best / (depth + 1),
        shift=0.0,
        needs=r"four or more values of `sigma2` around $\nu^{1/(L+1)}$, at $L \ll N$",
    ),
    "depth": _BestValue(
        sizes=[["shape", "width", "n_data"]],
        family="sigma2",
        law=lambda sigma2, nu: deep_linear.best_depth(sigma2, nu),
        unit=lambda _, best: best + 1,
        shift=1.0,
        needs=r"four or more depths around $\log\nu/\log\sigma^2 - 1$, at $\sigma^2 \neq 1$ and a large width",
    ),
    "lambda_prior": _BestValue(
        sizes=[["width", "n_data"], ["depth", "n_data"], ["n_data"]],
        family="sigma2",
        law=lambda _, nu: deep_linear.best_lambda_prior(nu),
        unit=lambda _, best: best,
        shift=0.0,
        needs=r"four or more values of $L/N$ around $\sqrt{1 + \log^2\nu} - 1$, at $\sigma^2 = 1$ and large sizes",
    ),
}


def _trial(rows: pd.DataFrame, parameter: str) -> Trial:
    search, first = _SEARCHES[parameter], rows.iloc[0]
    position = np.log(rows[parameter].to_numpy() + search.shift)

    def measure(values: np.ndarray) -> dict[str, Estimate]:
        top = peak(position, values)
        return {"best": Estimate(np.exp(top.value) - search.shift, np.exp(top.value) * top.uncertainty)}

    predicted = float(search.law(first[search.family], first["nu"]))
    where = point(first, ["nu"] if parameter == "lambda_prior" else [search.family, "nu"])
    rehearsed = Rehearsed(rows, measure, where)
    trial = rehearsed.trial(
        "best",
        predicted,
        search.unit(first[search.family], predicted),
        biased=True,
        laws=[f"best_{parameter}"],
    )
    # The optimum at this size is a result of its own, so its shift from the law is no part of its uncertainty.
    return replace(trial, measured=rehearsed.measured.get("best", trial.measured))


@cached
def _optima(cube: xr.Dataset, parameter: str) -> pd.DataFrame:
    """A row for each peak that the grid can resolve, with its `trial`."""
    if parameter not in _SEARCHES:
        raise Needs("`parameter` to be `sigma2`, `depth` or `lambda_prior`")
    search = _SEARCHES[parameter]
    table = exact_values(cube, "log_density", unit_variance=parameter == "lambda_prior")
    table = some_values(table[table["doubt"] < 0.5], "nu", 16)
    if parameter == "depth":
        table = table[table["sigma2"] != 1]
    for sizes in search.sizes:
        peaked = peaked_lines(table, [*sizes, search.family, "nu"], parameter)
        lines = peaked.groupby(search.family)["nu"].nunique()
        peaked = some_values(
            peaked[peaked[search.family].isin(lines.index[lines >= lines.max() / 2])], search.family, 4
        )
        found = [
            {
                **rows.loc[rows["theory"].idxmax(), ["depth", "width", "n_data", "nu", "sigma2"]],
                "trial": trial,
                "best": trial.measured.value,
                "uncertainty": trial.measured.uncertainty,
                "predicted": trial.predicted,
                "shift": trial.measured.value - trial.predicted,
            }
            for rows in largest_of_each(peaked, [search.family, "nu"])
            if (trial := _trial(rows, parameter)).is_decisive
        ]
        if found:
            return pd.DataFrame(found)
    raise Needs(search.needs)


@figure
def best_parameter(cube: xr.Dataset, *, parameter: str = "sigma2") -> Chart:
    """The "sigma2", "depth" or "lambda_prior" of greatest evidence against ν, with its large-size law."""
    table = _optima(cube, parameter).drop(columns=["trial", parameter], errors="ignore")
    search, best = _SEARCHES[parameter], Dots("best", error="uncertainty")
    law = law_lines(table, "nu", search.family, lambda nus, value: search.law(value, nus))
    return logarithmic(
        Chart(table, "nu", [best, law], by=search.family), "", f"best ${SYMBOLS[parameter]}$", False
    )


def _claim(parameter: str) -> str:
    return f"Model selection: best ${SYMBOLS[parameter]}$"


def _findings(cube: xr.Dataset, parameter: str) -> Iterator[Part]:
    trials, name = list(_optima(cube, parameter)["trial"]), f"${SYMBOLS[parameter]}$"
    yield claim(_claim(parameter), trials, 0.01, _SEARCHES[parameter].needs)
    frame = pd.DataFrame(
        {
            "at": trial.where,
            f"best {name}": as_formula(trial.measured),
            "large-size law": trial.predicted,
            "shift": float(f"{trial.measured.value - trial.predicted:.3g}"),
        }
        for trial in scattered(trials, 12)
    )
    caption = "Maxima of the exact evidence (markers) and the large-size law (lines)."
    yield Figure(best_parameter, caption, {"parameter": parameter}, f"best_{parameter}")
    caption = (
        "Maxima, refined between grid points: ± is the uncertainty of that refinement. "
        "The shift is their distance from the law, at the size of the network."
    )
    yield Table(f"best_{parameter}", caption, frame, prose=list(frame), digits=7)


@claiming("The best prior variance", [_claim("sigma2"), AT_OPTIMUM])
def best_sigma2_law(cube: xr.Dataset) -> Iterator[Part]:
    """The evidence prefers the prior whose scale matches the data's."""
    parts: list[Part] = []
    for name, more in (
        (_claim("sigma2"), _findings(cube, "sigma2")),
        (AT_OPTIMUM, variance_at_optimum(cube)),
    ):
        try:
            parts += more
        except Needs as lacking:
            parts.append(Check.undecided(name, lacking.what))
    if not any(isinstance(part, Figure) for part in parts):
        raise Needs(f"{_SEARCHES['sigma2'].needs}, or `sigma2: optimal`")
    yield (
        r"At fixed depth the evidence is greatest where the prior's scale matches the data's, and there the "
        r"posterior no longer depends on the architecture (Hanin and Zlokapa, version of January 3, 2023, "
        r"Corollary 3.5 and Theorem 3.2): $$\sigma_*^2 \to \nu^{1/(L+1)}, \qquad c \to 1.$$"
    )
    yield from sorted(parts, key=lambda part: isinstance(part, Figure) + 2 * isinstance(part, Table))


@claiming("The best depth", [_claim("depth")])
def best_depth_law(cube: xr.Dataset) -> Iterator[Part]:
    """At a given prior variance, the evidence prefers the depth that brings the prior to the data's scale."""
    parts = list(_findings(cube, "depth"))
    yield (
        r"At a given $\sigma^2 \neq 1$, the same match picks a depth (Hanin and Zlokapa, version of January 3, "
        r"2023, Corollary 3.5): $$L_* \to \frac{\log\nu}{\log\sigma^2} - 1.$$"
    )
    yield parts[0]
    if _optima(cube, "depth")["sigma2"].nunique() > 1:
        yield Figure(
            evidence_map,
            r"The evidence over $\sigma^2$ and depth. The line is $\sigma^{2(L+1)} = \nu$, "
            "and the star is the joint optimum on the grid.",
        )
    yield from parts[1:]


@claiming(r"The best $\lambda_\mathrm{prior}$", [_claim("lambda_prior")])
def best_lambda_prior_law(cube: xr.Dataset) -> Iterator[Part]:
    """At unit prior variance, the evidence prefers a depth in proportion to the width."""
    parts = list(_findings(cube, "lambda_prior"))
    yield (
        r"At $\sigma^2 = 1$ the evidence asks for a depth in proportion to the width (Hanin and Zlokapa, version "
        r"of January 3, 2023, Corollary 3.9): $$\lambda_\mathrm{prior}^* \to \sqrt{1 + \log^2\nu} - 1.$$"
    )
    yield from parts
