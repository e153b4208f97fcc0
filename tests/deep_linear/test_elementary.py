import numba
import numpy as np
import pytest

from lampost.theory.deep_linear import gamma
from lampost.theory.deep_linear.elementary import complex_exp, complex_log1p, exp_pair, log

RNG = np.random.default_rng(0)
ULPS = 4 * np.finfo(float).eps


@numba.njit
def _all(positive, real, small):
    out = np.empty((5, len(real)), np.complex128)
    for i in range(len(real)):
        out[0, i] = log(positive[i])
        out[1, i], out[2, i] = exp_pair(real[i])
        out[3, i] = complex_exp(0.0, real[i])
        out[4, i] = complex_log1p(small[i])
    return out


def test_against_the_standard_library():
    real = RNG.uniform(-1, 1, 20_000) ** 9 * 700
    positive = np.exp(real)
    small = np.exp(RNG.uniform(-40, 8, real.size) + 1j * RNG.uniform(-2, 2, real.size))
    found = _all(positive, real, small)
    np.testing.assert_allclose(found[0], np.log(positive), rtol=ULPS)
    np.testing.assert_allclose(found[1], np.exp(real), rtol=ULPS)
    np.testing.assert_allclose(found[2], np.expm1(real), rtol=ULPS)
    np.testing.assert_allclose(found[3], np.exp(1j * real), rtol=ULPS)
    modulus = np.log1p(small.real * (2 + small.real) + small.imag**2) / 2
    np.testing.assert_allclose(found[4], modulus + 1j * np.angle(1 + small), rtol=ULPS)


def test_exp_overflows_and_underflows_cleanly():
    found = _all(np.ones(5), np.array([709.7, 709.8, 1e300, -1e300, np.nan]), np.zeros(5, complex))
    np.testing.assert_allclose(found[1].real, [np.exp(709.7), np.inf, np.inf, 0, np.nan], rtol=ULPS)


@pytest.mark.timeout(60, method="thread")
@pytest.mark.parametrize("x", [-1e300, -np.inf, -50.5])
def test_a_recurrence_that_could_never_end_gives_nan(x):
    assert np.isnan(_recurrences(x)).all()


@numba.njit
def _recurrences(x):
    return gamma.polygammas(x)[1], gamma.log_moment(1.0, x - 1, x), gamma.stirling_remainder(x)
