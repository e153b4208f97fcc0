"""The report of `deep_linear_prior`: the log-normal law of ‖θ‖², and the singular values of the product."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri, polygamma

from lampost.models.layers import parse_layers
from lampost.theory.deep_linear.prior import log_norm2_limit, log_singular_value
from lampost_analysis.memory import cached
from lampost_analysis.plotting.chart import Chart, Dots, Guide, Layer, Line
from lampost_analysis.plotting.figure import figure
from lampost_analysis.runs import samples
from lampost_analysis.runs.blocks import spread
from lampost_analysis.sections import Check, Figure, Needs, Part, Summary, Table, claiming
from lampost_analysis.sections.curves import headed, logarithmic, thinned
from lampost_analysis.sections.margins import every_cell, networks
from lampost_analysis.sections.sources import DEEP_LINEAR

_NETWORK = ["true_lambda_prior", "depth", "narrowest", "n_input", "sigma2"]
_MOMENTS = ("log_norm2_mean", "log_norm2_variance")
_LARGEST_SKEWNESS = 0.3
_LAMBDA = r"$\lambda_\mathrm{prior}$"
_MEAN = r"Mean of $\log\|\theta\|^2$"
_VARIANCE = r"Variance of $\log\|\theta\|^2$"
_NORMAL = r"Standardised quantiles of $\log\|\theta\|^2$ are normal"
_PRODUCT = ["depth", "true_lambda_prior", "narrowest", "n_input"]
_DEEP = 16
_FUSS_CATALAN = "Gain per layer follows the Fuss-Catalan law"
_UNIFORM = "Gain per layer of a deep product is uniform"


@cached
def _moments(cube: xr.Dataset) -> pd.DataFrame:
    """One row a network, with the mean taken at σ² = 1. Cells that differ only in `quantile` are pooled."""
    if "log_norm2_mean_mc" in cube or "log_norm2_mean" not in cube:
        table = networks(cube, *(name + suffix for name in _MOMENTS for suffix in ("_mc", "_mc_se")))
        mean, mean_error, variance, variance_error = (
            table[name + suffix] for name in _MOMENTS for suffix in ("_mc", "_mc_se")
        )
    else:
        table = networks(cube, *_MOMENTS)
        mean, variance = (table[name] for name in _MOMENTS)
        mean_error = variance_error = 0.0 * mean
    offset = (table.depth + 1) * np.log(table.sigma2)
    groups = table.assign(
        centre=mean - offset, centre_error=mean_error**2, variance=variance, variance_error=variance_error**2
    ).groupby(_NETWORK)
    pooled = groups[["centre", "centre_error", "variance", "variance_error"]].mean()
    for name in ("centre_error", "variance_error"):
        pooled[name] = np.sqrt(pooled[name] / groups.size())
    return pooled.reset_index()


@cached
def _standardised(cube: xr.Dataset) -> pd.DataFrame:
    table = networks(cube, "log_norm2_quantile_mc", "log_norm2_quantile_mc_se", *_MOMENTS)
    table = table[np.isfinite(table.log_norm2_quantile_mc_se)]
    deviation = np.sqrt(table.log_norm2_variance)
    rows = table[[*_NETWORK, "quantile"]].assign(
        normal=ndtri(table["quantile"]),
        measured=(table.log_norm2_quantile_mc - table.log_norm2_mean) / deviation,
        error=table.log_norm2_quantile_mc_se / deviation,
        # A bound: each layer's third cumulant is less than the square of its second.
        skewness=polygamma(1, np.minimum(table.narrowest, table.n_input) / 2) / deviation,
    )
    rows = rows[rows.skewness <= _LARGEST_SKEWNESS]
    if rows["quantile"].nunique() < 3:
        raise Needs(
            "three or more values of `quantile`, and layers wide enough for the law to be nearly normal"
        )
    return rows


@figure
def prior_norm_moments(cube: xr.Dataset, *, most: int = 4, printed: bool = True) -> Chart:
    """The mean and the variance of log ‖θ‖² against λ_prior, with the limits as they are and as `printed`."""
    table, x = _moments(cube), "true_lambda_prior"
    layers: list[Layer] = [Dots(name, error=f"{name}_error") for name in ("centre", "variance")]
    ends = np.array([1, 0, 1]) * table[x].max()
    laws = [(1.0, "-", r"$-\lambda$ and $2\lambda$"), (0.5, "--", "as printed")]
    for factor, dashes, text in laws[: 1 + printed]:
        wedge = pd.DataFrame({x: ends, "law": factor * ends * [-1, 0, 2]})
        layers.append(Line("law", wedge, dashes=dashes, label=text, is_sorted=False))
    ylabel = r"mean (below) and variance of $\log\|\theta\|^2$"
    chart = Chart(table, x, layers, by="narrowest", most=most, symbols={"narrowest": "N"})
    return replace(chart, xlabel=_LAMBDA, ylabel=ylabel, xscale="linear")


@figure
def prior_norm_quantiles(cube: xr.Dataset, *, most: int = 5) -> Chart:
    """Standardised quantiles of log ‖θ‖² from real matrices against those of the normal law."""
    table = _standardised(cube).query("narrowest == narrowest.max()")
    layers = [Dots("measured", error="error"), Guide()]
    xlabel, ylabel = "quantile of the normal law", r"standardised quantile of $\log\|\theta\|^2$"
    return Chart(table, "normal", layers, by="depth", most=most, xlabel=xlabel, ylabel=ylabel)


@claiming("The norm is log-normal", [_MEAN, _VARIANCE, _NORMAL])
def norm(cube: xr.Dataset) -> Iterator[Part]:
    """Under the prior, the size of a network's end-to-end weights is log-normal."""
    table = _moments(cube)
    yield (
        r"Each layer multiplies $\|\theta\|^2$ by an independent $\sigma^2 \chi^2_N/N$. At $\sigma^2 = 1$, as the "
        r"sizes grow at fixed $\lambda_\mathrm{prior} = L/N$, "
        r"$$\log\|\theta\|^2 \to N(-\lambda_\mathrm{prior},\ 2\lambda_\mathrm{prior}).$$ "
        r"Section 2.2 of Hanin and Zlokapa (version of January 3, 2023) prints half of that mean and variance. "
        r"Means are shown less $(L+1)\log\sigma^2$, and $N$ is the narrowest layer."
    )
    # The next terms of the digamma and trigamma series bound what finite size adds.
    depth_ratio, width, inputs = table.true_lambda_prior, table.narrowest, table.n_input
    rounding = 1e-12 * (table.depth + 1) * np.abs(np.log(table.sigma2))
    mean_terms = depth_ratio / (3 * width) + (1 + 1 / (3 * inputs)) / inputs + rounding
    variance_terms = depth_ratio * (2 + 4 / (3 * width)) / width + polygamma(1, inputs / 2)
    draws = samples(cube, "log_norm2_mean_mc") if "log_norm2_mean_mc" in cube else 0
    mean, variance = log_norm2_limit([(1.0, depth_ratio)], 1.0)
    for name, limit, column, terms in (
        (_MEAN, mean, "centre", mean_terms),
        (_VARIANCE, variance, "variance", variance_terms),
    ):
        allowed_for = "the $L/N^2$ and $1/N_0$ terms"
        yield every_cell(
            name, limit, table[column], table[f"{column}_error"], terms, allowed_for, samples=draws
        )
    at = int(np.argmax(variance / (variance_terms + 6 * table.variance_error)))
    found, doubt = table.variance.iloc[at], np.asarray(variance_terms + 6 * table.variance_error)[at]
    if abs(found - (right := np.asarray(variance)[at])) <= doubt < abs(found - right / 2):
        yield Summary(
            "The variance printed in the paper (Section 2.2) disagrees with the results: at "
            rf"$\lambda_\mathrm{{prior}} = {depth_ratio.iloc[at]:.3g}$ it is {right / 2:.3g}, "
            f"where they give {found:.3g}."
        )
    source = "Real weight matrices" if table.centre_error.any() else "Exact values"
    yield Figure(prior_norm_moments, f"{source}. The offsets at small $N$ are the $1/N_0$ and $L/N^2$ terms.")
    try:
        rows = _standardised(cube)
    except Needs as needs:
        yield Check.undecided(_NORMAL, needs.what)
    else:
        skew_terms = (
            rows.skewness * ((rows.normal**2 - 1).abs() + rows.skewness * (1 + rows.normal.abs() ** 3)) / 6
        )
        draws = samples(cube, "log_norm2_quantile_mc")
        yield every_cell(
            _NORMAL, rows.normal, rows.measured, rows.error, skew_terms, "the skewness term", samples=draws
        )
        yield Figure(
            prior_norm_quantiles, "Real matrices at the largest width, by the exact mean and variance."
        )
    widest = table[table.narrowest == table.narrowest[table.depth > 0].max()]
    headers = {
        "depth": "$L$",
        "true_lambda_prior": _LAMBDA,
        "centre": "mean",
        "centre_error": "error of the mean",
        "variance": "variance",
        "variance_error": "error of the variance",
    }
    if not widest.empty:
        shown = headed(thinned(widest, 10), headers)
        yield Table("prior_norm", f"{source} at $N = {widest.narrowest.iloc[0]:.0f}$.", shown, digits=3)


