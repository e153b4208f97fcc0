"""Calling one of a model's methods on a batch of valid cells."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lampost.contract.model import Method
from lampost.contract.variables import Variable
from lampost.cube.labels import as_number, canonical
from lampost.engine.points import CellBatch, OneCell, Points
from lampost.engine.problem import Problem
from lampost.errors import LampostError, NotConverged
from lampost.plugins.loading import blamed_on
from lampost.plugins.sources import describe_error


@dataclass(frozen=True)
class Sampling:
    """The settings that a sampled method's values depend on."""

    samples: int
    seed: int


@dataclass
class Outcome:
    """What a batch of cells gave."""

    values: dict[str, np.ndarray]
    errors: dict[int, str]  # position in the batch -> why the cell failed; its values are NaN

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        """Of batches that follow one another."""
        errors, start = dict[int, str](), 0
        for part in parts:
            errors |= {start + position: reason for position, reason in part.errors.items()}
            start += len(next(iter(part.values.values())))
        return cls(
            {name: np.concatenate([part.values[name] for part in parts]) for name in parts[0].values}, errors
        )


def explain(error: BaseException) -> str:
    return str(error) if isinstance(error, LampostError) else describe_error(error)


@dataclass(frozen=True)
class Computation:
    """One method of a problem, with the variables asked of it. Calling it computes cells."""

    problem: Problem
    method: Method
    variables: Sequence[Variable]
    sampling: Sampling | None

    @property
    def is_vectorised(self) -> bool:
        return self.method.vectorised and not self.method.is_sampled

    @property
    def samples(self) -> int | None:
        return self.sampling.samples if self.sampling else None

    def seconds(self, points: Points, index: np.ndarray) -> np.ndarray | None:
        """What the model says that each of these valid cells costs."""
        if not len(index):
            return None
        with np.errstate(all="ignore"), blamed_on(self.problem.model, "seconds"):
            seconds = self.problem.model.seconds(points.cells(index), self.method.name, self.samples or 0)
        return None if seconds is None else np.broadcast_to(seconds, index.shape)

    def affordable(
        self, points: Points, index: np.ndarray, cap: float
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Those of these valid cells that stay under the cap on sampled ones, and what each costs."""
        seconds = self.seconds(points, index)
        if seconds is None or self.sampling is None:
            return index, seconds
        return index[seconds <= cap], seconds[seconds <= cap]

    def __call__(
        self, cells: CellBatch, flagged: tuple[type[BaseException], ...] = (NotConverged,)
    ) -> Outcome:
        """Compute the cells. A cell-by-cell method's `flagged` exceptions fail their cell; any other rises."""
        function = getattr(self.problem.model, self.method.name)
        errors: dict[int, str] = {}
        realised = cells.for_method(self.problem.realised, [variable.name for variable in self.variables])
        with np.errstate(all="ignore"):
            if self.is_vectorised:
                values = self._call_vectorised(function, realised)
            else:
                values = {variable.name: np.full(cells.size, np.nan) for variable in self.variables}
                for position in range(cells.size):
                    cell = OneCell(realised, position, self.problem.integers)
                    try:
                        result = function(cell, *self._draws(cells, position))
                        for name, value in self._collect(result, ()).items():
                            values[name][position] = value
                    except flagged as error:
                        errors[position] = explain(error)
        return self._flag_missing(values, errors)

    def _call_vectorised(self, function: Callable[..., Any], cells: CellBatch) -> dict[str, np.ndarray]:
        values = self._collect(function(cells), (cells.size,))
        for name in [name for name, array in values.items() if not array.ndim]:
            # One number for a whole batch is a constant, or else a sum or a norm that lacks its `axis`.
            for position in {0, cells.size // 2, cells.size - 1} if cells.size > 1 else ():
                alone = self._collect(function(cells.one(position)), (1,))[name]
                if not np.array_equal(alone.reshape(()), values[name], equal_nan=True):
                    raise TypeError(
                        f"{name} must be one number a cell, but is one number for the whole batch"
                    )
            values[name] = np.full(cells.size, values[name])
        return values

    def _draws(self, cells: CellBatch, position: int) -> tuple[Any, ...]:
        if self.sampling is None:
            return ()
        cell = OneCell(cells, position, self.problem.integers)
        names = self.problem.model.stream_keys or self.problem.chosen
        labels = [(name, canonical(as_number(cell[name]))) for name in sorted(names) if name in cell]
        key = hashlib.sha256(repr((self.method.name, labels)).encode()).digest()
        generator = np.random.Generator(
            np.random.PCG64([self.sampling.seed, int.from_bytes(key[:16], "little")])
        )
        return self.sampling.samples, generator

    def _collect(self, result: Any, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        if not isinstance(result, Mapping):
            raise TypeError(
                f"{self.method.name} must return a dict of variables, not {type(result).__name__}"
            )
        values = {}
        for variable in self.variables:
            if variable.name not in result:
                raise TypeError(
                    f"the model returned {list(result)} but not its declared output {variable.name!r}"
                )
            returned = result[variable.name]
            array = np.asarray(returned)
            if returned is None or array.dtype.kind not in "biufO" or array.shape not in (shape, ()):
                found = "None" if returned is None else f"{array.dtype} of shape {array.shape}"
                raise TypeError(f"{variable.name} must be one real number a cell, but is {found}")
            array = array.astype(np.float64, copy=False)
            is_masked = isinstance(returned, np.ndarray) and hasattr(returned, "mask")
            values[variable.name] = np.where(returned.mask, np.nan, array) if is_masked else array
        return values

    def _flag_missing(self, values: dict[str, np.ndarray], errors: dict[int, str]) -> Outcome:
        for variable in self.variables:
            if not variable.optional and (missing := np.isnan(values[variable.name])).any():
                reason = f"{variable.name} did not converge, or is undefined here (NaN)"
                errors = dict.fromkeys(np.flatnonzero(missing).tolist(), reason) | errors
        if errors:
            values = {name: array.copy() for name, array in values.items()}
            for array in values.values():
                array[list(errors)] = np.nan
        return Outcome(values, errors)


def attempt(computation: Computation, points: Points, index: np.ndarray) -> Outcome:
    """Compute valid cells, flagging any that raises. A batch that raises is split until those stand alone."""
    try:
        return computation(points.cells(index), flagged=(Exception, SystemExit))
    except (Exception, SystemExit) as error:
        if len(index) == 1:
            return Outcome(
                {each.name: np.full(1, np.nan) for each in computation.variables}, {0: explain(error)}
            )
    return Outcome.joined(
        [attempt(computation, points, part) for part in np.array_split(index, min(len(index), 4))]
    )
