"""The model `kernel_ridge`."""

import numpy as np

from lampost.contract.model import Cell, Cells, Method, Output
from lampost.models.kernels.base import DRAWS, Compact, seconds_a_draw
from lampost.models.kernels.errors import ERROR_KEYS, ERROR_PARAMETERS, ERRORS, MEDIANS, ErrorModel
from lampost.theory.kernels.problem import TEST_POINTS

_NARROW = tuple(
    Output(
        f"{each.name}_narrow",
        f"{each.description}, by the theory of a first layer of this width",
        each.symbol,
        optional=True,
    )
    for each in ERRORS
)


class KernelRidge(ErrorModel):
    """Training and test error of ridge regression with a linear, random-feature or neural tangent kernel."""

    name = "kernel_ridge"
    sections = ("lampost_analysis.sections.kernel_ridge",)
    parameters = ERROR_PARAMETERS
    methods = (Method("asymptotic", extras=_NARROW), Method("monte_carlo", extras=MEDIANS, samples=DRAWS))
    on_request = tuple(output.name for output in _NARROW)
    stream_keys = ERROR_KEYS

    def asymptotic(self, cells: Cells) -> dict[str, np.ndarray]:
        from lampost.theory.kernels.static import ridge_errors

        limits = ridge_errors(*self._problem(Compact(cells)), cells["gamma"])
        found = dict(zip(("train_error_limit", "test_error_limit"), limits, strict=True))
        if set(self.on_request) & set(getattr(cells, "wanted", ())):
            found |= dict(zip(self.on_request, self._narrow(cells, np.array(limits)), strict=True))
        return found

    def _narrow(self, cells: Cells, errors: np.ndarray) -> np.ndarray:
        """The limits, replaced where a first layer of known width is trained."""
        from lampost.theory.kernels.narrow import narrow_errors

        if "width" in cells:
            kernel, task = self._problem(cells)
            narrow = narrow_errors(kernel, task, cells["gamma"], cells["width"])
            errors = np.where(kernel.shift > 0, narrow, errors)
            # Its initial output depends on the few units that it trains, and is no independent teacher.
            errors[:, (cells["kernel"] == "first_layer") & (cells["centred"] == 0)] = np.nan
        return errors

    def monte_carlo(self, cell: Cell, samples: int, rng: np.random.Generator) -> dict[str, float]:
        from lampost.theory.kernels.simulation import ridge_errors

        return self._simulate(cell, samples, rng, lambda draw: ridge_errors(draw, cell["gamma"]))[0]

    def seconds(self, cells: Cells, method: str, samples: int) -> np.ndarray | float:
        if method == "asymptotic":
            return 4e-7
        return samples * seconds_a_draw(cells, TEST_POINTS, np.where(cells["gamma"] >= 1e-6, 0.6, 7.0))
