"""Mistakes planted in the source of the theory, and the checks that catch them."""
# ruff: noqa: E501

import functools
import importlib
import inspect
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import xarray as xr
import yaml
from judging import checks_of, own_sections
from numba.extending import is_jitted

import lampost
from lampost.theory import launching
from lampost_analysis.markup import to_text
from lampost_analysis.runs import parameters

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SAMPLED = ["exact", "asymptotic", "monte_carlo"]
DOUBLING = [2**power for power in range(6, 15)]
# Small cubes: a model, its grid, and how many samples. The simulation is made once, by the right code.
GRIDS = {
    "collapse": (
        "deep_linear",
        {"lambda_post": np.geomspace(0.01, 100, 21), "depth": [300, 1000, 3000], "n_data": [300, 1000, 3000]}
        | {"nu": [0.25, 4], "alpha0": 0.5},
        0,
    ),
    "widths": ("deep_linear", {"width": DOUBLING, "lambda_prior": 1, "alpha": 1, "nu": 2, "alpha0": 0.5}, 0),
    "shallow": ("deep_linear", {"width": DOUBLING, "depth": 3, "alpha": 1, "nu": 2, "alpha0": 0.5}, 0),
    "priors": (
        "deep_linear",
        {"sigma2": np.linspace(1, 1.5, 21), "depth": 3, "width": 4096, "alpha": 1, "nu": 2, "alpha0": 0.5},
        0,
    ),
    "teacher": (
        "deep_linear_teacher",
        {"alpha0": [0.25, 0.5, 2], "n_input": [64, 400], "label_noise": 0.25, "depth": 500, "width": 500},
        4000,
    ),
    "prior": (
        "deep_linear_prior",
        {"depth": [4, 16], "width": 16, "n_input": 16, "quantile": 0.5},
        1500,
    ),
    "spectrum": (
        "kernel_spectrum",
        {"kernel": "ntk", "activation": "tanh", "phi": 0.5, "psi": 0.5, "readout_std": 0.5}
        | {"n_data": [48, 192], "eigenvalue": np.linspace(0.05, 3, 20)},
        12,
    ),
}
# Of these bundled studies, the cells with small matrices. tests/test_studies.py scales the whole studies.
STUDIES = {"ntk": "phi == 1 and n_input < 1000", "triple_descent": "phi > 0.3"}
EXTRAPOLATES = "The mean gap in the test error extrapolates to zero"


class Mistake(NamedTuple):
    what: str
    function: str  # within lampost.theory
    right: str
    wrong: str
    cube: str
    check: str


LAW, DEEP = "deep_linear.regimes.fixed_lambda_post", "deep_linear.regimes.fixed_lambda_prior"
LIMIT, ERROR = "deep_linear.teacher.error_limit", "kernels.equations.pair_error"
FINITE_SIZE = "Test error at finite size, against the limit with its 1/N term"
MISTAKES = [
    Mistake("Sign of the 1/L correction", LAW, "-((lam * t) ** 2)", "((lam * t) ** 2)", "collapse", "Collapse: the 1/L correction, over its prediction"),
    Mistake("Factor of 2 in the slope of the evidence", LAW, "t**2 / 4", "t**2 / 2", "collapse", "Evidence: slope over P t^2/4, at the largest P"),
    Mistake("3% in the λ_post curve", LAW, "Post(1 / x", "Post(1.03 / x", "collapse", "Collapse: greatest relative distance from 1/(1+t), at the largest sizes"),
    Mistake("Term log ν dropped from the 1/N coefficient", DEEP, "1 - log_nu / depth_ratio", "1 - 0 * log_nu", "widths", "Fixed λ_prior: coefficient C of 1/N"),
    Mistake("3% in the 1/N coefficient", DEEP, "bracket / alpha,", "1.03 * bracket / alpha,", "widths", "Fixed λ_prior: coefficient C of 1/N"),
    Mistake("Sign of the saddle point's first correction", "deep_linear.limits.asymptotic", "1 + saddle.correction", "1 - saddle.correction", "widths", "Saddle point: c"),
    Mistake("3% in the limit at fixed depth", "deep_linear.regimes.finite_depth", "Depth(saddle", "Depth(1.03 * saddle", "shallow", "Fixed depth: extrapolated c_∞"),
    Mistake("Sign of the penalty on shallow networks", "deep_linear.regimes.finite_depth", "-saddle.exponent", "saddle.exponent", "shallow", "Penalty on a fixed depth: rate κ"),
    Mistake("Output layer dropped from the best σ²", "deep_linear.regimes.best_sigma2", "(depth + 1)", "depth", "priors", "Model selection: best σ^2"),
    Mistake("3% in the teacher's limiting variance", LIMIT, "below, distance / n_input * nu", "below, 1.03 * distance / n_input * nu", "teacher", FINITE_SIZE),
    Mistake("Label noise dropped from ν", "deep_linear.teacher.typical_nu", "1 + np", "1 + 0 * np", "teacher", FINITE_SIZE),
    Mistake("Sign of the lost degree of freedom in the bias", "deep_linear.teacher.expected_bias", "lost_degrees=1", "lost_degrees=-1", "teacher", "Bias at finite size"),
    Mistake("Factor of 2 in the variance of the prior's norm", "deep_linear.prior.log_norm2_limit", "2 * lambda_prior", "lambda_prior", "prior", "Variance of log‖θ‖^2"),
    Mistake("Sign of the mean of the prior's norm", "deep_linear.prior.log_norm2_limit", "offset - lambda_prior", "offset + lambda_prior", "prior", "Mean of log‖θ‖^2"),
    Mistake("3% in the NTK's test error, upwards", "kernels.static._errors", "= pair_error", "= 1.03 * pair_error", "ntk", EXTRAPOLATES),
    Mistake("3% in the NTK's test error, downwards", "kernels.static._errors", "= pair_error", "= 0.97 * pair_error", "ntk", EXTRAPOLATES),
    Mistake("Factor of 2 in the built-in ridge", "kernels.problem.built_in_ridge", "return readout_std", "return 2 * readout_std", "ntk", EXTRAPOLATES),
    Mistake("3% in triple descent, upwards", "kernels.static._errors", "= pair_error", "= 1.03 * pair_error", "triple_descent", EXTRAPOLATES),
    Mistake("3% in triple descent, downwards", "kernels.static._errors", "= pair_error", "= 0.97 * pair_error", "triple_descent", EXTRAPOLATES),
    Mistake("Coupling term dropped from the signal's error", ERROR, "j1 + coupling * b1", "j1", "triple_descent", EXTRAPOLATES),
    Mistake("Sign of the coupling term in the noise's error", ERROR, "j0 + coupling * b0", "j0 - coupling * b0", "triple_descent", EXTRAPOLATES),
    Mistake("3% in the spectral density", "kernels.spectrum.spectrum", "(np.pi * bulk.scale)", "(1.03 * np.pi * bulk.scale)", "spectrum", "The density matches that of the linear pencil"),
    Mistake("Sign in the cumulative spectrum", "kernels.spectrum.spectrum", "+ bulk.phi * _excess", "- bulk.phi * _excess", "spectrum", "The gap between the simulated and the limiting distribution shrinks with size"),
]  # fmt: skip