def _limit(rows: pd.DataFrame, quantile: np.ndarray) -> np.ndarray:
    """The limiting gain at σ² = 1 of each row's network, at its entry of `quantile`."""
    quantile, n_input = np.clip(np.asarray(quantile), 0, 1), rows.n_input.to_numpy()
    logs = np.empty(len(rows))
    if "layers" in rows:
        for label, index in rows.groupby("layers").indices.items():
            logs[index] = log_singular_value(parse_layers(label), n_input[index], 1.0, quantile[index])
    else:
        logs[:] = log_singular_value([(rows.width, rows.depth)], n_input, 1.0, quantile)
    return np.exp(2 * logs / rows.depth.to_numpy())


def _gains_of_values(cube: xr.Dataset) -> pd.DataFrame:
    """The gains that the singular values imply, for a cube that stores only those."""
    table = networks(cube, "singular_value_mc", "singular_value_mc_se")
    values, power = table.singular_value_mc.abs(), 2 / table.depth.clip(lower=1)
    gain = values**power
    table = table.assign(
        singular_gain_mc=gain, singular_gain_mc_se=gain * power * table.singular_value_mc_se / values
    )
    return table[values.between(1e-300, 1e300)]


@cached
def _gains(cube: xr.Dataset) -> pd.DataFrame:
    if "singular_gain_mc" in cube:
        table = networks(cube, "singular_gain_mc", "singular_gain_mc_se")
    elif "singular_value_mc" in cube:
        table = _gains_of_values(cube)
    else:
        raise Needs("the output `singular_value` or `singular_gain` by the method `monte_carlo`")
    table = table[table.depth > 0]
    if table.empty:
        raise Needs("a depth of 1 or more")
    return table.assign(
        gain=table.singular_gain_mc / table.sigma2,
        error=table.singular_gain_mc_se / table.sigma2,
        limit=_limit(table, table["quantile"]),
        levels=np.minimum(table.narrowest, table.n_input),
    )


