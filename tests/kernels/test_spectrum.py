import numpy as np
import pytest
from kernels.rivals import Equations, random_setting
from scipy.integrate import trapezoid

import lampost

KERNEL = ("kernel", "activation", "phi", "psi", "input_scale", "readout_std")


def spectrum(setting, eigenvalue=1.0):
    given = {name: value for name, value in setting.items() if name in KERNEL}
    return lampost.evaluate("kernel_spectrum", eigenvalue=eigenvalue, **given)


def settings_with_a_bulk(count):
    rng = np.random.default_rng(0)
    settings = [random_setting(rng, decades=1) for _ in range(count)]
    return [each for each in settings if (each["kernel"], each["activation"]) != ("first_layer", "abs")]


@pytest.mark.parametrize("setting", settings_with_a_bulk(24))
def test_density_and_edges_match_another_solver(setting):
    found = spectrum(setting)
    low, high = found.lower_edge_limit.item(), found.upper_edge_limit.item()
    inside = low + (high - low) * np.array([1e-3, 0.03, 0.2, 0.7, 1 - 1e-4])
    gap = low - found.atom_position.item()
    outside = np.array([high * (1 + 1e-4), *([low - 1e-3 * gap] if gap > 1e-4 * high else [])])
    z = np.concatenate([inside, outside]) * (1 + 1e-13j)
    expected = Equations(setting).follow(z)[0].imag / np.pi
    assert expected[4] > 1e3 * expected[5:].max()
    np.testing.assert_allclose(spectrum(setting, z.real).density_limit, expected, 1e-6, 1e-5 * expected.max())


@pytest.mark.parametrize("setting", settings_with_a_bulk(24))
def test_cumulative_is_the_atom_plus_the_integral_of_the_density(setting):
    found = spectrum(setting)
    low, high = found.lower_edge_limit.item(), found.upper_edge_limit.item()
    position = np.linspace(-25, 25, 2001)
    share = 1 / (1 + np.exp(-position))
    found = spectrum(setting, low + (high - low) * share)
    mass = found.density_limit.values * (high - low) * share * (1 - share)
    cumulative = found.cumulative_limit.values
    for end in (700, 900, 1050, 2000):
        integral = trapezoid(mass[: end + 1], position[: end + 1])
        assert cumulative[end] - cumulative[0] == pytest.approx(integral, abs=2e-3)
    assert (cumulative[0], cumulative[-1]) == pytest.approx((found.atom_limit[0].item(), 1), abs=1e-3)


def test_a_gap_inside_the_bulk_is_empty():
    found = spectrum({"kernel": "second_layer", "activation": "erf", "phi": 0.1, "psi": 0.05}, 0.5)
    assert found.density_limit == 0
    assert found.cumulative_limit == pytest.approx(0.9, abs=1e-12)  # n_input eigenvalues lie above


def test_the_hard_edge_and_what_lies_outside():
    found = spectrum({"kernel": "linear", "phi": 1}, [-1, 0, 1e-30, 4, 5])
    np.testing.assert_allclose(found.density_limit, [0, np.inf, 1e15 / np.pi, 0, 0], rtol=1e-12)
    np.testing.assert_allclose(found.cumulative_limit, [0, 0, 0, 1, 1], atol=1e-14)


def test_a_first_layer_moves_the_atom_to_its_built_in_ridge():
    found = spectrum({"kernel": "first_layer", "activation": "relu", "phi": 0.25, "readout_std": 2})
    assert (found.atom_position, found.atom_limit) == (1, 0.75)
    assert (found.lower_edge_limit, found.upper_edge_limit) == pytest.approx((2, 10), rel=1e-14)
