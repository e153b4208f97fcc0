"""Stored numbers against fresh ones, so that a cube that was altered, or made by faulty code, fails."""

import json
import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import lampost
from lampost.contract.model import Method, Model
from lampost.data import PACKAGED
from lampost.engine.direct import check_given
from lampost.engine.problem import Problem
from lampost.errors import InputError
from lampost.plugins.registry import BUNDLED, LoadedModel, load_model
from lampost.plugins.user_code import locator
from lampost_analysis.cube_view import methods, study_of
from lampost_analysis.sections import Check, Needs, Part, Table, axes, describe, plain, section
from lampost_analysis.sections.generic.coverage import Rows, chosen_cells
from lampost_analysis.sections.generic.differences import gap
from lampost_analysis.sections.generic.states import count_states

_MOST_LISTED = 10
_ROUNDING = 1e-13  # relative, and below every model's tolerance
_SAME_DRAWS = 1e-6  # of a standard error
_SAMPLED_TOLERANCE = 1e-4  # relative: a simulation may be ill-conditioned


@dataclass(frozen=True)
class _Rerun:
    """One of a cube's methods, as a bundled model computes it."""

    cube: xr.Dataset
    loaded: LoadedModel
    method: Method
    sampling: dict[str, int]

    @property
    def model(self) -> Model:
        return self.loaded.model

    def _given(self, rows: Rows) -> dict[str, Any]:
        derived = study_of(self.cube).get("derive") or {}
        return {
            name: rows[name]
            for name in (parameter.name for parameter in self.model.parameters)
            if name in self.cube.coords
            and (self.cube[name].attrs.get("role") != "derived" or name in derived)
        }

    def _seconds(self, rows: Rows) -> np.ndarray:
        """What each cell costs, by the model's own formula."""
        given = check_given(self.loaded, self._given(rows))
        problem = Problem(self.loaded, given)
        problem.prepare(locator())
        cells = problem.points(given, (_count(rows),)).cells(np.arange(_count(rows)))
        seconds = self.model.seconds(cells, self.method.name, self.sampling.get("samples", 0))
        return np.broadcast_to(math.inf if seconds is None else seconds, _count(rows))

    def _fresh(self, rows: Rows) -> Rows:
        """The variables and derived coordinates of these cells."""
        given = self._given(rows)
        stored = {self.cube[name].attrs.get("output") for name in rows}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # a cell that now fails is listed as a mismatch
            found = lampost.evaluate(
                self.loaded.reference,
                methods=self.method.name,
                outputs=[output.name for output in self.model.outputs if output.name in stored] or None,
                monte_carlo=self.sampling,
                invalid="flag",
                **given,
            )
        return {
            name: np.broadcast_to(found[name].values, _count(rows))
            for name in rows
            if name not in given and name in found.variables and found[name].dtype.kind in "iuf"
        }

    def batches(self) -> Iterator[tuple[Rows, Rows]]:
        """Stored cells, and the same cells afresh."""
        try:
            for rows in chosen_cells(self.cube, self.method.name, self.method.is_sampled, self._seconds):
                yield rows, self._fresh(rows)
        except InputError as error:
            reason = plain(error).rstrip(".")
            raise Needs(f"the model to accept the cube's parameters, but it says: {reason}") from None

    def comparable(self, rows: Rows, fresh: Rows) -> np.ndarray:
        """The cells that can be judged. A sampled one must have seen the same random draws.

        Another machine or version may draw differently. That changes an estimate and its error alike.
        """
        if not self.method.is_sampled:
            return np.ones(_count(rows), dtype=bool)
        same, other = np.zeros((2, _count(rows)), dtype=bool)
        for name in [name for name in fresh if f"{name}_se" in fresh]:
            error = fresh[f"{name}_se"]
            is_noisy = error > [self.model.tolerance(name, value) for value in fresh[name].tolist()]
            change = np.fmin(*(np.abs(gap(rows[each], fresh[each])) for each in (name, f"{name}_se")))
            agrees = change <= _SAME_DRAWS * error
            same, other = same | (is_noisy & agrees), other | (is_noisy & ~agrees)
        return same & ~other

    def mismatches(self, rows: Rows, fresh: Rows, judged: np.ndarray) -> Iterator[tuple[str, int]]:
        """The name and row of each stored number that the model does not give."""
        slack = _SAMPLED_TOLERANCE if self.method.is_sampled else _ROUNDING
        for name, found in fresh.items():
            stored = rows[name].astype(float)
            close = np.isclose(stored, found, rtol=slack, atol=0, equal_nan=True)
            for row in np.flatnonzero(judged & ~close).tolist():
                value = float(found[row])
                if not abs(float(stored[row]) - value) <= self.model.tolerance(name, value) < math.inf:
                    yield name, row


