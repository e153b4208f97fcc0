"""A collapse of one array of values, and its figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from lampost.errors import InputError
from lampost_analysis.labels import plain
from lampost_analysis.laws.arrays import (
    alongside,
    coordinate,
    name_in_figures,
    numbers,
    refuse_whole_cube,
    thinned,
)
from lampost_analysis.laws.collapse.fit import MOST_POINTS, fit_scaling_variable, product_text
from lampost_analysis.laws.estimate import Estimate, as_comments, as_formula
from lampost_analysis.laws.expectations import judge
from lampost_analysis.laws.points import Points
from lampost_analysis.laws.statement import state_law
from lampost_analysis.plotting import chart
from lampost_analysis.plotting.figure import draw
from lampost_analysis.runs.blocks import spread
from lampost_analysis.tables import latex
from lampost_analysis.verdicts import UNDECIDED, Verdict

Sizes = Sequence[str] | Mapping[str, ArrayLike]


@dataclass(frozen=True)
class CollapseFit:
    """The result of `fit_collapse`.

    A scatter is the root-mean-square distance of the values from the best smooth curves, over their whole
    spread: 0 is a perfect collapse and 1 is none. `scatter` is that of the fitted exponents, and `rivals` maps
    the expected exponents and each rival's to theirs. `points` holds the sizes, `value`, `group` and `residual`.
    """

    exponents: dict[str, Estimate]
    scatter: float
    rivals: dict[tuple[float, ...], float]
    verdict: Verdict
    expected: tuple[float, ...]
    notes: tuple[str, ...]
    points: pd.DataFrame = field(repr=False)

    def _variable(self, exponents: Sequence[float]) -> str:
        """The scaling variable with these exponents, as prose with formulas."""
        *factors, denominator, _ = self.points.attrs["labels"]
        powers = [
            name + ("" if power == 1 else f"$^{{{power:.4g}}}$")
            for name, power in zip(factors, exponents, strict=True)
            if power
        ]
        return (
            f"{' '.join(powers) or '1'} / {denominator}".replace("$$", "")
            .replace("$ $", r"\,")
            .replace("$ / $", "/")
        )

    def table(self) -> pd.DataFrame:
        """A row for the fitted variable, the expected one and each rival: the exponents and the scatter."""
        rows = [("fitted", *(found.value for found in self.exponents.values()), self.scatter)]
        rows += [(self._variable(powers), *powers, scatter) for powers, scatter in self.rivals.items()]
        table = pd.DataFrame(rows, columns=["variable", *self.exponents, "scatter"])
        for name, found in self.exponents.items():
            table.loc[0, f"{name}_uncertainty"] = found.uncertainty
        return table

    def to_latex(self) -> str:
        """The same as a LaTeX tabular, with each exponent rounded to its uncertainty."""
        rows = [("fitted", *map(as_formula, self.exponents.values()), self.scatter)]
        rows += [
            (self._variable(powers), *(f"${power:g}$" for power in powers), scatter)
            for powers, scatter in self.rivals.items()
        ]
        headers = [f"exponent of {name}" for name in self.points.attrs["labels"][:-2]]
        table = pd.DataFrame(rows, columns=["variable", *headers, "scatter"])
        table.attrs["headers"] = {name: name for name in table}
        return as_comments(self.notes) + latex(table, digits=2, prose=list(table))

    def __str__(self) -> str:
        return "\n".join(
            [
                *(f"exponent of {name}: {estimate}" for name, estimate in self.exponents.items()),
                f"scatter: {self.scatter:.2g}; "
                + "; ".join(
                    f"{scatter:.2g} with {_tuple(powers)}" for powers, scatter in self.rivals.items()
                ),
                f"the collapse with exponents {_tuple(self.expected)}: {self.verdict}",
                *self.notes,
            ]
        )


def _tuple(powers: Sequence[float]) -> str:
    return f"({', '.join(f'{power:g}' for power in powers)})"


def fit_collapse(
    values: ArrayLike,
    sizes: Sizes = ("depth", "n_data", "width"),
    *,
    by: str | ArrayLike | None = None,
    expected: Sequence[float] | None = None,
    rivals: Sequence[Sequence[float]] | None = None,
) -> CollapseFit:
    """The law `collapse` on an array: the exponents with which it is one smooth function of L^a P^b / N.

    Args:
        values: an array or DataArray of any shape. NaNs are left out, and a large one is thinned evenly.
        sizes: two or more coordinate names, or a mapping of names to arrays. The last is the denominator.
        by: labels, or a coordinate's name, for points that lie on curves of their own. By default each
            position on the axes that no size depends on has its own curve.
        expected: the exponents of the law under test, 1 by default.
        rivals: other exponents to try. With three sizes the default is L/N, P/N and L P²/N.
    """
    refuse_whole_cube(values)
    if isinstance(sizes, str) or len(sizes) < 2:
        raise InputError("sizes must name at least two sizes, the denominator last.")
    arrays = dict(sizes) if isinstance(sizes, Mapping) else {name: coordinate(values, name) for name in sizes}
    if taken := {"value", "group", "residual"} & set(arrays):
        raise InputError(f"a size cannot be called {taken.pop()!r}. Give it another name.")
    count = len(arrays) - 1
    if rivals is None:
        rivals = [(1, 0), (0, 1), (1, 2)] if count == 2 else []
    candidates = [
        numbers(powers, "exponents") for powers in (np.ones(count) if expected is None else expected, *rivals)
    ]
    if any(powers.shape != (count,) or not np.isfinite(powers).all() for powers in candidates):
        raise InputError(
            f"expected and each rival must hold {count} exponents, one for each size but the last."
        )

    table = _table(values, arrays, coordinate(values, by) if isinstance(by, str) else by)
    names, tried = list(arrays), list(dict.fromkeys(tuple(each.tolist()) for each in candidates))
    keys = {"collapse": "value", "of": names, "curves": "group", "expect": tried[0], "rivals": tried}
    law = state_law("collapse", keys, set(table))
    points = Points(table, table["value"].to_numpy(), np.arange(len(table)))
    finding = fit_scaling_variable(law, points, {})
    judge(law, points, finding)

    scatters = list(finding.scatters.values())
    table = (
        table.loc[finding.points.index].assign(residual=finding.points[".residual"]).reset_index(drop=True)
    )
    labels = [name_in_figures(array, plain(name)) for name, array in arrays.items()]
    table.attrs["labels"] = [*labels, name_in_figures(values, "value")]
    thinning = f"The fit uses {len(table):,} of the {np.size(values):,} points."
    is_unsaid = len(table) < np.size(values) and len(points) <= MOST_POINTS
    return CollapseFit(
        exponents={name: finding.constants[name] for name in names[:-1]},
        scatter=scatters[0],
        rivals={each: finding.scatters[product_text(law, each)] for each in tried},
        verdict=finding.verdict or UNDECIDED,
        expected=tried[0],
        notes=(*[thinning] * is_unsaid, *finding.notes),
        points=table,
    )


def _table(values: ArrayLike, sizes: Mapping[str, ArrayLike], by: ArrayLike | None) -> pd.DataFrame:
    """The finite points. A large DataArray is thinned before it is read."""
    given = {**sizes, "group": 0 if by is None else by}
    if isinstance(values, xr.DataArray):
        if by is None and all(isinstance(size, xr.DataArray) for size in sizes.values()):
            used = {name for size in sizes.values() for name in getattr(size, "dims", ())}
            free = {name: length for name, length in values.sizes.items() if name not in used}
            given["group"] = xr.DataArray(
                np.arange(np.prod([*free.values()], dtype=int)).reshape([*free.values()]), dims=[*free]
            )
        if all(isinstance(array, xr.DataArray) or np.ndim(array) == 0 for array in given.values()):
            kept = thinned(values.sizes, MOST_POINTS)
            values = values.isel(kept)
            for name, array in given.items():
                if isinstance(array, xr.DataArray):
                    unlabelled = {axis: at for axis, at in kept.items() if axis not in array.indexes}
                    given[name] = array.isel(unlabelled, missing_dims="ignore")
    points = pd.DataFrame({"value": numbers(values, "values").ravel()})
    for name, array in given.items():
        column = alongside(array, values, name)
        points[name] = column if name == "group" else numbers(column, name)
    return points.loc[np.isfinite(points["value"]), [*sizes, "value", "group"]]


def plot_collapse(
    fit: CollapseFit, ax: Axes | None = None, *, exponents: Sequence[float] | None = None, most: int = 6
) -> pd.DataFrame:
    """The values against the fitted scaling variable, or that of other `exponents`, for at most `most` curves."""
    powers = [estimate.value for estimate in fit.exponents.values()] if exponents is None else list(exponents)
    if len(powers) != len(fit.exponents):
        raise InputError(f"exponents must hold {len(fit.exponents)} numbers, one for each size but the last.")
    points = fit.points[fit.points["group"].isin(spread(list(fit.points["group"].unique()), most))]
    sizes = points.iloc[:, : len(powers) + 1].to_numpy()
    points = points.assign(scaling_variable=np.exp(np.log(sizes) @ [*powers, -1]))
    axes = {"xscale": "log", "xlabel": fit._variable(powers), "ylabel": fit.points.attrs["labels"][-1]}
    by = ["group"] * (points["group"].nunique() > 1)
    return draw(chart.Chart(points, "scaling_variable", [chart.Dots("value")], by=by, **axes), ax)  # type: ignore[arg-type]
