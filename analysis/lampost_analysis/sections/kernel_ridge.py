"""The report of `kernel_ridge`: its errors, their peaks, and the price of a network's initial output."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

import lampost
from lampost_analysis.labels import describe
from lampost_analysis.memory import cached
from lampost_analysis.plotting.chart import Chart, Dots, Guide, Line
from lampost_analysis.plotting.figure import figure
from lampost_analysis.runs.blocks import spread
from lampost_analysis.sections import Check, Figure, Needs, Part, Table, axes, claiming, require, section
from lampost_analysis.sections.curves import logarithmic
from lampost_analysis.sections.generic.slices import heat_map
from lampost_analysis.sections.kernel_shared.curves import curve_figure, curve_figures, free_axes, main_axis
from lampost_analysis.sections.kernel_shared.gap import FEWEST_DRAWS, approach, comparable, trend
from lampost_analysis.sections.kernel_shared.results import (
    OUTPUTS,
    is_bundled,
    lines,
    settings,
    simulated,
    stored_outputs,
    theory,
)
from lampost_analysis.sections.sources import KERNELS
from lampost_analysis.verdicts import reach

_INFINITE = "The ridgeless test error is infinite just on the threshold"
_ZERO = "The ridgeless training error is zero just from the threshold on"
_EXPONENT = r"Exponent of the peak's height in $\gamma$"
_FIRST = "First peak: the median at parameters $= m$ over that to either side"
_FLANKS = "Narrow networks follow the theory of their width: mean log ratio on both flanks"
_RISE = "Second peak: real networks rise to it"
_FALL = "Second peak: real networks descend from it"
_ALLOWANCE = 0.2  # for features that are not Gaussian, and for the spread of a few readouts
_PAY = "Real networks pay for their initial output"
_TOO_WIDE = "A real uncentred network can be too wide"


@section("Training and test error")
def error_curves(cube: xr.Dataset) -> Iterator[Part]:
    """The section that draws each stored error along the grid's main axis."""
    along, homes = main_axis(cube), free_axes(cube)
    yield (
        r"The fit minimises $|wZ - y|^2 + \gamma |w|^2$ over $m$ samples in $n_0$ dimensions, with $n_1$ hidden "
        r"units. The limit takes all three large at fixed $\phi = n_0/m$ and $\psi = n_0/n_1$. The test error is "
        "measured against noise-free labels. A line that breaks off or leaves the frame is infinite or zero there."
    )
    stored = stored_outputs(cube)
    for output in stored:
        yield from curve_figures(cube, output, 3 if output == stored[0] else 1, without="centred")
    long = [
        name
        for name in ("phi", "gamma")
        if name in homes and homes[name] != homes[along] and cube[name].size >= 8
    ]
    for second in long[:1]:
        others = [
            name for name in ("gamma", "activation", along) if homes.get(name) not in (None, homes[second])
        ]
        yield curve_figure(stored[0], second, others[0])
        if f"{stored[0]}_limit" in cube and cube[along].size >= 8:
            options = {"variable": f"{stored[0]}_limit", "x": along, "y": second}
            caption = f"The {OUTPUTS[stored[0]]} in the limit."
            yield Figure(heat_map, caption, options, f"{stored[0]}_map")


def _with_threshold(table: pd.DataFrame) -> pd.DataFrame:
    """The noisy cells of the kernels with one sharp threshold, and their `capacity`, parameters per sample."""
    is_nonlinear = is_bundled(table) & (table.activation != "identity") & table.input_scale.between(0.5, 5)
    has_threshold = (table.kernel == "linear") | ((table.kernel == "second_layer") & is_nonlinear)
    table = table[has_threshold & (table.label_noise > 0)]
    return table.assign(capacity=table.true_phi / table.true_psi.where(table.kernel != "linear", 1.0))


def _exactly_where(name: str, expected: pd.Series, found: pd.Series) -> Check:
    rule = f"cells in which it is so, out of {len(found):,}; each must match"
    return Check(name, expected.sum(), found.sum(), 0, (expected == found).all(), rule)


def _ridgeless(cube: xr.Dataset, output: str, name: str) -> Check:
    if (
        f"{output}_limit" not in cube
        or (rows := _with_threshold(theory(cube, output)).query("gamma == 0")).empty
    ):
        return Check.undecided(name, f"`{output}_limit` in cells with `gamma` = 0")
    if output == "test_error":
        return _exactly_where(name, rows.capacity == 1, rows.limit == np.inf)
    return _exactly_where(name, rows.capacity >= 1, rows.limit == 0)


