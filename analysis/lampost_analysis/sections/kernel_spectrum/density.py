"""The limiting density over the histogram of real matrices, and the atoms and edges of each."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from lampost_analysis.memory import cached
from lampost_analysis.plotting.chart import Band, Chart, Dots, Layer, Line
from lampost_analysis.plotting.figure import figure
from lampost_analysis.plotting.scales import scale
from lampost_analysis.runs.blocks import spread
from lampost_analysis.sections import Figure, Needs, Part, Table, section
from lampost_analysis.sections.curves import headed
from lampost_analysis.sections.kernel_spectrum.settings import (
    by_setting,
    fullest_size,
    if_any,
    name_of,
)

_MOST_FIGURES = 6
_MOST_BINS = 36
_MOST_ROWS = 24
_LANDMARKS = {"atom": "atom", "lower_edge": r"$\lambda_-$", "upper_edge": r"$\lambda_+$"}


def _tables(cube: xr.Dataset) -> tuple[pd.DataFrame, pd.DataFrame]:
    def with_atom(output: str, suffix: str) -> pd.DataFrame:
        return if_any(cube, f"{output}_{suffix}", *[f"atom_{suffix}"] * (f"atom_{suffix}" in cube))

    return with_atom("density", "limit"), with_atom("cumulative", "mc")


@cached
def _drawable(cube: xr.Dataset) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each setting with a curve or a histogram, the positions of its rows in the two tables."""
    limits, simulated = (
        {
            key: rows
            for key, rows in by_setting(cube, table).items()
            if np.ptp(table.eigenvalue.to_numpy()[rows])
        }
        for table in _tables(cube)
    )
    none = np.zeros(0, int)
    if not limits and not simulated:
        raise Needs("`density` or a simulated `cumulative`, along an axis of `eigenvalue`")
    return [(limits.get(key, none), simulated.get(key, none)) for key in sorted({*limits, *simulated})]


