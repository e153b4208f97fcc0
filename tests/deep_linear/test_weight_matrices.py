import ast
import json
from pathlib import Path

import numpy as np
import pytest

import lampost
from lampost.errors import InputError, NotConverged
from lampost.status import Status
from lampost.theory.deep_linear import weight_matrices
from lampost.theory.deep_linear.weight_matrices import SPARE_WIDTH, sample_networks
from lampost.theory.deep_linear.weight_spread import check_seconds, log_inefficiency

CASES = json.loads((Path(__file__).parents[1] / "reference/deep_linear_data.json").read_text())["cases"]


def can_be_sampled(case):
    shallow = sum(count for _, count in case["layers"]) <= 4
    spare = 0 if case["noise_variance"] else len(case["y"]) + SPARE_WIDTH
    return shallow and all(spare <= width <= 40 for width, _ in case["layers"])


def sample(case, samples, seed=0):
    keys = ("layers", "sigma2", "noise_variance", "x_test")
    options = {key: case[key] for key in keys}
    return sample_networks(case["x"], case["y"], **options, samples=samples, rng=np.random.default_rng(seed))


@pytest.mark.parametrize("case", [case for case in CASES if can_be_sampled(case)])
def test_matches_the_reference_on_explicit_data(case):
    networks = sample(case, 4000)
    networks.require_effective()
    for name in ("log_marginal_likelihood", "mean", "variance"):
        value, error = getattr(networks, name)
        assert np.all(np.abs(value - case[name]) <= 4 * error + 1e-8), name


def test_joint_draws_have_the_covariance_of_bayesian_ridge():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 4)), rng.normal(size=2)
    networks = sample_networks(x, y, layers=[], noise_variance=0.5, x_test=np.eye(4), samples=20_000, rng=rng)
    covariance = np.linalg.inv(4 * np.eye(4) + x.T @ x / 0.5)
    np.testing.assert_allclose(np.cov(networks.draws.T), covariance, atol=0.01)


def test_collapsed_weights_are_flagged():
    rng = np.random.default_rng(0)
    networks = sample_networks(np.eye(8), np.full(8, 30.0), layers=[(12, 2)], samples=500, rng=rng)
    with pytest.raises(NotConverged, match="collapsed"):
        networks.require_effective()


@pytest.mark.parametrize("sigma2", [1e-40, 1e40])
def test_networks_beyond_float64_are_flagged(sigma2):
    with pytest.raises(NotConverged, match="flow float64"):
        sample_networks([[1]], [1], layers=[(4, 20)], sigma2=sigma2, samples=9, rng=np.random.default_rng(0))


@pytest.mark.parametrize(("x", "width"), [(np.eye(4), 6), (np.ones((4, 5)), 30), (np.eye(4)[:, :2], 30)])
def test_zero_noise_needs_independent_inputs_and_spare_width(x, width):
    with pytest.raises(InputError, match="noise_variance"):
        sample_networks(x, np.ones(4), layers=[(width, 1)], samples=10, rng=np.random.default_rng(0))


def test_it_imports_none_of_the_formulas():
    tree = ast.parse(Path(weight_matrices.__file__).read_text(encoding="utf-8"))
    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert {module for module in modules if module.startswith("lampost")} == {"lampost.errors"}


def test_zero_noise_scores_against_the_exact_kernel_are_standard_normal():
    rng = np.random.default_rng(0)
    result = lampost.evaluate(
        "deep_linear",
        methods=["exact", "weight_matrices"],
        monte_carlo={"samples": 2000},
        depth=rng.integers(1, 3, 40),
        width=rng.integers(12, 17, 40),
        n_data=rng.integers(1, 5, 40),
        n_input=rng.integers(4, 1000, 40),
        nu=rng.uniform(0.5, 2, 40),
        sigma2=1.1,
    )
    for name in ("log_evidence", "log_density", "variance_ratio", "excess_kurtosis"):
        scores = (
            (result[f"{name}_weight_matrices"] - result[name]) / result[f"{name}_weight_matrices_se"]
        ).values
        assert abs(scores.mean()) < 0.6 and 0.65 < scores.std() < 1.45, name


@pytest.mark.parametrize(("layers", "n_data", "nu"), [([(24, 2)], 5, 1.0), ([(24, 1), (18, 1)], 3, 3.0)])
def test_effective_sample_size_is_foreseen(layers, n_data, nu):
    """The layers are wide enough for the weights' eighth moment, on which the error bar here rests."""
    x, y, samples = np.eye(n_data), np.full(n_data, (nu / n_data) ** 0.5), 20_000
    networks = sample_networks(x, y, layers=layers, samples=samples, rng=np.random.default_rng(0))
    seen, relative = samples / networks.effective_samples, samples * networks.weights
    error = np.std(relative**2 - 2 * seen * relative) / samples**0.5
    assert abs(seen - np.exp(log_inefficiency(layers, n_data, nu, 1.0))) < 4 * error < 0.3 * seen


def test_evaluate_flags_the_cells_that_a_sweep_would_skip():
    with pytest.warns(RuntimeWarning, match="error bars would be too small"):
        result = lampost.evaluate(
            "deep_linear", methods="weight_matrices", depth=2, width=[8, 24], n_data=4, n_input=8, nu=1.0
        )
    assert result.status_weight_matrices.values.tolist() == [Status.FAILED, Status.DONE]
    assert np.isnan(result.variance_ratio_weight_matrices[0])


def test_unsound_cells_cost_infinity():
    width, n_data, nu = np.array([(30, 4, 1), (6, 4, 1), (30, 4, 1e4), (30, 25, 1), (1e9, 1e8, 1)]).T
    costs = check_seconds([(width, 3)], n_data, nu, 1.0, 4000)
    assert costs[0] < 2 and np.isinf(costs[1:]).all()


@pytest.mark.parametrize(
    ("model", "method", "point"),
    [
        ("deep_linear", "weight_matrices", {"depth": 10**7, "width": 9, "n_data": 2, "nu": 1}),
        ("deep_linear", "weight_matrices", {"depth": 0, "n_data": 10**9, "nu": 1}),
        ("deep_linear_teacher", "data_matrices", {"depth": 0, "n_data": 10, "label_noise": 0}),
        ("deep_linear_prior", "monte_carlo", {"depth": 0}),
    ],
)
def test_matrices_too_large_to_draw_are_refused(model, method, point, monkeypatch):
    # The limit on a point's time would refuse most of them first.
    monkeypatch.setattr("lampost.engine.direct._PATIENCE_SECONDS", np.inf)
    with pytest.raises(InputError, match="another method"):
        lampost.evaluate(model, methods=method, n_input=10**12, **point)
