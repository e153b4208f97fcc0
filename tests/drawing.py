"""Axes to draw on, and small cubes of measured runs to draw."""

import matplotlib.figure
import numpy as np
import xarray as xr
from click.testing import CliRunner
from matplotlib.backends.backend_agg import FigureCanvasAgg

from lampost.cli import commands
from lampost.status import Status


def new_axes(layout=None):
    canvas = matplotlib.figure.Figure(layout=layout)
    FigureCanvasAgg(canvas)
    return canvas.add_subplot()


def curves(ax):
    return [line for line in ax.lines if len(line.get_xdata()) and line.get_linestyle() != "None"]


def measured(dims, values, **coords):
    attrs = {"method": "measured", "output": "loss", "estimates": "loss"}
    states = np.full(np.shape(values), Status.DONE, dtype=np.uint8)
    return xr.Dataset({"loss": (dims, values, attrs), "status_measured": (dims, states)}, coords)


def training(blow_up, state=Status.DIVERGED):
    """Two repeats at each of three rates. The last repeat of the last rate blows up."""
    steps = np.arange(1, 41)
    values = np.tile(1 + 2 / steps, (3, 2, 1)) * np.array([1, 1.1, 1.2])[:, None, None]
    values[2, 1, 5:] = blow_up
    cube = measured(("lr", "repeat", "step"), values, lr=[0.1, 0.3, 1], repeat=[0, 1], step=steps)
    cube["status_measured"][2, 1] = state
    cube["step"].attrs["whole"] = True
    return cube


def plot(*arguments):
    return CliRunner().invoke(commands, ["plot", *map(str, arguments)], catch_exceptions=False)