@figure
def prior_singular_values(cube: xr.Dataset, *, most: int = 4) -> Chart:
    """Quantiles of the hidden product's gain per layer, from real matrices, over the free-probability law."""
    table = _gains(cube).query("levels == levels.max()")
    picked = spread([rows for _, rows in table.groupby(_PRODUCT)], most)
    grid = (1 - np.cos(np.linspace(0, np.pi, 81))) / 2
    laws = pd.concat(rows.iloc[[0] * len(grid)].assign(quantile=grid) for rows in picked)
    laws["limit"] = _limit(laws, laws["quantile"].to_numpy())
    layers: list[Layer | Guide] = [Dots("gain", error="error"), Line("limit", laws, split=_PRODUCT)]
    if (table.n_input == table.narrowest).any():
        layers.append(Guide(dashes=":", label=r"uniform, $L \to \infty$"))
    table = pd.concat(picked)[[*_PRODUCT, "quantile", "gain", "error", "limit"]]
    chart = Chart(table, "quantile", layers, by=["depth", "narrowest"], symbols={"narrowest": "N"})
    return replace(chart, ylabel=r"gain per layer  $s^{2/L}/\sigma^2$", yscale="linear")


@cached
def _gaps(cube: xr.Dataset) -> pd.DataFrame:
    table = _gains(cube)
    # Only depths and quantiles that every size has, so that like is compared with like.
    sizes = table.groupby(["depth", "quantile"]).levels.transform("nunique")
    table = table[sizes == table.levels.nunique()]
    if table.levels.nunique() < 2:
        raise Needs("the same depths at two or more sizes, to show the gap shrink")
    groups = table.assign(gap=table.limit - table.gain, error=table.error**2).groupby("levels")
    return pd.DataFrame(
        {"gap": groups.gap.mean(), "error": groups.error.sum() ** 0.5 / groups.size()}
    ).reset_index()