def _histogram(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Edges, and the mass in each bin without an exact atom at 0. Empty bins at the ends are dropped."""
    edges, below = rows.eigenvalue.to_numpy(float), rows.cumulative_mc.to_numpy()
    if "atom_mc" in rows and rows.atom_position.iloc[0] == 0:
        below = below - rows.atom_mc.to_numpy() * (edges >= 0)
    filled = np.flatnonzero(np.diff(below) > 1e-12)
    first, last = (filled[0], filled[-1] + 1) if filled.size else (0, edges.size - 1)
    kept = np.append(np.arange(first, last, -((first - last) // _MOST_BINS)), last)
    return edges[kept], np.diff(below[kept])


def _spans_decades(line: pd.DataFrame, bars: pd.DataFrame) -> bool:
    """Whether the grid is logarithmic and the bulk, which may fill little of it, is wide."""
    bulk = line.eigenvalue[line.density_limit > 0] if len(line) else _histogram(bars)[0]
    return scale(pd.concat([line, bars]).eigenvalue) == "log" and len(bulk) > 0 and max(bulk) > 50 * min(bulk)


@figure
def kernel_spectrum_density(cube: xr.Dataset, *, setting: int = 0) -> Chart:
    """The density of one setting, counted in sorted order, over the histogram of its largest simulation."""
    drawable = _drawable(cube)
    if not 0 <= setting < len(drawable):
        raise Needs(f"a `setting` from 0 to {len(drawable) - 1}")
    line, bars = (
        fullest_size(table.iloc[rows]) if rows.size else table.head(0)
        for table, rows in zip(_tables(cube), drawable[setting], strict=True)
    )
    if len(line) < 2 and len(bars) < 2:
        raise Needs("two or more eigenvalues at one size")
    shown = line if len(line) else bars
    is_log = _spans_decades(line, bars)
    drawn, layers = [], list[Layer]()
    if len(bars) > 1:
        edges, masses = _histogram(bars)
        heights = masses / np.diff(np.log(edges) if is_log else edges)
        drawn.append(pd.DataFrame({"eigenvalue": edges[:-1], "bin_end": edges[1:], "histogram": heights}))
        steps = pd.DataFrame({"eigenvalue": edges.repeat(2)[1:-1], "top": heights.repeat(2), "zero": 0.0})
        layers.append(Band("top", steps, to="zero", label=f"$m$ = {bars.n_data.iloc[0]:,.0f}"))
    if len(line):
        drawn.append(
            line[["eigenvalue"]].assign(limit=line.density_limit * (line.eigenvalue if is_log else 1))
        )
        inside = np.flatnonzero(drawn[-1].limit > 0)
        span = slice(max(inside[0] - 1, 0), inside[-1] + 2) if inside.size else slice(None)
        layers.append(Line("limit", drawn[-1].iloc[span], colour="k", width=1, label="limit"))
    if atom := shown.iloc[0].get("atom_limit", shown.iloc[0].get("atom_mc")):
        mark = pd.DataFrame({"eigenvalue": shown.atom_position.head(1), "zero": 0.0})
        text = f"atom of {atom:.3g} at {mark.eigenvalue.iloc[0]:.3g}"
        layers.append(Dots("zero", mark, marker="^", size=1.5, colour="C1", label=text))
    return Chart(
        pd.concat(drawn),
        "eigenvalue",
        layers,
        title=name_of(cube, shown.iloc[0]),
        ylabel=r"density in $\log\lambda$,  $\lambda\rho(\lambda)$"
        if is_log
        else r"density  $\rho(\lambda)$",
        xscale="log" if is_log else "linear",
        yscale="linear",
    )


def _landmarks(cube: xr.Dataset) -> Iterator[Table]:
    headers = {
        f"{name}_{suffix}": header + ending
        for name, header in _LANDMARKS.items()
        for suffix, ending in (("limit", ""), ("mc", ", simulated"))
        if f"{name}_{suffix}" in cube
    }
    table = if_any(cube, *headers) if headers else pd.DataFrame()
    if groups := spread(list(by_setting(cube, table).values()), _MOST_ROWS):
        rows = table.iloc[[group[-1] for group in groups]]
        frame = headed(rows, headers)
        frame.insert(0, "setting", [name_of(cube, row) or "all" for _, row in rows.iterrows()])
        caption = "The mass of the atom and the edges of the bulk."
        if any(name.endswith("_mc") for name in headers):
            caption += (
                " Simulated edges are the mean extreme eigenvalues at the largest size. An activation with an"
                r" even part, such as `relu`, can have outliers above $\lambda_+$ that do not vanish with size."
            )
        yield Table("atoms_and_edges", caption, frame, prose=["setting"], digits=4)


@section("Spectra")
def densities(cube: xr.Dataset) -> Iterator[Part]:
    """The section with a figure for each of a few settings."""
    chosen = spread(range(len(_drawable(cube))), _MOST_FIGURES)
    yield (
        r"The eigenvalues of the $m \times m$ kernel matrix $\Theta$, as all sizes grow at fixed $\phi = n_0/m$ "
        r"and $\psi = n_0/n_1$. The linear kernel follows the Marchenko-Pastur law, with edges "
        r"$(1 \pm 1/\sqrt{\phi})^2$. The nonlinear part of an activation acts as independent noise in the "
        "features, which can add a second bulk below the first. A trained first layer adds a built-in ridge, "
        "which shifts the whole spectrum."
    )
    for setting in chosen:
        limit, simulated = (rows.size > 0 for rows in _drawable(cube)[setting])
        words = ["The limiting density"] * limit + ["the histogram of real matrices"] * simulated
        caption = " over ".join(words).capitalize() + "."
        yield Figure(kernel_spectrum_density, caption, {"setting": setting}, f"spectrum_{setting}")
    yield from _landmarks(cube)