def plant(monkeypatch, mistake):
    """Edit a function's source in place. Compiled callers would not see that, so the kernels are interpreted."""
    place, _, name = f"lampost.theory.{mistake.function}".rpartition(".")
    module = importlib.import_module(place)
    monkeypatch.setattr(launching, "is_ready", lambda function: False)
    monkeypatch.setattr(launching, "_PATIENCE_SECONDS", math.inf)
    monkeypatch.setattr(launching, "interpreted", functools.cache(launching.interpreted.__wrapped__))
    function = getattr(module, name)
    function = function.py_func if is_jitted(function) else function
    source = inspect.getsource(function)
    assert source.count(mistake.right) == 1, "the theory was rewritten, so plant this mistake anew"
    edited = dict(vars(module))
    exec(source[source.index("def ") :].replace(mistake.right, mistake.wrong), edited)
    monkeypatch.setattr(function, "__code__", edited[name].__code__)


@pytest.fixture(scope="module")
def right_cube(client, tmp_path_factory):
    @functools.cache
    def make(name):
        if name in GRIDS:
            model, grid, samples = GRIDS[name]
            axes = {key: xr.DataArray(values, dims=key) for key, values in grid.items() if np.ndim(values)}
            methods = ["asymptotic", "monte_carlo"] if samples else ["exact", "asymptotic"]
            return lampost.evaluate(
                model, methods=methods, monte_carlo={"samples": samples or 2}, **grid | axes
            )
        path = ROOT / f"conf/study/{name}.yaml"
        where = f"({yaml.safe_load(path.read_text(encoding='utf-8'))['where']}) and {STUDIES[name]}"
        overrides = [f"where='{where}'", f"store={tmp_path_factory.mktemp(name) / 'c.zarr'}"]
        cube = lampost.sweep(name, overrides, client=client).load()
        return functools.reduce(
            lambda cut, dim: cut.dropna(dim, how="all", subset=["test_error_mc"]), cube.dims, cube
        )

    return make


def with_fresh_limits(cube):
    given = {
        name: cube[name].reset_coords(drop=True) for name, each in parameters(cube).items() if each.is_given
    }
    fresh = lampost.evaluate(cube.attrs["model"], methods=["asymptotic"], **given)
    names = [name for name in fresh.data_vars if name in cube and not name.startswith("status")]
    return cube.assign(
        {name: cube[name].copy(data=fresh[name].transpose(*cube[name].dims).values) for name in names}
    )


def verdict(cube, claim):
    sections = [each for each in own_sections(cube) if claim in map(to_text, each.checks)]
    return {to_text(name): check.verdict for name, check in checks_of(cube, sections).items()}.get(claim)


@pytest.fixture(scope="module")
def right_verdict(right_cube):
    return functools.cache(lambda name, claim: verdict(right_cube(name), claim))


@pytest.mark.parametrize("mistake", MISTAKES, ids=[each.what for each in MISTAKES])
def test_a_planted_mistake_is_caught(mistake, right_cube, right_verdict, monkeypatch):
    cube = right_cube(mistake.cube)
    assert right_verdict(mistake.cube, mistake.check) == "holds"
    plant(monkeypatch, mistake)
    with np.errstate(all="ignore"):
        assert verdict(with_fresh_limits(cube), mistake.check) == "does not hold"
