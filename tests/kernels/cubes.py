"""Small kernel cubes in memory, and the checks that their reports make."""

import importlib
import json

import matplotlib.figure
import xarray as xr

import lampost
from lampost_analysis.memory import remembering
from lampost_analysis.sections import Check, Figure, Needs


def cube_of(model, samples=0, **grid):
    axes = {name: xr.DataArray(value, dims=name) for name, value in grid.items() if isinstance(value, list)}
    methods = ["asymptotic", "monte_carlo"] if samples else ["asymptotic"]
    sampling = {"samples": samples} if samples else None
    cube = lampost.evaluate(model, methods=methods, monte_carlo=sampling, invalid="flag", **grid | axes)
    return cube.assign_attrs(study=json.dumps({"monte_carlo": sampling}))


def checks_of(cube, draw=False):
    """The verdicts of the model's own sections, by name."""
    checks = {}
    with remembering():
        for section in importlib.import_module(f"lampost_analysis.sections.{cube.model}").SECTIONS:
            try:
                for part in section.build(cube):
                    if isinstance(part, Check):
                        checks[part.name] = part
                    elif draw and isinstance(part, Figure):
                        part.draw(cube, matplotlib.figure.Figure().subplots(), **part.options)
            except Needs:
                continue
    return checks
