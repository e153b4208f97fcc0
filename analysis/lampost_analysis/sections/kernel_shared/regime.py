"""Which simulated cells are large enough for the limit to be their leading term.

The answer rests on a cell's parameters and not on its results, so a wrong result cannot excuse itself.
"""

import numpy as np
import pandas as pd

from lampost.theory.kernels import activation_constants
from lampost.theory.kernels.activations import ACTIVATIONS

REGIME = (
    r"all dimensions 16 or more, $m \le n_0^2/8$, at least $8m$ parameters in a trained first layer, "
    "8 samples or more from a sharp interpolation threshold, and a learning rate below 0.8 of its bound"
)


def is_bundled(table: pd.DataFrame) -> pd.Series:
    """Whether both activations are known by name. A report never runs a user's function."""
    return table.activation.isin(ACTIVATIONS) & table.teacher.isin([*ACTIVATIONS, "none"])


def constants(table: pd.DataFrame) -> pd.DataFrame:
    """The student's `zeta`, `beta` and `beta_prime` in each row; NaN for a user's function."""
    found = pd.DataFrame(np.nan, index=table.index, columns=["mean", "zeta", "beta", "beta_prime"])
    for (name, scale), index in table.groupby(["activation", "input_scale"]).groups.items():
        if name in ACTIVATIONS:
            found.loc[index] = list(activation_constants(name, scale))
    return found


def narrowest(table: pd.DataFrame) -> pd.Series:
    """Each cell's least size: of the data, the input and any hidden layer."""
    return np.fmin(np.minimum(table.n_data, table.n_input), table.width.where(table.kernel != "linear"))


def finite_size_effect(table: pd.DataFrame) -> pd.Series:
    """A generous guess at the relative gap to the limit. A first layer's grows with samples per parameter."""
    crowding = table.n_data / table.n_input / table.width
    return 3 / narrowest(table) + 6 * crowding.where(table.kernel.isin(["first_layer", "ntk"]), 0.0)


def is_asymptotic(table: pd.DataFrame) -> pd.Series:
    """Whether each cell is large enough, and far enough from a threshold, to be judged by the limit."""
    m, n0, n1 = table.n_data.astype(float), table.n_input.astype(float), table.width
    f = constants(table)
    has_first, has_second = (table.kernel.isin([layer, "ntk"]) for layer in ("first_layer", "second_layer"))
    is_linear = table.kernel == "linear"
    first_layer = table.readout_std**2 * has_first
    scale = (first_layer * f.zeta + has_second * (f.zeta + f.beta)).where(~is_linear, 1.0)
    ridge = table.gamma + first_layer * f.beta_prime.fillna(0)
    if "steps" in table:
        ridge = ridge + 1 / (2 * table.learning_rate * table.steps.clip(lower=1))
    # A ridge smooths each threshold over about this many samples.
    smoothing = m * np.sqrt(ridge / scale.fillna(table.input_scale**2 * (1 + first_layer)))
    acts_linearly = ~(has_second & (f.beta > 0.02 * f.zeta))
    distances = [
        (m - n0).abs().where(acts_linearly),
        (n1 - n0).abs().where(acts_linearly & has_second),
        (m - n1).abs().where(has_second),
        (m - n0 - n1).abs().where(has_first & has_second),
    ]
    is_clear = pd.concat(distances, axis=1).min(axis=1) + smoothing >= 8
    is_large = (narrowest(table) >= 16) & (is_linear | (8 * m <= n0**2)) & (~has_first | (8 * m <= n0 * n1))
    # The derivative of a steep activation is sparse, and so converges only at far larger sizes.
    is_steep = has_first & (table.input_scale > 3) & ~table.activation.isin(["identity", "relu", "abs"])
    is_calm = table.learning_rate <= 0.8 * table.max_learning_rate if "steps" in table else True
    return is_clear & is_large & ~is_steep & is_calm
