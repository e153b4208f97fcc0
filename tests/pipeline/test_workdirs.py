"""Each call's own folder: who sees it, what it survives, and how it is found and deleted."""

import json
import multiprocessing
import os
import shutil
import signal
import sys
import time
import zipfile
from pathlib import Path

import pytest
from helpers import background, wait_for

import lampost
from lampost.contract.workdir import JOB_ENDS, Workdir, giving_notice
from lampost.cube import workdirs
from lampost.errors import Paused

# Its result is the number of times that it has seen its folder.
VISITS = """
import importlib, os, time, numpy as np, lampost

def toy(a: int, rng: np.random.Generator, workdir: lampost.Workdir, note: str = "x"):
    with open(workdir / "visits", "a") as file:
        file.write("v")
    if os.path.exists("helper.py"):
        importlib.import_module("hel" + "per")
    if os.path.exists("fail"):
        raise ValueError
    return len((workdir / "visits").read_text())
"""
# Counts to 20, and saves only when it is told to.
COUNTER = """
import os, time, lampost

def toy(a, workdir: lampost.Workdir):
    start = int((workdir / "count").read_text()) if (workdir / "count").exists() else 0
    for count in range(start, 20):
        if workdir.is_ending:
            with workdir.saving("count") as path:
                path.write_text(str(count))
            return -1
        open(LOG, "a").write(f"{count} {os.getpid()}\\n")
        time.sleep(DELAY)
    return 20
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def failed_once(project, client):
    Path("fail").touch()
    with pytest.warns(RuntimeWarning):
        project.write(VISITS, "toy", grid={"a": [1, 2]}, repeats=2).sweep(client)
    Path("fail").unlink()


def test_a_call_finds_its_own_folder_again_however_the_grid_grows(project, client, cli):
    failed_once(project, client)
    visits = project.sweep(client, "grid.a=[0,1,2]", "repeats=3", "grid.note=[x,y]").toy
    assert (visits == 1 + ((visits.a > 0) & (visits["repeat"] < 2) & (visits.note == "x"))).all()
    status, out, _ = cli("verify", project.store, "--cells", 18)
    assert status == 1 and "2.0 in the cube, and 1.0 when recomputed" in out  # it never sees a checkpoint


@pytest.mark.parametrize("change", ["code", "seed", "module", "cube"])
def test_a_changed_computation_starts_with_empty_folders(project, client, change, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)
    Path("helper.py").write_text("RATE = 1")
    failed_once(project, client)
    if change == "code":
        project.model.write_text(project.model.read_text().replace('"v"', '"w"'))
    elif change == "module":
        Path("helper.py").write_text("RATE = 22")
    elif change == "cube":
        shutil.rmtree(project.store)
    assert (project.sweep(client, "overwrite=true", f"seed={int(change == 'seed')}").toy == 1).all()


@pytest.mark.parametrize("place", [[], ["workdirs=scratch"]])
def test_status_finds_the_folders_and_only_clean_deletes_them(project, client, cli, place):
    project.write(VISITS, "toy", grid={"a": [1, 2]}).sweep(client, *place)
    project.sweep(client, "seed=1", "overwrite=true", *place)
    found = json.loads(cli("status", project.store, "--format", "json")[1])["workdirs"]
    assert (found["count"], found["stale"], found["bytes"]) == (4, 2, 4)
    assert Path(found["place"]).parent == project.folder / ("scratch" if place else "")
    assert cli("status", project.store, "a=2")[1].count(found["folders"][1]) == 1
    cli("pack", project.store, "--out", "packed.zip")
    assert not any("visits" in name for name in zipfile.ZipFile("packed.zip").namelist())
    for words, left in ((["--stale"], 2), (["a=1"], 1), ([], 0)):
        assert cli("clean", project.store, *words)[0] == 0
        assert len(list(project.folder.rglob("visits"))) == left
    assert (lampost.open_cube(project.store).toy == 1).all()


def test_a_single_call_leaves_no_folder(project):
    project.write(VISITS, "toy")
    assert [lampost.evaluate("toy.py:toy", a=1).toy.item() for _ in range(2)] == [1, 1]
    assert not list(project.folder.rglob("visits"))


@pytest.mark.parametrize(
    ("override", "message"),
    [("store=s3://cubes/x", "Set workdirs"), ("workdirs=cube.zarr/w", "outside the cube")],
)
def test_folders_need_a_place(project, cli, override, message):
    status, _, err = cli("run", project.write(VISITS, "toy", grid={"a": 1}).study, override)
    assert status == 2 and message in err


def test_a_save_that_is_cut_short_leaves_the_last_one(tmp_path):
    with Workdir(tmp_path).saving("state.npy") as path:
        path.write_text("whole")
    with pytest.raises(KeyboardInterrupt), Workdir(tmp_path).saving("state.npy") as path:
        path.write_text("ha")
        raise KeyboardInterrupt
    assert (tmp_path / "state.npy").read_text() == "whole" and path.suffix == ".npy"


def test_what_a_call_returns_once_it_knows_of_the_end_is_no_result(monkeypatch):
    monkeypatch.setenv(JOB_ENDS, "4600")
    monkeypatch.setattr(time, "time", lambda: now)
    now = 1000
    with pytest.raises(Paused), giving_notice():
        now = 4299
        assert not Workdir().is_ending
        now = 4301
        assert Workdir().is_ending
    with giving_notice():  # one that never asks may still finish
        now = 4599
    with pytest.raises(Paused), giving_notice():
        signal.signal(signal.SIGTERM, lambda *_: None)  # a handler of its own
        signal.raise_signal(signal.SIGTERM)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_ending_a_pool_is_no_notice():
    with giving_notice():
        assert not Workdir().is_ending
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(int)
        assert not Workdir().is_ending


def test_writing_the_same_again_is_no_advance(tmp_path):
    (folder := tmp_path / "call").mkdir()
    answers = [workdirs.has_advanced(folder, None)]
    for text in ("100", "100", "200", "100"):
        (folder / "state").write_text(text)
        answers.append(workdirs.has_advanced(folder, None))
    assert answers == [True, True, False, True, False]
    assert [workdirs.has_advanced(folder, step) for step in (5, 4, 5, 6)] == [True, False, False, True]


HOLDER = """
import sys, time, pathlib
from lampost.cube import lease, workdirs
if sys.argv[2] == "elsewhere":
    lease._process_space = lambda: "another machine"
