"""The theory of a narrow first layer, against Gaussian features, real networks and the wide limit."""

import numpy as np
import pytest
from kernels.rivals import as_arrays, random_setting
from scipy.stats import chi2

import lampost
from lampost.theory.kernels import activation_constants

NARROW = ["test_error_narrow", "train_error_narrow"]
RELU = {"kernel": "ntk", "activation": "relu", "teacher": "identity", "label_noise": 0.25}


def narrow(**point):
    found = lampost.evaluate("kernel_ridge", outputs=NARROW, **point)
    return np.array([found[name] for name in NARROW])


def gaussian_features(n0, n1, m, gamma, rng):
    """Both errors of a literal ridge fit, with each nonlinear part replaced by independent noise."""
    _, zeta, beta, beta_prime = activation_constants("relu")
    w = np.sqrt(chi2.ppf((np.arange(n1 * 500) + 0.5) / (n1 * 500), 1).reshape(n1, -1).mean(axis=1))
    x = rng.standard_normal((m + 1000, n0)) / np.sqrt(n0)
    first = [each * (zeta**0.5 * x + (beta_prime / n0) ** 0.5 * rng.standard_normal(x.shape)) for each in w]
    second = zeta**0.5 * x @ rng.standard_normal((n0, n1)) + beta**0.5 * rng.standard_normal((len(x), n1))
    features, clean = np.hstack([*first, second]) / np.sqrt(n1), x @ rng.standard_normal((n0, 50))
    labels, gram = clean[:m] + 0.5 * rng.standard_normal((m, 50)), features @ features[:m].T
    fitted = gram @ np.linalg.solve(gram[:m] + gamma * np.eye(m), labels)
    return np.mean((fitted[m:] - clean[m:]) ** 2), np.mean((fitted[:m] - labels) ** 2)


@pytest.mark.parametrize(("width", "gamma"), [(2, 1e-6), (4, 0.02), (9, 0.01)])
def test_it_is_the_theory_of_gaussian_features(width, gamma):
    rng = np.random.default_rng(0)
    drawn = np.mean([gaussian_features(80, width, 320, gamma, rng) for _ in range(6)], axis=0)
    expected = narrow(**RELU, readout_std=1, n_input=80, n_data=320, width=width, gamma=gamma)
    np.testing.assert_allclose(drawn, expected, rtol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(
    "network",
    [RELU | {"gamma": 1e-6}, RELU | {"kernel": "first_layer", "activation": "tanh", "teacher": "relu"}],
)
def test_real_networks_follow_it_on_both_flanks(network):
    found = lampost.evaluate(
        "kernel_ridge",
        methods=["asymptotic", "monte_carlo"],
        outputs=["test_error", NARROW[0]],
        monte_carlo={"samples": 21},
        **network | {"readout_std": 0.1, "n_input": 60, "n_data": 360, "width": [2, 3, 4, 12, 24, 60]},
    )
    np.testing.assert_allclose(found.test_error_mc_median, found.test_error_narrow, rtol=0.25)
    assert (found.test_error_mc_median / found.test_error_limit).max() > 4


def test_without_a_ridge_it_diverges_where_parameters_equal_samples():
    test, train = narrow(**RELU, readout_std=0.1, n_input=100, n_data=606, width=[5, 6, 7])
    assert np.isinf(test).tolist() == [False, True, False]
    assert train[0] > 0 and (train[1:] == 0).all()


def test_a_wide_network_has_the_limit():
    rng = np.random.default_rng(0)
    given = as_arrays([random_setting(rng, decades=1) for _ in range(200)]) | {"gamma": 0.01}
    found = lampost.evaluate(
        "kernel_ridge", outputs=["test_error", "train_error", *NARROW], n_input=1e10, **given
    )
    has_theory = (given["kernel"] != "first_layer") | given["centred"]
    for name in ("test_error", "train_error"):
        expected = np.where(has_theory, found[f"{name}_limit"], np.nan)
        np.testing.assert_allclose(found[f"{name}_narrow"], expected, rtol=1e-5, atol=1e-12)


def test_it_is_stored_only_on_request():
    assert NARROW[0] not in lampost.evaluate("kernel_ridge", **RELU, readout_std=1, phi=1, psi=1)
