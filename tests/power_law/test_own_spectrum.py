"""A spectrum from a user's file."""

import numpy as np
import pandas as pd
import pytest

import lampost
from lampost.errors import InputError

LEARNERS = {"n_data": [3, 40, 150, 5000], "width": [90, 41, 60, 10**6], "ridge": [0, 0, 1e-3, 1e-14]}


def errors(**point):
    found = lampost.evaluate("power_law", label_noise=0.01, **LEARNERS, **point)
    return np.array([found.test_error_limit, found.train_error_limit])


def table(n_modes):
    rank = np.random.default_rng(0).permutation(n_modes) + 1.0
    return pd.DataFrame({"eigenvalue": rank**-1.5, "teacher": (-1) ** rank * rank**-0.35})


@pytest.mark.parametrize("n_modes", [200, 300_000])
def test_a_power_law_in_a_file_is_the_power_law(tmp_path, n_modes):
    modes, expected = table(n_modes), errors(capacity=1.5, source=0.4, n_modes=n_modes)
    np.savez(tmp_path / "teacher.npz", **modes)
    np.savez(tmp_path / "signal.npz", eigenvalue=modes.eigenvalue, signal=modes.eigenvalue * modes.teacher**2)
    np.save(tmp_path / "alone.npy", modes.eigenvalue)
    for name, more in (("teacher.npz", {}), ("signal.npz", {}), ("alone.npy", {"source": 0.4})):
        np.testing.assert_allclose(errors(spectrum=str(tmp_path / name), **more), expected, rtol=1e-11)


def test_equal_eigenvalues_give_isotropic_ridge(tmp_path):
    np.savez(tmp_path / "flat.npz", eigenvalue=np.ones(1000), signal=np.full(1000, 1e-3))
    found = lampost.evaluate("power_law", spectrum=str(tmp_path / "flat.npz"), n_data=400, label_noise=0.3)
    assert found.test_error_limit == pytest.approx(0.6 + 0.3 * 400 / 600, rel=1e-12)


def test_real_matrices_on_two_plateaus(tmp_path):
    np.savez(tmp_path / "two.npz", eigenvalue=np.repeat([0.01, 1], [200, 30]), teacher=np.ones(230))
    point = {"spectrum": str(tmp_path / "two.npz"), "n_data": 70, "width": 120, "ridge": 0.01}
    found = lampost.evaluate(
        "power_law", methods=["asymptotic", "monte_carlo"], monte_carlo={"samples": 48}, **point
    )
    for name in ("test_error", "train_error"):
        assert found[f"{name}_mc_se"] < 0.06 * found[f"{name}_limit"]
        assert abs(found[f"{name}_mc"] - found[f"{name}_limit"]) < 4 * found[f"{name}_mc_se"]


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n2\n0.125\n",
        "0.5,\n2,\n0.125,\n",
        "λ\n0.5\n2\n0.125\n",
        "Eigenvalues\r\n2\r\n0.5\r\n0.125\r\n",
        "My spectrum\n\nk;eigenvalue\n1;2,0\n2;0,5\n3;0,125\n",
        "eigenvalue\n2\n0.5\n0.125\n0\n-1e-17\n3e-17\n",
    ],
)
def test_the_same_spectrum_as_people_save_it(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, "utf-8", newline="")
    np.save(tmp_path / "a.npy", [2, 0.5, 0.125])
    found, expected = (errors(spectrum=str(tmp_path / name), source=1) for name in ("a.csv", "a.npy"))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("eigenvalue,teacher\n1,1\n-0.5,1\n", "row 3 gives -0.5, but .* cannot be negative"),
        ("eigenvalue,teacher\n1,1\n0.5,\n", "row 3 .* finite number"),
        ("eigenvalue,signal\n1,1\n0,0.2\n", "row 3 .* add its signal to label_noise"),
        ("eigenvalue,signal\n1,-1\n", "cannot be negative"),
        ("eigenvalue,teacher\n0,1\n", "none of its eigenvalues"),
        *((f"{cell}\n1\n0.5\n", "first row") for cell in ("NaN", "n/a", "#DIV/0!", "２．５")),
        ("1,0.3\n0.5,0.2\n", "one column named eigenvalue"),
        ("eigenvalue\n1\n0.5\n", "has no teacher"),
    ],
)
def test_refusals(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text, "utf-8")
    with pytest.raises(InputError, match=f"a.csv.*{message}"):
        errors(spectrum=str(tmp_path / "a.csv"))


def test_workers_need_no_file_and_an_edit_makes_the_cube_stale(tmp_path, client):
    table(50).to_csv(path := tmp_path / "modes.csv", index=False)
    grid = {"spectrum": str(path), "n_data": [10, 20]}
    study = {"model": "power_law", "grid": grid, "store": str(tmp_path / "a.zarr")}
    expected = lampost.evaluate("power_law", n_data=[10, 20], capacity=1.5, source=0.4, n_modes=50)
    found = lampost.sweep(study, client=client)
    np.testing.assert_allclose(found.test_error_limit.squeeze(), expected.test_error_limit, rtol=1e-12)
    table(51).to_csv(path, index=False)
    with pytest.raises(lampost.LampostError, match="contents of spectrum"):
        lampost.sweep(study, client=client)
