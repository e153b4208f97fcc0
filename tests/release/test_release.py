"""A cube that a release stored keeps opening."""

import json
import os
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from flagged_cubes import CORRECTED, CURVES, LONG_AXIS, ROOTS
from helpers import assert_same_cells
from usual_cubes import SCATTERED, STUDIES

import lampost
from lampost.cube.census import census
from lampost.cube.chunks import load_cube
from lampost.cube.integrity import find_damage
from lampost.cube.mixed_labels import with_text
from lampost.cube.packing import pack
from lampost.engine.verifying import recompute

HERE = Path(__file__).parent


def unpack(archive, folder, monkeypatch):
    zipfile.ZipFile(HERE / f"{archive}.zip").extractall(folder)
    monkeypatch.chdir(folder)


def assert_holds_the_released_values(cube):
    expected = xr.Dataset.from_dict(json.loads((HERE / "format_1.json").read_text()))
    assert_same_cells(with_text(cube.load()), expected)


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


@pytest.fixture(params=["18af69b", "17fb617"])
def flagged(request, tmp_path, monkeypatch):
    unpack(f"flagged_{request.param}", tmp_path, monkeypatch)
    return request.param


def is_read_alike(store, states):
    """By every reader, and in a pack."""
    cube, method = load_cube(store), next(iter(load_cube(store).layout.methods))
    assert not find_damage(cube)[1]
    assert +census(cube)[method].counts == Counter(np.ravel(states).tolist())
    pack(store, "packed.zip")
    assert "/tmp" not in zipfile.ZipFile("packed.zip").read("zarr.json").decode()
    return all(
        lampost.open_cube(each).load()[f"status_{method}"].values.tolist() == states
        for each in (store, "packed.zip")
    )


def test_a_users_nan_reads_as_diverged_and_is_not_computed_again(flagged, client):
    assert is_read_alike("roots.zarr", [5, 5, 1, 4])
    before = json.loads(lampost.open_cube("roots.zarr").timings)["cells"]
    with pytest.warns(RuntimeWarning, match="no room"):
        resumed = lampost.sweep(ROOTS | {"store": "roots.zarr"}, client=client)
    assert json.loads(resumed.timings)["cells"] == before + 1 and resumed.lampost_format == 3
    assert xr.open_zarr("roots.zarr").status_exact.values.tolist() == [5, 5, 1, 4]
    assert is_read_alike("roots.zarr", [5, 5, 1, 4])


@pytest.mark.parametrize("flagged", ["17fb617"], indirect=True)
@pytest.mark.parametrize("override", ["repeats=2", "grid.lr=[0.5,5]"])
def test_flagged_curves_read_as_diverged_and_keep_their_numbers(flagged, override, client):
    assert is_read_alike("curves.zarr", [[[state] * 4] * 2 for state in (1, 1, 5, 5, 4)])
    before = lampost.open_cube("curves.zarr").load()
    np.testing.assert_array_equal(before.loss, xr.open_zarr("curves.zarr").loss)
    assert before.loss.notnull().sum(["repeat", "step"]).values.tolist() == [8, 6, 4, 0, 0]
    assert not recompute(load_cube("curves.zarr"), 8, 0).mismatches
    with pytest.warns(RuntimeWarning, match="no room"):
        after = lampost.sweep(CURVES | {"store": "curves.zarr"}, [override], client=client).load()
    assert_same_cells(after.sel(lr=before.lr), before)
    assert not find_damage(load_cube("curves.zarr"))[1]


@pytest.mark.parametrize("flagged", ["17fb617"], indirect=True)
def test_imports_of_format_2_open_whole(flagged):
    assert is_read_alike("words.zarr", [[1, 1], [5, 5], [1, 4]])
    long = lampost.open_cube("long.zarr").load()
    assert long.lampost_format == 2 and (long.step == LONG_AXIS).all() and (long.loss == LONG_AXIS % 7).all()


@pytest.mark.parametrize("flagged", ["18af69b"], indirect=True)
@pytest.mark.parametrize("name", CORRECTED)
def test_cells_that_were_corrected_since_are_stale(flagged, name, client):
    study = CORRECTED[name] | {"store": f"{name}.zarr"}
    with pytest.raises(lampost.InputError, match="revision: 1 in the cube, 2 now"):
        lampost.sweep(study, client=client)
    mended = lampost.sweep(study, ["overwrite=true"], client=client).load()
    assert_same_cells(mended, lampost.sweep(study, ["store=fresh.zarr"], client=client).load())


@pytest.mark.parametrize(
    ("release", "name", "number"),
    [("17fb617", "bundled", 1), ("17fb617", "curves", 2), *(("aa0994d", name, 3) for name in STUDIES)],
)
def test_a_usual_cube_opens_whole_and_resumes_with_nothing_to_do(
    release, name, number, tmp_path, monkeypatch, client
):
    unpack(f"usual_{release}", tmp_path, monkeypatch)
    store = f"{name}.zarr"
    before, plain = lampost.open_cube(store).load(), xr.open_zarr(store).load()
    assert before.lampost_format == number and not find_damage(load_cube(store))[1]
    for each in plain.data_vars:
        np.testing.assert_array_equal(before[each], plain[each])
    resumed = lampost.sweep(STUDIES[name] | {"name": name, "store": store}, client=client).load()
    assert_same_cells(resumed, before)
    assert json.loads(resumed.timings)["cells"] == json.loads(before.timings)["cells"]
    recomputed = recompute(load_cube(store), 4, 0)
    assert all(recomputed.cells.values()) and not recomputed.left_out and not recomputed.mismatches


@pytest.mark.parametrize("release", ["17fb617", "aa0994d"])
def test_scattered_runs_open_whole(release, tmp_path, monkeypatch):
    unpack(f"usual_{release}", tmp_path, monkeypatch)
    rows = lampost.open_cube("scattered.zarr").to_dataframe().reset_index().dropna(subset="loss")
    assert rows.sort_values("N")[[*SCATTERED]].values.tolist() == SCATTERED.values.tolist()


@pytest.mark.skipif("LAMPOST_RELEASED_CUBES" not in os.environ, reason="run by .ci/released")
def test_the_cubes_are_what_the_release_writes(tmp_path, monkeypatch):
    written = Path(os.environ["LAMPOST_RELEASED_CUBES"])
    unpack(written.name, tmp_path, monkeypatch)
    assert sorted(each.name for each in written.glob("*.zarr")) == sorted(map(str, Path().glob("*.zarr")))
    for fresh in written.glob("*.zarr"):
        assert load_cube(fresh).layout.arrays == load_cube(fresh.name).layout.arrays
        xr.testing.assert_allclose(
            *(lampost.open_cube(each).load() for each in (fresh, fresh.name)), rtol=1e-6
        )
