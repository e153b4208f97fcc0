"""A plain formula gets axes that broadcast, and nobody can tell."""

import numpy as np
import pytest
from numpy import tanh

import lampost
from lampost.contract.elementwise import is_elementwise

SCALE, TABLE = 0.3, np.arange(5.0)


def several(a, b, c):
    """A docstring."""
    shared = np.exp(-a / b) * np.pi
    return {"y": shared + tanh(c) ** 2 - SCALE * np.log(b) ** 0.5, "z": a}


def in_place(a, b, c):
    a += b
    return a


@pytest.mark.parametrize(
    "function",
    [
        in_place,
        lambda a, b, c: a**b,
        lambda a, b, c: a @ b,
        lambda a, b, c: a + TABLE,
        lambda a, b, c: a + (1, 2),  # noqa: RUF005
        lambda a, b, c: a + np.exp((b, c)),
        lambda a, b, c: np.exp(a, b),
        lambda a, b, c: np.exp(a, out=b),
        lambda a, b, c: a / np.sum(b),
        lambda a, b, c: a / len(b),
        lambda a, b, c: a.size * b,
        lambda a, b, c: a[::-1],
        lambda a, b, c: a if b else c,
        np.hypot,
    ],
)
def test_whatever_could_tell_keeps_flat_arrays(function):
    assert not is_elementwise(function)


def test_the_bits_are_those_of_flat_arrays(tmp_path, client):
    assert is_elementwise(several) and is_elementwise(lambda a, b, c: a * b + c / (a + 1))
    model = lampost.model(outputs=["y", "z"], vectorised=True)(several)
    grid = {"a": {"linear": [0, 3, 61]}, "b": {"log": [1, 9, 70]}, "c": 0.4}
    study = {"model": model, "grid": grid, "store": str(tmp_path / "cube.zarr"), "chunk_size": 150}
    cube = lampost.sweep(study, client=client).load()
    flat = (each.ravel() for each in np.meshgrid(cube.a, cube.b, [0.4], indexing="ij"))
    for name, values in several(*flat).items():
        np.testing.assert_array_equal(cube[name].values.ravel(), values)
