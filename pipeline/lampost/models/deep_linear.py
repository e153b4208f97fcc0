"""The zero-noise posterior of a deep linear network."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lampost.contract.model import Cell, Cells, Method, Model, Output, Rule
from lampost.contract.parameter import Parameter
from lampost.errors import InputError, NotConverged
from lampost.models.layers import layers_of, over_architectures
from lampost.models.sampled import paired, with_errors
from lampost.models.sizes import SIGMA2, SIZE_KEYS, SIZES, size_rules
from lampost.plugins.live_digest import hashed_as
from lampost.theory import deep_linear as theory
from lampost.theory.deep_linear.arrays import LARGEST, SMALLEST, PosteriorSummary

_OPTIMAL = "optimal"
TUNABLE_SIGMA2 = replace(SIGMA2, low=SMALLEST, high=LARGEST, choices=(_OPTIMAL,))

_SECONDS = {"exact": 4e-7, "asymptotic": 1e-7}  # a cell and a distinct width
_LIMITS = ("log_evidence_limit", "log_density_limit", "variance_ratio_limit", "variance_ratio_first_order")
_LIMIT_ERRORS = tuple(f"{name}_error" for name in _LIMITS)
_ERROR_OUTPUTS = [Output(f"{name}_error", f"error of {name}, estimated by the next term") for name in _LIMITS]
_ASYMPTOTIC = Method(
    "asymptotic",
    outputs=("log_evidence", "log_density", "variance_ratio"),
    extras=(Output("variance_ratio_first_order", "c with its first correction, to order 1/N", "c_1"),),
)


def sigma2_of(cells: Mapping[str, Any]) -> Any:
    """σ² as a number, of cells or of one cell, whether it was given or is the optimum."""
    return cells["sigma2_realised" if "sigma2_realised" in cells else "sigma2"]


def is_wanted(cells: Cells, *variables: str) -> bool:
    """Whether the caller keeps any of these variables. A plain mapping of cells asks for all."""
    return not set(variables).isdisjoint(getattr(cells, "wanted", None) or variables)


def sigma2_rules(given: Mapping[str, np.ndarray | None], rules: Sequence[Rule]) -> list[Rule]:
    """The rule for `sigma2_realised`, if σ² holds a word. It follows `rules`, which fix the sizes and ν."""
    sigma2 = given.get("sigma2")
    if sigma2 is None or np.asarray(sigma2).dtype.kind not in "UO":
        return []
    known = {*given, *(rule.name for rule in rules)}
    architecture = ["layers"] if "layers" in known else [n for n in ("depth", "width") if n in known]
    return [_realise_sigma2([*architecture, "n_data", "nu", "sigma2"])]


def _realise_sigma2(names: Sequence[str]) -> Rule:
    def realise(*values: np.ndarray) -> np.ndarray:
        arrays = np.broadcast_arrays(*values)
        cells = {name: array.ravel() for name, array in zip(names, arrays, strict=True)}
        wanted = cells["sigma2"] == _OPTIMAL
        result = np.empty(wanted.shape)
        result[~wanted] = cells["sigma2"][~wanted].astype(float)
        if wanted.any():
            open_cells = {name: array[wanted] for name, array in cells.items()}
            result[wanted] = over_architectures(
                open_cells, theory.optimal_sigma2, open_cells["n_data"], open_cells["nu"]
            )
        return result.reshape(arrays[0].shape)

    return Rule(
        "sigma2_realised", names, realise, "σ², with `optimal` as the maximum of the evidence", SIGMA2.symbol
    )


def _point(cells: Mapping[str, Any]) -> list[Any]:
    """P, N0, ν and σ², in the order that the theory takes them."""
    return [cells["n_data"], cells["n_input"], cells["nu"], sigma2_of(cells)]


class DeepLinear(Model):
    """Exact Bayesian posterior of a deep linear network that interpolates its data."""

    name = "deep_linear"
    sections = ("lampost_analysis.sections.deep_linear",)
    parameters = (
        *SIZES,
        Parameter(
            "nu",
            "scale of the data, ‖θ*‖² N0/P, with θ* the minimum-norm interpolant",
            low=SMALLEST,
            high=LARGEST,
            symbol=r"\nu",
        ),
        TUNABLE_SIGMA2,
    )
    outputs = (
        Output("log_evidence", "log Z = log p(y|X) + P log 2π + ½ log det XXᵀ", r"\log Z"),
        Output("log_density", "log D = log Z − (P/2) log(4π/‖θ*‖²) − log Γ(P/2)", r"\log D"),
        Output("variance_ratio", "c in Var f(x) = c ν ‖x⊥‖²/N0", "c"),
        Output("excess_kurtosis", "excess kurtosis of f(x), 0 for a Gaussian", r"\gamma_2"),
    )
    methods = (
        Method("exact"),
        hashed_as(replace(_ASYMPTOTIC, extras=(*_ASYMPTOTIC.extras, *_ERROR_OUTPUTS)), _ASYMPTOTIC),
        Method("monte_carlo", extras=(Output("effective_samples", "effective sample size, (Σw)²/Σw²"),)),
        Method(
            "weight_matrices", sampled=True, extras=(Output("effective_networks", "effective sample size"),)
        ),
    )
    on_request = _LIMIT_ERRORS
    stream_keys = (*SIZE_KEYS, "nu", "sigma2")

    def rules(self, given: Mapping[str, np.ndarray | None]) -> Sequence[Rule]:
        rules = size_rules(given)
        if "nu" not in given:
            raise InputError("deep_linear needs a value for nu, the scale of the data: ‖θ*‖² N0/P.")
        return [*rules, *sigma2_rules(given, rules)]

    def invalid(self, cells: Cells, method: str) -> Iterable[tuple[np.ndarray, str]]:
        cells = getattr(cells, "uncopied", cells)
        yield (
            cells["n_data"] > cells["n_input"],
            "n_data ({n_data}) exceeds n_input ({n_input}), so no network interpolates the data. "
            "Use deep_linear_teacher, or deep_linear_data with a noise_variance",
        )

    def seconds(self, cells: Cells, method: str, samples: int) -> np.ndarray | float:
        if method in _SECONDS:
            return _SECONDS[method] * (np.strings.count(cells["layers"], "x") + 1 if "layers" in cells else 1)
        from lampost.theory.deep_linear import sampling, weight_spread

        price = weight_spread.check_seconds if method == "weight_matrices" else sampling.check_seconds
        n_data, _, nu, sigma2 = _point(cells)
        return over_architectures(cells, partial(price, samples=samples), n_data, nu, sigma2)

    def exact(self, cells: Cells) -> dict[str, np.ndarray]:
        cells = getattr(cells, "uncopied", cells)
        return PosteriorSummary(*over_architectures(cells, theory.exact, *_point(cells)))._asdict()

    def asymptotic(self, cells: Cells) -> dict[str, np.ndarray]:
        found = dict(zip(_LIMITS, over_architectures(cells, theory.asymptotic, *_point(cells)), strict=True))
        if is_wanted(cells, *_LIMIT_ERRORS):
            errors = over_architectures(cells, theory.asymptotic_error, *_point(cells))
            found |= zip(_LIMIT_ERRORS, errors, strict=True)
        return found

    def monte_carlo(self, cell: Cell, samples: int, rng: np.random.Generator) -> dict[str, float]:
        values, errors, effective = theory.monte_carlo(
            layers_of(cell), *_point(cell), samples=samples, rng=rng
        )
        return with_errors("_mc", paired(values, errors)) | {"effective_samples": effective}

    def weight_matrices(self, cell: Cell, samples: int, rng: np.random.Generator) -> dict[str, float]:
        from lampost.theory.deep_linear.weight_matrices import UNSOUND, check_zero_noise
        from lampost.theory.deep_linear.weight_spread import check_seconds

        layers, n_data, nu, sigma2 = layers_of(cell), cell["n_data"], cell["nu"], sigma2_of(cell)
        estimates, effective = check_zero_noise(layers, n_data, cell["n_input"], nu, sigma2, samples, rng)
        if np.isinf(check_seconds(layers, n_data, nu, sigma2, samples)):
            raise NotConverged(UNSOUND)
        return with_errors("_weight_matrices", estimates) | {"effective_networks": effective}

    def precise(self, cell: Cell, digits: int) -> Mapping[str, Any]:
        n_data, n_input, nu, sigma2 = map(float, _point(cell))
        return theory.precise(layers_of(cell), n_data, n_input, nu, sigma2, digits)._asdict()

    def tolerance(self, variable: str, value: float) -> float:
        if variable.startswith("variance_ratio"):
            return 1e-10 * abs(value)
        # The floor is for a log near zero that is the sum of two large terms.
        return max(1e-8, (1e-8 if variable.startswith("excess_kurtosis") else 1e-11) * abs(value))
