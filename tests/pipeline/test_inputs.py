"""A cube never holds two computations, whatever was edited between two runs."""

import gc
import itertools
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import lampost
from lampost.plugins import fingerprints

SCHEDULE = """
import numpy as np, lampost
@lampost.model(outputs=["loss"], whole=["step"])
def train(width: int, step: int):
    return 1 - step / step[-1]
"""
LOADERS = {
    "import_module": "import importlib\ndef f(x): return importlib.import_module('late').K * x",
    "at import": "import importlib\nlate = importlib.import_module('late')\ndef f(x): return late.K * x",
    "by path": "import runpy\ndef f(x): return runpy.run_path('src/late.py')['K'] * x",
    "instantiate": "from hydra.utils import instantiate\ndef f(x): return instantiate({'_target_': 'late.k'}) * x",
    "compiled": "import compiled\ndef f(x): return compiled.K * x",
}


@pytest.fixture
def library(project, monkeypatch):
    """Writes the modules that the models above load."""
    (project.folder / "src/compiled").mkdir(parents=True)
    (project.folder / "src/compiled/op.so").touch()
    monkeypatch.syspath_prepend(project.folder / "src")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(text):
        for name in ("late.py", "compiled/__init__.py"):
            (project.folder / "src" / name).write_text(f"{text}\ndef k(): return K\n")

    yield write
    fingerprints.forget_modules()


@pytest.mark.parametrize("loader", LOADERS)
def test_an_edit_to_a_module_that_a_call_loaded_is_stale(loader, library, project, client, cli):
    library("K = 1")
    project.write(LOADERS[loader], "f", grid={"x": [1]}).sweep(client)
    library("K = 1  # a comment changes no result")
    assert project.sweep(client, "grid.x=[2]").f.values.tolist() == [1, 2]
    library("K = 100")
    with pytest.raises(lampost.InputError, match=r"the module (late|compiled/__init__)\.py: \w+ in the cube"):
        project.sweep(client, "grid.x=[3]")
    status, out, _ = cli("verify", project.store)
    assert status == 1 and "NOT VERIFIED" in out
    assert project.sweep(client, "grid.x=[1,2]", "overwrite=true").f.values.tolist() == [100, 200]
    assert project.sweep(client, "grid.x=[3]").f.values.tolist() == [100, 200, 300]


@pytest.mark.parametrize(
    ("arguments", "opened", "grid"),
    [
        ("path: str", "path", {"path": "data/k.txt"}),
        ("path: str", "path + '/k.txt'", {"path": "data"}),
        ("options: dict", "options['files'][0]", {"options": {"files": ["data/k.txt"], "n": 1}}),
        ("", "'data/k.txt'", {}),
        ("k=pathlib.Path('data/k.txt').read_bytes()", "'data/k.txt'", {}),
        ("path=pathlib.Path('data/k.txt')", "path", {}),
        ("path: str = os.path.abspath('data')", "path + '/k.txt'", {}),
    ],
)
def test_an_edit_to_a_file_that_is_named_or_read_is_stale(arguments, opened, grid, project, client):
    (project.folder / "data").mkdir()
    (file := project.folder / "data/k.txt").write_text("1")
    source = (
        f"import os, pathlib\ndef f(x, {arguments}): return float(pathlib.Path({opened}).read_text()) * x"
    )
    project.write(source, "f", grid={"x": [1]} | grid).sweep(client)
    file.write_text("1")  # saved again, unchanged
    assert project.sweep(client, "grid.x=[2]").f.values.tolist() == [1, 2]
    before = file.stat()
    file.write_text("7")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(lampost.InputError, match="the file "):
        project.sweep(client, "grid.x=[3]")


def test_what_the_calls_write_is_no_input(project, client):
    source = """
        import os, pathlib, subprocess
        def f(x, log: str, made: str, folder: str):
            with open(log, "a") as file:
                file.write(str(x))
            subprocess.run(["sh", "-c", f"echo {x} > {made}; echo {x} > {folder}/state"])
            pathlib.Path(folder, "state").read_text()
            subprocess.run(["sh", "-c", f"echo done {x} > {folder}/state"])
            return x
    """
    (project.folder / "out").mkdir()
    (project.folder / "log.txt").write_text("old")
    project.write(source, "f", grid={"x": [1], "log": "log.txt", "made": "made.txt", "folder": "out"})
    for x in (1, 2, 3):
        assert project.sweep(client, f"grid.x=[{x}]").f.values.tolist() == [*range(1, x + 1)]


