"""The kernel models at the corners of their domains and at random points between: a cell is right, or it is flagged."""

import itertools

import numpy as np
import pytest
from kernels.rivals import ridge_in_mpmath, spectrum_in_mpmath

import lampost
from lampost.status import Status
from lampost.theory import launching
from lampost.theory.kernels import equations
from lampost.theory.kernels.activations import ACTIVATIONS
from lampost.theory.kernels.problem import KERNELS

pytestmark = [pytest.mark.filterwarnings("ignore:.* failed at "), pytest.mark.timeout(300, method="thread")]

RATIOS = [1e-12, 1, 1e12]
EDGES = {
    "kernel": KERNELS,
    "activation": ["identity", "relu", "abs", "tanh"],
    "phi": RATIOS,
    "psi": RATIOS,
    "input_scale": [1e-4, 1e4],
    "readout_std": [0, 1e-12, 1e6],
}


def kernels(count):
    """Every corner, then random points, half of them on or beside a threshold."""
    rng = np.random.default_rng(0)
    phi, psi = 10 ** (rng.uniform(-12, 12, (2, count)) * rng.choice([0.1, 1, 1], (2, count)))
    nudge = 1 + rng.choice([-1, 0, 1], count) * 10 ** rng.uniform(-16, -1, count)
    pairs = [
        (nudge, psi),
        (phi, phi * nudge),
        (phi, nudge),
        (nudge * psi / (1 + psi), psi),
        *4 * [(phi, psi)],
    ]
    between = [
        rng.choice(KERNELS, count),
        rng.choice(list(ACTIVATIONS), count),
        *np.choose(rng.integers(8, size=count), np.array(pairs)).clip(1e-12, 1e12),
        10.0 ** rng.integers(-4, 5, count),
        10 ** rng.uniform(-12, 6, count),
    ]
    corners = zip(*itertools.product(*EDGES.values()), strict=True)
    return {name: np.concatenate(parts) for name, *parts in zip(EDGES, corners, between, strict=True)}


def problems(count):
    given, rng = kernels(count), np.random.default_rng(1)
    size = given["phi"].size
    gammas = [
        np.zeros(size),
        rng.choice([1e-60, 1e50], size),
        *10 ** rng.uniform([[-60], [-9]], [[50], [9]], (2, size)),
    ]
    return given | {
        "teacher": rng.choice(["none", "identity", "relu"], size),
        "centred": rng.random(size) < 0.5,
        "label_noise": rng.choice([0, 1e-300, 1, 1e50], size),
        "gamma": np.choose(rng.integers(4, size=size), gammas),
    }


def some(given, cells):
    return {name: values[cells] for name, values in given.items()}


def one(given, cell):
    return {name: values[cell].item() for name, values in given.items()}


def columns(given):
    return {name: values[:, None] for name, values in given.items()}


@pytest.fixture(scope="module")
def spectra():
    given = kernels(600)
    edges = lampost.evaluate("kernel_spectrum", **given)
    low, high = edges.lower_edge_limit.values[:, None], edges.upper_edge_limit.values[:, None]
    shares = [-1, 0, 1e-300, 1e-60, *np.geomspace(1e-20, 0.01, 10), *np.linspace(0.05, 0.95, 10), 1 - 1e-5, 2]
    return given, lampost.evaluate(
        "kernel_spectrum", eigenvalue=low + (high - low) * shares, **columns(given)
    )


def test_distributions_rise_from_the_atom_to_one(spectra):
    _, found = spectra
    is_done, mass = found.status_asymptotic.values == Status.DONE, found.cumulative_limit.values
    assert is_done.mean() > 0.995 and np.isnan(mass[~is_done]).all()
    assert not (mass < np.fmax.accumulate(mass, axis=1) - 1e-14).any()
    assert (mass[is_done] >= 0).all() and (found.density_limit.values[is_done] >= 0).all()
    # The edges, which another equation gives, are where the mass starts and ends.
    is_wide = (found.upper_edge_limit - found.lower_edge_limit > 1e-6 * found.upper_edge_limit).values[:, 0]
    assert not (abs(mass[:, 3] - found.atom_limit.values[:, 3])[is_wide] > 1e-12).any()
    assert (mass[is_wide, -2] > 1 - 1e-6).all() and (mass[is_wide, -1] == 1).all()
    assert (found.density_limit.values[:, -2] > 0)[is_wide].mean() > 0.9  # or the top bulk is narrower still