def _peak_exponent(cube: xr.Dataset, table: pd.DataFrame) -> Check:
    is_plain = table.true_phi.between(0.05, 20) & (table.label_noise >= 0.01) & table.centred
    peaks = table[(table.capacity == 1) & (table.gamma > 0) & (table.gamma <= 1e-6) & is_plain]
    pairs = [rows.iloc[:2] for rows in lines(cube, peaks, "gamma") if len(rows) > 1] if len(peaks) else []
    if not pairs:
        return Check.undecided(_EXPONENT, "two values of `gamma` up to $10^{-6}$ on the threshold")
    with np.errstate(all="ignore"):
        slopes = np.array([np.diff(np.log(rows.limit))[0] / np.diff(np.log(rows.gamma))[0] for rows in pairs])
    # The next term is smaller by the square root of the ridge, here averaged over log gamma.
    roots = np.sqrt([rows.gamma.to_numpy() for rows in pairs])
    drift = 30 * np.diff(roots)[:, 0] / np.diff(np.log(roots))[:, 0] + 1e-6
    worst = int(np.argmax(np.nan_to_num(np.abs(slopes + 0.5) / drift, nan=np.inf)))
    rule = rf"worst of {len(slopes):,} settings: within the next order, $30\sqrt{{\gamma}}$"
    return Check.within(_EXPONENT, -0.5, slopes[worst], drift[worst], drift[worst], rule)


@claiming("Double descent", [_INFINITE, _ZERO, _EXPONENT])
def threshold(cube: xr.Dataset) -> Iterator[Part]:
    """Without a ridge, the test error blows up where the model can just fit its data."""
    table = _with_threshold(theory(cube, "test_error", "gamma"))
    if table.empty or not table.capacity.min() <= 1 <= table.capacity.max():
        raise Needs(
            "`label_noise` above 0 and a grid that reaches $n_0 = m$ with kernel `linear`, or $n_1 = m$ with "
            "`second_layer` and a nonlinear activation"
        )
    yield (
        "The model can first fit every noisy label when it has as many parameters as samples: at $n_1 = m$ for "
        "random features, and at $n_0 = m$ for the linear kernel. There the spectrum of the kernel reaches down "
        r"to zero. Without a ridge the test error is infinite, and with one its peak falls as $\gamma^{-1/2}$."
    )
    yield _ridgeless(cube, "test_error", _INFINITE)
    yield _ridgeless(cube, "train_error", _ZERO)
    yield _peak_exponent(cube, table)


@cached
def _widenings(cube: xr.Dataset) -> list[pd.DataFrame]:
    """The simulated curves along width that cross the first threshold, the largest last."""
    table = simulated(cube, "test_error")
    table = table[table.kernel.isin(["first_layer", "ntk"])]
    table = table.assign(capacity=table.width * table.n_input / table.n_data)
    keys = [*settings(cube, "phi", "psi"), "n_data", "n_input"]
    curves = [rows.drop_duplicates("width").sort_values("width") for _, rows in table.groupby(keys)]
    curves = [rows for rows in curves if rows.capacity.min() < 1 < rows.capacity.max() and len(rows) > 3]
    if not curves:
        raise Needs("kernel `ntk`, simulated along `width` or `psi` from below $m/n_0$ hidden units upwards")
    return sorted(curves, key=lambda rows: rows.n_data.iloc[0])


def _narrow(cube: xr.Dataset, rows: pd.DataFrame, widths: np.ndarray) -> np.ndarray:
    """The theory of a narrow first layer along one curve. NaN for a user's activation, which no report runs."""
    if not is_bundled(rows).all():
        return np.full(len(widths), np.nan)
    given = {name: rows[name].iloc[0] for name in (*settings(cube, "phi", "psi"), "n_data", "n_input")}
    found = lampost.evaluate(
        "kernel_ridge", outputs="test_error_narrow", invalid="flag", width=widths, **given
    )
    return found.test_error_narrow.values