def test_a_file_that_calls_read_and_keep_up_is_no_input(project, client):
    source = """
        import pathlib
        def f(x):
            best = pathlib.Path("best.txt")
            if x > float(best.read_text()):
                best.write_text(str(x))
            return x
    """
    (project.folder / "best.txt").write_text("2")
    project.write(source, "f", grid={"x": [1]})
    for x in (1, 2, 3, 4):
        assert project.sweep(client, f"grid.x=[{x}]").f.values.tolist() == [*range(1, x + 1)]


def test_a_file_that_compiled_code_saves_and_the_call_reads_back_is_no_input(project, client):
    source = """
        import pathlib, subprocess
        def f(x):
            subprocess.run(["sh", "-c", f"echo {x} > best.pt"])  # unheard, as torch.save is
            return float(pathlib.Path("best.pt").read_text())
    """
    project.write(source, "f", grid={"x": [1]})
    for x in (1, 2, 3):
        assert project.sweep(client, f"grid.x=[{x}]").f.values.tolist() == [*range(1, x + 1)]


def test_an_edit_to_a_module_on_another_disk_is_stale(project, client, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("lampost.engine.inputs.way_to", lambda *_: None)  # as from /scratch to /home
    (far := tmp_path / "far.py").write_text("K = 1")
    project.write(f"import runpy\ndef f(x): return runpy.run_path({str(far)!r})['K']", "f", grid={"x": 1})
    project.sweep(client)
    far.write_text("K = 2")
    with pytest.raises(lampost.InputError, match=r"the module far\.py"):
        project.sweep(client)
    assert project.sweep(client, "overwrite=true").f == 2


def test_a_link_that_now_leads_to_other_data_is_stale(project, client):
    for name in ("1", "2"):
        (project.folder / name).write_text(name)
    (link := project.folder / "latest.txt").symlink_to("1")
    project.write(
        "def f(x):\n    with open('latest.txt') as file: return int(file.read())", "f", grid={"x": 1}
    )
    project.sweep(client)
    link.unlink()
    link.symlink_to("2")
    with pytest.raises(lampost.InputError, match=r"the file latest\.txt"):
        project.sweep(client)


@pytest.mark.slow
def test_a_module_beside_the_model_can_be_loaded_by_name(project):
    (project.folder / "late.py").write_text("def k(): return 3")
    run = project.write(LOADERS["instantiate"], "f", grid={"x": 2}).run()
    assert lampost.open_cube(project.store).f == 6, run.stdout


def test_an_edit_during_a_run_stops_it_and_stores_nothing_of_the_new(project, client):
    source = """
        import pathlib, subprocess
        def f(x, path: str):
            if x == 2:
                subprocess.run(["sh", "-c", "echo 100 > k.txt"])
            return float(pathlib.Path(path).read_text()) * x
    """
    (project.folder / "k.txt").write_text("1")
    project.write(source, "f", grid={"x": [1], "path": "k.txt"}).sweep(client)
    with pytest.raises(lampost.SweepError, match=r"the file k\.txt has changed"):
        project.sweep(client, "grid.x=[2]")
    np.testing.assert_array_equal(lampost.open_cube(project.store).f, [1, np.nan])


def test_an_edit_during_the_only_call_is_noticed(project, client):
    source = """
        import pathlib, subprocess
        def f(x):
            k = float(pathlib.Path("k.txt").read_text())
            subprocess.run(["sh", "-c", "echo 100 > k.txt"])
            return k * x
    """
    (project.folder / "k.txt").write_text("1")
    with pytest.raises(lampost.SweepError, match=r"the file k\.txt has changed"):
        project.write(source, "f", grid={"x": [1]}).sweep(client)


def test_a_large_file_is_read_once_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (file := tmp_path / "large").write_bytes(bytes(2**21))
    first, reads = fingerprints.file_digest(file), []
    fingerprints._remembered_digest.cache_clear()  # as in a new process
    with fingerprints.listening(lambda _, path: reads.append(path)):
        assert fingerprints.file_digest(file) == first and file not in reads
        file.write_bytes(bytes(2**21) + b"1")
        reads.clear()
        assert fingerprints.file_digest(file) != first and file in reads


def test_cubes_of_different_files_or_whole_axes_are_not_merged(project, client):
    project.write("def f(x, path: str): return x", "f", grid={"x": [1], "path": "k.txt"})
    for x in (1, 2):
        (project.folder / "k.txt").write_text(str(x))
        project.sweep(client, f"grid.x=[{x}]", f"store=file{x}.zarr")
    with pytest.raises(lampost.InputError, match=r"the file k\.txt"):
        lampost.merge_cubes(["file1.zarr", "file2.zarr"], "both.zarr")
    project.write(SCHEDULE, "train", grid={"width": 1, "step": [1, 2]})
    project.sweep(client, "store=short.zarr")
    project.sweep(client, "store=long.zarr", "grid.width=2", "grid.step=[1,2,4]")
    with pytest.raises(lampost.InputError, match="the whole axis step"):
        lampost.merge_cubes(["short.zarr", "long.zarr"], "both.zarr")


def test_all_calls_see_the_same_whole_axis(project, client):
    before = project.write(SCHEDULE, "train", grid={"width": [16, 32], "step": [10, 100]}).sweep(client)
    for fewer in ("grid.width=[64]", "where=width < 20"):
        with pytest.raises(lampost.InputError, match="leaves out the finished call at width="):
            project.sweep(client, fewer, "grid.step=[10,100,400]")
    assert lampost.open_cube(project.store).load().identical(before)
    longer = project.sweep(client, "grid.step=[400]")
    np.testing.assert_array_equal(longer.loss, [[0.975, 0.75, 0]] * 2)
    wider = project.sweep(client, "grid.width=[64]")  # with the study's two steps
    np.testing.assert_array_equal(wider.loss, [[0.975, 0.75, 0]] * 3)
    cleared = project.sweep(client, "grid.width=[16]", "grid.step=[1000]", "overwrite=true")
    np.testing.assert_array_equal(cleared.loss.sel(step=100), [0.9, np.nan, np.nan])


def test_threads_that_digest_source_at_once_all_get_its_digest():
    def let_others_run(*_):  # as Dask's own watch on the collector may
        time.sleep(1e-4)

    right = fingerprints.file_digest(source := Path(__file__))
    gc.callbacks.append(let_others_run)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert set(pool.map(fingerprints.file_digest, [source] * 30)) == {right}
    finally:
        gc.callbacks.remove(let_others_run)
    assert gc.isenabled()


def test_a_file_that_a_calls_own_thread_reads_is_an_input(project, client):
    source = """
    from concurrent.futures import ThreadPoolExecutor
    from pathlib import Path
    def f(x):
        with ThreadPoolExecutor(1) as pool:
            return float(pool.submit(Path("k.txt").read_text).result())
    """
    Path("k.txt").write_text("2")
    assert (project.write(source, "f", grid={"x": [1, 2]}).sweep(client).f == 2).all()
    Path("k.txt").write_text("30")
    with pytest.raises(lampost.InputError, match=r"the file k\.txt"):
        project.sweep(client, "grid.x=[3]")


@pytest.mark.parametrize("looks", [1, 2])
def test_a_file_that_vanishes_while_it_is_looked_at_repeats_no_call(project, client, monkeypatch, looks):
    def stamp_and_delete(path):
        state = fingerprints.stamp(path)
        if path.name == "brief.txt" and next(counter) == looks:
            path.unlink()
        return state

    counter = itertools.count(1)
    monkeypatch.setattr("lampost.engine.inputs.stamp", stamp_and_delete)
    source = """
    import contextlib
    def f(x):
        with open(LOG, "a") as log, contextlib.suppress(FileNotFoundError):
            log.write("call\\n")
            open("brief.txt").close()
        return x
    """
    Path("brief.txt").touch()
    os.utime("brief.txt", (time.time() + 60,) * 2)  # as of the calls' own making
    assert project.write(source, "f", grid={"x": [1]}).sweep(client).f == 1 and project.calls() == ["call"]
