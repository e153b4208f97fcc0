"""Bayesian networks that are nonlinear, or have several outputs, on a data file."""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lampost.contract.model import Cell, Cells, Method, Output, Rule
from lampost.contract.parameter import Parameter
from lampost.errors import InputError, NotConverged
from lampost.models.data_model import SOURCE, SPLIT, DataModel, has_rows, integrated, zero_noise_faults
from lampost.models.deep_linear import is_wanted
from lampost.models.deep_linear_data import DeepLinearData
from lampost.models.layers import layers_of, ordered_label, ordered_layers
from lampost.models.sampled import with_errors
from lampost.models.subsets import Subset

if TYPE_CHECKING:
    from lampost.data import Dataset, ReadOptions
    from lampost.theory.posterior.network import Network
    from lampost.theory.posterior.priors import Priors

_LEVEL = 0.9
_EVIDENCE = "log_marginal_likelihood"
_NETWORK = ("depth", "width", "layers", "sigma2", "noise_variance", "activation", "slope")
_CHANGED: dict[str, dict[str, Any]] = {
    "target": {"description": "the columns of labels, joined by |; every other is a feature"},
    "layers": {
        "description": 'widths from the input onwards, as width x count: "100x20+3x1"',
        "parse": ordered_label,
    },
}
_OUTPUTS = (
    *DeepLinearData.outputs,
    Output("holdout_accuracy", "share of held-out rows whose class has the largest mean", "A", optional=True),
)
_ERRORS = [
    Output(f"{each.name}_renormalised_se", f"standard error of {each.name}_renormalised", optional=True)
    for each in _OUTPUTS
]


