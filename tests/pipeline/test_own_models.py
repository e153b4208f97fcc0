"""Users' models, `lampost.evaluate` and `lampost eval`."""

import json
import subprocess
import sys
from fractions import Fraction
from typing import Literal

import mpmath
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.interpolate import CubicSpline

import lampost
from lampost.plugins import live_digest

POINT = {"depth": 0, "n_data": 6, "n_input": 12, "nu": 4.0}


def test_a_function_gets_typed_arguments_and_defaults(project, client):
    @lampost.model(outputs=["length", "scaled"])
    def f(word: str, count: int, loud: bool = False, scale=0.5):
        assert (type(word), type(count), type(loud)) == (str, int, bool)
        return len(word * count) + loud, scale * count

    grid = {"word": ["é", "a b"], "count": np.array([1, 2]), "loud": [True, False]}
    cube = lampost.sweep({"model": f, "grid": grid}, client=client)
    assert cube.length.sel(word="a b", count=2, loud=True) == 7 == f("a b", 2, True)[0]
    xr.testing.assert_equal(xr.open_zarr(cube.encoding["source"]).load(), cube.load())


def test_an_edit_to_an_imported_helper_is_stale(project, client):
    helper = project.folder / "my_scale.py"
    helper.write_text("K = 2")
    project.write("from my_scale import K\ndef f(a, n): return K * a", "f")
    assert project.sweep(client).f.max() == 6
    helper.write_text("K = 3")
    with pytest.raises(lampost.InputError, match="model's code"):
        project.sweep(client)
    assert project.sweep(client, "overwrite=true").f.max() == 9


def test_a_model_in_a_package(project):
    (project.folder / "my_pack").mkdir()
    for name, text in {
        "__init__": "",
        "parts": "K = 5",
        "main": "from .parts import K\nf = lambda a: K * a",
    }.items():
        (project.folder / f"my_pack/{name}.py").write_text(text)
    assert lampost.evaluate("my_pack.main:f", a=2).value == 10


def test_the_digest_of_a_live_function_follows_what_it_uses():
    def make(scale, source):
        space = {"__name__": "__main__"}
        exec(source, space)
        return live_digest.digest(lambda a: scale * space["helper"](a))

    plain = "T = 1\ndef helper(a): return a + T"
    assert make(1, plain) == make(1, plain)
    others = [make(2, plain), make(1, plain.replace("1", "2")), make(1, plain.replace("+", "-"))]
    assert len({make(1, plain), *others}) == 4


CONJECTURE = """
import lampost

class Mine(lampost.bundled_model("deep_linear")):
    methods = [*lampost.bundled_model("deep_linear").methods, lampost.Method("guess", outputs=["variance_ratio"])]

    def guess(self, cells):
        return {"variance_ratio_guess": %s / cells["nu"]}
"""


def test_editing_a_conjecture_spares_the_exact_cells(project, client):
    study = {"grid": POINT, "methods": ["exact", "guess"]}
    project.write(CONJECTURE % 2, "Mine", **study).sweep(client)
    project.write(CONJECTURE % 1, "Mine", **study)
    with pytest.raises(lampost.InputError, match=r"recomputes the variables of guess\."):
        project.sweep(client)
    cube = project.sweep(client, "overwrite=true")
    assert cube.variance_ratio_guess == 0.25 == pytest.approx(cube.variance_ratio.item())
    assert json.loads(cube.timings)["cells"] == 3


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def f(a:", "toy.py, line 3"),
        ("import absent_module", "absent_module"),
        ("def g(a): pass", "unknown name"),
        ("f = 3", "must be a name, a function"),
        ("def f(*a): pass", "named arguments"),
        ("import lampost\nf = lampost.model(outputs=['a'])(lambda a: a)", "twice"),
        ("import lampost\nf = lampost.model(outputs=['../x'])(lambda a: a)", "must be a letter"),
    ],
)
def test_a_broken_model_is_bad_input(project, cli, source, words):
    status, _, err = cli("run", project.write(source, "f", grid={"a": 1}).study)
    assert status == 2 and words in err


def test_evaluate_broadcasts_by_position_and_by_name():
    def f(a, b):
        return a - b

    assert lampost.evaluate(f, a=[[1], [2]], b=np.arange(3)).f.sel(a=2, b=0) == 2
    assert lampost.evaluate(f, a=[1, 2], b=[1, 1]).f.dims == ("point",)
    a = xr.DataArray([[1.0, 2, 3], [4, 5, 6]], coords={"x": [7, 8], "y": [1, 2, 3]})
    b = xr.DataArray(np.arange(12.0).reshape(3, 2, 2), dims=("y", "z", "x"))
    xr.testing.assert_equal(lampost.evaluate(f, a=a, b=b).f.drop_vars(["a", "b"]), a - b)
    with pytest.raises(lampost.InputError, match="do not broadcast"):
        lampost.evaluate(f, a=[1, 2], b=[1, 2, 3])


def test_evaluate_raises_on_bad_input_and_flags_failures():
    with pytest.raises(lampost.InputError, match="n_input"):
        lampost.evaluate("deep_linear", **POINT | {"n_data": [6, 13]})
    flagged = lampost.evaluate("deep_linear", invalid="flag", **POINT | {"n_data": [6, 13]})
    assert flagged.status_exact.values.tolist() == [1, 3]
    with pytest.warns(RuntimeWarning, match="a=-1"):
        assert lampost.evaluate(lambda a: np.sqrt(a), a=[4, -1]).status_exact.values.tolist() == [1, 5]


