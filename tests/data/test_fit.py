"""The search for the highest evidence, and the command around it."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.linear_model import BayesianRidge

import lampost
from lampost.cli.fit import command
from lampost.theory import deep_linear
from lampost.theory.posterior.search import MAX_WIDTH, Fixed, maximise
from lampost.theory.posterior.spectrum import decompose


def planted(rows, columns, size=1.0, noise=0.5):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns))
    return x, size * x @ rng.standard_normal(columns) / np.sqrt(columns) + noise * rng.standard_normal(rows)


@pytest.mark.parametrize("shape", [(80, 6), (40, 50)])
def test_with_everything_free_it_is_empirical_bayes_ridge(shape):
    x, y = planted(*shape, noise=1.0)
    best = maximise(decompose(x, y), Fixed())
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    ridge = BayesianRidge(fit_intercept=False, tol=1e-12, max_iter=10_000, **flat).fit(x, y)
    assert (best.layers, best.edges) == ([], [])
    assert (best.sigma2, best.noise_variance) == pytest.approx(
        (shape[1] / ridge.lambda_, 1 / ridge.alpha_), rel=1e-3
    )


def test_at_zero_noise_the_best_sigma2_is_the_papers():
    spectrum = decompose(*planted(10, 30))
    best = maximise(spectrum, Fixed(depth=3, width=20, noise_variance=0.0))
    assert best.sigma2 == pytest.approx(
        float(deep_linear.optimal_sigma2([(20, 3)], 10, spectrum.nu)), rel=1e-5
    )


def test_no_architecture_on_a_grid_beats_the_search():
    x, y = planted(60, 30, size=20, noise=4)
    spectrum = decompose(x, y)
    best = maximise(spectrum, Fixed(sigma2=1.5, width=200))
    rivals = [maximise(spectrum, Fixed(sigma2=1.5, width=200, depth=depth)) for depth in range(8, 20)]
    rival = max(rivals, key=lambda each: each.log_marginal_likelihood)
    assert best.layers == rival.layers not in (rivals[0].layers, rivals[-1].layers)
    assert best.log_marginal_likelihood == pytest.approx(rival.log_marginal_likelihood, abs=1e-6)
    any_width = maximise(spectrum, Fixed(sigma2=1.5, depth=12))
    for width, noise in itertools.product([3, 30, 300, 3000], [10, 20]):
        post = lampost.posterior(x, y, [(width, 12)], sigma2=1.5, noise_variance=noise)
        assert post.log_marginal_likelihood < any_width.log_marginal_likelihood


def test_at_unit_sigma2_the_ridge_is_the_papers_lambda_prior():
    spectrum = decompose(*planted(150, 200, size=3))
    best = maximise(spectrum, Fixed(depth=3000, sigma2=1.0, noise_variance=0.0))
    ((width, depth),) = best.layers
    assert depth / width == pytest.approx(np.sqrt(1 + np.log(spectrum.nu) ** 2) - 1, rel=0.02)
    (shallowest, _), (deepest, _) = maximise(spectrum, Fixed(sigma2=1.0, noise_variance=0.0)).ridge
    assert shallowest < 10 and deepest > 3000


def test_an_optimum_on_an_edge_is_marked():
    x, y = planted(40, 5)
    widest = maximise(decompose(x, y), Fixed(depth=2))
    assert (widest.layers, widest.edges) == ([(MAX_WIDTH, 2)], ["width"])
    unrelated = y - x @ np.linalg.lstsq(x, y)[0]
    assert maximise(decompose(x, unrelated), Fixed()).edges == ["sigma2"]
    wide = planted(20, 25)[0]
    smooth = maximise(decompose(wide, np.linalg.svd(wide)[0][:, 0]), Fixed())
    assert (smooth.noise_variance, smooth.edges) == (0, ["noise_variance"])


@pytest.fixture
def fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = planted(30, 3)
    pd.DataFrame(x, columns=list("abc")).assign(y=y + 5).to_csv("train.csv")
    pd.DataFrame(x[:4], columns=list("abc"))[list("cab")].to_csv("new.csv", index=False, sep=";", decimal=",")

    def fit(*arguments, file="train.csv"):
        return CliRunner().invoke(command, [file, "--target", "Y", *arguments], catch_exceptions=False).stdout

    return fit


def test_the_command_reports_and_predicts_what_posterior_does(fit):
    options = ["layers=9x2+4x1", "sigma2=2", "--centre", "--scale", "--predict", "new.csv", "--level", "0.8"]
    result = json.loads(fit(*options, "--format", "json"))
    (x, y), best = planted(30, 3), result["preferred"]
    settings = {"sigma2": 2, "noise_variance": best["noise_variance"], "centre": True, "scale": True}
    post = lampost.posterior(x, y + 5, [(9, 2), (4, 1)], **settings)
    assert [result[name] for name in ("rows", "columns", "rank", "alpha0")] == [30, 3, 3, 10]
    assert result["nu"] == pytest.approx(post.nu)
    assert best["log_marginal_likelihood"] == pytest.approx(post.log_marginal_likelihood, abs=1e-9)
    assert (
        best["gain_over_depth_0"]
        == best["log_marginal_likelihood"] - result["depth_0"]["log_marginal_likelihood"]
    )
    written, label = pd.read_csv("new.predictions.csv"), post.predict(x[:4], noise=True)
    np.testing.assert_allclose(written[["mean", "lower", "upper"]].T, [label.mean, *label.interval(0.8)])
    np.testing.assert_allclose(written["f_std"] ** 2, post.predict(x[:4]).variance)
    assert written["row"].tolist() == [2, 3, 4, 5]


def test_the_text_says_what_was_done(fit):
    text = " ".join(fit("width=50").split())
    for phrase in [
        "30 rows, 3 columns",
        "unnamed index",
        "not centred, not scaled",
        "at σ² = 1",
        "--centre adds",
    ]:
        assert phrase in text


def test_noiseless_data_get_no_noise(fit):
    x, y = planted(12, 3, noise=0)
    np.savez("exact.npz", x=x, y=y)
    result = json.loads(fit("depth=0", "--format", "json", file="exact.npz"))
    assert result["preferred"]["noise_variance"] == 0
    assert result["preferred"]["sigma2"] == pytest.approx(result["nu"], rel=1e-5)
    assert any("fits every row exactly" in remark for remark in result["remarks"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["noise_variance=0"], "Set noise_variance above 0"),
        (["sigma=1"], "Did you mean 'sigma2'"),
        (["width=2.5"], "whole number"),
        (["layers=3x2", "depth=1"], "Give layers, or depth and width"),
        (["centre=true"], "write --centre"),
        (["--level", "95"], "between 0 and 1"),
        (["--out", "p.csv"], "needs --predict"),
        (["--predict", "new.csv", "--out", "train.csv"], "would overwrite"),
        (["--predict", "absent.csv"], "no such file"),
    ],
)
def test_bad_input(fit, arguments, message):
    with pytest.raises(lampost.InputError, match=message):
        fit(*arguments)


def test_a_tiny_fixed_noise_does_not_hide_the_best_sigma2():
    spectrum = decompose(*planted(30, 4))
    best = maximise(spectrum, Fixed(noise_variance=1e-30))
    assert best.sigma2 == pytest.approx(spectrum.nu, rel=1e-5)
    assert best.log_marginal_likelihood == pytest.approx(-spectrum.residual / 2e-30)