with workdirs.held(folder := pathlib.Path(sys.argv[1]), {}):
    print(flush=True)
    time.sleep(float(sys.argv[3]))
    (folder / "finished").touch()
"""


@pytest.mark.slow
@pytest.mark.parametrize(("place", "is_frozen"), [("here", False), ("here", True), ("elsewhere", True)])
def test_a_second_copy_waits_for_a_live_one_and_a_frozen_one_never_goes_on(
    tmp_path, monkeypatch, place, is_frozen
):
    monkeypatch.setattr("lampost.cube.lease.LEASE_SECONDS", 0.5)
    with background(sys.executable, "-c", HOLDER, tmp_path / "call", place, 30 if is_frozen else 2) as first:
        first.stdout.readline()
        if is_frozen:
            first.send_signal(signal.SIGSTOP)
        with workdirs.held(tmp_path / "call", {}):
            assert (tmp_path / "call/finished").exists() != is_frozen
            first.send_signal(signal.SIGCONT)
            assert first.wait(20) == (-signal.SIGKILL if is_frozen else 0)


@pytest.mark.slow
def test_a_call_saves_at_a_timeout_and_at_sigterm_and_goes_on_from_there(project):
    project.write(COUNTER, "toy", delay=0.2, grid={"a": 1})
    assert "timeout" in project.run("timeout=1").stdout
    done = len(project.log.read_text().splitlines())
    with project.started() as run:
        wait_for(lambda: project.has_calls(done + 2))
        os.kill(int(project.log.read_text().split()[-1]), signal.SIGTERM)
        assert run.wait(300) == 0
    assert [int(line.split()[0]) for line in project.calls()] == list(range(20))
    cube = lampost.open_cube(project.store, call_seconds=True)
    assert cube.toy == 20 and cube.call_seconds >= 4
