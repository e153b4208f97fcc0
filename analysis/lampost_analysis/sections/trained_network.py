"""The report of `trained_network`: its measured curves beside those of `kernel_descent`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

import lampost
from lampost_analysis.labels import describe
from lampost_analysis.memory import cached
from lampost_analysis.plotting.chart import Chart, Dots, Line
from lampost_analysis.plotting.figure import figure
from lampost_analysis.runs.blocks import spread
from lampost_analysis.sections import Check, Figure, Needs, Part, Table, axes, claiming, finished, label
from lampost_analysis.verdicts import FAILS, UNDECIDED, compare, reach

_OUTPUTS = {"test_error": "test error", "train_error": "training error"}
_CLAIMS = {
    output: f"Wide networks follow the {words} of kernel descent" for output, words in _OUTPUTS.items()
}
_SETTINGS = ["activation", "depth", "n_input", "n_data", "label_noise", "learning_rate"]
_REGIME = (
    "one hidden layer at least twice as wide as `n_data`, `n_data` and `n_input` of 20 or more, `n_data` "
    "below `n_input`²/10, a learning rate below 0.7 of the stable bound, and 4 `repeats` or more"
)
_BLUNTEST = 0.1  # of the labels' variance: a wider margin at every step would test nothing
_MOST_FIGURES, _MOST_CURVES = 4, 4


def _theory(table: pd.DataFrame, more_samples: int = 0) -> xr.Dataset:
    given = {name: table[name].to_numpy() for name in ("activation", "label_noise", "learning_rate", "steps")}
    ratios = {"phi": table.n_input / (table.n_data + more_samples), "psi": table.n_input / table.width}
    given |= {name: ratio.to_numpy() for name, ratio in ratios.items()}
    return lampost.evaluate("kernel_descent", kernel="ntk", teacher="identity", readout_std=1.0, **given)


@cached
def _curves(cube: xr.Dataset, output: str) -> pd.DataFrame:
    """A row for each setting, width and step: the mean over repeats, the theory, and how far apart they may be."""
    runs = finished(cube, output, keep=["repeat", "steps"])
    table = runs.groupby([*_SETTINGS, "width", "steps"])[output].agg(
        measured="mean", error="sem", repeats="count"
    )
    table = table.reset_index().assign(theory=np.nan, allowance=np.nan, applies=False)
    shallow = table[(table.depth == 1) & (table.steps > 0)]
    if not shallow.empty:  # the theory refuses a learning rate at which it diverges
        bound = _theory(shallow.assign(learning_rate=1e-30, steps=1), 1).max_learning_rate.values
        shallow = shallow[shallow.learning_rate < bound]
    if shallow.empty:
        return table
    found, m, n0 = _theory(shallow), shallow.n_data, shallow.n_input
    theory = pd.Series(found[f"{output}_limit"].values, shallow.index)
    # The orders of what the limit leaves out: finite sizes, quadratic features, and the kernel's own motion.
    share = 1 / np.minimum(m, n0) + (2 * m / n0**2 + m / shallow.width) / 20
    # Near the interpolation threshold, one sample more or less matters far more than that.
    sensitivity = np.abs(_theory(shallow, 1)[f"{output}_limit"].values - theory)
    table["theory"] = theory
    table["allowance"] = np.fmax(share * np.maximum(theory, 1 + shallow.label_noise), 2 * sensitivity)
    table.loc[shallow.index, "applies"] = (
        (shallow.width >= 2 * m)
        & (np.minimum(m, n0) >= 20)
        & (10 * m <= n0**2)
        & (shallow.learning_rate < 0.7 * found.max_learning_rate.values)
        & (shallow.repeats >= 4)
    )
    return table


def _follows(cube: xr.Dataset, output: str) -> Check:
    """One setting's few repeats are too noisy to refute much, so each activation's settings are pooled."""
    table = _curves(cube, output).query("applies")
    if table.empty:
        return Check.undecided(_CLAIMS[output], _REGIME)
    scale = 1 + table.label_noise
    scaled = table[["measured", "theory", "allowance", "error"]].div(scale, axis="index")
    scaled = scaled.assign(variance=scaled.error**2, doubt=scaled.error**4 / (table.repeats - 1))
    groups = scaled.groupby([table.activation, table.steps])
    means, sums = groups.mean(), groups.sum()
    error = np.sqrt(sums.variance) / groups.size()
    freedom = (sums.variance**2 / sums.doubt).fillna(1.0)  # Welch and Satterthwaite's
    margin = means.allowance + error * [reach(len(means), each) for each in freedom]
    verdicts = [compare(*each, _BLUNTEST) for each in zip(means.measured, means.theory, margin, strict=True)]
    if set(verdicts) == {UNDECIDED}:
        return Check.undecided(_CLAIMS[output], "more `repeats`, or larger sizes")
    at = ((means.measured - means.theory).abs() / margin).idxmax()
    rule = (
        f"mean over settings, in units of the labels' variance; worst of {len(means)} steps and activations: "
        f"within {margin[at]:.2g}"
    )
    return Check(
        _CLAIMS[output], means.theory[at], means.measured[at], error[at], FAILS not in verdicts, rule
    )


@figure
def trained_curves(cube: xr.Dataset, *, output: str = "test_error", setting: int = -1) -> Chart:
    """Means over repeats against steps for some widths, and `kernel_descent` as lines. `setting` picks the rest."""
    table = _curves(cube, output).query("steps > 0")
    if table.empty:
        raise Needs("`steps` above 0")
    rows = list(table.groupby(_SETTINGS))[setting][1]
    applies = rows.groupby("width").applies.transform("any")
    layers = [
        Dots("measured", error="error"),
        Line("theory", rows[applies]),
        Line("theory", rows[~applies], dashes=":"),
    ]
    title = describe(cube, {name: rows[name].iloc[0] for name in _SETTINGS if name in axes(cube)})
    top = 1.25 * min(rows.measured.max(), 4 * (1 + rows.label_noise.iloc[0]))  # a run may diverge
    chart = Chart(rows.drop(columns="allowance"), "steps", layers, by="width", most=_MOST_CURVES, title=title)
    return replace(chart, ylabel=label(cube, output), xscale="log", ylim=(0, top))


def _gaps(cube: xr.Dataset, outputs: list[str]) -> Table:
    columns: dict[str, pd.Series] = {}
    for output in outputs:
        table = _curves(cube, output).dropna(subset="theory")
        squares = table.assign(gap=(table.measured - table.theory) ** 2, noise=table.error**2)
        found = np.sqrt(squares.groupby("width")[["gap", "noise"]].mean())
        columns |= {
            f"gap in {_OUTPUTS[output]}": found.gap,
            f"its noise ({output.split('_')[0]})": found.noise,
        }
    caption = (
        "Root mean square of the gap between the measured mean and the theory, over all settings and steps, "
        "beside what the standard errors alone would give."
    )
    return Table("gap_by_width", caption, pd.DataFrame(columns).reset_index(), digits=2)


@claiming("Trained networks beside their tangent kernel", _CLAIMS.values())
def beside_theory(cube: xr.Dataset) -> Iterator[Part]:
    """Wide networks train as their tangent kernel predicts."""
    outputs = [output for output in _OUTPUTS if output in cube]
    if not outputs:
        raise Needs("`test_error` or `train_error`")
    settings = _curves(cube, outputs[0]).query("steps > 0").groupby(_SETTINGS).ngroups
    yield (
        "Every layer is trained by full-batch gradient descent, on a linear teacher with noisy labels. While the "
        "tangent kernel stays where it began, the errors are those of `kernel_descent` with the kernel `ntk`, which "
        f"has no free parameter. That theory is put to the test where there is {_REGIME}. Its margin is the "
        r"sampling error, plus a share $1/\min(m, n_0) + (2m/n_0^2 + m/n_1)/20$ for what the limit leaves out."
    )
    for output in outputs:
        for setting in spread(range(settings), _MOST_FIGURES):
            caption = (
                f"The {_OUTPUTS[output]}. Points are means over repeats with their standard errors, and lines are "
                "`kernel_descent`, dotted where it is not expected to hold."
            )
            yield Figure(
                trained_curves, caption, {"output": output, "setting": setting}, f"{output}_{setting}"
            )
    if any(_curves(cube, output).theory.notna().any() for output in outputs):
        yield _gaps(cube, outputs)
    for output in _OUTPUTS:
        yield _follows(cube, output) if output in outputs else Check.undecided(_CLAIMS[output], f"`{output}`")


SECTIONS = [beside_theory]
REPLACES = {"agreement"}
