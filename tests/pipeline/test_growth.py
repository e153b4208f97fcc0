"""Resuming, extending and staleness."""

import itertools
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from helpers import BOTH, COUNTING_MODEL, Project, array_files, assert_right
from hypothesis import given, settings
from hypothesis import strategies as st

import lampost


def test_plain_xarray_opens_the_same_cube_in_silence(project, client):
    grid = {"a": [2, 1], "n": [5, 4], "k": [1, 2]}
    project.write(grid=grid, zip={"size": ["a", "n"]}, derive={"c": "k * n"})
    for overrides in ([BOTH], [BOTH, "grid.k=[1.5]"]):  # both spellings of chunk keys
        cube = project.sweep(client, *overrides)
        for consolidated in (None, False):
            with warnings.catch_warnings(action="error"):
                xr.testing.assert_equal(xr.open_zarr(project.store, consolidated=consolidated).load(), cube)
        assert_right(cube)
    assert cube.c.dims == ("size", "k") and cube.n.values.tolist() == [4, 5]
    assert cube.status_exact.flag_meanings == "pending done skipped invalid failed diverged"


def test_a_grid_of_scalars_grows_into_axes(project, client):
    project.write(grid={"a": 1, "n": 2})
    assert project.sweep(client, BOTH).y == 3 == xr.open_zarr(project.store).y
    assert_right(cube := project.sweep(client, "grid.a=0"))
    assert cube.y.values.tolist() == [1, 3] and len(project.calls()) == 2


def test_each_run_computes_only_what_is_new(project, client):
    project.write(chunk_size=4)
    steps = [
        ([], 6),
        ([], 0),
        (["grid.a=[1]"], 0),
        (["grid.n=[20,15,5,10]"], 6),
        (["grid.c=[1,0.5]", "where=a < 3"], 4),
        (["grid.c=[1,0.5]"], 2),
        ([BOTH], 0),
    ]
    for overrides, calls in steps:
        assert_right(cube := project.sweep(client, *overrides))
        assert len(project.calls()) == calls, overrides
    assert cube.n.values.tolist() == [5, 10, 15, 20]
    assert (cube.status_exact.sel(c=0.5, n=15) == 2).all() and int((cube.status_exact == 1).sum()) == 18


def test_zip_rows_grow(project, client):
    project.write(grid={"a": 1, "n": 10})
    project.sweep(client)
    project.sweep(client, "grid.a=[3,1]", "grid.n=[30,10]", "zip.size=[a,n]")
    assert_right(cube := project.sweep(client, "grid.a=[1,2]", "grid.n=[5,20]", "zip.size=[a,n]"))
    assert list(zip(cube.a.values, cube.n.values, strict=True)) == [(1, 5), (1, 10), (2, 20), (3, 30)]
    assert len(project.calls()) == 4


def test_a_new_output_reaches_cells_outside_the_present_grid(project, client):
    project.write()
    assert "z" not in project.sweep(client, "outputs=[y]")
    cube = project.sweep(client, "grid.a=[1]", "outputs=[z]")
    assert_right(cube)
    xr.testing.assert_equal(cube.z, cube.a - cube.n)


def test_invalid_cells_are_counted_and_explained(project, client, cli):
    cube = project.write(grid={"a": [1, 5000], "n": [1, 10]}).sweep(client)
    assert cube.status_exact.values.tolist() == [[1, 1], [3, 1]]
    status, out, _ = cli("status", project.store)
    assert status == 0 and "3 done, 1 invalid" in out and "a=5000 is too large for n=1" in out


def test_monte_carlo_depends_on_the_parameters_and_seed_alone(project, client):
    project.write(methods=["monte_carlo"], monte_carlo={"points": "all", "seed": 3})
    whole = project.sweep(client, "grid.a=[0.3,1,2]", "chunk_size=1")
    part = project.sweep(client, "store=other.zarr", f"grid.a={0.1 * 3}", "grid.n=[20,7]")
    alone = lampost.evaluate("toy.py:Toy", methods="monte_carlo", monte_carlo={"seed": 3}, a=0.1 * 3, n=20)
    assert whole.y_mc.sel(a=0.3, n=20) == part.y_mc.sel(n=20) == pytest.approx(alone.y_mc.item(), abs=1e-14)
    assert len(np.unique(whole.y_mc - whole.a * whole.n)) == 6


def test_sampled_cells_are_spread_and_only_added_to(project, client):
    project.write(grid={"a": {"range": [1, 100, 1]}, "n": {"range": [1, 100, 1]}}, methods=["monte_carlo"])
    few = project.sweep(client, "monte_carlo.points=16").status_monte_carlo == 1
    more = project.sweep(client, "monte_carlo.points=40").status_monte_carlo == 1
    assert (few.sum(), more.sum(), (few & more).sum()) == (16, 40, 16)
    assert few.coarsen(a=50, n=50).sum().min() >= 2
    rare = project.sweep(client, "store=rare.zarr", "where=a == 97 and n > 97").status_monte_carlo == 1
    assert rare.sum() == 3


