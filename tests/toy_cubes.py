"""A small model with known answers, and cubes of it, for the tests of queries and reports."""

import numpy as np
import xarray as xr

import lampost


class Bowl(lampost.Model):
    parameters = (
        lampost.Parameter("width", "hidden width", kind="integer", symbol="N"),
        lampost.Parameter("x"),
        lampost.Parameter("kind", kind="text", default="a"),
    )
    outputs = (lampost.Output("loss", "the loss", r"\mathcal{L}"),)
    methods = (
        lampost.Method("exact"),
        lampost.Method("conjecture"),
        lampost.Method("monte_carlo", samples=100),
    )

    def rules(self, given):
        return [lampost.Rule("product", ("width", "x"), np.multiply)]

    def exact(self, cells):
        return {"loss": np.square(cells["x"] - 0.3) + 1 / cells["width"]}

    def conjecture(self, cells):
        return {"loss_conjecture": np.square(cells["x"] - 0.3)}

    def monte_carlo(self, cell, samples, rng):
        draws = self.exact(cell)["loss"] + 0.01 * rng.normal(size=samples)
        return {"loss_mc": draws.mean(), "loss_mc_se": draws.std(ddof=1) / np.sqrt(samples)}


def grid(model=Bowl, methods=("exact", "conjecture", "monte_carlo"), **axes):
    """A dataset laid out as a cube: each list is an axis."""
    given = {
        name: xr.DataArray(values, dims=name)
        if np.ndim(values) and not isinstance(values, xr.DataArray)
        else values
        for name, values in axes.items()
    }
    return lampost.evaluate(model, methods=list(methods), **given).copy(deep=True)


def bowl(**axes):
    return grid(**{"width": [10, 100, 1000], "x": [0.1, 0.2, 0.3, 0.4, 0.5], **axes})
