"""The two promises of a release: programs keep working, and cubes keep opening."""

import dataclasses
import importlib
import inspect
import json
import shutil
from pathlib import Path

import click
import numpy as np
import pytest
import xarray as xr
from helpers import assert_same_cells

import lampost
from lampost.cli import commands
from lampost.config.compose import compose, group_options
from lampost.contract.variables import variables_of
from lampost.plugins.registry import BUNDLED

HERE = Path(__file__).parent
PACKAGES = (
    "lampost",
    "lampost.theory.deep_linear",
    "lampost.theory.free",
    "lampost.theory.kernels",
    "lampost.theory.pencil",
    "lampost_analysis",
    "lampost_analysis.figures",
    "lampost_analysis.fits",
    "lampost_analysis.sections",
)


def arguments(name, function):
    """One line an argument, with its position if it can be passed by position, and its default."""
    yield name
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters):
        place = "" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f"{position}: "
        yield f"{name}({place}{each.replace(annotation=each.empty)})"


def members(name, value):
    if inspect.isfunction(value):
        yield from arguments(name, value)
    elif inspect.isclass(value) and not issubclass(value, Exception):
        yield name
        if name.count(".") == 1 and name.startswith("lampost.") and dataclasses.is_dataclass(value):
            yield from arguments(name, value)  # users build these; the other classes are only returned
        for member in {*dir(value), *getattr(value, "__dataclass_fields__", ())} - set(dir(tuple)):
            if not member.startswith("_"):
                yield from members(f"{name}.{member}", getattr(value, member, None))
    else:
        yield name


def public_surface():
    for package in PACKAGES:
        module = importlib.import_module(package)
        for name in module.__all__:
            yield from members(f"{package}.{name}", getattr(module, name))
    context = click.Context(commands)
    for name in commands.list_commands(context):
        for parameter in commands.get_command(context, name).params:
            for choice in getattr(parameter.type, "choices", None) or [""]:
                yield from (f"command {name} {flag} {choice}".strip() for flag in parameter.opts)
    yield from (f"study {name}" for name in group_options("study"))
    for cluster in group_options("cluster"):
        for key, value in compose({}, [f"cluster={cluster}"]).values.items():
            prefix = f"config cluster={cluster} " if key == "cluster" else "config "
            yield from (
                (f"{prefix}{key}.{each}" for each in value) if isinstance(value, dict) else [prefix + key]
            )
    for name in BUNDLED:
        model = lampost.bundled_model(name)()
        for parameter in model.parameters:
            yield f"model {name} parameter {parameter.name}" + f"={parameter.default}" * (
                parameter.default is not None
            )
        for method in model.methods:
            yield from (
                f"model {name} {method.name} {variable.name}" for variable in variables_of(model, method)
            )


def test_the_public_surface_is_the_listed_one():
    listed, found = set((HERE / "public_surface.txt").read_text().splitlines()), set(public_surface())
    assert not listed - found, "These are released, and must keep working"
    assert not found - listed, "Make these private, or list them in public_surface.txt and keep them for ever"


def assert_holds_the_released_values(cube):
    expected = xr.Dataset.from_dict(json.loads((HERE / "format_1.json").read_text()))
    assert_same_cells(cube.load(), expected)


@pytest.mark.parametrize("opener", [lampost.open_cube, xr.open_zarr])
def test_a_format_1_cube_opens_whole(opener):
    cube = opener(HERE / "format_1.zarr")
    assert cube.lampost_format == 1
    assert_holds_the_released_values(cube)
    shallow = cube.sel(layers="none", sigma2="1.0").variance_ratio
    np.testing.assert_allclose(shallow.isel(size=0), 1 / cube.nu, rtol=1e-14)


def test_a_format_1_cube_can_be_extended(tmp_path, client):
    store = shutil.copytree(HERE / "format_1.zarr", tmp_path / "cube.zarr")
    study = json.loads(lampost.open_cube(store).study)
    cube = lampost.sweep(study, [f"store={store}", "grid.nu=[1]"], client=client)
    assert_holds_the_released_values(cube.drop_sel(nu=1))
    assert (cube.status_exact.sel(nu=1) == 1).any()


if __name__ == "__main__":
    print("\n".join(sorted(set(public_surface()))))