class BayesianNetwork(DataModel):
    """A network with any activation and several outputs, conditioned on subsets of a data file."""

    name = "bayesian_network"
    revision = 2  # 1 marked an unconverged cell done when only held-out scores were asked for
    sections = ("lampost_analysis.sections.bayesian_network",)
    parameters = (
        *(replace(each, **_CHANGED.get(each.name, {})) for each in DeepLinearData.parameters),
        Parameter(
            "activation", "the units' function", "text", choices=("identity", "leaky_relu", "relu", "erf"),
            default="identity",
        ),
        Parameter("slope", "of leaky_relu below zero (optional)", low=-1, high=1, symbol="s"),
        Parameter("classes", "the target holds classes, and each is an output", "boolean", default=False),
        Parameter("n_outputs", "outputs D, the first so many (default: all)", "integer", low=1, symbol="D"),
        Parameter(
            "renormalised_samples", "draws of renormalised with several outputs", "integer", low=256, default=2000
        ),
    )  # fmt: skip
    outputs = _OUTPUTS
    methods = (
        Method("infinite_width"),
        # An integral for one output, whose errors are then 0. So it is not limited to `monte_carlo.points` cells.
        Method("renormalised", extras=_ERRORS),
        Method(
            "monte_carlo",
            extras=(Output("effective_samples", "effective number of independent draws"),),
            samples=1000,
        ),
    )
    stream_keys = ("target", "n_outputs", *_NETWORK, *SPLIT)

    def rules(self, given: Mapping[str, np.ndarray | None]) -> Sequence[Rule]:
        activations = given["activation"]
        if activations is not None and ("leaky_relu" in activations) != ("slope" in given):
            raise InputError("activation leaky_relu and slope go together: give both, or neither.")
        if given["classes"] is None or np.unique(given["classes"]).size > 1:
            raise InputError("classes says how the file is read, so it takes one value and cannot be swept.")
        counted = Rule(
            "n_targets", SOURCE, self.per_source(lambda each: each.y.shape[1]), "outputs in the file"
        )
        every = [] if "n_outputs" in given else [Rule("n_outputs", ["n_targets"], np.copy)]
        return [*super().rules(given), counted, *every]

    def read(
        self, source: Path | str, target: str, options: "ReadOptions", given: Mapping[str, np.ndarray | None]
    ) -> "Dataset":
        from lampost.data import read_outputs

        return read_outputs(source, target.split("|"), bool(np.any(given["classes"])), options)

    def invalid(self, cells: Cells, method: str) -> Iterable[tuple[np.ndarray, str]]:
        from lampost.theory.posterior.ensembles import require_sampler

        yield from super().invalid(cells, method)
        too_many = cells["n_outputs"] > cells["n_targets"]
        yield (
            too_many,
            "n_outputs is {n_outputs}, but the target gives {n_targets:.0f}. For classes, set classes.",
        )
        if method not in ("infinite_width", "renormalised", "monte_carlo"):  # a subclass's own
            return
        networks = _networks(cells)
        sizes = list(zip(networks, cells["n_data"].astype(int), cells["n_outputs"].astype(int), strict=True))
        obstacles = np.array([network.obstacle(method, *size) for network, *size in sizes])
        for obstacle in sorted(set(obstacles.tolist()) - {""}):
            yield obstacles == obstacle, obstacle
        valid = has_rows(cells) & ~too_many & (obstacles == "")
        if any(network.is_sampled(method, count) for network, _, count in sizes):
            require_sampler(method)
        noiseless = valid & (cells["noise_variance"] == 0)
        for index, subset, priors in self._kernels(cells, networks, noiseless, method):
            yield from zero_noise_faults(len(valid), index, subset.spectrum, priors.narrowest)

    def seconds(self, cells: Cells, method: str, samples: int) -> np.ndarray | None:
        if method == "monte_carlo":  # its steps depend on the data, and a guess would only leave cells out
            return None
        pairs = cells["n_data"] * (cells["n_data"] + cells["n_holdout_realised"])
        is_sampled = (method == "renormalised") & (cells["n_outputs"] > 1) & (cells["depth"] > 0)
        kernel = (
            (cells["activation"] != "identity") * pairs * (3e-8 * cells["depth"] + 3e-10 * cells["n_data"])
        )
        return 1e-3 + kernel + is_sampled * (3 + 1e-3 * cells["renormalised_samples"])

    def infinite_width(self, cells: Cells) -> dict[str, np.ndarray]:
        return self._on_kernel(cells, "infinite_width")

    def renormalised(self, cells: Cells) -> dict[str, np.ndarray]:
        return self._on_kernel(cells, "renormalised")

    def monte_carlo(self, cell: Cell, samples: int, rng: np.random.Generator) -> dict[str, float]:
        return self._averaged(cell, "monte_carlo", samples, rng, is_wanted(cell, f"{_EVIDENCE}_mc"))

    def _on_kernel(self, cells: Cells, method: str) -> dict[str, np.ndarray]:
        is_single, networks = cells["n_outputs"] == 1, _networks(cells)
        with_evidence = is_wanted(cells, f"{_EVIDENCE}_{method}")
        results = {
            f"{output.name}_{method}{ending}": np.full(len(networks), np.nan)
            for output in _OUTPUTS
            for ending in ("", "_se")
        }
        for index, subset, priors in self._kernels(cells, networks, is_single, method):
            for name, values in integrated(subset, priors, {"holdout_coverage": _LEVEL}).items():
                results[f"{name}_{method}"][index] = values
                results[f"{name}_{method}_se"][index] = np.where(np.isnan(values), np.nan, 0)
        for place in np.flatnonzero(~is_single):
            cell = {name: values.item(place) for name, values in cells.items()}
            rng = np.random.default_rng(zlib.crc32(repr((networks[place], self.rows_of(cell)[1])).encode()))
            try:
                found = self._averaged(cell, method, int(cell["renormalised_samples"]), rng, with_evidence)
            except NotConverged:
                if len(networks) == 1 or not with_evidence:  # a held-out score may be NaN without failing
                    raise
                continue  # an evidence of NaN fails this cell, and spares the others
            for name in found.keys() & results.keys():
                results[name][place] = found[name]
        return results

    def _kernels(
        self, cells: Cells, networks: list["Network"], wanted: np.ndarray, method: str
    ) -> Iterator[tuple[np.ndarray, Subset, "Priors"]]:
        """The wanted cells in groups that share a kernel, with the priors of its scale."""
        kernels = [network.kernel_key for network in networks]
        for index, samples, split, priors in self.groups(cells, wanted, kernels):
            subset, counts = (
                samples.subset(split, networks[index[0]]),
                priors.counts * (method == "renormalised"),
            )
            units = np.array([networks[place].log_unit(subset.spectrum.n_input) for place in index])
            yield index, subset, replace(priors, log_unit=units, counts=counts)

    def _averaged(
        self, cell: Cell, method: str, count: int, rng: np.random.Generator, with_evidence: bool
    ) -> dict[str, float]:
        """One cell's variables, from the draws of a sampler or from a closed form."""
        from lampost.theory.posterior.ensembles import ensemble_of, score_draws

        network, (samples, split) = _network(cell), self.rows_of(cell)
        x, y, x_test, y_test = samples.arrays(split)
        spectrum = samples.subset(split, None if method == "monte_carlo" else network).spectrum
        ensemble = ensemble_of(network, method, spectrum, (x, y), count, rng, x_test)
        found = dict.fromkeys((output.name for output in _OUTPUTS), (math.nan, math.nan))
        if len(y_test):
            scores = score_draws(ensemble.predictions, y_test, network.noise_variance, _LEVEL)
            labels = samples.y[:, : split.n_outputs]
            is_one_hot = np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()
            if split.n_outputs == 1 or not is_one_hot:
                del scores["accuracy"]
            found |= {f"holdout_{name}": pair for name, pair in scores.items()}
        if with_evidence:
            found[_EVIDENCE] = ensemble.log_evidence()
        variables = with_errors(Method(method).variable_suffix, found)
        return variables | {"effective_samples": ensemble.effective_samples}


def _network(cell: Cell) -> "Network":
    from lampost.theory.posterior.network import SLOPES, Network

    slope = cell["slope"] if cell["activation"] == "leaky_relu" else SLOPES[cell["activation"]]
    layers = ordered_layers(cell["layers"]) if "layers" in cell else layers_of(cell)
    return Network(layers, cell["sigma2"], cell["noise_variance"], slope)


def _networks(cells: Cells) -> list["Network"]:
    names = [name for name in _NETWORK if name in cells]
    rows = zip(*(cells[name].tolist() for name in names), strict=True)
    return [_network(dict(zip(names, row, strict=True))) for row in rows]
