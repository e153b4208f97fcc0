import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import ortho_group

from lampost.errors import InputError, NotConverged
from lampost.theory.free import atoms, empirical, fuss_catalan, marchenko_pastur, semicircle

COIN = atoms([-1, 1])
NESTED = marchenko_pastur(2) * atoms([1, 4], [0.7, 0.3]) + semicircle(1)
SCALES = st.floats(-4, 4).map(lambda exponent: 10**exponent)
POSITIVE = st.recursive(
    st.one_of(
        SCALES.map(marchenko_pastur),
        st.integers(1, 6).map(fuss_catalan),
        st.builds(lambda a, b, p: atoms([0, a, b], [p, 0.9 - p, 0.1]), SCALES, SCALES, st.floats(0, 0.9)),
    ),
    lambda laws: st.builds(lambda a, b: a + b, laws, laws) | st.builds(lambda a, b: a * b, laws, laws),
    max_leaves=4,
)
LAWS = POSITIVE | st.builds(lambda a, b, v: (a - b + semicircle(v)) * b, POSITIVE, POSITIVE, SCALES)


@pytest.mark.parametrize("scale", [1e-40, 1, 1e30])
def test_semicircles_add_their_variances_at_any_scale(scale):
    summed = sum(semicircle(share * scale**2) for share in (1e-18, 0.25, 0.75))
    gaps = 10.0 ** -np.arange(1, 10)
    inside, outside = scale * np.r_[0, 2 - gaps, gaps - 2], scale * np.r_[2 + gaps, -2 - gaps, 1e12]
    assert_allclose(
        summed.density(inside) * scale, np.sqrt(4 - (inside / scale) ** 2) / (2 * np.pi), rtol=2e-6
    )
    assert not summed.density(outside).any()
    z = np.r_[outside, inside + 1e-9j * scale, inside - 1j * scale]
    assert_allclose(summed.cauchy(z), 2 / (z + np.sqrt(z - 2 * scale) * np.sqrt(z + 2 * scale)), rtol=1e-9)


def test_two_coins_add_to_the_arcsine_law():
    x = np.array([-1.999999, -1, 0, 0.3, 1.9])
    assert_allclose((COIN + COIN).density(x), 1 / (np.pi * np.sqrt(4 - x**2)), rtol=1e-8)
    assert list((COIN + COIN).density([-2, 2, 2 + 1e-9])) == [np.inf, np.inf, 0]


@pytest.mark.parametrize("depth", [1, 2, 3, 7, 500])
def test_fuss_catalan_has_its_parametric_density(depth):
    points, densities = [], []
    for share in (0.01, 0.3, 0.6, 0.9, 0.999) if depth < 10 else (0.01, 0.3, 0.6, 0.9):
        angle = mpmath.mpf(share) * mpmath.pi / (depth + 1)
        one, last, whole = (mpmath.sin(k * angle) for k in (1, depth, depth + 1))
        points.append(float(whole ** (depth + 1) / (one * last**depth)))
        densities.append(float(one**2 * last ** (depth - 1) / (mpmath.pi * whole**depth)))
    assert_allclose(fuss_catalan(depth).density(points), densities, rtol=1e-8)
    edge = (depth + 1) * (1 + 1 / depth) ** depth
    assert list(fuss_catalan(depth).density([-1e-9, 0, edge * (1 + 1e-9)])) == [0, np.inf, 0]
    if depth < 10:
        product = np.prod([marchenko_pastur(1)] * depth)
        assert_allclose(product.density(points), densities, rtol=1e-8)


def test_two_projections_have_atoms_and_a_jacobi_bulk():
    p, q = 0.8, 0.6
    law = atoms([0, 1], [0.2, p]) * atoms([0, 1], [0.4, q])
    assert law.point_masses() == {0: 0.4, 1: 0.4}
    lower, upper = p + q - 2 * p * q + np.array([-2, 2]) * np.sqrt(p * q * (1 - p) * (1 - q))
    x = np.linspace(lower, upper, 9)[1:-1]
    assert_allclose(
        law.density(x), np.sqrt((upper - x) * (x - lower)) / (2 * np.pi * x * (1 - x)), rtol=1e-10
    )
    assert not law.density([0, 1e-14, 1 - 1e-12, 1]).any()
    assert law.cauchy(-1e-60) == pytest.approx(-0.4e60, rel=1e-12)
    assert law.cauchy(1 + 2**-26) == pytest.approx(0.4 * 2**26, rel=1e-6)