def _count(rows: Rows) -> int:
    return len(next(iter(rows.values())))


def _reruns(cube: xr.Dataset) -> Iterator[_Rerun]:
    """The methods that a bundled model computed, even if a user's subclass inherited them."""
    identities = json.loads(cube.attrs.get("fingerprint", "{}"))
    for name in methods(cube):
        identity = identities.get(name, {"model": cube.attrs.get("model")})
        if identity.get("model") not in BUNDLED or "code" in identity:
            continue
        loaded = _bundled_model(cube, identity["model"])
        sampling = {
            key: int(identity[f"monte_carlo.{key}"])
            for key in ("samples", "seed")
            if f"monte_carlo.{key}" in identity
        }
        for method in loaded.model.methods:
            if method.name == name and (sampling or not method.is_sampled):
                yield _Rerun(cube, loaded, method, sampling)


def _bundled_model(cube: xr.Dataset, name: str) -> LoadedModel:
    """The model, provided that running it opens no file and runs no code that the cube names."""
    loaded = load_model(name, locator())
    for parameter in loaded.model.parameters:
        if parameter.kind == "text" and parameter.name in cube.coords:
            labels = np.ravel(cube[parameter.name].values).tolist()
            if any(re.search(r"[:./\\]", str(label)) for label in labels if label not in PACKAGED):
                raise Needs(f"the file in `{parameter.name}`, which only `lampost verify` opens")
    return loaded


@section("Stored against recomputed")
def recomputation(cube: xr.Dataset) -> Iterator[Part]:
    reruns = list(_reruns(cube))
    if not reruns:
        raise Needs("a bundled model: a report never runs your code, but `lampost verify` does")
    counts = count_states(cube)[["done"]].assign(recomputed=0, differences=0)
    examples: list[tuple[str, float, float, str]] = []
    for rerun in reruns:
        method = rerun.method
        for rows, fresh in rerun.batches():
            judged = rerun.comparable(rows, fresh)
            wrong = list(rerun.mismatches(rows, fresh, judged))
            counts.loc[method.name, ["recomputed", "differences"]] += [np.count_nonzero(judged), len(wrong)]
            for name, row in wrong[: _MOST_LISTED - len(examples)]:
                point = {axis: rows[axis][row].item() for axis in axes(cube)}
                examples.append((name, rows[name][row], fresh[name][row], describe(cube, point)))
    done, recomputed, differences = counts.sum().tolist()
    if not recomputed:
        raise Needs("finished cells that are cheap enough to compute again")
    if recomputed < done:
        yield (
            "A bundled method is run again on all of its cells if that is cheap, and otherwise on a fixed sample, "
            "outside which a small change to one cell can go unseen. `lampost verify --cells N` takes any number."
        )
    rule = f"numbers beyond the model's tolerance, in {recomputed:,} of {done:,} finished cells"
    yield Check("Stored numbers equal recomputed ones", 0, differences, 0, not differences, rule)
    yield Table(
        "recomputed",
        "The finished cells, those computed again, and the stored numbers that differ.",
        counts.rename_axis("method").reset_index(),
    )
    if examples:
        table = pd.DataFrame(examples, columns=["variable", "stored", "recomputed", "at"])
        yield Table("mismatches", "Stored numbers that the model does not give.", table, ["at"], 15)