@figure
def triple_descent_curve(cube: xr.Dataset) -> Chart:
    """The median test error of the largest simulated network against its width, over both theories."""
    rows = _widenings(cube)[-1]
    m, n0 = rows.n_data.iloc[0], rows.n_input.iloc[0]
    widths = np.union1d(np.geomspace(rows.width.min(), rows.width.max(), 200).round(), rows.width)
    narrow = pd.DataFrame({"width": widths, "narrow": _narrow(cube, rows, widths)})
    layers = [
        Dots("mc_median", error="mc_median_se", label="real networks, median"),
        Line("narrow", narrow, colour="k", label="theory at this width"),
        Line("limit", colour="k", dashes="--", label=r"limit, for $n_1 \propto n_0$"),
        Guide(x=m / n0, text="parameters $= m$", colour="0.6"),
        Guide(x=m, text="$n_1 = m$", colour="0.6"),
    ]
    table = rows[["width", "limit", "mc", "mc_se", "mc_median", "mc_median_se"]].astype(float).merge(narrow)
    chart = Chart(table, "width", layers, title=describe(cube, {"n_data": m, "n_input": n0}))
    return logarithmic(
        chart, "hidden units  $n_1$", r"test error  $E_\mathrm{test}$", (rows.mc_median > 0).all()
    )


def _first_peak(cube: xr.Dataset) -> Check:
    heights = []
    for rows in _widenings(cube):
        first = rows.iloc[0]
        is_sharp = (
            first.label_noise >= 0.2 and first.gamma <= 2e-4 * (first.readout_std * first.input_scale) ** 2
        )
        is_plain = is_bundled(rows).all() and first.activation in ("relu", "abs") and first.centred
        is_large = first.n_input >= 40 and first.n_data >= 200 and first.draws >= FEWEST_DRAWS
        top = rows[(rows.capacity - 1).abs() <= 0.03]
        sides = pd.concat([rows[rows.capacity <= 0.4].tail(1), rows[rows.capacity.between(3, 6)].head(1)])
        if is_sharp and is_plain and is_large and len(top) and len(sides) == 2:
            side = sides.mc_median.max(skipna=False)
            heights.append((top.mc_median.iloc[0] / side, top.mc_median_se.iloc[0] / side))
    if not heights:
        return Check.undecided(
            _FIRST,
            r"a centred `relu` network with `label_noise` of 0.2 or more, a tiny `gamma`, $m \ge 200$, and widths "
            "of about 1/3, 1 and 4 times $m/n_0$",
        )
    height, error = min(heights, key=lambda pair: np.nan_to_num(pair[0]))
    return Check(_FIRST, 1, height, error, height > 1, "above 1")


def _flanks(cube: xr.Dataset) -> Check:
    ratios, errors = [], []
    for rows in _widenings(cube):
        is_large = (rows.n_input >= 40) & (8 * rows.n_data <= rows.n_input**2) & (rows.draws >= FEWEST_DRAWS)
        is_plain = (
            rows.activation.isin(["relu", "abs", "erf", "tanh"]) & (rows.input_scale <= 3) & rows.centred
        )
        is_noisy = (rows.label_noise >= 0.01) & (rows.readout_std > 0)
        is_flank = (rows.capacity <= 4.2) & ((rows.capacity - 1).abs() >= 0.15) & (rows.width >= 2)
        rows = rows[is_large & is_plain & is_noisy & is_flank]
        if len(rows) and is_bundled(rows).all():
            ratios += np.log(rows.mc_median / _narrow(cube, rows, rows.width.to_numpy())).tolist()
            errors += (rows.mc_median_se / rows.mc_median).tolist()
    if len(ratios) < 2:
        return Check.undecided(
            _FLANKS,
            r"a centred `relu`, `abs`, `erf` or `tanh` network with label noise, $n_0 \ge 40$ and $m \le n_0^2/8$, "
            "at two or more widths below $4m/n_0$ and clear of $m/n_0$",
        )
    mean, error = float(np.mean(ratios)), float(np.linalg.norm(errors)) / len(ratios)
    tolerance = _ALLOWANCE + reach(1, 30) * error
    rule = f"within {tolerance:.2g}: its noise, and {_ALLOWANCE:g} for a layer of so few units"
    return Check(
        _FLANKS, 0, mean, error, abs(mean) <= tolerance, rule, needs="more draws" * (tolerance > 0.7)
    )


def _second_peak(cube: xr.Dataset) -> Iterator[Part]:
    table = comparable(cube, "test_error")
    rises, falls = [], []
    for rows in lines(cube, table[table.kernel == "ntk"], "psi"):
        top = int(np.argmax(rows.limit.to_numpy()))
        if 0 < top < len(rows) - 1:
            rises.append(rows[top:][::-1])
            falls.append(rows[: top + 1][::-1])
    yield trend(_RISE, rises)
    yield trend(_FALL, falls, -1)