@pytest.mark.slow
def test_spectra_against_mpmath(spectra):
    given, found = spectra
    eigenvalue = found.eigenvalue.values
    inside = (found.lower_edge_limit < eigenvalue) & (eigenvalue < found.upper_edge_limit)
    cells = np.argwhere(
        inside.values & (eigenvalue > 1e-100) & (found.status_asymptotic.values == Status.DONE)
    )
    for row, column in np.random.default_rng(0).choice(cells, 40):
        setting = one(given, row) | {"teacher": "none", "label_noise": 0, "centred": True}
        # Right for some eigenvalue within rounding of the given one.
        ends = [spectrum_in_mpmath(setting, eigenvalue[row, column] * (1 + side * 4e-15)) for side in (-1, 1)]
        ours = np.array([found.density_limit[row, column], found.cumulative_limit[row, column]])
        slack = np.array([1e-9 * ours[0] + 1e-30 / eigenvalue[row, column], 1e-11])
        assert (np.min(ends, axis=0) - slack <= ours).all() and (ours <= np.max(ends, axis=0) + slack).all()


@pytest.mark.parametrize("ratio", [1e8, 1e10, 1e12])
def test_a_narrow_bulk_is_a_semicircle(ratio):
    x = np.array([-0.9, -0.5, 0, 0.3, 0.8])
    expected = 0.5 + (x * np.sqrt(1 - x**2) + np.arcsin(x)) / np.pi
    product = {"kernel": "second_layer", "activation": "identity"}
    for given, variance in (
        ({"kernel": "linear", "phi": ratio}, 1 / ratio),
        (product | {"phi": ratio, "psi": 1}, 2 / ratio),
    ):
        found = lampost.evaluate("kernel_spectrum", eigenvalue=1 + 2 * x * variance**0.5, **given)
        np.testing.assert_allclose(found.cumulative_limit, expected, atol=ratio**-0.5)


def test_a_light_bulk_keeps_its_digits_beside_the_atom():
    found = lampost.evaluate("kernel_spectrum", kernel="linear", phi=1e-12, eigenvalue=1e12)
    assert found.density_limit.item() == pytest.approx(1e-18 / np.pi, rel=1e-9, abs=0)


@pytest.mark.parametrize("eigenvalue", [1e-100, 1e-300, 5e-324])
def test_the_density_at_a_hard_edge(eigenvalue):
    given = {"activation": "identity", "phi": 1, "readout_std": 1, "eigenvalue": eigenvalue}
    wide = lampost.evaluate("kernel_spectrum", kernel="ntk", psi=1e-12, input_scale=1e-4, **given)
    assert wide.density_limit == pytest.approx(eigenvalue**-0.5 / 2e-8**0.5 / np.pi, rel=1e-9)
    square = lampost.evaluate("kernel_spectrum", kernel="second_layer", psi=1, **given)
    assert square.density_limit == pytest.approx(3**0.5 / (2 * np.pi) * eigenvalue ** (-2 / 3), rel=1e-9)


def test_a_search_that_reaches_its_bound_is_flagged(monkeypatch):
    monkeypatch.setattr(equations, "_MOST_HEIGHTS", 3)
    monkeypatch.setattr(launching, "is_ready", lambda function: False)
    monkeypatch.setattr(launching, "_PATIENCE_SECONDS", np.inf)
    monkeypatch.setattr(launching, "interpreted", launching.interpreted.__wrapped__)
    found = lampost.evaluate("kernel_spectrum", kernel="linear", phi=2, eigenvalue=[1, 9])
    assert found.status_asymptotic.values.tolist() == [Status.FAILED, Status.DONE]


def test_ridge_errors_are_ordered():
    given = problems(5000)
    found = lampost.evaluate("kernel_ridge", **given)
    train, test = found.train_error_limit.values, found.test_error_limit.values
    assert (train >= 0).all() and (test >= 0).all() and np.isfinite(test[given["gamma"] > 0]).all()
    assert (train <= (test + given["label_noise"]) * (1 + 1e-11)).all()
    stiffer = lampost.evaluate("kernel_ridge", **given | {"gamma": np.clip(3 * given["gamma"], 1e-60, 1e50)})
    assert (train <= stiffer.train_error_limit * (1 + 1e-11) + 1e-305).all()


@pytest.mark.slow
def test_ridge_against_mpmath():
    given = problems(1000)
    has_rival = (given["gamma"] > 0) & (given["kernel"] != "first_layer") & (given["label_noise"] == 1)
    given = some(given, np.flatnonzero(has_rival & (given["gamma"] < 1e10))[::3])
    found = lampost.evaluate("kernel_ridge", **given)
    expected = [ridge_in_mpmath(one(given, cell), gamma) for cell, gamma in enumerate(given["gamma"])]
    np.testing.assert_allclose(
        found[["train_error_limit", "test_error_limit"]].to_array().T, expected, 1e-10, 1e-40
    )