def test_atoms_of_a_sum_and_a_rounded_position():
    law = atoms([0.1, 5], [0.9, 0.1]) + atoms([0.2, 7], [0.7, 0.3])
    assert law.point_masses() == {0.3: 0.6, 7.1: 0.2}
    assert not law.density([0.3, 0.1 + 0.2, 7.1]).any()


def test_real_z_in_a_gap_where_g_vanishes():
    law = COIN + semicircle(0.25)
    assert law.cauchy(0.0) == pytest.approx(0, abs=1e-15)
    assert law.cauchy(1e-5) == pytest.approx(-1e-5 / 0.75, rel=1e-8)


@pytest.mark.parametrize("phi", [1, 2, 5])
@pytest.mark.parametrize("shift", [0, 2, -7.5])
def test_g_vanishes_midway_between_two_shifted_bulks(phi, shift):
    """There the bulks' mean, 1, meets the zero of the coin's G. It is a gap, and for phi = 1 its edge."""
    law = marchenko_pastur(phi) + atoms([shift - 1, shift + 1])
    assert law.density(shift + 1) == 0
    assert law.cauchy(shift + 1) == pytest.approx(0, abs=1e-12)


def test_a_cusp_has_no_density_and_a_cube_root_beside_it():
    x = np.array([0, 1e-9, -1e-9])
    assert_allclose((COIN + semicircle(1)).density(x), np.sqrt(3) / (2 * np.pi) * np.cbrt(abs(x)), rtol=1e-4)


@pytest.mark.parametrize("shift", [0.5, 2, 3, 10])
def test_shifted_arcsine_laws_keep_their_hard_edges(shift):
    coin = atoms([shift - 1, shift + 1])
    assert (coin + coin).density(2 * shift + np.array([-2, 2])).tolist() == [np.inf, np.inf]


def test_an_atom_that_is_also_a_hard_edge():
    law = atoms([1, 0, 2, 10]) * atoms([4, 0, 50, 2])
    assert law.density([-1, 0, 600]).tolist() == [0, 0, 0]
    with pytest.raises(InputError, match="in the spectrum"):
        law.cauchy([-1, 0])


@settings(max_examples=20)
@given(LAWS)
def test_any_law_has_a_cauchy_transform_with_its_exact_moments(law):
    moments = [1.0, *map(float, law.moments(8))]
    far = 40 * law._radius * np.exp(1j)
    assert law.cauchy(far) == pytest.approx(np.polyval(moments[::-1], 1 / far) / far, rel=1e-12, abs=0)
    # Pick's criterion: the values at these points extend to one function of the upper half-plane.
    z = np.sqrt(moments[2]) * np.geomspace(1e-3, 10, 12) * (np.array([1, 1, -1] * 4) + 0.01j)
    g = law.cauchy(z)
    pick = (g.conj() - g[:, None]) / (z[:, None] - z.conj())
    size = np.sqrt(pick.diagonal().real)
    assert np.linalg.eigvalsh(pick / size / size[:, None]).min() > -1e-7


@pytest.mark.slow
@pytest.mark.parametrize(
    "law", [NESTED, (semicircle(0.1) + COIN) * marchenko_pastur(0.5) - 3, 2 - NESTED / 3]
)
def test_density_and_atoms_carry_the_exact_moments(law):
    x = np.linspace(-11, 12, 4001)
    density, masses = law.density(x), law.point_masses()
    for order, moment in enumerate([1, *law.moments(2)]):
        found = np.trapezoid(density * x**order, x) + sum(p * t**order for t, p in masses.items())
        assert found == pytest.approx(moment, rel=2e-3)


def test_against_rotated_matrices():
    rng, n = np.random.default_rng(0), 600
    x, w = rng.normal(size=(2 * n, n)), rng.normal(size=(n, n))
    wishart, wigner = x.T @ x / (2 * n), (w + w.T) / np.sqrt(2 * n)
    root, spectrum = np.sqrt(np.repeat([1, 4], [420, 180])), rng.exponential(size=n)
    nested = root[:, None] * wishart * root + wigner
    turn = ortho_group.rvs(n, random_state=rng) * np.sqrt(spectrum)
    z = np.array([-2, 0, 1, 3, 6]) + 0.5j
    for law, matrix in [(NESTED, nested), (NESTED * empirical(spectrum), turn.T @ nested @ turn)]:
        assert_allclose(law.cauchy(z), empirical(np.linalg.eigvalsh(matrix)).cauchy(z), rtol=10 / n)


def test_a_singular_gram_matrix_has_an_exact_atom():
    x = np.random.default_rng(0).normal(size=(30, 100))
    law = empirical(np.linalg.eigvalsh(x.T @ x))
    assert law.point_masses()[0] == 0.7
    assert (law * semicircle()).point_masses() == {0: 0.7}


