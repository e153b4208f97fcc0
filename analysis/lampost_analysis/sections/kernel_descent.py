"""The report of `kernel_descent`: the errors against time, and the best time at which to stop."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

import lampost
from lampost_analysis.memory import cached
from lampost_analysis.plotting.chart import Chart, Dots, Line
from lampost_analysis.plotting.figure import figure
from lampost_analysis.runs.blocks import spread
from lampost_analysis.sections import Check, Figure, Needs, Part, Table, axes, claiming, require
from lampost_analysis.sections.curves import curves, logarithmic, stacked
from lampost_analysis.sections.kernel_shared.curves import curve_figures
from lampost_analysis.sections.kernel_shared.gap import approach, comparable, trend
from lampost_analysis.sections.kernel_shared.results import (
    OUTPUTS,
    at_largest_size,
    is_bundled,
    lines,
    settings,
    stored_outputs,
    theory,
)
from lampost_analysis.sections.sources import KERNELS

_ROUNDING = 1e-9
_NEVER_RISES = "Without a ridge the training error never rises"
_ENDS = {output: f"Descent ends at the {words} of ridge regression" for output, words in OUTPUTS.items()}
_MOST_CURVES = 24
_OVERFITS = "Real descent overfits after its best time"


def _never_rises(cube: xr.Dataset) -> Check:
    table = theory(cube, "train_error", "steps")
    keys = [*settings(cube, "steps"), "true_phi", "true_psi"]
    groups = table[table.gamma == 0].sort_values("steps").groupby(keys, dropna=False).limit
    if not groups.ngroups or groups.size().max() < 2:
        return Check.undecided(_NEVER_RISES, "an axis of `steps` at `gamma` = 0")
    changes = groups.diff() - _ROUNDING * groups.transform("max") - 1e-14
    rises = int((changes > 0).sum())
    rule = f"rises between neighbouring times, out of {changes.count():,}"
    return Check.never(_NEVER_RISES, rises, rule)


def _ends_at_ridge(cube: xr.Dataset, output: str) -> Check:
    if f"{output}_limit" not in cube:
        return Check.undecided(_ENDS[output], f"`{output}_limit`")
    table = theory(cube, output, "steps")
    table = table[is_bundled(table)].nlargest(5000, "steps")
    names = [name for name in ("kernel", "activation", "input_scale", "readout_std") if name in cube.coords]
    kernel = {name: table[name].to_numpy() for name in names}
    kernel |= {name: table[f"true_{name}"].to_numpy() for name in ("phi", "psi") if name in cube.coords}
    task = {name: table[name].to_numpy() for name in ("teacher", "label_noise", "gamma", "centred")}
    if len(table):
        spectrum = lampost.evaluate("kernel_spectrum", **kernel)
        # The atom of a trained first layer is slower than the bulk.
        atom = np.where(spectrum.atom_limit > 0, spectrum.atom_position, 0.0)
        least = np.where(atom > 0, atom, spectrum.lower_edge_limit)
        slowest = np.minimum(
            table.learning_rate * (least + table.gamma), 1 - table.learning_rate / table.max_learning_rate
        )
        converged = (slowest * table.steps > 25).to_numpy()
    if not len(table) or not converged.any():
        return Check.undecided(
            _ENDS[output], "enough `steps` for descent to converge with bundled activations"
        )
    static = lampost.evaluate(
        "kernel_ridge", **{name: values[converged] for name, values in (kernel | task).items()}
    )
    expected, found = static[f"{output}_limit"].values, table.limit.to_numpy()[converged]
    tolerance = _ROUNDING * (
        expected + 1 + (table.label_noise + (table.readout_std * table.input_scale) ** 2)[converged]
    )
    worst = int(np.argmax(np.nan_to_num(np.abs(found - expected) / tolerance, nan=np.inf)))
    rule = f"worst of {len(found):,} converged cells: within rounding"
    return Check.within(_ENDS[output], expected[worst], found[worst], 0, tolerance.iloc[worst], rule)


@claiming("Error against time", [*_ENDS.values(), _NEVER_RISES])
def dynamics(cube: xr.Dataset) -> Iterator[Part]:
    """Gradient descent lowers the training error steadily, and ends where ridge regression does."""
    figures = [each for output in stored_outputs(cube) for each in curve_figures(cube, output, 2)]
    yield (
        r"Gradient descent on $|wZ - y|^2 + \gamma |w|^2$ starts from $w = 0$. After $t$ steps a mode of the kernel "
        r"with eigenvalue $\lambda$ has $(1 - 2\eta(\lambda + \gamma))^t$ of its way left to go, so large modes are "
        "learnt first, and the small ones, which carry mostly noise, last. The end point is the ridge solution, "
        "which `kernel_ridge` finds from other equations, on the real axis."
    )
    yield from figures
    yield from (_ends_at_ridge(cube, output) for output in OUTPUTS)
    yield _never_rises(cube)


def _best(rows: pd.DataFrame) -> tuple[float, float, str]:
    """The best time and error of a curve, by a parabola in log t through the least cell and its neighbours."""
    steps, errors = rows.steps.to_numpy(dtype=float), rows.limit.to_numpy()
    least = int(np.argmin(errors))
    if errors[-1] <= errors[least] * (1 + 1e-9) + 1e-13:
        return steps[-1], errors[-1], "last time on the grid"
    if least == 0:
        return steps[0], errors[0], "first time on the grid"
    times, near = steps[least - 1 : least + 2], errors[least - 1 : least + 2]
    # On a coarse grid a parabola could dip far below the curve, and between whole steps there is nothing to find.
    if times[2] > 10 * times[0] or times[2] - times[0] == 2 or not np.isfinite(near).all():
        return steps[least], errors[least], "on the grid"
    parabola = np.polynomial.Polynomial.fit(np.log(times), near, 2)
    time = np.rint(np.exp(parabola.deriv().roots()[0]))
    return time, min(parabola(np.log(time)), errors[least]), "between grid points"


@cached
def _curves(cube: xr.Dataset) -> list[pd.DataFrame]:
    require(cube, along="steps")
    found = [rows for rows in lines(cube, theory(cube, "test_error", "steps"), "steps") if len(rows) > 2]
    if not found:
        raise Needs("three or more values of `steps` at one setting")
    return spread(found, _MOST_CURVES)


def _optima(cube: xr.Dataset) -> pd.DataFrame:
    varying = [name for name in settings(cube, "steps") if cube[name].size > 1]
    columns = ("best steps", "test error there", "found")
    return pd.DataFrame(
        {name: rows[name].iloc[0] for name in varying}
        | dict(zip(columns, _best(rows), strict=True))
        | {"test error at the last time": rows.limit.iloc[-1]}
        for rows in _curves(cube)
    )


@figure
def best_stopping_time(cube: xr.Dataset, *, most: int = 6) -> Chart:
    """The test error against time at the smallest ridge, with the best time marked."""
    _curves(cube)
    table = at_largest_size(cube, theory(cube, "test_error", "steps"))
    table = table[(table.gamma == table.gamma.min()) & (table.steps > 0)]
    picked = curves(cube, table, "steps", most=most, least=3)
    if not picked:
        raise Needs("three or more times above 0 at one size, for a figure of the best one")
    best = pd.DataFrame(
        [(text, *_best(rows)[:2]) for text, rows in picked], columns=["curve", "steps", "limit"]
    )
    table = stacked(picked)[["curve", *axes(cube), "limit"]]
    chart = Chart(table, "steps", [Dots("limit", best, size=1.7), Line("limit", width=1)], named="curve")
    is_log = table.limit.min() > 1e-6 * table.limit.max()
    return logarithmic(chart, "gradient steps  $t$", r"test error  $E_\mathrm{test}$", is_log)


@claiming("The best stopping time", [_OVERFITS])
def stopping(cube: xr.Dataset) -> Iterator[Part]:
    """Training for too long overfits, so there is a best time to stop."""
    optima = _optima(cube)
    yield (
        "Stopping early acts as a ridge of about $1/(2 \\eta t)$. With noisy labels and little or no ridge, the test "
        "error first falls and then rises, without bound on the interpolation threshold. A best time at an end of "
        "the grid is marked as such: the true one may lie beyond it."
    )
    yield Figure(
        best_stopping_time, "The limit at the smallest ridge, with the best time of each curve marked."
    )
    yield Table("best_stopping_time", "The least test error in the limit.", optima, digits=4)
    simulated = lines(cube, comparable(cube, "test_error"), "steps")
    yield trend(_OVERFITS, simulated)


SOURCE = KERNELS
SECTIONS = [dynamics, stopping, approach]
REPLACES = {"slices", "heat_maps"}