@figure
def prior_spectrum_gap(cube: xr.Dataset) -> Chart:
    """The mean gap between the limiting gain and that of real matrices, against the number of singular values."""
    gaps = _gaps(cube).assign(guide=lambda rows: (rows.gap * rows.levels).mean() / rows.levels)
    layers = [
        Dots("gap", error="error", label="real matrices"),
        Line("guide", colour="k", label=r"$\propto 1/r$"),
    ]
    chart = Chart(gaps, "levels", layers)
    return logarithmic(
        chart, "number of singular values $r$", "limit less measured gain", (gaps.gap > 0).all()
    )


@claiming("The singular values of the product", [_FUSS_CATALAN, _UNIFORM])
def spectrum(cube: xr.Dataset) -> Iterator[Part]:
    """The singular values of a product of layers follow the law of free probability."""
    rows = _gains(cube)
    yield (
        r"For wide square layers the squared singular values $s^2$ of $W^{(L)} \cdots W^{(1)}$ follow the "
        r"Fuss-Catalan law of order $L$, and for other shapes its rectangular form. As $L$ then grows, the gain "
        r"per layer $s^{2/L}/\sigma^2$ becomes uniform on $[0, 1]$. A real product has only $r = \min N_l$ nonzero "
        r"singular values, so each quantile is held to the law within one level, $q \pm 1/r$: a margin that "
        "shrinks with size. The products are accumulated by QR, which keeps their small singular values."
    )
    side = np.sign(rows.gain - rows.limit)
    level = np.abs(_limit(rows, rows["quantile"] + side / rows.levels) - rows.limit)
    draws = samples(cube, "singular_gain_mc" if "singular_gain_mc" in cube else "singular_value_mc")
    yield every_cell(_FUSS_CATALAN, rows.limit, rows.gain, rows.error, level, "one level", samples=draws)

    if "singular_gain_mc" in cube and "singular_value_mc" in cube:
        both = networks(cube, "singular_gain_mc", "singular_value_mc")
        both = both[both.singular_value_mc.abs().between(1e-300, 1e300) & (both.depth > 0)]
        if not both.empty:
            implied = both.singular_value_mc ** (2 / both.depth)
            name = "Singular values give the same gains"
            yield every_cell(name, both.singular_gain_mc, implied, 0.0, samples=draws, kind="integrity")

    square = (rows.n_input == rows.narrowest) & np.isclose(
        rows.true_lambda_prior * rows.narrowest, rows.depth
    )
    deep = rows[
        square & (rows.depth >= _DEEP) & (rows.levels >= _DEEP) & rows["quantile"].between(0.05, 0.95)
    ]
    cells = deep["quantile"], deep.gain, deep.error, 2.5 / deep.depth + 1 / deep.levels
    needs = f"square layers with a depth and a width of {_DEEP} or more"
    yield every_cell(_UNIFORM, *cells, "$2.5/L + 1/N$", samples=draws, needs=needs)
    yield Figure(
        prior_singular_values, "Points: real matrices, as geometric means. Lines: the law at that depth."
    )
    _gaps(cube)
    yield Figure(
        prior_spectrum_gap, "The gap to the law, averaged over depths and quantiles, falls with size."
    )


SOURCE = DEEP_LINEAR
SECTIONS = [norm, spectrum]
