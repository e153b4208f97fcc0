"""A cube stays whole through damage, kills and a second writer."""

import itertools
import json
import os
import shutil
from pathlib import Path

import pytest
import xarray as xr
from helpers import BOTH, array_files, assert_right, fill

import lampost
from lampost.config.checking import load_study
from lampost.cube.chunks import PRIVATE, load_cube
from lampost.cube.storage import LocalStorage
from lampost.cube.writer import writing
from lampost.execution.computing import Computing, Effort
from lampost.execution.sweep import run_study

DAMAGE = {
    "missing": lambda path: path.unlink(),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-3]),
    "flipped": lambda path: path.write_bytes(
        bytes(byte ^ (at == 17) for at, byte in enumerate(path.read_bytes()))
    ),
}


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.parametrize("key", ["y/c/0/0", "status_exact/c/1/0", "c/c/0", "n/c/0"])
def test_damage_is_never_read_and_is_named_and_mended(project, client, cli, kind, key):
    project.write(chunk_size=4, derive={"c": "n / 2"}).sweep(client)
    before = array_files(project.store)
    assert cli("verify", project.store)[0] == 0
    DAMAGE[kind](project.store / key)
    if key != "n/c/0":  # labels are read from the layout
        with pytest.raises(lampost.DamagedCube, match=key):
            lampost.open_cube(project.store).load()
    status, out, _ = cli("verify", project.store)
    assert status == 1 and key in out
    project.sweep(client, "grid.a=[1]")
    assert array_files(project.store) == before


def test_a_large_cube_is_mended_where_verify_found_damage(project, client, cli, monkeypatch):
    monkeypatch.setattr("lampost.cube.integrity._CHECKED_BYTES_LOCAL", 0)
    project.write().sweep(client)
    DAMAGE["flipped"](project.store / "y/c/0/0")
    assert cli("verify", project.store)[0] == 1
    assert_right(project.sweep(client))


def test_an_extension_does_not_copy_damage(project, client):
    project.write(chunk_size=4).sweep(client)
    DAMAGE["flipped"](project.store / "y/c/0/0")
    assert_right(project.sweep(client, "grid.n=[10,15,20]"))


def test_lost_root_metadata_is_restored(project, client, cli):
    cube = project.write().sweep(client)
    (project.store / "zarr.json").unlink()
    assert cli("verify", project.store)[0] == 1
    project.sweep(client)
    xr.testing.assert_equal(xr.open_zarr(project.store).load(), cube)


def test_verify_recomputes_with_mpmath_and_finds_an_altered_number(project, client, cli):
    grid = {"depth": 3, "width": [8, 30], "n_data": 6, "n_input": 12, "nu": 2}
    lampost.sweep({"model": "deep_linear", "grid": grid, "store": project.store}, client=client)
    status, out, _ = cli("verify", project.store)
    assert status == 0 and "2 exact (with mpmath)" in out
    cube = load_cube(project.store)
    array = cube.layout.arrays["variance_ratio"]
    cube.write(array, (0,), cube.read(array, (0,)) * (1 + 1e-8))
    status, out, _ = cli("verify", project.store)
    assert status == 1 and "width=8" in out and "variance_ratio is" in out


def test_verify_does_not_run_code_that_differs_from_the_cubes(project, client, cli):
    project.write().sweep(client)
    project.model.write_text("open('ran', 'w')")
    status, out, _ = cli("verify", project.store)
    assert status == 1 and "NOT VERIFIED" in out and not Path("ran").exists()


def test_a_reader_of_an_older_layout_is_told_to_open_again(project, client):
    project.write(chunk_size=6).sweep(client)
    old = lampost.open_cube(project.store)
    for widths in ("[10,5]", "[10,6]"):
        project.sweep(client, f"grid.n={widths}")
        with pytest.raises(lampost.LampostError, match="Open it again"):
            old.load()


def test_a_second_writer_is_refused(project, client):
    project.write().sweep(client)
    with writing(LocalStorage(str(project.store))), pytest.raises(lampost.InputError, match="another run"):
        project.sweep(client)


