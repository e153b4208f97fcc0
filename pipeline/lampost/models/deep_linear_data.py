"""The deep linear posterior on a data file."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lampost.contract.model import Cell, Cells, Method, Model, Output, Rule
from lampost.contract.parameter import Parameter
from lampost.errors import InputError, NotConverged, unknown
from lampost.models.files import file_name, reading_options, say_once
from lampost.models.sizes import ARCHITECTURE, N_DATA, SIGMA2, SIZES, architectures, layers_of, size_rules
from lampost.models.subsets import Samples, Split
from lampost.plugins.live_digest import with_symbol

if TYPE_CHECKING:
    from lampost.theory.posterior.checks import Sample
    from lampost.theory.posterior.priors import Priors

_MOST_HELD_OUT = 200  # by default
_COVERAGES = {"holdout_coverage": 0.9} | {f"holdout_coverage_{n}": n / 100 for n in (50, 70, 99)}
_SOURCE = ("data", "target")
_SPLIT = ("n_data", "n_holdout_realised", "split_seed", "centre", "scale")


def _name(value: Any) -> str:
    return file_name(value)  # users' subclasses are hashed with this name


class DeepLinearData(Model):
    """Exact inference with label noise on subsets of a data file."""

    name = "deep_linear_data"
    sections = ("lampost_analysis.sections.deep_linear_data",)
    parameters = (
        Parameter("data", "the file, or sklearn:diabetes or sklearn:digits", "text", parse=_name),
        Parameter("target", "the column of labels; every other is a feature", "text", parse=_name),
        *ARCHITECTURE,
        *(each for each in SIZES if each.name in ("alpha", "lambda_post")),
        SIGMA2,
        Parameter(
            "noise_variance",
            "variance of the label noise in the likelihood",
            low=0,
            default=0.0,
            symbol=r"\eta^2",
        ),
        replace(N_DATA, description="training rows P (default: all that are not held out)"),
        Parameter(
            "n_holdout", f"held-out rows (default: a fifth, at most {_MOST_HELD_OUT})", "integer", low=0
        ),
        Parameter(
            "split_seed", "seed of the shuffle of the rows", "integer", low=0, high=2**32 - 1, default=0
        ),
        Parameter("centre", "add an intercept with a flat prior", "boolean", default=False),
        Parameter("scale", "put the prior on standardised data", "boolean", default=False),
        Parameter(
            "drop",
            "for cells that are not numbers (optional)",
            "text",
            choices=("none", "rows", "columns", "both"),
        ),
        Parameter("ignore", "columns to leave out, joined by | (optional)", "text", parse=_name),
        Parameter("sheet", "the worksheet (optional)", "text", parse=_name),
        Parameter("decimal", "the decimal mark, if ambiguous (optional)", "text", choices=("point", "comma")),
    )
    outputs = (
        Output("log_marginal_likelihood", "log p(y | X) of the training rows", r"\log p(y \mid X)"),
        with_symbol(
            Output(
                "holdout_error",
                "mean squared error of the predictive mean on the held-out rows",
                optional=True,
            ),
            r"E_\mathrm{holdout}",
        ),
        with_symbol(
            Output("holdout_log_density", "mean log predictive density of a held-out label", optional=True),
            r"\langle\log p\rangle_\mathrm{holdout}",
        ),
        with_symbol(
            Output(
                "holdout_coverage", "share of held-out labels inside the central 90% interval", optional=True
            ),
            r"C_{90}",
        ),
    )
    methods = (
        Method(
            "exact",
            extras=(
                *(
                    Output(
                        name,
                        f"share of held-out labels inside the central {level:.0%} interval",
                        optional=True,
                    )
                    for name, level in list(_COVERAGES.items())[1:]
                ),
                Output("rank", "numerical rank of the training inputs"),
                Output("nu", "squared norm of the least-squares solution, times N0/rank", r"\nu"),
            ),
        ),
        # Bayesian ridge regression by QR. It is NaN unless the depth is 0 and there is noise.
        Method(
            "ridge",
            outputs=("holdout_error", "holdout_log_density"),
            vectorised=False,
            extras=(
                Output("log_marginal_likelihood_ridge", "log p(y | X) at depth 0, by ridge", optional=True),
            ),
        ),
        Method(
            "monte_carlo",
            outputs=("log_marginal_likelihood", "holdout_error"),
            extras=(Output("effective_samples", "effective number of sampled networks"),),
            samples=2000,
        ),
    )
    stream_keys = ("target", "depth", "width", "layers", "sigma2", "noise_variance", *_SPLIT)

    def __init__(self) -> None:
        self._samples: dict[tuple[str, str], Samples] = {}

    def rules(self, given: Mapping[str, np.ndarray | None]) -> Sequence[Rule]:
        if missing := [name for name in _SOURCE if given.get(name) is None]:
            raise InputError(f"{self.name} needs a value for {' and '.join(missing)}.")
        rows = self._per_source(lambda samples: len(samples.y))
        rules = [
            Rule("n_rows", _SOURCE, rows, "rows read from the file"),
            Rule("n_input", _SOURCE, self._per_source(lambda each: each.x.shape[1]), "features N0", "N_0"),
        ]
        if "n_holdout" not in given:
            rules.append(Rule("n_holdout", ["n_rows"], lambda rows: np.minimum(rows // 5, _MOST_HELD_OUT)))
        if "n_data" not in given:
            rules.append(Rule("n_data", ["n_rows", "n_holdout"], np.subtract))
        rules.append(
            Rule(
                "n_holdout_realised",
                ["n_holdout", "n_rows", "n_data"],
                lambda wanted, rows, used: np.clip(rows - used, 0, wanted),
                "held-out rows that the training rows leave",
            )
        )
        return [*rules, *size_rules({"n_data": None, "n_input": None} | dict(given), need=())]

    def prepare(
        self, given: Mapping[str, np.ndarray | None], locate: Callable[[str], Path]
    ) -> dict[str, str]:
        from lampost.data import PACKAGED, digest, read_dataset

        def values(name: str) -> list[Any]:
            found = given.get(name)
            return [] if found is None else np.unique(found).tolist()

        options = reading_options(given)
        hashes = {}
        for data, target in itertools.product(values("data"), values("target")):
            if data.startswith("sklearn:") and data not in PACKAGED:
                raise unknown("data set", data, PACKAGED)
            source = data if data in PACKAGED else locate(data)
            dataset = read_dataset(source, target, options)
            self._samples[data, target] = Samples(dataset.x, dataset.y)
            for note in dataset.notes:
                say_once(data, note)
            hashes[f"data {data}"] = digest(source)
        most = max(len(samples.y) for samples in self._samples.values())
        if values("n_data") and values("n_data")[-1] > most:
            raise InputError(
                f"n_data is {values('n_data')[-1]:,.0f}, but the data have {most:,} rows. Use at most that."
            )
        return hashes

    def invalid(self, cells: Cells, method: str) -> Iterable[tuple[np.ndarray, str]]:
        too_many, too_few = cells["n_data"] > cells["n_rows"], cells["n_data"] <= cells["centre"]
        yield too_many, "n_data is {n_data}, but {data} has {n_rows:.0f} rows."
        yield too_few, "centring needs n_data of at least 2."
        noiseless = (cells["noise_variance"] == 0) & ~too_many & ~too_few
        for index, samples, split, priors in self._groups(cells, noiseless):
            spectrum, narrowest = samples.subset(split).spectrum, priors.narrowest
            for width in np.unique(narrowest) if spectrum.zero_noise_obstacle(0) else ():
                if obstacle := spectrum.zero_noise_obstacle(width):
                    yield np.isin(np.arange(len(noiseless)), index[narrowest <= width]), obstacle

    def seconds(self, cells: Cells, method: str, samples: int) -> np.ndarray | float:
        rank = np.minimum(cells["n_data"], cells["n_input"])
        held_out, is_deep = cells["n_holdout_realised"], cells["depth"] > 0
        if method == "exact":
            return 1e-4 + is_deep * (2e-4 + 1e-6 * rank + held_out * (1.5e-6 + 1e-8 * rank))
        if method == "ridge":
            return 2e-5 + ~is_deep * (3e-4 + cells["n_data"] * cells["n_input"] * (2e-8 + 2e-10 * rank))
        return self._sampling_seconds(cells, samples)

    def exact(self, cells: Cells) -> dict[str, np.ndarray]:
        from lampost.theory.posterior.holdout import score

        size = len(cells["sigma2"])
        results: dict[str, np.ndarray] = defaultdict(lambda: np.full(size, np.nan))
        for index, samples, split, priors in self._groups(cells, np.ones(size, dtype=bool)):
            subset = samples.subset(split)
            scores = score(
                subset.spectrum, priors, subset.inputs, subset.labels, np.array([*_COVERAGES.values()])
            )
            found = {
                "log_marginal_likelihood": scores.log_marginal_likelihood,
                "holdout_error": scores.error,
                "holdout_log_density": scores.log_density,
                "rank": subset.spectrum.rank,
                "nu": subset.spectrum.nu,
            }
            for name, values in (found | dict(zip(_COVERAGES, scores.coverage.T, strict=True))).items():
                results[name][index] = values
        # With noise every label has a density, so NaN there is a failure and not an undefined score.
        is_lost = np.isnan(results["holdout_log_density"]) & (cells["noise_variance"] > 0)
        results["log_marginal_likelihood"][is_lost & (cells["n_holdout_realised"] > 0)] = np.nan
        return results

    def ridge(self, cell: Cell) -> dict[str, float]:
        from lampost.theory.posterior.checks import bayesian_ridge

        values = (math.nan,) * 3
        if cell["depth"] == 0 and cell["noise_variance"] > 0:
            values = bayesian_ridge(
                self._plain(cell), cell["sigma2"] / cell["n_input"], cell["noise_variance"]
            )
        names = ("log_marginal_likelihood_ridge", "holdout_error_ridge", "holdout_log_density_ridge")
        return dict(zip(names, values, strict=True))

    def monte_carlo(self, cell: Cell, samples: int, rng: np.random.Generator) -> dict[str, Any]:
        from lampost.theory.deep_linear.weight_matrices import UNSOUND
        from lampost.theory.posterior.checks import sampled_weights

        evidence, error, effective = sampled_weights(
            self._plain(cell), layers_of(cell), cell["sigma2"], cell["noise_variance"], samples, rng
        )
        alone = {name: np.array([value]) for name, value in cell.items()}
        if cell["depth"] and np.isinf(self._sampling_seconds(alone, samples)).any():
            raise NotConverged(UNSOUND)
        return {
            "log_marginal_likelihood_mc": evidence.value,
            "log_marginal_likelihood_mc_se": evidence.standard_error,
            "holdout_error_mc": error.value,
            "holdout_error_mc_se": error.standard_error,
            "effective_samples": effective,
        }

    def _sampling_seconds(self, cells: Cells, count: int) -> np.ndarray:
        """Infinite where the importance weights would collapse, and at depth 0, which has nothing to sample."""
        from lampost.theory.deep_linear.weight_matrices import SPARE_WIDTH, network_seconds
        from lampost.theory.posterior.reach import within_reach

        seconds = np.full(len(cells["sigma2"]), np.inf)
        possible = (cells["n_data"] <= cells["n_rows"]) & (cells["n_data"] > cells["centre"])
        for index, samples, split, priors in self._groups(cells, possible & (cells["depth"] > 0)):
            spectrum = samples.subset(split).spectrum
            interpolates = (spectrum.rank == spectrum.n_free) & (
                priors.narrowest >= spectrum.rank + SPARE_WIDTH
            )
            able = within_reach(spectrum, priors, count) & (interpolates | (priors.log_noise > -np.inf))
            for place in np.flatnonzero(able):
                layers = list(zip(priors.widths[place], priors.counts[place], strict=True))
                seconds[index[place]] = network_seconds(
                    layers, split.n_data, spectrum.n_input, split.n_holdout, count
                )
        return seconds

    def _per_source(
        self, measure: Callable[[Samples], int]
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        return np.vectorize(lambda data, target: measure(self._samples[data, target]), otypes=[float])

    def _plain(self, cell: Cell) -> "Sample":
        from lampost.theory.posterior.checks import plain_sample

        split = _split(cell[name] for name in _SPLIT)
        return plain_sample(
            *self._samples[cell["data"], cell["target"]].arrays(split), split.centre, split.scale
        )

    def _groups(
        self, cells: Cells, wanted: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Samples, Split, "Priors"]]:
        """The wanted cells, in groups that share a subset and the shape of their architecture."""
        from lampost.theory.posterior.priors import Priors

        everything = np.arange(len(wanted))
        for part, layers in architectures(cells) if wanted.any() else ():
            priors = Priors.of(
                layers, cells["sigma2"][part], cells["noise_variance"][part], cells["n_input"][part]
            )
            groups = defaultdict(list)
            keys = zip(*(cells[name][part].tolist() for name in (*_SOURCE, *_SPLIT)), strict=True)
            for place, key in itertools.compress(enumerate(keys), wanted[part]):
                groups[key].append(place)
            for (data, target, *split), places in groups.items():
                yield (
                    everything[part][places],
                    self._samples[data, target],
                    _split(split),
                    priors[np.array(places)],
                )


def _split(values: Iterable[Any]) -> Split:
    n_data, n_holdout, seed, centre, scale = values
    return Split(int(n_data), int(n_holdout), int(seed), bool(centre), bool(scale))
