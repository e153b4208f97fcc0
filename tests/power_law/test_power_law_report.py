"""The bundled study's verdicts and the sections, on right numbers and on wrong ones."""

import numpy as np
import pytest
import xarray as xr
import yaml
from helpers import ROOT
from judging import checks_of, parts_of

import lampost
from lampost_analysis import fit_law
from lampost_analysis.sections import Table
from lampost_analysis.sections.power_law import frontier, learning_curves, real_matrices

LAWS = yaml.safe_load((ROOT / "conf/study/scaling_laws.yaml").read_text())["laws"]


def axis(name, values):
    return {name: xr.DataArray(values, dims=name)}


@pytest.fixture(scope="module")
def theory():
    sizes = [*2 ** np.arange(3, 19), 10**15]
    grid = axis("n_data", sizes) | axis("width", sizes) | axis("capacity", [2]) | axis("source", [0.25])
    return lampost.evaluate("power_law", n_modes=1e15, **grid)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAWS)
def test_each_law_holds_and_can_fail(theory, name):
    assert fit_law(theory, **LAWS[name]).verdict == "holds"
    wrong = theory.copy(deep=True)
    wrong["test_error_limit"] *= theory.n_data**0.1 if name == "data" else theory.width**0.1
    assert fit_law(wrong, **LAWS[name]).verdict == "does not hold"


def test_the_frontier_has_the_predicted_slopes(theory):
    (table,) = (part for part in parts_of(theory, [frontier], draw=True) if isinstance(part, Table))
    np.testing.assert_allclose(table.data.iloc[0, -3:], [-0.5, 0.5, 0.5], atol=0.02)


def test_real_matrices_catch_a_wrong_theory():
    grid = axis("n_data", [30, 40, 50, 140, 170, 200])
    cube = lampost.evaluate(
        "power_law",
        methods=["asymptotic", "monte_carlo"],
        monte_carlo={"samples": 48},
        **{"width": 90, "n_modes": 500, "capacity": 1.2, "source": 0.3, "label_noise": 0.1} | grid,
    )
    checks = checks_of(cube, [learning_curves, real_matrices], draw=True)
    assert [check.passed for check in checks.values()] == [True, True]
    for name in ("test_error_limit", "train_error_limit"):
        cube[name] *= 1.25
    assert not any(check.passed for check in checks_of(cube, [real_matrices]).values())
