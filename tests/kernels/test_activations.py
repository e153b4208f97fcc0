import math
import pickle

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import lampost
from lampost import InputError
from lampost.models.kernel_ridge import KernelRidge
from lampost.plugins.user_code import locator
from lampost.theory.kernels import activation_constants
from lampost.theory.kernels.activations import ACTIVATIONS

SETTING = {"kernel": "ntk", "phi": 0.5, "psi": 0.3, "readout_std": 0.7, "label_noise": 0.1, "gamma": 0.01}


def table(constants):
    return constants.mean, constants.eta, constants.zeta, constants.eta_prime


@given(st.floats(-3, 3), st.sampled_from([0.3, 1.0, 50.0]))
def test_a_kink_anywhere(kink, scale):
    at = kink / scale
    above, mean = norm.sf(at), norm.pdf(at) - at * norm.sf(at)
    square = (1 + at**2) * above - at * norm.pdf(at)
    expected = np.array([mean / scale, square - mean**2, above**2, above]) * scale**2
    found = activation_constants(lambda u: np.maximum(u - kink, 0), scale)
    np.testing.assert_allclose(table(found), expected, rtol=1e-9, atol=1e-15)


def test_several_kinks_in_a_function_of_one_number():
    found = activation_constants(lambda u: max(-0.7, min(1.3, u)))
    inside = norm.cdf(1.3) - norm.cdf(-0.7)
    assert (found.zeta, found.eta_prime) == pytest.approx((inside**2, inside), rel=1e-10)


def test_a_jump_has_no_square_integrable_derivative():
    found = activation_constants(lambda u: u > 0.3)
    expected = norm.sf(0.3), norm.sf(0.3) * norm.cdf(0.3), norm.pdf(0.3) ** 2, math.inf
    assert table(found) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("power", [0.52, 0.6, 0.75, 0.9])
@pytest.mark.parametrize(("at", "scale"), [(0, 1), (0.3, 1), (-1.1, 2), (0, 1e4), (0, 1e-4)])
def test_a_cusp_has_a_finite_mean_square_slope(power, at, scale):
    order = 2 * power - 2  # of an absolute moment of a shifted Gaussian
    moment = 2 ** (order / 2) * mp.gamma((order + 1) / 2) / mp.sqrt(mp.pi)
    moment *= mp.hyp1f1(-order / 2, 0.5, -((at / scale) ** 2) / 2)
    found = activation_constants(lambda u: np.abs(u - at) ** power, scale)
    assert found.eta_prime == pytest.approx(float(power**2 * scale ** (2 * power) * moment), rel=1e-7)


def test_many_cusps_and_a_cusp_in_a_trained_layer():
    def in_cosines(n):  # |sin u|^-0.5 cos² u, whose Gaussian mean damps each harmonic
        weight = mp.quad(
            lambda t: 2 * t * mp.sin(t * t) ** -0.5 * mp.cos(t * t) ** 2 * mp.cos(2 * n * t * t),
            [0, mp.sqrt(mp.pi / 2)],
        )
        return weight * (4 if n else 2) / mp.pi * mp.exp(-2 * n * n)

    found = activation_constants(lambda u: np.abs(np.sin(u)) ** 0.75)
    assert found.eta_prime == pytest.approx(float(0.75**2 * sum(map(in_cosines, range(4)))), rel=1e-8)
    cusp = lampost.evaluate("kernel_ridge", activation=lambda u: abs(u) ** 0.75, teacher="tanh", **SETTING)
    assert np.isfinite(cusp.test_error_limit)


@pytest.mark.parametrize(
    "function",
    [
        np.cbrt,
        lambda u: abs(u - 0.3) ** 0.5,
        *(lambda u, at=at: abs(u) ** 0.75 + 1e-3 * (u > at) for at in (0, 1)),
    ],
)
def test_a_steeper_cusp_or_a_hidden_jump_stays_infinite(function):
    assert activation_constants(function).eta_prime == math.inf


def test_fast_growth_and_oscillation():
    assert activation_constants(np.exp, 3).eta == pytest.approx(math.exp(18) - math.exp(9), rel=1e-11)
    assert table(activation_constants(np.sin, 30)) == pytest.approx((0, 0.5, 0, 450), rel=1e-11)