def test_a_worker_of_an_earlier_run_cannot_write(project, client, monkeypatch):
    jobs = []
    with monkeypatch.context() as patch:
        patch.setattr(
            Computing, "compute", lambda self, *_: jobs.append(self._job) or Effort(has_failed=False)
        )
        project.write().sweep(None)
    project.sweep(client, "grid.n=[7]")
    before = array_files(project.store)
    with pytest.raises(lampost.SweepError, match="taken over"):
        fill(jobs[0], "exact", (0, 0))
    assert array_files(project.store) == before
    assert (lampost.open_cube(project.store).status_exact.sel(n=10) == 0).all()  # still owed to the first run


def test_a_newer_format_is_refused(project, client, cli):
    project.write().sweep(client)
    root = json.loads((project.store / "zarr.json").read_text())
    root["attributes"]["lampost_format"] = 4
    (project.store / "zarr.json").write_text(json.dumps(root))
    for arguments in (("status", project.store), ("run", project.study, "overwrite=true")):
        status, _, err = cli(*arguments)
        assert status == 2 and "lampost_format 4" in err and "Upgrade" in err


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("before", "overrides"),
    [
        (None, []),
        pytest.param([], ["grid.n=[15]", "grid.c=[1,2]"], marks=pytest.mark.slow),
        (["outputs=[y]"], []),
        ([BOTH], [BOTH, "monte_carlo.seed=1", "overwrite=true"]),
    ],
    ids=["creation", "extension", "new output", "overwrite"],
)
def test_a_kill_before_any_write_leaves_a_readable_cube_that_resumes(
    project, serial, monkeypatch, before, overrides
):
    project.write(chunk_size=6)
    if before is not None:
        project.sweep(None, *before, "store=start.zarr")

    def reset():
        shutil.rmtree(project.store, ignore_errors=True)
        if before is not None:
            shutil.copytree("start.zarr", project.store)

    study = load_study(project.study, overrides)
    reset()
    run_study(study)
    undisturbed = array_files(project.store)
    for allowed in itertools.count():
        reset()
        count = itertools.count()

        def mortal(operation, count=count, allowed=allowed):
            def call(*arguments):
                if next(count) < allowed:
                    operation(*arguments)
                elif arguments[-1] != f"{PRIVATE}/lock":  # the dead run's lease stays behind
                    raise Killed

            return call

        with monkeypatch.context() as patch:
            for name in ("_publish", "delete"):
                patch.setattr(LocalStorage, name, mortal(getattr(LocalStorage, name)))
            try:
                run_study(study)
                break
            except Killed:
                pass
        if (project.store / "zarr.json").exists():
            cube = lampost.open_cube(project.store).load(scheduler="synchronous")
            assert_right(cube, complete=False)
            assert before is None or (cube.status_exact == 1).sum() >= 6
            assert "z" not in cube or (cube.z.notnull() == (cube.status_exact == 1)).all()
        run_study(study)
        assert array_files(project.store) == undisturbed, allowed
    assert allowed > 8


def test_data_is_on_disk_before_its_marker(project, serial, monkeypatch):
    events, replace = [], os.replace
    monkeypatch.setattr(
        "os.fsync", lambda descriptor: events.append(os.readlink(f"/proc/self/fd/{descriptor}"))
    )
    monkeypatch.setattr("os.replace", lambda old, new: (events.append(f"rename {new}"), replace(old, new)))
    project.write(chunk_size=6).sweep(None)
    marker = max(
        at for at, event in enumerate(events) if event == f"rename {project.store}/status_exact/c/0/0"
    )
    for name in "yz":
        renamed = events.index(f"rename {project.store}/{name}/c/0/0")
        assert any(event.startswith(f"{project.store}/{name}/c/0/0.") for event in events[:renamed])  # synced
        assert events[renamed + 1] == f"{project.store}/{name}/c/0"
        assert renamed + 1 < marker
