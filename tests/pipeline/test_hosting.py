"""Nothing that one model leaves in a notebook, or on a user's own worker, reaches a later one."""

import importlib
import itertools
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mpmath
import pytest
from distributed import Client, LocalCluster
from helpers import wait_for

import lampost
from lampost.plugins import hosting
from lampost.plugins.loading import load_model
from lampost.plugins.user_code import locator

FORMULA = """
import functools, os, pickle, time, lampost
{top}
@lampost.model(vectorised=True)
def f(a):
    {body}
    return 0 * a + K
"""
BESIDE = "float(open(os.path.join(os.path.dirname(__file__), 'k.txt')).read())"
# How a model comes by its number: at import, and in the call.
WAYS = {
    "import": ("from gain import K", "pass"),
    "import in the call": ("", "from gain import K"),
    "by name at import": ("K = __import__('ga' + 'in').K", "pass"),
    "by name in the call": ("", "K = __import__('ga' + 'in').K"),
    "file at import": (f"K = {BESIDE}", "pass"),
    "cached file": (f"load = functools.cache(lambda: {BESIDE})", "K = load()"),
}
WAITS = "open(__file__ + '.began', 'w').close()\n    while not os.path.exists('.go'): time.sleep(0.02)\n    "
STORES = itertools.count()


def write(folder, k, top="", body="pass"):
    Path(folder).mkdir(exist_ok=True)
    for name, text in {"m.py": FORMULA.format(top=top, body=body), "gain.py": f"K = {k}", "k.txt": k}.items():
        Path(folder, name).write_text(str(text))
    return f"{folder}/m.py:f"


def swept(client, model, **grid):
    study = {"model": model, "grid": {"a": [1]} | grid, "store": f"{next(STORES)}.zarr"}
    return lampost.sweep(study, client=client).f.values.item()


def evaluated(model):
    return lampost.evaluate(model, a=1).f.item()


@pytest.fixture(autouse=True)
def no_bytecode(project, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@pytest.fixture
def apart():
    """A worker with a process of its own, which starts in the test's folder."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def check_in_turn(result, way):
    first, twin = write("first", 2, *WAYS[way]), write("twin", 30, *WAYS[way])
    assert [result(first), result(twin), result(first)] == [2, 30, 2], way
    assert result(write("first", 400, *WAYS[way])) == 400, way


@pytest.mark.parametrize("way", WAYS)
def test_twin_projects_and_edits_give_their_own_numbers(way, client):
    check_in_turn(evaluated, way)
    check_in_turn(lambda model: swept(client, model), way)


@pytest.mark.slow
def test_a_worker_process_follows_edits_projects_and_the_working_folder(apart, monkeypatch):
    for way in WAYS:
        check_in_turn(lambda model: swept(apart, model), way)
    write(".", 2), write("other", 30, body="K = float(open('k.txt').read())")
    monkeypatch.chdir("other")
    assert swept(apart, "m.py:f") == 30
    assert (
        swept(
            apart, lampost.model(outputs=["f"])(lambda a, data: float(Path(data).read_text())), data="k.txt"
        )
        == 30
    )


def test_an_unchanged_model_is_imported_once_for_many_evaluations():
    model = write("first", 2, "K = time.time()")
    assert evaluated(model) == evaluated(model)


def test_an_earlier_projects_module_cannot_be_imported(client):
    swept(client, first := write("first", 2, *WAYS["import"]))
    later = write("later", 0, "try:\n    from gain import K\nexcept ImportError:\n    K = 30")
    os.remove("later/gain.py")
    assert [evaluated(first), evaluated(later), evaluated(first), swept(client, later)] == [2, 30, 2, 30]


def test_a_notebooks_function_takes_its_module_along_and_can_reload_it(client, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    swept(client, model := write(".", 2, *WAYS["import"]))
    evaluated(model)
    gain = importlib.import_module("gain")
    Path("gain.py").write_text("K = 30")
    importlib.reload(gain)
    os.remove("gain.py")

    def f(a):
        return gain.K

    assert swept(client, f) == 30


def test_a_model_gets_its_own_precision_again(monkeypatch):
    monkeypatch.setattr(mpmath.mp, "prec", mpmath.mp.prec)
    high, low = (
        write(f"p{bits}", 0, f"from mpmath import mp\nmp.prec = {bits}", "K = mp.prec") for bits in (200, 20)
    )
    assert [evaluated(high), evaluated(low), evaluated(high)] == [200, 20, 200]


@pytest.mark.slow
def test_two_sweeps_at_once_keep_their_own_modules(apart):
    body = f"{WAITS}from gain import K; pickle.dumps(Own())"
    with ThreadPoolExecutor(2) as pool:
        results = []
        try:
            for folder, k in (("first", 2), ("twin", 30)):
                results.append(pool.submit(swept, apart, write(folder, k, "class Own: pass", body)))
                wait_for(Path(folder, "m.py.began").exists)
        finally:
            Path(".go").touch()
        assert [each.result() for each in results] == [2, 30]


def test_a_model_stays_while_another_worker_of_its_process_holds_it():
    pickled = pickle.dumps(load_model(write("first", 2, *WAYS["import in the call"]), locator()))
    try:
        assert hosting.admit("one", "sweep", False) and hosting.admit("two", "sweep", False)
        assert not hosting.admit("three", "another sweep", False)
        pickle.loads(pickled)
        hosting.dismiss("one")
        assert importlib.import_module("gain").K == 2
    finally:
        for holder in ("one", "two", "three"):
            hosting.dismiss(holder)
    assert "gain" not in sys.modules
    Path("first/gain.py").write_text("K = 30")
    assert importlib.import_module("gain").K == 30
    del sys.modules["gain"]


def test_a_model_is_refused_while_a_sweep_in_this_process_uses_its_modules_name(client):
    first, twin = write("first", 2, body=f"{WAITS}from gain import K"), write("twin", 30, *WAYS["import"])
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(swept, client, first)
        try:
            wait_for(Path("first/m.py.began").exists)
            with pytest.raises(lampost.InputError, match="its own module gain"):
                evaluated(twin)
        finally:
            Path(".go").touch()
        assert result.result() == 2