def test_parts_that_are_absent_are_exactly_zero():
    assert activation_constants(lambda u: 3 * u + 1)[2:] == (0, 0)
    assert activation_constants(np.cos).zeta == 0


@pytest.mark.parametrize("scale", [1e-4, 0.01, 3, 1e4])
def test_erf_keeps_its_small_nonlinear_part(scale):
    with mp.workdps(50):
        k2 = mp.mpf(scale) ** 2
        zeta = 4 * k2 / (mp.pi * (1 + 2 * k2))
        beta = 2 / mp.pi * mp.asin(2 * k2 / (1 + 2 * k2)) - zeta
        expected = [float(each) for each in (zeta, beta, 4 * k2 / (mp.pi * mp.sqrt(1 + 4 * k2)) - zeta)]
    np.testing.assert_allclose(
        activation_constants("erf", scale)[1:], expected, rtol=1e-11 + 1e-14 / scale**2
    )


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_bundled_constants_and_derivatives_are_those_of_the_function(name):
    activation, u = ACTIVATIONS[name], np.linspace(-4, 4, 16)
    assert activation_constants(activation.function, 2) == pytest.approx(activation.constants(2), rel=1e-11)
    slope = (activation.function(u + 1e-6) - activation.function(u - 1e-6)) / 2e-6
    np.testing.assert_allclose(activation.derivative(u), slope, atol=1e-8)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (np.log, "must be finite"),
        (lambda u: 1.0, "one real number for each entry"),
        (lambda u: u + 1j, "one real number for each entry"),
        (lambda: 0, "must take an array or a number"),
        (lambda u: np.tanh(u.astype(np.float32)), "float32"),
        (lambda u: np.exp(u**2 / 4), "grows too fast"),
    ],
)
def test_an_unusable_function_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        lampost.evaluate("kernel_ridge", activation=function, teacher="tanh", **SETTING)


def test_own_functions_beside_names_and_as_teacher():
    activations = ["relu", lambda u: np.maximum(u, 0), "tanh", math.tanh]
    found = lampost.evaluate("kernel_ridge", activation=activations, teacher=np.abs, **SETTING)
    named = lampost.evaluate("kernel_ridge", activation=["relu", "tanh"], teacher="abs", **SETTING)
    np.testing.assert_allclose(
        found.test_error_limit, np.repeat(named.test_error_limit.values, 2), rtol=1e-11
    )


def test_functions_that_differ_only_in_what_they_enclose_are_told_apart():
    def leaky(slope):
        return lambda u: np.maximum(u, slope * u)

    found = lampost.evaluate("kernel_ridge", activation=[leaky(0.0), leaky(-1.0)], teacher="tanh", **SETTING)
    named = lampost.evaluate("kernel_ridge", activation=["relu", "abs"], teacher="tanh", **SETTING)
    np.testing.assert_allclose(found.test_error_limit, named.test_error_limit, rtol=1e-11)


def test_a_file_is_hashed_and_reaches_a_worker_that_cannot_see_it(tmp_path):
    path, label = tmp_path / "own_activation.py", "own_activation.py:leaky"
    hashes = []
    for slope in (0.2, 0.25):
        path.write_text(f"import numpy as np\ndef leaky(u):\n    return np.where(u > 0, u, {slope} * u)\n")
        model = KernelRidge()
        hashes.append(
            model.prepare({"activation": np.array(label), "input_scale": np.array(1.0)}, locator(tmp_path))
        )
    assert hashes[0] != hashes[1]
    sent = pickle.dumps(model)
    path.unlink()
    given = SETTING | {"activation": label, "teacher": "tanh", "input_scale": 1.0, "centred": True}
    found = pickle.loads(sent).asymptotic({name: np.array([value]) for name, value in given.items()})
    expected = lampost.evaluate("kernel_ridge", **given | {"activation": lambda u: np.maximum(u, u / 4)})
    assert found["test_error_limit"][0] == pytest.approx(expected.test_error_limit.item(), rel=1e-12)
