"""Small kernel cubes in memory."""

import xarray as xr

import lampost


def cube_of(model, samples=0, **grid):
    axes = {name: xr.DataArray(value, dims=name) for name, value in grid.items() if isinstance(value, list)}
    methods = ["asymptotic", "monte_carlo"] if samples else ["asymptotic"]
    sampling = {"samples": samples} if samples else None
    return lampost.evaluate(model, methods=methods, monte_carlo=sampling, invalid="flag", **grid | axes)
