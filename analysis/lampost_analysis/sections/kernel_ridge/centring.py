"""What a linearised network pays for keeping its initial output."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from lampost_analysis.sections import Check, Needs, Part, Table, axes, require, section, spread
from lampost_analysis.sections.kernel_shared.curves import curve_figure, free_axes, main_axis
from lampost_analysis.sections.kernel_shared.gap import comparable
from lampost_analysis.sections.kernel_shared.results import lines, settings, theory
from lampost_analysis.sections.kernel_shared.trends import trend

_PAY = "Real networks pay for their initial output"
_TOO_WIDE = "A real uncentred network can be too wide"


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


@section(
    "The wide network, centred and not",
    [_PAY, _TOO_WIDE],
    claim="A wide network pays for its random initial output, unless it is centred.",
)
def centring(cube: xr.Dataset) -> Iterator[Part]:
    """The section that sets centred networks beside uncentred ones."""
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