def test_eval_prints_full_precision(cli):
    point = [f"{name}={value}" for name, value in (POINT | {"nu": 3}).items()]
    assert json.loads(cli("eval", "deep_linear", *point, "--format", "json")[1])[
        "variance_ratio"
    ] == pytest.approx(1 / 3)
    assert "0." + "3" * 40 + " " in cli("eval", "deep_linear", *point, "digits=40")[1]
    assert cli("eval", "deep_linear", *point, "sigma2=[1,2]")[0] == 2


def test_list_names_studies_models_and_clusters(cli):
    assert all(word in cli("list")[1] for word in ("lambda_post", "kernel_ridge", "excess_kurtosis", "slurm"))
    assert "variance_ratio_mc_se" in cli("list", "deep_linear")[1]


def test_help_loads_nothing_heavy():
    code = "import sys, lampost.cli as c; c.commands(['--help'], standalone_mode=False); print('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.endswith(
        "False\n"
    )


@pytest.mark.parametrize(
    "make",
    [
        mpmath.mpf,
        Fraction,
        np.random.default_rng,
        lambda k: CubicSpline([0, 1, 2], [0, k, 0]),
        lambda k: pd.Series([1.0], index=[k]),
        lambda k: [[1, 2], 3] if k == 1 else [[1], 2, 3],
    ],
)
def test_the_digest_sees_into_the_data_that_a_function_uses(make):
    first, again, other = (live_digest.digest(lambda data=data: data) for data in map(make, (1, 1, 2)))
    assert first == again != other


def test_a_helper_elsewhere_on_the_path_is_hashed_and_each_version_runs_as_itself(
    project, client, monkeypatch
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (library := project.folder.parent / "library").mkdir()
    source = (
        f"import sys\nsys.path.append({str(library)!r})\ndef f(a, n):\n    import my_far\n    return my_far.K"
    )
    project.write(source, "f")
    for number, value in enumerate((1, 100, 1)):
        (library / "my_far.py").write_text(f"K = {value}")
        assert project.sweep(client, f"store={number}.zarr").f.max() == value
    with pytest.raises(lampost.InputError, match="model's code"):
        project.sweep(client, "store=1.zarr")


def test_a_cached_numba_function_follows_its_helper(project, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.folder / "cache"))
    project.write("import numba\nfrom my_k import K\n@numba.njit(cache=True)\ndef f(a): return K * a", "f")
    for value in (1, 100):
        (project.folder / "my_k.py").write_text(f"K = {value}")
        assert lampost.evaluate("toy.py:f", a=2).f == 2 * value
    assert not list(project.folder.glob("__pycache__/*.nbi"))


def test_a_subclass_extends_the_cube_of_its_bundled_model(project, client, cli):
    project.write(CONJECTURE % 1, "Mine", grid=POINT, methods=["exact"]).sweep(client, "model=deep_linear")
    project.sweep(client)
    assert "all agree" in cli("verify", project.store)[1]
    assert json.loads(project.sweep(client, "methods=[exact,guess]").timings)["cells"] == 2


def test_ordinary_signatures():
    def f(n: int | None, kind: Literal["a", "b"] = "a", cap=np.inf, tolerance=None):
        return min(len(kind * n), cap) + (tolerance or 0)

    assert lampost.evaluate(f, n=3).f == 3 and lampost.evaluate(f, n=3, kind="b", cap=2).f == 2
    with pytest.raises(lampost.InputError, match="unknown kind"):
        lampost.evaluate(f, n=3, kind="c")


def test_a_vectorised_result_must_be_one_number_a_cell():
    vectorised = lampost.model(vectorised=True)
    assert lampost.evaluate(vectorised(lambda a: 7), a=[1, 2]).value.values.tolist() == [7, 7]
    with pytest.raises(TypeError, match="whole batch"):
        lampost.evaluate(vectorised(lambda a: np.linalg.norm(a)), a=[1, 2])
    masked = lampost.evaluate(vectorised(lambda a: np.ma.log(a)), a=[1, -5])
    assert masked.status_exact[1] == 1 and np.isnan(masked.value[1])  # not measured


def test_eval_names_the_line_at_which_a_model_raises(project, cli):
    project.write("def f(a): return 1 / a", "f")
    status, _, err = cli("eval", "toy.py:f", "a=0")
    assert status == 1 and "ZeroDivisionError" in err and "toy.py, line 3" in err


def test_a_conjecture_sees_the_realised_ratio_as_exact_does():
    deep_linear = lampost.bundled_model("deep_linear")

    class Guess(deep_linear):
        methods = (
            lampost.Method("batch", outputs=["variance_ratio"]),
            lampost.Method("single", outputs=["variance_ratio"], vectorised=False),
        )

        def batch(self, cells):
            return {"variance_ratio_batch": cells["lambda_post"]}

        def single(self, cell):
            return {"variance_ratio_single": cell["lambda_post"]}

    found = lampost.evaluate(Guess, lambda_post=[0.7, 3], depth=2, n_data=5, alpha0=0.5, nu=2)
    assert found.lambda_post.values.tolist() == [0.7, 3]
    for name in ("variance_ratio_batch", "variance_ratio_single"):
        assert found[name].values.tolist() == [10 / 14, 10 / 3]