def test_another_seed_is_refused_and_overwrite_redoes_only_monte_carlo(project, client):
    first = project.write().sweep(client, BOTH)
    before, _ = array_files(project.store), project.calls()
    with pytest.raises(lampost.InputError, match="seed: 0 in the cube, 1 now"):
        project.sweep(client, BOTH, "monte_carlo.seed=1")
    assert array_files(project.store) == before
    second = project.sweep(client, BOTH, "monte_carlo.seed=1", "overwrite=true")
    assert project.calls() == [] and (second.y == first.y).all() and (second.y_mc != first.y_mc).all()


def test_edited_code_is_stale_but_an_edited_comment_or_an_upgrade_is_not(project, client, monkeypatch):
    project.write().sweep(client)
    monkeypatch.setattr("lampost.study.provenance.__version__", "99")
    project.write(COUNTING_MODEL + "\n# a thought\n").sweep(client)
    assert len(project.calls()) == 6
    project.write(COUNTING_MODEL.replace('cell["a"] - cell["n"]', "7"))
    with pytest.raises(lampost.InputError, match="model's code"):
        project.sweep(client)
    cube = project.sweep(client, "overwrite=true", "grid.a=[1,2]")
    np.testing.assert_array_equal(cube.z, [[7, 7], [7, 7], [np.nan, np.nan]])
    assert (cube.status_exact.sel(a=3) == 0).all()


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["derive.c=2*n"], "derive.c: n in the cube, 2 \\* n now"),
        (["model=other.py:f", "~derive.c"], "model: Toy in the cube, f now"),
        (["~derive.c"], "the grid's parameters"),
    ],
)
def test_other_changes_are_refused_with_the_difference(project, client, overrides, words):
    (project.folder / "other.py").write_text("def f(a, n): return a / n")
    project.write(derive={"c": "n"}).sweep(client)
    with pytest.raises(lampost.InputError, match=words):
        project.sweep(client, *overrides)
    replaced = project.sweep(client, *overrides, "overwrite=true")
    xr.testing.assert_equal(replaced, project.sweep(client, *overrides, "store=fresh.zarr"))
    xr.testing.assert_equal(replaced, xr.open_zarr(project.store, consolidated=False).load())


def test_the_folder_is_all_of_the_state(project, client):
    project.write().sweep(client)
    shutil.copytree(project.store, "copy.zarr")
    shutil.rmtree(project.store)
    project.calls()
    project.sweep(client, "store=copy.zarr")
    assert project.calls() == []
    project.sweep(client)
    assert len(project.calls()) == 6


def axis(values):
    return st.sampled_from(values) | st.lists(st.sampled_from(values), min_size=1, max_size=4, unique=True)


@pytest.mark.slow
@settings(max_examples=10, suppress_health_check=["function_scoped_fixture"])
@given(
    st.lists(
        st.tuples(st.fixed_dictionaries(dict.fromkeys("anc", axis([1, 2, 3, 4, 5, 6]))), st.integers(2, 20)),
        min_size=2,
        max_size=3,
    )
)
def test_any_sequence_of_grids_computes_each_asked_cell_once(serial, runs):
    with tempfile.TemporaryDirectory() as folder:
        project, asked = Project(Path(folder)), set()
        for grid, chunk_size in runs:
            assert_right(cube := project.write(grid=grid, chunk_size=chunk_size).sweep(None))
            asked |= set(itertools.product(*(np.atleast_1d(grid[name]) for name in "anc")))
            assert (cube.status_exact == 1).sum() == len(asked)
        assert sorted(tuple(map(float, line.split())) for line in project.calls()) == sorted(asked)


def test_the_calls_that_add_an_output_are_saved_as_they_come(project, client, monkeypatch):
    source = """
        import os, lampost
        @lampost.model(outputs=["y", "z"])
        def f(a):
            with open(LOG, "a") as log:
                log.write(f"{a}\\n")
            return a, 1 / (a - float(os.environ["POLE"]))
    """
    monkeypatch.setenv("POLE", "0")
    project.write(source, "f", grid={"a": [1, 2, 3]}).sweep(client, "outputs=[y]")
    monkeypatch.setenv("POLE", "3")
    with pytest.raises(lampost.SweepError, match="not added"):
        project.sweep(client)
    project.calls()
    monkeypatch.setenv("POLE", "5")
    assert project.sweep(client).z.values.tolist() == [-0.5, -1, -0.5] and project.calls() == ["3.0"]
    assert not list(project.store.glob("_lampost/owed/*"))


def test_a_new_output_that_fails_costs_no_finished_cell(project, client):
    source = "import lampost\nf = lampost.model(outputs=['y', 'z'])(lambda a: (a, (a - 2) ** 0.5))"
    project.write(source, "f", grid={"a": [1, 2, 3]}).sweep(client, "outputs=[y]")
    with pytest.raises(lampost.SweepError, match=r"(?s)not added.*a=1"):
        project.sweep(client)
    cube = project.sweep(client, "outputs=[y]")
    assert cube.y.values.tolist() == [1, 2, 3] and "z" not in cube
    with pytest.warns(RuntimeWarning):
        assert project.sweep(client, "overwrite=true").status_exact.values.tolist() == [4, 1, 1]
    assert project.sweep(client, "where=a > 1").status_exact.values.tolist() == [2, 1, 1]
