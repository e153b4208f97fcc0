"""The stored densities against the general pencil solver, which shares no code with the model's."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from lampost.errors import NotConverged
from lampost.theory import pencil
from lampost_analysis.sections import Check, Needs, Part, section, spread
from lampost_analysis.sections.kernel_shared.regime import constants
from lampost_analysis.sections.kernel_spectrum.spectra import by_setting, fullest_size, needed

_MOST_SETTINGS = 8
_MOST_POINTS = 24
_TOLERANCE = 1e-6
_CLAIM = "The density matches that of the linear pencil"


def _differences(rows: pd.DataFrame) -> np.ndarray:
    """Relative to the density plus 1 / (mean eigenvalue), as on an edge only the absolute error is small."""
    row, student = rows.iloc[0], constants(rows.head(1)).iloc[0]
    phi, psi = row.true_phi, row.true_psi
    m, n0 = pencil.Dimension(1), pencil.Dimension(phi)
    x = pencil.gaussian(n0, m, 1 / phi)
    mean = {"linear": 1.0, "second_layer": 0.0}.get(row.kernel, row.readout_std**2 * student.zeta)
    theta = mean * x.T @ x
    if row.kernel in ("second_layer", "ntk"):
        n1 = pencil.Dimension(phi / psi)
        f = pencil.gaussian(n1, n0, student.zeta / n1.size) @ x + pencil.gaussian(
            n1, m, student.beta / n1.size
        )
        theta, mean = theta + f.T @ f, mean + student.zeta + student.beta
    shifted = rows.eigenvalue.to_numpy() - row.atom_position
    # Rounding decides between 0 and infinity on an atom or a hard edge.
    clear = np.abs(shifted) > 1e-8 * (mean + row.atom_position)
    try:
        wanted = pencil.density(theta, shifted[clear])
    except NotConverged:
        return np.zeros(0)
    return np.abs(rows.density_limit.to_numpy()[clear] - wanted) / (wanted + 1 / (mean or 1))


@section("A second solver", [_CLAIM], claim="An independent solver gives the same spectra.")
def second_solver(cube: xr.Dataset) -> Iterator[Part]:
    """The section that solves some settings again as pencils, and compares the densities."""
    table = needed(cube, "density_limit")
    is_linear = table.kernel == "linear"
    is_known = is_linear | constants(table).zeta.notna()
    table = table[
        is_known & table.phi.between(1e-4, 1e4) & (is_linear | table.psi.fillna(1).between(1e-4, 1e4))
    ]
    found = [np.zeros(0)]
    for positions in spread(list(by_setting(cube, table).values()), _MOST_SETTINGS):
        rows = fullest_size(table.iloc[positions])
        halves = (
            np.flatnonzero(side).tolist() for side in (rows.density_limit > 0, ~(rows.density_limit > 0))
        )
        found.append(_differences(rows.iloc[[row for half in halves for row in spread(half, _MOST_POINTS)]]))
    differences = np.concatenate(found)
    if not differences.size:
        raise Needs(r"an activation known by name, and $\phi$ and $\psi$ between $10^{-4}$ and $10^4$")
    yield (
        r"In the limit the kernel acts as $c + a X^T X + F^T F$ with $F = WX + A$, for Gaussian $X$, $W$ and $A$. "
        "`lampost.theory.pencil` linearises that expression and solves its operator-valued equation, by code "
        f"that the model does not use. It gave the density again at {differences.size:,} of the cube's cells."
    )
    yield Check.within(_CLAIM, 0.0, differences.max(), 0.0, _TOLERANCE)
