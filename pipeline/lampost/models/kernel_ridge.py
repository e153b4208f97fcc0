"""The model `kernel_ridge`."""

import numpy as np

from lampost.contract.model import Cell, Cells, Method
from lampost.models.kernels.base import DRAWS, seconds_a_draw
from lampost.models.kernels.errors import ERROR_KEYS, ERROR_PARAMETERS, MEDIANS, ErrorModel
from lampost.theory.kernels.problem import TEST_POINTS


class KernelRidge(ErrorModel):
    """Training and test error of ridge regression with a linear, random-feature or neural tangent kernel."""

    name = "kernel_ridge"
    sections = ("lampost_analysis.sections.kernel_ridge",)
    parameters = ERROR_PARAMETERS
    methods = (Method("asymptotic"), Method("monte_carlo", extras=MEDIANS, samples=DRAWS))
    stream_keys = ERROR_KEYS

    def asymptotic(self, cells: Cells) -> dict[str, np.ndarray]:
        from lampost.theory.kernels.static import ridge_errors

        train, test = ridge_errors(*self._problem(cells), cells["gamma"])
        return {"train_error_limit": train, "test_error_limit": test}

    def monte_carlo(self, cell: Cell, samples: int, rng: np.random.Generator) -> dict[str, float]:
        from lampost.theory.kernels.simulation import ridge_errors

        return self._simulate(cell, samples, rng, lambda draw: ridge_errors(draw, cell["gamma"]))[0]

    def seconds(self, cells: Cells, method: str, samples: int) -> np.ndarray | float:
        if method == "asymptotic":
            return 1.5e-6
        return samples * seconds_a_draw(cells, TEST_POINTS, np.where(cells["gamma"] >= 1e-6, 0.6, 7.0))