@pytest.mark.parametrize(
    "law",
    [NESTED, atoms([1000, 1001, 1003]), fuss_catalan(3), marchenko_pastur(0.3) * atoms([-0.6, 0.1, 0.7])],
)
def test_r_and_s_invert_the_cauchy_transform(law):
    z = law._radius * np.array([1.001, -1.5, 30, 1 + 1j, 1 - 2j])
    g = law.cauchy(z)
    assert_allclose(law.r_transform(g) + 1 / g, z, rtol=1e-10)
    if law._bounds[0] >= 0:
        assert_allclose(law.s_transform(z * g - 1), g / (z * g - 1), rtol=1e-9)
    mean = float(law.moments(1)[0])
    assert_allclose(law.r_transform([0, 1e-18]), mean, rtol=1e-12)
    assert_allclose(law.s_transform([0, 1e-18]), 1 / mean, rtol=1e-12)


def test_r_and_s_in_closed_form():
    g, y = np.array([-40, 0.1, 0.4j, 1e5]), np.array([-0.49, 0.3, 1j, 50])
    assert_allclose(COIN.r_transform(g), (np.sqrt(1 + 4 * g**2) - 1) / (2 * g), rtol=1e-12)
    assert_allclose(atoms([0, 1]).s_transform(y), (1 + y) / (0.5 + y), rtol=1e-12)
    assert_allclose((marchenko_pastur(1) + marchenko_pastur(1)).s_transform(0.3), 1 / 2.3, rtol=1e-12)
    assert (3 * semicircle(2) - 1).r_transform(5) == 89


def test_shapes_types_and_the_lower_half_plane():
    z = np.array([[1 + 1j, 1 - 1j], [20, -9]])
    g = NESTED.cauchy(z)
    assert g[0, 1] == g[0, 0].conjugate()
    assert g.tolist() == [[pytest.approx(NESTED.cauchy(point)) for point in row] for row in z]
    assert isinstance(NESTED.cauchy(20), float)
    assert NESTED.density([]).shape == (0,)
    assert (np.float64(0) * NESTED).point_masses() == {0: 1}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NESTED.cauchy([20, 1.0]), "z = 1 is in the spectrum"),
        (lambda: semicircle().cauchy(0), "in the spectrum"),
        (lambda: COIN.cauchy(1), "in the spectrum"),
        (lambda: marchenko_pastur(0.5).cauchy(0), "in the spectrum"),
        (lambda: (marchenko_pastur(0.5) * marchenko_pastur(3)).cauchy(0), "in the spectrum"),
        (lambda: (semicircle() + semicircle(3)).cauchy(4 - 1e-11), "in the spectrum"),
        (lambda: NESTED.cauchy(np.nan), "finite"),
        (lambda: NESTED.density(1j), "real numbers"),
        (lambda: semicircle() * COIN, "keeps one sign"),
        (lambda: COIN.s_transform(0.1), "mean 0"),
        (lambda: COIN.r_transform(0.6j), "beyond the range"),
        (lambda: atoms([0, 1]).s_transform(-0.7), "beyond the range"),
        (lambda: marchenko_pastur(2).r_transform(2), "beyond the range"),
        (lambda: marchenko_pastur(0), "phi"),
        (lambda: semicircle(-1), "variance"),
        (lambda: fuss_catalan(1.5), "depth"),
        (lambda: atoms([1, 2], [0.5, 0.6]), "add up to 1"),
        (lambda: atoms([1, 2], [1]), "one weight a point"),
        (lambda: empirical(np.eye(3)), "shape"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_point_that_rounding_cannot_resolve_is_flagged():
    with pytest.raises(NotConverged, match="too near an atom"):
        (marchenko_pastur(0.5) + 1).cauchy(1 + 1e-15j)


@pytest.mark.parametrize("bulk", [semicircle(1), marchenko_pastur(0.5)], ids=repr)
@pytest.mark.parametrize("width", [2.0**-39, 2.0**-43])
def test_a_bulk_too_narrow_to_resolve_is_flagged(bulk, width):
    with pytest.raises(NotConverged, match="too narrow"):
        (bulk * width + 1).density(1 + width / 4)


def test_atoms_and_hard_edges_are_not_taken_for_narrow_bulks():
    assert (marchenko_pastur(0.5) + 1).density([1, 1 + 1e-12]).tolist() == [0, 0]
    assert (fuss_catalan(3) + 1).density(1) == np.inf
