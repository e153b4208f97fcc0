"""`refine`."""

import json

import numpy as np
import pytest
from helpers import COUNTING_MODEL

import lampost

CURVES = """
import numpy as np

def peak(a, n=1):
    open(LOG, "a").write(f"{a}\\n")
    return 1 / (1e-4 + (a - n * 0.77) ** 2)

def pole(a):
    return 1 / abs(a - 2**0.5) + 5 * np.tanh(20 * (a - 0.5))

def on_pole(a):
    return np.inf if a == 1 else 1 / abs(a - 1)

def fails(a):
    if a == 2:
        raise ValueError(peak(a))
    return peak(a)

def line(a):
    return 3 * a + 0.1

def noise(a, rng: np.random.Generator):
    return np.tanh(30 * (a - 1.1)) + 0.01 * rng.normal()

def knee(n: int):
    return min(n, 37)
"""


def refined(project, name, points=60, axis="a", grid=None, **study):
    refine = {"axis": axis, "variable": name, "points": points}
    return project.write(CURVES, name, grid=grid or {"a": {"linear": [0, 2, 11]}}, refine=refine, **study)


def test_the_double_descent_peak_takes_a_tenth_of_a_uniform_grids_points(tmp_path, client):
    fixed = {"kernel": "linear", "teacher": "identity", "gamma": 1e-4, "label_noise": 0.25}
    study = {
        "model": "kernel_ridge",
        "grid": {"phi": {"linear": [0.2, 3, 12]}, **fixed},
        "refine": {"axis": "phi", "variable": "test_error_limit", "points": 60},
        "store": str(tmp_path / "cube.zarr"),
    }
    cube = lampost.sweep(study, client=client).load()
    fine = np.linspace(0.2, 3, 50_001)

    def exact(phi):
        return lampost.evaluate("kernel_ridge", phi=phi, **fixed)["test_error_limit"]

    def error(phi, values):
        return np.abs(np.interp(fine, phi, values) - exact(fine)).max()

    uniform = np.linspace(0.2, 3, 10 * cube.phi.size)
    assert cube.phi.size <= 60 and error(cube.phi, cube.test_error_limit) < error(uniform, exact(uniform))
    assert [each["refine"] for each in json.loads(cube.studies)] == [study["refine"]]


def test_it_is_an_ordinary_extension_that_resumes_and_goes_on(project, client):
    grid = {"a": {"linear": [0, 2, 11]}, "n": [1, 2]}
    cube = refined(project, "peak", 50, grid=grid).sweep(client)
    assert cube.a.size == 50 and len(project.calls()) == 100
    np.testing.assert_allclose(cube.peak, 1 / (1e-4 + (cube.a - cube.n * 0.77) ** 2), rtol=1e-14)
    assert (cube.peak.max("a") > 0.8e4).all()
    assert project.sweep(client).a.size == 50 and not project.calls()
    assert project.sweep(client, "refine.points=55").a.size == 55 and len(project.calls()) == 10


def test_other_methods_run_once_on_the_final_grid(project, client):
    source = COUNTING_MODEL.replace('cell["a"] - cell["n"]', 'cell["a"] ** 2')
    refine, methods = {"axis": "a", "variable": "z", "points": 9}, ["exact", "monte_carlo"]
    cube = project.write(source, refine=refine, methods=methods, monte_carlo={"points": 4}).sweep(client)
    assert cube.z.count() == 18 and cube.y_mc.count() == 4


def test_it_stops_at_a_pole_and_serves_the_rest_of_the_curve(project, client, capsys):
    a = refined(project, "pole", 70).sweep(client).a.values
    assert "pole or a jump near a = 1.414" in capsys.readouterr().err
    assert np.diff(a).min() > 1e-4 and (abs(a - 0.5) < 0.15).sum() >= 7


def test_a_pole_on_the_grid_is_approached_from_both_sides(project, client, capsys):
    a = refined(project, "on_pole").sweep(client).a.values
    assert capsys.readouterr().err.count("pole or a jump near a = ") == 1
    assert 1 - a[a < 1].max() < 1e-3 and a[a > 1].min() - 1 < 1e-3


def test_a_call_that_fails_is_made_once_a_run(project, client):
    refined(project, "fails", 30)
    for calls in (30, 1):
        with pytest.warns(RuntimeWarning, match="1 cells failed"):
            project.sweep(client)
        assert len(project.calls()) == calls


def test_the_stairs_of_rounded_sizes_are_not_taken_for_bends(tmp_path, client):
    grid = {"alpha0": {"linear": [0.1, 2.5, 12]}, "n_input": 20, "label_noise": 0.25, "depth": 9, "width": 99}
    refine = {"axis": "alpha0", "variable": "test_error_limit", "points": 60}
    study = {"model": "deep_linear_teacher", "grid": grid, "methods": ["asymptotic"], "refine": refine}
    sizes = lampost.sweep(study | {"store": str(tmp_path / "cube.zarr")}, client=client).n_data.values
    assert {18, 19, 21, 22} <= set(sizes) and np.bincount(sizes).max() <= 2


def test_a_straight_line_gets_no_points_and_noise_draws_few(project, client):
    assert refined(project, "line").sweep(client).a.size == 11
    a = refined(project, "noise", 200, repeats=4, store="noise.zarr").sweep(client).a.values
    assert 14 < len(a) < 60 and (abs(a - 1.1) < 0.3).sum() > len(a) / 2


def test_whole_numbers_on_a_log_axis(project, client):
    n = refined(project, "knee", 30, "n", {"n": [1, 10, 100, 1000]}).sweep(client).n.values
    assert n.dtype.kind == "i" and len(n) == 30 and np.abs(n - 37).min() <= 1


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("refine.axis=b", "unknown axis"),
        ("refine.variable=peek", "peak"),
        ("refine.points=5", "has 11 already"),
        ("refine.points=null", "lacks `points`"),
        ("refine.axis=n", "no fewer than 3"),
        ("refine=3", "refine must hold"),
    ],
)
def test_bad_input_is_named(project, cli, override, cause):
    status, _, err = cli("run", refined(project, "peak").study, override)
    assert status == 2 and cause in err and not project.store.exists()
