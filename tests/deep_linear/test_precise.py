import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mpmath
import pytest

from lampost.errors import InputError
from lampost.theory.deep_linear import precise

CASES = json.loads((Path(__file__).parents[1] / "reference" / "deep_linear.json").read_text())["cases"]


@pytest.mark.parametrize("case", CASES[::17], ids=lambda case: case["kind"])
def test_reference_cases_to_their_last_digit(case):
    found = precise(case["layers"], case["n_data"], case["n_input"], case["nu"], case["sigma2"], digits=18)
    with mpmath.workdps(30):
        for name, value in found._asdict().items():
            assert mpmath.almosteq(value, mpmath.mpf(case[name]), 1e-16, 1e-17), name


@pytest.mark.parametrize(("widths", "n_data"), [([20, 20, 20], 10), ([3, 8], 1), ([1], 4)])
def test_fifty_digits_of_meijer_g(widths, n_data):
    found = precise([(width, 1) for width in widths], n_data, 25, 0.7, 1.25, digits=50)
    with mpmath.workdps(65):
        p, shapes = mpmath.mpf(n_data) / 2, [mpmath.mpf(width) / 2 for width in widths]
        argument = 0.7 * p * mpmath.fprod(shapes) / mpmath.mpf(1.25) ** (len(widths) + 1)
        g0, g1, g2 = (mpmath.meijerg([[], []], [[p - k, *shapes], []], argument) for k in range(3))
        log_g = mpmath.log(g0) - sum(map(mpmath.loggamma, shapes))
        log_evidence = p * mpmath.log(4 * mpmath.pi * 25 / (2 * p * 0.7)) + log_g
        expected = log_evidence, log_g - mpmath.loggamma(p), p * g1 / g0, 3 * (g2 * g0 / g1**2 - 1)
        for value, truth in zip(found, expected, strict=True):
            assert abs(value / truth - 1) < 1e-50


def test_a_tiny_kurtosis_has_all_its_digits():
    rough, fine = (precise([(1e15, 2)], 1e6, 1e7, 2.0, digits=digits).excess_kurtosis for digits in (20, 45))
    assert abs(rough - fine) < 1e-20 * fine


def test_threads_and_the_callers_precision_do_not_mix():
    def run(digits):
        return precise([(30, 5)], 12, 24, 2.0, digits=digits)

    wanted = [10, 40, 15, 30] * 2
    expected = [run(digits) for digits in wanted]
    with mpmath.workdps(5), ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(run, digits) for digits in wanted]
        for future, values in zip(futures, expected, strict=True):
            assert future.result() == values
            assert mpmath.mp.dps == 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"digits": 0}, "digits"),
        ({"digits": 2.5}, "digits"),
        ({"n_data": 30}, "n_data ≤ n_input"),
        ({"nu": -1.0}, "nu"),
        ({"nu": [1.0, 2.0]}, "one point"),
        ({"layers": [(0, 2)]}, "positive widths"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=message):
        precise(**{"layers": [(20, 3)], "n_data": 10, "n_input": 20, "nu": 2.0} | change)
