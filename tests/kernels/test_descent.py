import mpmath as mp
import numpy as np
import pytest
from kernels.rivals import as_arrays, descent_on_a_diamond, random_setting

import lampost
from lampost import InputError

FEATURES = {"kernel": "second_layer", "activation": "tanh", "teacher": "relu", "phi": 0.5, "psi": 0.4}


def errors(model="kernel_descent", **parameters):
    found = lampost.evaluate(model, **parameters)
    return np.stack([found.train_error_limit.values, found.test_error_limit.values], axis=-1)


def bound(**parameters):
    found = lampost.evaluate("kernel_descent", learning_rate=1e-30, steps=0, **parameters)
    assert (found.status_asymptotic == 1).all()
    return found.max_learning_rate.values


def test_matches_another_contour_and_solver():
    rng = np.random.default_rng(1)
    for _ in range(16):
        setting, gamma = random_setting(rng, decades=1.5), rng.choice([0, 1e-6, 0.1])
        rate = rng.choice([0.01, 0.5, 0.999]) * min(bound(gamma=gamma, **setting), 1e3)
        steps = int(10 ** rng.uniform(0, 3.5))
        found = errors(gamma=gamma, learning_rate=rate, steps=steps, **setting)
        np.testing.assert_allclose(found, descent_on_a_diamond(setting, gamma, rate, steps), 1e-10, 1e-11)


def test_starts_at_the_labels_and_ends_at_ridge_over_wide_ranges():
    rng = np.random.default_rng(2)
    settings = as_arrays([random_setting(rng, decades=3) for _ in range(200)])
    rate = 0.4 * bound(gamma=0, **settings)
    settings["gamma"] = 10 ** rng.uniform(-7, 0, rate.size) / rate / 4
    start, end = errors(learning_rate=rate, steps=np.array([[0], [1e10]]), **settings)
    np.testing.assert_allclose(end, errors("kernel_ridge", **settings), rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(start, errors("kernel_ridge", **settings | {"gamma": 1e50}), 1e-11, 1e-14)


@pytest.mark.parametrize(
    ("phi", "rate", "steps"), [(2, 0.1, 10_000), (1.01, 0.2, 10**7), (1, 0.2, 10**12), (4, 0.444, 20_000)]
)
def test_a_tiny_training_error_keeps_its_relative_accuracy(phi, rate, steps):
    with mp.workdps(30):
        low, high = (1 - 1 / mp.sqrt(phi)) ** 2, (1 + 1 / mp.sqrt(phi)) ** 2
        slowest = max(abs(1 - 2 * rate * low), abs(1 - 2 * rate * high))

        def integrand(angle):
            value = low + (high - low) * mp.sin(angle / 2) ** 2
            left = ((1 - 2 * rate * value) / slowest) ** (2 * steps)
            return phi * ((high - low) * mp.sin(angle) / 2) ** 2 / (2 * mp.pi * value) * left

        cuts = sorted([0, mp.pi, *(mp.pi / 4**k for k in range(1, 13)), *(mp.pi - 4.0**-k for k in range(5))])
        expected = float(mp.quad(integrand, cuts, method="gauss-legendre") * slowest ** (2 * steps))
    found = errors(kernel="linear", teacher="none", label_noise=1, phi=phi, learning_rate=rate, steps=steps)
    assert 0 < expected < 1e-6
    assert found[0] == pytest.approx(expected, rel=1e-9, abs=0)


def test_a_time_has_the_same_bits_alone_and_in_any_batch():
    steps = np.array([1e9, 0, 7, 1e6, 2**24, 2**24 + 1, 300])
    rates = np.array([[0.1], [0.2]])
    alone = [[errors(learning_rate=rate, steps=time, **FEATURES) for time in steps] for rate in rates[:, 0]]
    assert np.array_equal(errors(learning_rate=rates, steps=steps, **FEATURES), alone)


def test_an_unstable_rate_is_invalid_and_the_message_gives_the_bound():
    linear = {"kernel": "linear", "teacher": "none", "label_noise": 1, "phi": 0.25, "gamma": 1, "steps": 5}
    with pytest.raises(InputError, match=r"0\.11 is unstable\. It must be below 0\.1,"):
        errors(learning_rate=0.11, **linear)
    found = lampost.evaluate("kernel_descent", learning_rate=[0.0999, 0.1001], invalid="flag", **linear)
    assert found.status_asymptotic.values.tolist() == [1, 3]


def test_needs_a_rate_and_a_time():
    with pytest.raises(InputError, match="learning_rate, steps"):
        errors(**FEATURES)
