"""Double descent: the test error on both sides of α0 = 1."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lampost.theory.deep_linear.teacher import Errors, expected_bias, printed_test_error
from lampost_analysis.memory import cached
from lampost_analysis.plotting.chart import Chart, Dots, Line
from lampost_analysis.plotting.figure import figure
from lampost_analysis.runs import samples
from lampost_analysis.runs.blocks import dimensions
from lampost_analysis.sections import Check, Figure, Needs, Part, Summary, Table, axes, claiming
from lampost_analysis.sections.curves import curves, stacked, thinned
from lampost_analysis.sections.deep_linear_teacher.approach import large, with_limits
from lampost_analysis.sections.margins import FEWEST_SAMPLES, every_cell, networks

_NEAR = 0.05  # the largest predicted correction of a cell that is held to a limit
_OUTLINE = ["label_noise", "sigma2", "depth", "narrowest"]
_SIZES = "^(true_alpha0|n_data|n_input|label_noise)$"
_PRINTED = "Theorem 4.2 as printed (January 3, 2023)"
_ALPHA0 = r"$\alpha_0 = P/N_0$"
_BELOW = r"Test error below the threshold, $2(1-\alpha_0) + \epsilon/(1-\alpha_0)$"
_ABOVE = r"Test error above the threshold, $\epsilon/(\alpha_0-1)$"
_CORRECTED = "Test error follows the corrected formula, and not the printed one"


@cached
def _curves(cube: xr.Dataset, most: int) -> tuple[str, list[tuple[str, pd.DataFrame]]]:
    """The dimension along which α0 varies, and the sampled cells of some lines along it."""
    table = with_limits(cube)
    for along in ("alpha0", "n_data", "n_input", "alpha", "lambda_post", "width"):
        if along in axes(cube):
            others = [table[name] for name in set(axes(cube).values()) - {axes(cube)[along]}]
            alpha0 = table.alpha0.groupby(others or np.zeros(len(table)))
            varying = table[alpha0.transform("max") > 1.2 * alpha0.transform("min")]  # more than rounding
            if found := curves(cube, varying, along, most=most, least=3):
                return axes(cube)[along], [(text, rows.sort_values("true_alpha0")) for text, rows in found]
    raise Needs(r"an axis along which $\alpha_0$ takes three or more values")


def _whole_line(cube: xr.Dataset, dimension: str, sampled: pd.DataFrame) -> pd.DataFrame:
    """Every cell with a limit on the line of these sampled ones: a curve through a few would be wrong."""
    line = cube.sel({name: sampled[name].iloc[0] for name in dimensions(cube) if name != dimension})
    limits = networks(line, *(f"{name}_limit" for name in Errors._fields))
    drawn = sampled[[dimension, *(name for name in sampled if name not in limits)]]
    return limits.merge(drawn, how="left", on=dimension).sort_values("true_alpha0")


def _at_best_prior(rows: pd.DataFrame) -> pd.Series:
    """The limit at c = 1, which the printed theorem is about."""
    return rows.bias_limit + ((1 - rows.true_alpha0) * rows.nu).fillna(0)


def _drawn(table: pd.DataFrame, name: str, **look: Any) -> Dots:
    """A mean with no error bar says nothing, and is left out."""
    return Dots(f"{name}_mc", table[np.isfinite(table[f"{name}_mc_se"])], error=f"{name}_mc_se", **look)


def _framed(chart: Chart, values: pd.Series, ylabel: str) -> Chart:
    """The peak is infinite, so the height is set by the bulk of the points."""
    finite = values[np.isfinite(values)]
    top = min(1.1 * finite.max(), 2.5 * finite.quantile(0.9))
    ylim = (-0.02 * top, top) if top > 0 else (None, None)
    return replace(chart, xlabel=_ALPHA0, ylabel=ylabel, xscale="linear", yscale="linear", ylim=ylim)


@figure
def double_descent_curve(cube: xr.Dataset, *, most: int = 4, printed: bool = True) -> Chart:
    """The test error against α0: drawn data sets, the limit, and unless `printed` is false the printed formula."""
    dimension, lines = _curves(cube, most)
    table = stacked((text or "drawn data sets", _whole_line(cube, dimension, rows)) for text, rows in lines)
    table["printed"] = printed_test_error(table.true_alpha0, table.label_noise)
    # Curves that differ only in the size of the data get one limit, which the largest draws best.
    last = table.groupby("curve", sort=False).head(1).drop_duplicates(_OUTLINE, keep="last")
    outlined = table[table.curve.isin(last.curve)]
    layers = [_drawn(table, "test_error"), Line("test_error_limit", outlined, colour="k", label="limit")]
    if printed:
        layers.append(
            Line("printed", outlined.query("true_alpha0 < 1"), colour="k", dashes="--", label="as printed")
        )
    chart = Chart(
        table.filter(regex="^(curve|printed|test_error_)|" + _SIZES), "true_alpha0", layers, named="curve"
    )
    return _framed(chart, table.test_error_mc.fillna(table.test_error_limit), "test error")


@figure
def bias_and_variance(cube: xr.Dataset) -> Chart:
    """The two parts of the test error against α0, on the curve with the most noise and the fewest inputs."""
    dimension, lines = _curves(cube, 500)
    text, sampled = max(lines, key=lambda pair: (pair[1].label_noise.max(), -pair[1].n_input.max()))
    rows = _whole_line(cube, dimension, sampled).filter(regex="^(bias|variance)_|" + _SIZES)
    rows["bias_exact"] = expected_bias(rows.n_data, rows.n_input, rows.label_noise)
    layers = [
        _drawn(rows, "bias", label="bias"),
        _drawn(rows, "variance", label="variance", colour="C1", marker="s"),
        *(Line(f"{name}_limit", colour="k", label="limits") for name in ("bias", "variance")),
        Line("bias_exact", label="bias, exact at this size"),
    ]
    values = pd.concat([rows.bias_mc.fillna(rows.bias_limit), rows.variance_mc])
    return _framed(Chart(rows, "true_alpha0", layers, title=text), values, "error")


@claiming("Double descent", [_BELOW, _ABOVE, _CORRECTED])
def double_descent(cube: xr.Dataset) -> Iterator[Part]:
    """The test error follows the predicted curve on both sides of the point where samples equal inputs."""
    _, shown = _curves(cube, 4)
    yield (
        r"Under the prior of greatest evidence, or at large $\lambda_\mathrm{post}$, the test error tends to "
        r"$$2(1-\alpha_0) + \frac{\epsilon}{1-\alpha_0} \quad (\alpha_0 < 1), \qquad "
        r"\frac{\epsilon}{\alpha_0 - 1} \quad (\alpha_0 > 1).$$ "
        r"Theorem 4.2 of Hanin and Zlokapa (version of January 3, 2023) prints $1/\alpha_0 - \alpha_0$ for the "
        r"first term: its proof takes the teacher's projection on the data to have squared norm 1, not "
        r"$\alpha_0$. At finite size the fitted noise has mean $\epsilon \min(P, N_0)/(|N_0 - P| - 1)$, which is "
        r"infinite when $P$ is within 1 of $N_0$."
    )
    yield from _limit_checks(cube)
    yield Figure(
        double_descent_curve,
        f"Means over drawn data sets; infinite ones are left out. Dashed: {_PRINTED}, which assumes $c = 1$.",
    )
    yield Figure(
        bias_and_variance, r"The peak belongs to the bias. Past $\alpha_0 = 1$ there is no variance."
    )
    text, rows = shown[-1]
    rows = thinned(rows, 13)
    table = {
        r"$\alpha_0$": rows.true_alpha0,
        "drawn": rows.test_error_mc,
        "standard error": rows.test_error_mc_se,
        "limit": rows.test_error_limit,
        "as printed": printed_test_error(rows.true_alpha0, rows.label_noise),
    }
    yield Table(
        "double_descent", f"The test error{' at ' * bool(text)}{text}.", pd.DataFrame(table), digits=4
    )


def _limit_checks(cube: xr.Dataset) -> Iterator[Part]:
    rows = large(with_limits(cube))
    rows = rows.assign(best=_at_best_prior(rows))
    rows = rows.assign(margin=(rows.test_error_first_order - rows.best).abs() + rows.remainder)
    rows = rows[rows.margin <= _NEAR * rows.best]
    below, above = rows[rows.true_alpha0 < 1], rows[rows.true_alpha0 > 1]
    draws = samples(cube, "test_error_mc")
    for side, name, where in ((below, _BELOW, "below"), (above, _ABOVE, "above")):
        cells = side.best, side.test_error_mc, side.test_error_mc_se, side.margin
        needs = rf"cells {where} $\alpha_0 = 1$ at large sizes, with $c$ near 1"
        yield every_cell(name, *cells, "the finite-size terms", samples=draws, needs=needs)
    printed = printed_test_error(below.true_alpha0, below.label_noise)
    power = (printed - below.best) / (below.margin + 6 * below.test_error_mc_se)
    if not power.max() > 4 or draws < FEWEST_SAMPLES:
        yield Check.undecided(
            _CORRECTED, r"cells well below $\alpha_0 = 1$ at large sizes, with $c$ near 1 and many samples"
        )
        return
    row, wrong = below.iloc[power.argmax()], printed[power.argmax()]
    check = Check.within(
        _CORRECTED,
        row.best,
        row.test_error_mc,
        row.test_error_mc_se + row.margin,
        (wrong - row.best) / 2,
        rf"at $\alpha_0 = {row.true_alpha0:.3g}$, nearer to it than to the printed {wrong:.4g}",
    )
    yield check
    if check.passed:
        yield Summary(
            rf"The formula printed in the paper (Theorem 4.2) disagrees with simulation: at $\alpha_0 = "
            rf"{row.true_alpha0:.3g}$ it gives {wrong:.3g}, where drawn data sets give {row.test_error_mc:.3g} and "
            f"the corrected formula {row.best:.3g}."
        )
