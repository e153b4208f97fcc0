"""Every kernel case of the reference table, through the public interface where it gives the number."""

import json
from pathlib import Path

import numpy as np
import pytest

import lampost
from lampost.theory.kernels import activation_constants
from lampost.theory.kernels.problem import limiting_kernel
from lampost.theory.kernels.spectrum import resolvent

CASES = json.loads((Path(__file__).parents[1] / "reference/free_probability.json").read_text())["cases"]
INPUTS = {
    "f": "activation",
    "sigma_w2": "readout_std",
    "noise_var": "label_noise",
    "lr": "learning_rate",
    "t": "steps",
    "x": "eigenvalue",
}
OUTPUTS = {
    "e_train": "train_error",
    "e_test": "test_error",
    "density": "density",
    "atom": "atom",
    "lambda_minus": "lower_edge",
    "lambda_plus": "upper_edge",
    "lambda_max": "upper_edge",
}
RANDOM_LABELS = {"kernel": "linear", "teacher": "none", "label_noise": 1.0}
MODELS = {
    "marchenko_pastur": ("kernel_spectrum", {"kernel": "linear"}),
    "rf_spectrum": ("kernel_spectrum", {"kernel": "second_layer"}),
    "ridge_random_labels": ("kernel_ridge", RANDOM_LABELS),
    "linear_gd": ("kernel_descent", RANDOM_LABELS),
    "kernel_ridge": ("kernel_ridge", {}),
    "kernel_gd": ("kernel_descent", {}),
}


def cases(*models, having=None):
    return [case for case in CASES if case["model"] in models and having in (None, *case["outputs"])]


def parameters(case):
    given = {INPUTS.get(key, key): value for key, value in case["inputs"].items() if key != "z"}
    return MODELS[case["model"]][1] | {
        key: "none" if value is None else value for key, value in given.items()
    }


def kernel_of(case):
    given = {"psi": 1.0, "readout_std": 0.0, "activation": "identity"} | parameters(case)
    student = activation_constants(given["activation"])
    values = given["kernel"], given["phi"], given["psi"], student, given["readout_std"]
    return limiting_kernel(*(np.array([value]) for value in values))


@pytest.mark.parametrize("case", cases(*MODELS), ids=lambda case: case["model"])
def test_models(case):
    found = lampost.evaluate(MODELS[case["model"]][0], **parameters(case))
    for key in OUTPUTS.keys() & case["outputs"].keys():
        expected = case["outputs"][key]
        assert found[f"{OUTPUTS[key]}_limit"].item() == pytest.approx(expected, rel=1e-9, abs=0), key


@pytest.mark.parametrize("case", cases("activation"))
def test_activation_constants(case):
    found = activation_constants(case["inputs"]["name"], case["inputs"]["scale"])
    for key, expected in case["outputs"].items():
        assert getattr(found, key) == pytest.approx(expected, rel=1e-10, abs=0), key


@pytest.mark.parametrize("case", cases("marchenko_pastur", "rf_spectrum"))
def test_cauchy_transform(case):
    kernel, (real, imag) = kernel_of(case), case["inputs"]["z"]
    tau = resolvent(kernel.rows, complex(real, abs(imag) or 1e-40) / kernel.scale)[0] / kernel.scale
    expected = complex(*case["outputs"]["cauchy"])
    assert -tau.item() == pytest.approx(expected.conjugate() if imag < 0 else expected, rel=1e-9)


@pytest.mark.parametrize("case", cases("kernel_ridge", having="tau1"))
def test_traces(case):
    kernel = kernel_of(case)
    ridge = (case["inputs"]["gamma"] + kernel.shift) / kernel.scale
    tau, e, *_ = resolvent(kernel.rows, -ridge + 1e-40j)[:, 0].real
    tau /= kernel.scale.item()
    assert (tau, tau * e) == pytest.approx((case["outputs"]["tau1"], case["outputs"]["tau2"]), rel=1e-9)