@claiming("Triple descent", [_FIRST, _FLANKS, _RISE, _FALL])
def triple_descent(cube: xr.Dataset) -> Iterator[Part]:
    """As the network widens, its test error peaks twice."""
    _widenings(cube)
    yield (
        "As the linearised network widens, its test error can peak twice: where its $n_1 (n_0 + 1)$ parameters "
        "equal the $m$ samples, and where its second layer alone can interpolate, at $n_1 = m$. The limit "
        "takes $n_1$ in proportion to $n_0$, where the first layer acts as a ridge, and has only the second peak. "
        "That one needs a small `readout_std`, for the ridge smooths it away. The theory at a given width counts the "
        "first layer as $n_0 n_1$ Gaussian features in place of that ridge, and has both. The first peak is "
        "heavy-tailed, so the points are medians over draws. The first of the three descents is slight or absent, as "
        "it has only a unit or two to happen in."
    )
    yield _first_peak(cube)
    yield _flanks(cube)
    yield Figure(
        triple_descent_curve, "Both peaks, in real networks and in theory. The limit has only the second."
    )
    yield from _second_peak(cube)


def _side_by_side(cube: xr.Dataset) -> pd.DataFrame:
    table = theory(cube, "test_error", "centred")
    table = table[(table.kernel != "linear") & (table.readout_std > 0)]
    keys = [
        *settings(cube, "centred"),
        *(name for name in ("n_data", "n_input", "width") if name in cube.coords),
    ]
    pairs = table[table.centred].merge(
        table[~table.centred][[*keys, "limit"]], on=keys, suffixes=("", "_uncentred")
    )
    if pairs.empty:
        raise Needs("a network with `readout_std` above 0, both centred and not")
    return pairs


def _widening(cube: xr.Dataset, pairs: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for line in spread(lines(cube, pairs, "psi"), 12):
        best, widest = line.iloc[int(np.argmin(line.limit_uncentred.to_numpy()))], line.iloc[0]
        rows.append(
            {name: widest[name] for name in settings(cube, "psi", "centred") if name in axes(cube)}
            | {
                "widest $n_1/m$": widest.true_phi / widest.true_psi,
                "centred there": widest.limit,
                "uncentred there": widest.limit_uncentred,
                "best $n_1/m$, uncentred": best.true_phi / best.true_psi,
                "uncentred at its best": best.limit_uncentred,
                "found": "at an end of the grid"
                if best.psi in (widest.psi, line.psi.max())
                else "inside the grid",
            }
        )
    return pd.DataFrame(rows)


def _simulated_trends(cube: xr.Dataset) -> Iterator[Part]:
    table = comparable(cube, "test_error")
    table = table[(table.kernel != "linear") & (table.readout_std > 0)]
    pairs = (rows[::-1] for rows in lines(cube, table, "centred"))
    yield trend(_PAY, pairs)
    widenings = lines(cube, table[~table.centred], "psi") if "psi" in cube.coords else []
    yield trend(_TOO_WIDE, (rows[::-1] for rows in widenings))


@claiming("The wide network, centred and not", [_PAY, _TOO_WIDE])
def centring(cube: xr.Dataset) -> Iterator[Part]:
    """A wide network pays for its random initial output, unless it is centred."""
    require(cube, along="centred")
    pairs = _side_by_side(cube)
    yield (
        "A linearised network predicts $N_0(x) + (y - N_0(X))\\, Q\\, \\Theta(X, x)$, so it must unlearn its own "
        "random initial output $N_0$. The wider it is, the more of $N_0$ lies outside what the data can correct. "
        "Subtracting a frozen copy of the network leaves the kernel as it is and removes that cost."
    )
    worse = int((~(pairs.limit <= pairs.limit_uncentred * (1 + 1e-12))).sum())
    rule = f"cells in which it does, out of {len(pairs):,}"
    yield Check.never("Centring never raises the test error", worse, rule, "integrity")
    along = main_axis(cube)
    if free_axes(cube)[along] != axes(cube)["centred"]:
        yield curve_figure("test_error", along, "centred")
    if along in ("psi", "width") and "psi" in cube.coords:
        caption = "The limit's test error in the widest network, and at the best width on the grid without centring."
        yield Table("centring", caption, _widening(cube, pairs), digits=4)
    yield from _simulated_trends(cube)


SOURCE = KERNELS
SECTIONS = [triple_descent, centring, error_curves, threshold, approach]
REPLACES = {"slices", "heat_maps"}
STUDIES = {"triple_descent": [triple_descent], "ntk": [centring], "random_features": [threshold, approach]}
