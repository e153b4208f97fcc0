"""The 1/n series past its first term: how fast each truncation's error falls, and the fitted coefficients."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from numpy.polynomial import polynomial

from lampost.errors import InputError, NotConverged
from lampost.theory import deep_linear
from lampost_analysis.laws.estimate import UNDEFINED, Estimate, as_formula
from lampost_analysis.plotting.chart import Chart, Dots, Line
from lampost_analysis.plotting.figure import figure
from lampost_analysis.sections import Figure, Needs, Part, Table, cached, claiming
from lampost_analysis.sections.curves import logarithmic, stacked
from lampost_analysis.sections.deep_linear.claims import Trial, claim
from lampost_analysis.sections.deep_linear.posteriors import exact_values, longest_lines, point

_TERMS = 4  # coefficients shown, and truncations drawn
_ORDER, _HIGHEST_DEGREE = 10, 6  # of the series on which each measurement is rehearsed, and of a fit
_FEWEST_SIZES, _MOST_LINES = 5, 2  # in a regime
_PRECISION = 1e-13  # of an exact value, relative
_NEEDS = f"{_FEWEST_SIZES} or more large sizes in one regime, with equal widths and ratios that rounding does not move"
# Each regime's growing size, and what it holds fixed.
_REGIMES = {
    "fixed_lambda_prior": ("width", ["lambda_prior", "alpha", "nu"]),
    "finite_depth": ("width", ["depth", "alpha", "nu", "sigma2"]),
    "fixed_lambda_post": ("n_data", ["lambda_post", "depth_over_n_data", "nu"]),
}
# Each output in prose, and the letter of its coefficients.
_OUTPUTS = {"variance_ratio": ("$c$", "c"), "log_density": (r"$\log D$", "d")}
_SLOPES, _COEFFICIENTS = "Series of {}: slopes of the errors", "Series of {}: fitted coefficients"
_series = functools.lru_cache(maxsize=32)(deep_linear.series)  # one call serves both outputs


@dataclass(frozen=True)
class _Expansion:
    """Exact `values` at growing `sizes`, less any terms that grow, and the predicted coefficients of the rest."""

    where: str
    along: str
    sizes: np.ndarray
    values: np.ndarray
    rounding: np.ndarray
    coefficients: np.ndarray

    @property
    def predicted(self) -> np.ndarray:
        return polynomial.polyval(1 / self.sizes, self.coefficients)

    def error(self, values: np.ndarray, corrections: int) -> np.ndarray:
        return np.abs(values - polynomial.polyval(1 / self.sizes, self.coefficients[: corrections + 1]))

    def slope(self, corrections: int) -> Trial:
        """Of the error against size, where the series says that one term leads and is clear of rounding."""
        power, tail = corrections + 1, self.error(self.predicted, corrections)
        leading = abs(self.coefficients[power]) / self.sizes**power
        clear = (np.abs(tail - leading) < 0.1 * leading) & (leading > 100 * self.rounding)
        if clear.sum() < 3:
            return Trial(-power, UNDEFINED, np.inf, 1, self.where)
        weights = np.linalg.pinv(polynomial.polyvander(np.log(self.sizes[clear]), 1))[1]
        with np.errstate(divide="ignore", invalid="ignore"):
            measured, rehearsed = (
                weights @ np.log(e[clear]) for e in (self.error(self.values, corrections), tail)
            )
        reach = abs(rehearsed + power) + np.abs(weights) @ (self.rounding / leading)[clear]
        return Trial(-power, Estimate(measured, reach), reach, 1, self.where)

    def coefficient(self, power: int) -> Trial:
        """From a free polynomial in 1/n, of the degree that recovers it best from the series' own values."""
        predicted, unit = self.coefficients[power], self.sizes[0]
        best = UNDEFINED
        for degree in range(power, min(len(self.sizes), _HIGHEST_DEGREE + 1)):
            weights = np.linalg.pinv(polynomial.polyvander(unit / self.sizes, degree))[power] * unit**power
            left_out = [
                self.coefficients[k] * (weights @ self.sizes**-k) for k in range(degree + 1, _ORDER + 1)
            ]
            reach = 2 * np.abs(left_out).sum() + np.abs(weights) @ self.rounding
            if not reach >= best.uncertainty:
                best = Estimate(weights @ self.values, reach)
        return Trial(predicted, best, best.uncertainty, abs(predicted), f"{self.where}, order {power}")


@cached
def _lines(cube: xr.Dataset, output: str) -> list[_Expansion]:
    table = exact_values(cube, output)
    table = table[(table["shape"] == "") & ~table["is_optimal"]]
    table = table.assign(depth_over_n_data=table["depth"] / table["n_data"])
    lines = []
    for regime, (along, fixed) in _REGIMES.items():
        rows = table if "sigma2" in fixed else table[table["sigma2"] == 1]
        rows = rows.assign(**{f"same_{name}": np.log(rows[name]).round(13) for name in fixed})
        found = longest_lines(rows, [f"same_{name}" for name in fixed], along, _FEWEST_SIZES, _MOST_LINES)
        lines += [line for rows in found if (line := _line(rows, regime, output))]
    if not lines:
        raise Needs(_NEEDS)
    return lines


