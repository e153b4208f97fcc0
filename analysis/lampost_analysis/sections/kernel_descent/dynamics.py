"""The errors against time."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

import lampost
from lampost_analysis.sections import Check, Part, section
from lampost_analysis.sections.kernel_shared.curves import curve_figures
from lampost_analysis.sections.kernel_shared.regime import is_bundled
from lampost_analysis.sections.kernel_shared.results import OUTPUTS, settings, stored_outputs, theory

_ROUNDING = 1e-9
_NEVER_RISES = "Without a ridge the training error never rises"
_ENDS = {output: f"Descent ends at the {words} of ridge regression" for output, words in OUTPUTS.items()}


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


@section(
    "Error against time",
    [*_ENDS.values(), _NEVER_RISES],
    claim="Gradient descent lowers the training error steadily, and ends where ridge regression does.",
)
def dynamics(cube: xr.Dataset) -> Iterator[Part]:
    """The section that draws the curves, and checks that they end at the ridge solution."""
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
