"""The test error as one function of λ_post."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from lampost.theory import deep_linear
from lampost_analysis.labels import number
from lampost_analysis.plotting.chart import Chart, Dots, Guide, Line
from lampost_analysis.plotting.figure import figure
from lampost_analysis.runs import samples
from lampost_analysis.sections import Figure, Needs, Part, Table, cached, claiming, spread
from lampost_analysis.sections.curves import headed, logarithmic, stacked
from lampost_analysis.sections.deep_linear_teacher.approach import large, with_limits
from lampost_analysis.sections.margins import every_cell

_NEAR = 0.01  # the largest predicted correction of a cell that is held to the curve
_FAMILY = ["family_alpha0", "label_noise", "family_scale"]
_LAMBDA = r"$\lambda_\mathrm{post}$"
_CLAIMS = [f"Test error on the {_LAMBDA} curve, {kind} scaled priors" for kind in ("well", "badly")]
_HEADERS = {"curve": "prior", "true_lambda_post": _LAMBDA, "depth": "$L$", "n_data": "$P$", "law": "curve"}
_HEADERS |= {"test_error_mc": "drawn", "test_error_mc_se": "standard error"}


def _law(lambda_post: np.ndarray, alpha0: np.ndarray, nu: np.ndarray, rho: np.ndarray) -> np.ndarray:
    """The variance on the curve. σ² enters only through ρ."""
    return (1 - alpha0) * nu * deep_linear.fixed_lambda_post(lambda_post, np.exp(rho)).variance_ratio


@cached
def _rows(cube: xr.Dataset) -> pd.DataFrame:
    table = with_limits(cube)
    table = table[(table.true_alpha0 < 1) & (table.depth > 0) & (table.rho.abs() < 100)].copy()
    table["family_alpha0"] = table.alpha0.round(9)
    table["family_scale"] = (np.log(table.nu) - table.rho).round(6)
    table = table[table.groupby(_FAMILY).true_lambda_post.transform("nunique") >= 3]
    if table.empty:
        raise Needs(
            rf"three or more values of {_LAMBDA} at one $\alpha_0 < 1$, one `label_noise` and one prior scale "
            r"$\sigma^{2(L+1)}$"
        )
    table["law"] = table.bias_limit + _law(table.true_lambda_post, table.true_alpha0, table.nu, table.rho)
    table["correction"] = table.test_error_first_order / table.law - 1
    return table


def _families(cube: xr.Dataset, most: int) -> list[tuple[str, pd.DataFrame]]:
    picked = spread([rows for _, rows in _rows(cube).groupby(_FAMILY)], most)
    several = len({rows.family_alpha0.iloc[0] for rows in picked}) > 1
    return [(_describe(rows.iloc[0], several), rows) for rows in picked]


def _describe(row: pd.Series, with_alpha0: bool) -> str:
    text = rf"$\epsilon = {number(row.label_noise, 3)}$, $e^\rho = {number(np.exp(row.rho), 3)}$"
    return text + rf", $\alpha_0 = {number(row.family_alpha0, 3)}$" * with_alpha0


@figure
def generalisation_curve(cube: xr.Dataset, *, most: int = 5) -> Chart:
    """The test error over drawn data sets against λ_post, at every size, on the limiting curves."""
    laws = []
    for text, rows in (families := _families(cube, most)):
        last = rows.loc[rows.n_data.idxmax()]
        grid = np.geomspace(rows.true_lambda_post.min(), rows.true_lambda_post.max(), 200)
        law = last.bias_limit + _law(grid, last.true_alpha0, last.nu, last.rho)
        best = last.bias_limit + (1 - last.true_alpha0) * last.nu
        laws.append((text, pd.DataFrame({"true_lambda_post": grid, "law": law, "best": best})))
    columns = ["curve", "true_lambda_post", "depth", "n_data", "n_input", "label_noise", "rho", "law"]
    table = stacked(families)[[*columns, "test_error_mc", "test_error_mc_se"]]
    drawn = Dots(
        "test_error_mc", table[np.isfinite(table.test_error_mc_se)], error="test_error_mc_se", size=0.8
    )
    layers = [drawn, Line("law", stacked(laws), colour="k"), Line("best", stacked(laws), dashes=":")]
    return logarithmic(Chart(table, "true_lambda_post", layers, named="curve"), _LAMBDA, "test error")


@figure
def generalisation_residuals(cube: xr.Dataset, *, most: int = 5) -> Chart:
    """The gap between drawn data sets and the λ_post curve, against the gap that finite size predicts."""
    rows = large(stacked(_families(cube, most)))
    measured, error = rows.test_error_mc / rows.law - 1, rows.test_error_mc_se / rows.law
    table = rows[["curve"]].assign(predicted=rows.correction, measured=measured, error=error)
    layers = [Dots("measured", error="error", size=0.8), Guide()]
    xlabel, ylabel = (f"{words} relative gap to the curve" for words in ("predicted", "measured"))
    return Chart(table, "predicted", layers, named="curve", xlabel=xlabel, ylabel=ylabel)


@claiming(rf"The test error is one function of {_LAMBDA}", _CLAIMS)
def effective_depth(cube: xr.Dataset) -> Iterator[Part]:
    """In large networks the test error depends on depth and width only through depth × data size / width."""
    table = _rows(cube)
    yield (
        r"Inputs are $N(0, I)$, the teacher has unit norm and the labels carry noise of variance $\epsilon$, so "
        r"$\nu \to 1 + \epsilon/(1-\alpha_0)$. The prior is well scaled when $e^\rho = \nu/\sigma^{2(L+1)}$ is 1. "
        r"When $P$ and $L$ are large, depth and width enter the error of a posterior draw only through "
        r"$\lambda_\mathrm{post} = LP/N$: "
        r"$$1 - \alpha_0 + \frac{\epsilon\alpha_0}{1-\alpha_0} + \frac{(1-\alpha_0)\,\nu}{1+t}, \qquad "
        r"(1+t)\,e^{\lambda_\mathrm{post} t} = e^\rho.$$ "
        r"A well scaled prior has $t = 0$ at any depth. Depth brings every other prior to that same error. "
        r"This raises the error of a prior that is too small ($\rho > 0$), whose draws were overconfident."
    )
    held = large(table)
    near = held[held.correction.abs() + held.remainder / held.law <= _NEAR]
    draws = samples(cube, "test_error_mc")
    needs = "such a prior, at sizes so large that the predicted corrections are below 1%"
    for name, rows in zip(_CLAIMS, (near[near.rho.abs() < 0.1], near[near.rho.abs() >= 0.1]), strict=True):
        cells = rows.law, rows.test_error_mc, rows.test_error_mc_se, _NEAR * rows.law
        yield every_cell(name, *cells, "1% for finite size", samples=draws, needs=needs)
    yield Figure(
        generalisation_curve,
        "Means over drawn data sets, at every size in the cube. Black: the limit. Dotted: the error under the "
        "prior of greatest evidence.",
    )
    if not held.empty:
        yield Figure(
            generalisation_residuals,
            "What is left between the points and the curve is the finite-size correction: the line is equality.",
        )
    ends = stacked((text, _ends(rows)) for text, rows in _families(cube, 5))
    caption = f"The smallest and the largest {_LAMBDA} of each curve, at the largest sizes."
    yield Table("generalisation", caption, headed(ends, _HEADERS), prose=["prior"], digits=4)


def _ends(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.sort_values(["n_data", "depth"], ascending=False)
    return rows.loc[[rows.lambda_post.idxmin(), rows.lambda_post.idxmax()]]