def _line(rows: pd.DataFrame, regime: str, output: str) -> _Expansion | None:
    along, fixed = _REGIMES[regime]
    try:
        found = _series(regime, _ORDER, **rows.iloc[-1][fixed].to_dict())
    except (InputError, NotConverged):
        return None
    sizes, values = rows[along].to_numpy(float), rows["value"].to_numpy()
    if output == "variance_ratio":
        coefficients, rounding = found.variance_ratio, _PRECISION * np.abs(rows["theory"].to_numpy())
    else:
        size, log_size, coefficients = found.log_density
        values = values - size * sizes - log_size * np.log(sizes)
        rounding = _PRECISION * (1 + abs(size) * sizes)
        rounding += _PRECISION * abs(coefficients[0]) + 1e-15 * np.abs(
            np.asarray(rows.get("log_evidence", 0))
        )
    terms = np.abs(coefficients) / sizes[:, None] ** np.arange(_ORDER + 1)
    falls = terms[:, _HIGHEST_DEGREE + 1 :].sum(axis=1) < 1e-5 * terms[:, 1:3].sum(axis=1)
    if falls.sum() < _FEWEST_SIZES:
        return None
    where = f"fixed {point(rows.iloc[-1], fixed)}"
    return _Expansion(where, along, sizes[falls], values[falls], rounding[falls], coefficients)


@figure
def series_errors(cube: xr.Dataset, *, output: str = "variance_ratio", line: int = 0) -> Chart:
    """The error of the series after 0 to 3 corrections against size, for "variance_ratio" or "log_density"."""
    if output not in _OUTPUTS:
        raise Needs("`output` to be `variance_ratio` or `log_density`")
    lines = _lines(cube, output)
    shown, parts = lines[line % len(lines)], []
    for count in range(_TERMS):
        error, slope = shown.error(shown.values, count), shown.slope(count).measured.value
        omitted = abs(shown.coefficients[count + 1]) / shown.sizes ** (count + 1)
        rows = {
            shown.along: shown.sizes,
            "corrections": count,
            "error": error,
            "next_term": omitted,
            "slope": slope,
        }
        parts.append((f"{count}" + ("" if np.isnan(slope) else f", slope ${slope:.3f}$"), pd.DataFrame(rows)))
    layers = [Dots("error"), Line("next_term", is_framed=False)]
    chart = Chart(stacked(parts), shown.along, layers, named="curve", legend_title="corrections")
    xlabel = "width  $N$" if shown.along == "width" else "samples  $P$"
    return logarithmic(chart, xlabel, f"error of {_OUTPUTS[output][0]}")


def _shown(trial: Trial) -> str:
    return "not resolved" if np.isnan(trial.measured.value) else as_formula(trial.measured)


def _findings(cube: xr.Dataset, output: str) -> Iterator[Part]:
    (symbol, letter), lines = _OUTPUTS[output], _lines(cube, output)
    slopes = [[line.slope(k) for k in range(_TERMS)] for line in lines]
    fitted = [[line.coefficient(k) for k in range(_TERMS)] for line in lines]
    for name, trials, aim in ((_SLOPES, slopes, 0.01), (_COEFFICIENTS, fitted, 1e-4)):
        yield claim(
            name.format(symbol), [trial for row in trials for trial in row], aim, "a wider range of sizes"
        )
    best = max(range(len(lines)), key=lambda index: sum(trial.is_decisive for trial in slopes[index]))
    caption = (
        f"The error of the series of {symbol} (markers) and its next term (lines), at {lines[best].where}."
    )
    yield Figure(series_errors, caption, {"output": output, "line": best}, f"series_{output}")
    frame = pd.DataFrame(
        {
            "curve": line.where * (k == 0),
            "term": f"${letter}_{k}$",
            "series": line.coefficients[k],
            "fitted": _shown(fitted[index][k]),
            "slope after it": _shown(slopes[index][k]),
        }
        for index, line in enumerate(lines)
        for k in range(_TERMS)
    )
    caption = (
        f"The coefficients of {symbol}. Uncertainties are the most that rounding and higher terms could do."
    )
    yield Table(
        f"series_{output}", caption, frame, prose=["curve", "term", "fitted", "slope after it"], digits=10
    )


@claiming(
    "The series past its first term",
    [name.format(symbol) for symbol, _ in _OUTPUTS.values() for name in (_SLOPES, _COEFFICIENTS)],
)
def higher_orders(cube: xr.Dataset) -> Iterator[Part]:
    """Each further term of the large-size series improves it by the predicted power of the size."""
    _lines(cube, "variance_ratio")
    yield (
        r"With $n$ the size that grows, Laplace's method gives every term of "
        r"$$c = c_0 + \frac{c_1}{n} + \frac{c_2}{n^2} + \ldots, \qquad "
        r"\log D = s\,n + s' \log n + d_0 + \frac{d_1}{n} + \ldots$$ "
        r"with no fitted number. After $k$ corrections the error should fall with slope $-(k + 1)$. The fitted "
        r"coefficients are those of a free polynomial in $1/n$ through the exact values, less $s\,n + s' \log n$."
    )
    for output in _OUTPUTS:
        yield from _findings(cube, output)
