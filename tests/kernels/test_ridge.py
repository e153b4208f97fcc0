import numpy as np
import pytest
from kernels.rivals import as_arrays, random_setting, ridge_in_mpmath

import lampost
from lampost import InputError

NETWORK = {"activation": "relu", "teacher": "tanh", "label_noise": 0.1}


def errors(**parameters):
    found = lampost.evaluate("kernel_ridge", **parameters)
    return np.stack([found.train_error_limit.values, found.test_error_limit.values], axis=-1)


def test_matches_high_precision_at_any_ridge_and_beside_thresholds():
    rng = np.random.default_rng(1)
    settings = [random_setting(rng, decades=4) for _ in range(150)]
    gammas = 10 ** rng.uniform(-40, 8, len(settings))
    expected = [ridge_in_mpmath(*pair) for pair in zip(settings, gammas, strict=True)]
    np.testing.assert_allclose(errors(gamma=gammas, **as_arrays(settings)), expected, rtol=1e-12, atol=1e-150)


def test_ridgeless_is_the_limit_of_small_ridges():
    rng = np.random.default_rng(2)
    settings = [random_setting(rng, decades=3) for _ in range(80)]
    expected = np.array([ridge_in_mpmath(setting, 1e-90) for setting in settings])
    expected[expected > 1e20], expected[np.abs(expected) < 1e-20] = np.inf, 0.0
    assert np.isinf(expected).any()
    np.testing.assert_allclose(errors(gamma=0, **as_arrays(settings)), expected, rtol=1e-12)


def test_minimum_norm_regression_has_its_classical_errors():
    phi = np.array([0.25, 1 - 2**-40, 1, 1 + 2**-40, 4])
    with np.errstate(divide="ignore"):
        test = np.where(phi < 1, 0.5 * phi / (1 - phi), (phi - 1) / phi + 0.5 / (phi - 1))
    found = errors(kernel="linear", phi=phi, teacher="identity", label_noise=0.5)
    np.testing.assert_allclose(found, np.transpose([0.5 * np.maximum(1 - phi, 0), test]), rtol=1e-13)


def test_a_true_divergence_is_a_result():
    found = lampost.evaluate(
        "kernel_ridge", kernel="second_layer", n_data=70, width=70, n_input=30, **NETWORK
    )
    assert found.test_error_limit == np.inf
    assert found.train_error_limit == 0
    assert found.status_asymptotic == 1


def test_no_divergence_without_anything_to_overfit():
    assert errors(kernel="linear", phi=1, teacher="identity").tolist() == [0, 0]


def test_a_kernel_of_zero_predicts_nothing():
    found = errors(
        kernel="first_layer", activation="relu", readout_std=0, phi=2, teacher="identity", label_noise=0.5
    )
    np.testing.assert_allclose(found, [1.5, 1.0], rtol=1e-14)


def test_a_cell_does_not_depend_on_its_batch():
    rng = np.random.default_rng(3)
    settings = [random_setting(rng, decades=2) | {"gamma": rng.choice([0, 0.1])} for _ in range(20)]
    assert errors(**as_arrays(settings)).tolist() == [errors(**setting).tolist() for setting in settings]


def test_unused_parameters_change_nothing():
    bare = errors(kernel="linear", phi=0.5, teacher="tanh", gamma=0.1)
    extra = {"psi": 3, "activation": np.sign, "readout_std": 2, "centred": False, "input_scale": 3}
    assert errors(kernel="linear", phi=0.5, teacher="tanh", gamma=0.1, **extra).tolist() == bare.tolist()


@pytest.mark.parametrize(
    "sizes",
    [
        {"n_data": 200, "n_input": 100, "width": 400},
        {"n_data": 200, "phi": 0.5, "psi": 0.25},
        {"width": 400, "phi": 0.5, "psi": 0.25},
        {"n_data": 200, "width": 400, "phi": 0.5},
        {"n_data": 200, "width": 400, "psi": 0.25},
        {"n_data": 200, "phi": 0.501, "psi": 0.2501},
    ],
)
def test_sizes_stand_in_for_ratios(sizes):
    fixed = {"kernel": "second_layer", "gamma": 0.01, **NETWORK}
    found = lampost.evaluate("kernel_ridge", **fixed, **sizes)
    assert (found.n_data, found.n_input, found.width) == (200, 100, 400)
    assert found.test_error_limit == errors(phi=0.5, psi=0.25, **fixed)[1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kernel": None}, "needs a value for kernel"),
        ({"phi": None}, "needs a value for phi"),
        ({"psi": None}, "psi .or n_input and width., which kernel ntk"),
        ({"activation": None}, "activation, which kernel ntk"),
        ({"readout_std": None}, "readout_std, which kernel ntk"),
        ({"readout_std": None, "kernel": "second_layer", "centred": False}, "uncentred"),
        ({"activation": "rellu"}, "Did you mean 'relu'"),
        ({"activation": 3}, "unknown activation 3"),
        ({"activation": "none"}, "unknown activation"),
        ({"n_data": 10, "n_input": 5}, "conflicting sizes"),
        ({"n_data": 10, "width": 5}, "conflicting sizes"),
        ({"n_data": 10, "phi": 0.01}, "n_input comes out as 0"),
        ({"gamma": -1}, "gamma must be"),
        ({"gamma": 1e-200}, "Use 0 for the ridgeless limit"),
        ({"activation": np.sign}, "jumps"),
        ({"methods": "monte_carlo"}, "Add n_data"),
        ({"methods": "monte_carlo", "kernel": "first_layer", "psi": None, "n_data": 10}, "Add psi or width"),
    ],
)
def test_bad_input_is_explained(changes, message):
    with pytest.raises(InputError, match=message):
        errors(**{"kernel": "ntk", "phi": 0.5, "psi": 0.5, "readout_std": 1, **NETWORK} | changes)


def test_the_teacher_must_be_named_and_none_means_random_labels():
    point = {"kernel": "linear", "phi": 0.5, "gamma": 0.3, "label_noise": 1}
    with pytest.raises(InputError, match="'none' for random labels"):
        errors(**point)
    np.testing.assert_array_equal(errors(**point, teacher=None), errors(**point, teacher="none"))