def test_narrow_errors_are_not_negative():
    given, rng = some(problems(400), slice(None, None, 2)), np.random.default_rng(0)
    size = given.pop("phi").size
    sizes = np.rint(
        10
        ** np.where(rng.random((3, size)) < 0.5, rng.choice([0, 12], (3, size)), rng.uniform(0, 6, (3, size)))
    )
    given |= dict(zip(("n_data", "n_input", "width"), sizes, strict=True)) | {"psi": None, "centred": True}
    found = lampost.evaluate("kernel_ridge", outputs=["test_error_narrow", "train_error_narrow"], **given)
    train, test = found.train_error_narrow.values, found.test_error_narrow.values
    assert np.isnan(test).mean() < 0.01 and not (test < 0).any() and not (train < 0).any()
    assert not (train > (test + given["label_noise"]) * (1 + 1e-9)).any()


@pytest.mark.parametrize("stride", [16, pytest.param(3, marks=pytest.mark.slow)])
def test_descent_goes_from_the_labels_to_the_ridge_fit(stride):
    given = some(problems(1500), slice(None, None, stride))
    bulk, gamma = lampost.evaluate("kernel_spectrum", **{name: given[name] for name in EDGES}), given["gamma"]
    low, high = bulk.lower_edge_limit.values + gamma, bulk.upper_edge_limit.values + gamma
    share = np.random.default_rng(0).choice([1 - 1e-9, 0.5, 0.5, 1e-3, 1e-12, 1e-40], high.size)
    rate = np.clip(share / np.maximum(high, 1e-300), 1e-30, 1e30)
    cells = rate * high < 1
    given, rate, low, high = some(given, cells), rate[cells], low[cells], high[cells]
    steps = [0, 1, 2, 1e3, 2**24, 2**24 + 2, 1e12]
    found = lampost.evaluate("kernel_descent", learning_rate=rate[:, None], steps=steps, **columns(given))
    assert (found.status_asymptotic == Status.DONE).mean() > 0.99
    train, test = found.train_error_limit.values, found.test_error_limit.values
    assert not (train < 0).any() and not (test < 0).any()

    clean = lampost.evaluate("kernel_ridge", **given | {"gamma": 1e50}).test_error_limit.values
    labels = clean + given["label_noise"]
    assert not (abs(train[:, 0] - labels) > 1e-8 * labels).any()
    assert not (abs(test[:, 0] - clean) > 1e-8 * labels).any()
    assert not (np.diff(train) > 1e-8 * train[:, :-1] + 1e-13 * labels[:, None])[given["gamma"] == 0].any()

    ridge, atom = lampost.evaluate("kernel_ridge", **given), bulk.atom_position.values[cells]
    slowest = np.where(atom > 0, atom + given["gamma"], low)
    has_ended = np.minimum(rate * slowest, 1 - rate * high) > 1e-10
    assert has_ended.mean() > 0.2
    assert not (abs(train[:, -1] - ridge.train_error_limit) > 1e-7 * train[:, -1] + 1e-14 * labels)[
        has_ended
    ].any()
    assert not (abs(test[:, -1] - ridge.test_error_limit) > 1e-7 * test[:, -1] + 1e-40 * labels)[
        has_ended
    ].any()


def test_one_tiny_step_on_loud_noise():
    rate, given = (
        np.array([1e-3, 1e-12, 1e-28]),
        {"kernel": "linear", "phi": 0.5, "teacher": "none", "steps": 1},
    )
    found = lampost.evaluate("kernel_descent", learning_rate=rate, label_noise=1e50, **given)
    np.testing.assert_allclose(found.test_error_limit, 4 * rate**2 * 1e50 / 0.5, rtol=1e-9)


def test_an_error_drowned_by_the_initial_output_is_flagged():
    """The linear part of the initial output is unlearnt in a few steps, and the faint rest never."""
    network = {"kernel": "second_layer", "activation": "tanh", "input_scale": 1e-4, "phi": 0.5, "psi": 0.1}
    given = {
        "readout_std": 1e6,
        "centred": False,
        "teacher": "none",
        "learning_rate": 5e6,
        "steps": [1, 10**5],
    }
    found = lampost.evaluate("kernel_descent", **network, **given)
    assert found.status_asymptotic.values.tolist() == [Status.DONE, Status.FAILED]


@pytest.mark.parametrize("model", ["kernel_ridge", "kernel_descent", "kernel_spectrum"])
def test_the_smallest_matrices(model):
    given = kernels(0) if model == "kernel_spectrum" else problems(0)
    given = some(given, slice(None, None, 37))
    sizes = np.random.default_rng(0).choice([1, 2, 5], (3, given["phi"].size))
    given |= dict(zip(("n_data", "n_input", "width"), sizes, strict=True)) | {"phi": None, "psi": None}
    given |= {"learning_rate": 1e-30, "steps": 10**12} if model == "kernel_descent" else {}
    found = lampost.evaluate(
        model, methods="monte_carlo", monte_carlo={"samples": 2}, invalid="flag", **given
    )
    found = found.isel(point=found.status_monte_carlo.values != Status.INVALID)
    assert (found.to_array() >= 0).all()
