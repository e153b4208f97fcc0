"""The model `bayesian_network` and its report."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from judging import checks_of, decided, parts_of

import lampost
import lampost_analysis
from lampost.data import ReadOptions, read_outputs
from lampost.models.subsets import RowSplit, Samples
from lampost.status import Status
from lampost.theory.posterior import ensembles
from lampost_analysis.sections import Table

RNG = np.random.default_rng(0)
X = RNG.standard_normal((40, 4))
Y = np.tanh(X @ RNG.standard_normal((4, 3))) + 0.3 * RNG.standard_normal((40, 3))
KINDS = np.array(["cat", "dog", "eel"])[Y.argmax(axis=1)]
NETWORK = {"depth": 2, "width": 6, "noise_variance": 0.2}


@pytest.fixture
def file(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    return tmp_path / "data.npz"


def along(**axes):
    return {name: xr.DataArray(values, dims=name) for name, values in axes.items()}


def test_a_linear_network_with_one_output_is_deep_linear_data(tmp_path):
    np.savez(tmp_path / "one.npz", x=X, y=Y[:, 0])
    grid = {"data": tmp_path / "one.npz", "target": "y", "width": 6, "centre": True, "scale": True}
    grid |= along(depth=[0, 3], n_data=[4, 20], noise_variance=[0.01, 0.2], sigma2=[0.5, 2])
    new, old = lampost.evaluate("bayesian_network", **grid), lampost.evaluate("deep_linear_data", **grid)
    for name in ("log_marginal_likelihood", "holdout_error", "holdout_log_density", "holdout_coverage"):
        np.testing.assert_allclose(new[f"{name}_renormalised"], old[name], rtol=1e-11)
        assert not new[f"{name}_renormalised_se"].any()


@pytest.mark.parametrize(
    ("method", "outputs"), [("infinite_width", 3), ("infinite_width", 1), ("renormalised", 1)]
)
def test_scores_are_those_of_posterior(file, method, outputs):
    activations, sigma2 = ["identity", "leaky_relu", "erf"], [0.7, 1.6]
    cube = lampost.evaluate(
        "bayesian_network", data=file, target="y", n_outputs=outputs, n_data=12, slope=0.3, centre=True,
        methods=method, **NETWORK, **along(activation=activations, sigma2=sigma2),
    )  # fmt: skip
    x, y, x_test, y_test = Samples(X, Y).arrays(RowSplit(12, 8, 0, True, False, outputs))
    for row, column in np.ndindex(3, 2):
        post = lampost.posterior(
            x, y, **NETWORK, sigma2=sigma2[column], activation=activations[row], method=method, centre=True,
            slope=0.3 if row == 1 else None,
        )  # fmt: skip
        cell, label = cube.isel(activation=row, sigma2=column), post.predict(x_test, noise=True)
        lower, upper = label.interval(0.9)
        expected = {
            "log_marginal_likelihood": post.log_marginal_likelihood,
            "holdout_error": np.mean((label.mean - y_test) ** 2),
            "holdout_coverage": np.mean((lower < y_test) & (y_test < upper)),
        }
        if method == "infinite_width":
            squares = (label.mean - y_test) ** 2 / label.variance
            expected["holdout_log_density"] = -np.mean(squares + np.log(2 * np.pi * label.variance)) / 2
        for name, value in expected.items():
            assert cell[f"{name}_{method}"].item() == pytest.approx(value, rel=1e-8), name


def test_classes_come_from_words_numbers_or_columns_alike(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    frame.assign(kind=[kind.upper() if n % 2 else f" {kind}" for n, kind in enumerate(KINDS)]).to_csv(
        tmp_path / "words.csv", index=False
    )
    frame.assign(kind=KINDS).to_csv(tmp_path / "bare.csv", index=False, header=False)
    frame.assign(kind=pd.Categorical(KINDS)).to_parquet(tmp_path / "words.parquet")
    frame.assign(kind=Y.argmax(axis=1) * 5 + 5).to_excel(tmp_path / "numbers.xlsx", index=False)
    frame.join(pd.get_dummies(KINDS, dtype=int)).to_csv(tmp_path / "columns.csv", index=False)
    sources = [
        ("words.csv", "kind", False), ("bare.csv", -1, False), ("words.parquet", "kind", True),
        ("numbers.xlsx", "kind", True), ("columns.csv", "cat|dog|eel", False),
    ]  # fmt: skip
    x, y, x_test, y_test = Samples(X, np.eye(3)[Y.argmax(axis=1)]).arrays(RowSplit(32, 8, 0, False, False, 3))
    post = lampost.posterior(x, y, **NETWORK, method="infinite_width")
    for name, target, classes in sources:
        cell = lampost.evaluate(
            "bayesian_network",
            data=tmp_path / name,
            target=target,
            classes=classes,
            methods="infinite_width",
            **NETWORK,
        )
        assert cell.log_marginal_likelihood_infinite_width == pytest.approx(post.log_marginal_likelihood), (
            name
        )
        assert cell.holdout_accuracy_infinite_width == np.mean(
            post.predict(x_test).mean.argmax(1) == y_test.argmax(1)
        )


def test_a_missing_class_is_no_class(tmp_path):
    pd.DataFrame({"a": X[:, 0], "kind": ["NA", "", *KINDS[2:]]}).to_csv(tmp_path / "gaps.csv", index=False)
    with pytest.raises(lampost.InputError, match=r"row 2, column 'kind'.*drop rows"):
        read_outputs(tmp_path / "gaps.csv", ["kind"], False, ReadOptions())
    assert read_outputs(tmp_path / "gaps.csv", ["kind"], False, ReadOptions(drop="rows")).y.shape == (38, 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"activation": "tanh"}, "unknown activation 'tanh'"),
        ({"activation": "leaky_relu"}, "leaky_relu and slope go together"),
        ({"slope": 0.5}, "leaky_relu and slope go together"),
        ({"n_outputs": 4}, "n_outputs is 4, but the target gives 3"),
        ({"width": 2}, "as wide as the 3 outputs"),
        ({"noise_variance": 0, "methods": "monte_carlo"}, "needs label noise"),
        ({"noise_variance": 0, "methods": "infinite_width"}, "must pass through every sample"),
        ({"classes": True}, "classes takes one target"),
        ({"target": "y[0]", "classes": True}, "takes 40 values in 40 rows"),
        ({"target": "y|y[1]"}, "names a column twice"),
    ],
)
def test_refusals(file, settings, message):
    with pytest.raises(lampost.InputError, match=message):
        lampost.evaluate("bayesian_network", **{"data": file, "target": "y"} | NETWORK | settings)


def test_chains_that_do_not_converge_fail_their_cell_even_without_the_evidence(file, monkeypatch):
    def ensemble_of(network, method, *rest):
        if network.sigma2 == 2:
            raise lampost.NotConverged("the chains have not converged")
        return real(network, "infinite_width", *rest)

    real = ensembles.ensemble_of
    monkeypatch.setattr(ensembles, "ensemble_of", ensemble_of)
    point = {"data": file, "target": "y", "methods": "renormalised", "sigma2": [1, 2]} | NETWORK
    with pytest.warns(RuntimeWarning, match="failed at 1 of 2"):
        cube = lampost.evaluate("bayesian_network", **point)
    assert cube.status_renormalised.values.tolist() == [Status.DONE, Status.FAILED]
    with pytest.raises(lampost.NotConverged):
        lampost.evaluate("bayesian_network", **point, outputs="holdout_error")


def test_layers_keep_their_order(file):
    cube = lampost.evaluate(
        "bayesian_network", data=file, target="y", n_outputs=1, noise_variance=0.2,
        **along(layers=["3x1+9x1+9x1", "9x2+3x1"]),
    )  # fmt: skip
    assert cube.layers.values.tolist() == ["3x1+9x2", "9x2+3x1"]


def planted(file, activation):
    """A cube whose sampled numbers are made up: the renormalised ones, 0.4 too high unless the network is linear."""
    cube = lampost.evaluate(
        "bayesian_network", data=file, target="y", n_outputs=1, n_data=8, noise_variance=0.2,
        **along(activation=activation, depth=[2, 8], lambda_post=[0.5, 1, 2], sigma2=[0.7, 1]),
    )  # fmt: skip
    rng, sampled = np.random.default_rng(0), {"method": "monte_carlo", "samples": 1000}
    cube["status_monte_carlo"] = cube.status_renormalised.copy()
    for output in ("log_marginal_likelihood", "holdout_error", "holdout_log_density"):
        theory, name = cube[f"{output}_renormalised"], f"{output}_mc"
        values = theory + 0.4 * (cube.activation != "identity") + 1e-3 * rng.standard_normal(theory.shape)
        cube[name] = values.assign_attrs(theory.attrs | sampled | {"standard_error": f"{name}_se"})
        cube[f"{name}_se"] = xr.full_like(theory, 1e-3).assign_attrs(
            sampled | {"estimates": "", "standard_error": ""}
        )
    return cube


def test_only_linear_cells_get_a_verdict_and_the_others_are_measured(file):
    cube = planted(file, ["identity", "relu"])
    parts = parts_of(cube, draw=True)
    assert [check.passed for check in decided(parts).values()] == [True, True]
    tables = {part.name: part.data for part in parts if isinstance(part, Table)}
    misses = tables["approximations"].query("method == 'renormalised'").groupby("activation")["rms"].max()
    assert misses["relu"] == pytest.approx(0.4, abs=0.002) and misses["identity"] < 0.002
    linear = cube.sel(activation="identity")
    gain = (linear.log_marginal_likelihood_renormalised - linear.log_marginal_likelihood_infinite_width) / 8
    spread = tables["collapse"].set_index("activation")["between depths"]
    assert spread["identity"] == pytest.approx(np.sqrt(gain.var("depth", ddof=1).mean()))
    cost = abs(linear.log_marginal_likelihood_renormalised.diff("sigma2"))
    wide = abs(cube.log_marginal_likelihood_infinite_width.diff("sigma2")).mean(
        ["activation", "lambda_post", "sigma2"]
    )
    cost = cost.sel(depth=wide.idxmax()).values.ravel()  # the depth at which the prior matters most
    np.testing.assert_allclose(tables["poor_prior"].query("activation == 'identity'")["cost"], cost)

    cube["log_marginal_likelihood_mc"] += 0.01
    assert not any(check.passed for check in checks_of(cube).values())
    assert not checks_of(planted(file, ["erf", "relu"]))


@pytest.mark.slow
def test_a_sweep_of_every_method_and_its_report(file, tmp_path, client):
    grid = {"data": str(file), "target": "y", "n_data": 5, "depth": 2, "width": 6, "noise_variance": [0, 0.2]}
    study = {
        "model": "bayesian_network",
        "grid": grid | {"n_outputs": 2},
        "store": str(tmp_path / "cube.zarr"),
    }
    lampost.sweep(study | {"methods": ["infinite_width", "renormalised", "monte_carlo"]}, client=client)
    cube = lampost.open_cube(study["store"])
    assert cube.status_renormalised.values.tolist() == [Status.INVALID, Status.DONE]
    assert cube.holdout_error_mc_se[1] > 0 < cube.holdout_error_renormalised_se[1]
    report = lampost_analysis.report(study["store"], tmp_path / "report")
    assert [check.verdict for check in report.checks if "ampled" in check.name] == ["holds", "holds"]


def test_a_sweep_without_noise_says_why_it_samples_nothing(file, tmp_path, client):
    grid = {"data": str(file), "target": "y", "depth": [1, 2], "width": 6}
    study = {
        "model": "bayesian_network",
        "grid": grid,
        "methods": ["monte_carlo"],
        "store": str(tmp_path / "c.zarr"),
    }
    lampost.sweep(study, client=client)
    assert (lampost.open_cube(study["store"]).status_monte_carlo == Status.INVALID).any()
