"""Minimum, maximum and mean over axes, accumulated block by block."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lampost.errors import InputError, unknown
from lampost.status import Status
from lampost_analysis.blocks import Block, as_numbers, dimensions
from lampost_analysis.cube_view import domain, parameters
from lampost_analysis.querying.edges import Prospects, Ruler
from lampost_analysis.querying.filtering import UNFINISHED

_OPERATIONS = ("min", "max", "mean", "argmin", "argmax")


@dataclass(frozen=True)
class Reduction:
    """What `--reduce` asks for: an operation over some dimensions."""

    operation: str
    sizes: Mapping[str, int]  # of the dimensions reduced
    members: Mapping[str, tuple[str, np.ndarray]]  # the parameters along them: dimension and labels
    domains: Mapping[str, tuple[float, float]]  # of the members

    @classmethod
    def parse(cls, cube: xr.Dataset, text: str) -> "Reduction":
        """`max:width`, `max:width,depth`, or `max` for all axes."""
        operation, *names = re.split(r"[\s:=,]+", text.strip().rstrip(":=,"))
        if operation not in _OPERATIONS:
            raise unknown("reduction (write it as max:AXIS)", operation, _OPERATIONS)
        sizes = dimensions(cube)
        homes = {name: name for name in sizes}
        homes |= {str(name): str(values.dims[0]) for name, values in cube.coords.items() if values.ndim == 1}
        for name in names:
            if name in cube.coords and name not in homes:
                raise InputError(
                    f"cannot reduce over {name}, which is not an axis. Axes: {', '.join(sizes) or 'none'}."
                )
            if name not in homes:
                raise unknown("axis", name, homes)
        reduced = {name: size for name, size in sizes.items() if not names or name in map(homes.get, names)}
        members = {
            name: (home, np.asarray(cube[name].values))
            for name, home in homes.items()
            if home in reduced and name in cube.coords and (name in names or parameters(cube)[name].is_given)
        }
        return cls(operation, reduced, members, {name: domain(cube, name) for name in members})

    @property
    def extreme(self) -> str:
        return self.operation.removeprefix("arg")

    def column(self, coordinate: str, variable: str) -> str:
        return f"{coordinate}_at_{self.extreme}_{variable}"

    def headers(
        self, variable: str, header: str, places: Mapping[str, str], is_alone: bool
    ) -> dict[str, str]:
        """Prose for a variable's columns, from its own header and those of the coordinates at its optimum."""
        which = "" if is_alone else f" ({header})"
        if self.operation == "mean":
            mean = (
                rf"$\langle {header[1:-1]}\rangle$"
                if re.fullmatch(r"\$[^$]+\$", header)
                else f"mean {header}"
            )
            return {variable: mean, f"{variable}_count": f"cells{which}"}
        best = rf"$\{self.extreme}$ {header}".replace("$ $", r"\,")
        at = {
            column: f"{each} at {best}".replace("$ at $", r"\ \mathrm{at}\ ")
            for column, each in places.items()
        }
        return {variable: best, f"{variable}_on_edge": f"on edge{which}", **at}

    def rulers(self) -> dict[str, Ruler]:
        """For a joint optimum, the dimensions along which a parameter rises or falls steadily."""
        rulers: dict[str, Ruler] = {}
        is_joint = self.operation != "mean" and sum(size > 1 for size in self.sizes.values()) > 1
        for name, (home, labels) in self.members.items() if is_joint else ():
            steps = np.diff(positions := as_numbers(labels))
            if len(steps) > 1 and ((steps > 0).all() or (steps < 0).all()):
                rulers.setdefault(home, Ruler(positions, self.domains[name]))
        return rulers


class Accumulator:
    """One variable's reduction, from blocks that arrive in order along each axis, shaped (groups, *reduced axes)."""

    def __init__(self, reduction: Reduction, groups: int, riders: Iterable[str]) -> None:
        self._reduction = reduction
        self._riders = {name: np.full(groups, np.nan) for name in riders}
        self._count = np.zeros(groups, dtype=np.int64)
        self._seen = {state: np.zeros(groups, dtype=bool) for state in Status}
        self._value = np.full(groups, 0.0 if reduction.operation == "mean" else -np.inf)
        self._position = np.full(groups, math.prod(reduction.sizes.values()) - 1, dtype=np.int64)
        self._numbers = {
            name: as_numbers(labels)
            for name, (_, labels) in reduction.members.items()
            if labels.dtype.kind != "b"
        }
        self._low = {name: np.full(groups, np.inf) for name in self._numbers}
        self._high = {name: np.full(groups, -np.inf) for name in self._numbers}
        self._prospects = Prospects(reduction.sizes, reduction.rulers(), groups)

    def mark(self, state: Status, mask: np.ndarray) -> None:
        self._seen[state] |= mask.reshape(len(mask), -1).any(axis=1)

    def add(
        self,
        block: Block,
        values: np.ndarray,
        states: np.ndarray,
        mask: np.ndarray,
        riders: Mapping[str, np.ndarray],
    ) -> None:
        """`riders` are coordinates whose values at the optimum are wanted."""
        for state in Status:
            self.mark(state, mask & (states == np.uint8(state)))
        valid = mask & (states == np.uint8(Status.DONE)) & ~np.isnan(values)
        values, flat = values.reshape(len(values), -1), valid.reshape(len(values), -1)
        count = flat.sum(axis=1)
        if self._reduction.operation == "mean":
            with np.errstate(invalid="ignore"):  # both infinities
                self._value += np.where(flat, values, 0.0).sum(axis=1)
        else:
            signed = np.where(flat, values if self._reduction.extreme == "max" else -values, -np.inf)
            best = signed.max(axis=1)
            offsets = ((signed == best[:, None]) & flat).argmax(axis=1)
            position = self._locate(block, offsets, valid.shape[1:])
            # Ties go to the first cell of the grid, however it is chunked.
            is_better = (count > 0) & (
                (best > self._value) | ((best == self._value) & (position <= self._position))
            )
            self._value[is_better], self._position[is_better] = best[is_better], position[is_better]
            for name, rider in riders.items():
                found = rider.reshape(len(rider), -1)[np.arange(len(rider)), offsets]
                self._riders[name][is_better] = found[is_better]
            self._widen(block, valid)
            self._prospects.add(block, signed.reshape(valid.shape))
        self._count += count

    def skip(self, block: Block, shape: tuple[int, ...]) -> None:
        """Pass over a block in which no cell takes part. Lines may end at it."""
        self._prospects.add(block, np.broadcast_to(np.nan, shape))

    def _locate(self, block: Block, offsets: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Flat positions within a block as flat positions in the whole of the reduced axes."""
        sizes = self._reduction.sizes
        if not sizes:
            return offsets
        indices = [
            index + block[name].start
            for name, index in zip(sizes, np.unravel_index(offsets, shape), strict=True)
        ]
        return np.asarray(np.ravel_multi_index(indices, tuple(sizes.values())))

    def _widen(self, block: Block, valid: np.ndarray) -> None:
        """Track the span of the cells that took part: `where` and invalid cells move a group's edge."""
        names = list(self._reduction.sizes)
        for name, numbers in self._numbers.items():
            home = self._reduction.members[name][0]
            others = tuple(axis + 1 for axis, other in enumerate(names) if other != home)
            present = np.where(valid.any(axis=others), numbers[block[home]], np.nan)
            self._low[name] = np.fmin(self._low[name], np.fmin.reduce(present, axis=1))
            self._high[name] = np.fmax(self._high[name], np.fmax.reduce(present, axis=1))

    def states(self) -> np.ndarray:
        """Each group's state. One pending or failed cell is enough to withhold the group's result."""
        states = np.full(len(self._count), Status.SKIPPED, dtype=np.uint8)
        for state in (Status.INVALID, Status.DONE, *UNFINISHED):
            states[self._seen[state]] = state
        return states

    def columns(self, variable: str) -> dict[str, Any]:
        reduction = self._reduction
        known = (self.states() == Status.DONE) & (self._count > 0)
        if reduction.operation == "mean":
            mean = np.where(known, self._value / np.maximum(self._count, 1), np.nan)
            return {variable: mean, f"{variable}_count": self._count}
        shape = tuple(reduction.sizes.values())
        indices = dict(
            zip(reduction.sizes, np.unravel_index(self._position, shape) if shape else (), strict=True)
        )
        columns: dict[str, Any] = {}
        on_edge = self._prospects.best > self._value
        for name, (home, labels) in reduction.members.items():
            if reduction.operation.startswith("arg"):
                found = pd.array(labels[indices[home]].tolist(), dtype=_nullable(labels))
                found[~known] = None
                columns[reduction.column(name, variable)] = found
            # A parameter that is fixed beside others that vary was not searched, so it has no edge.
            if name in self._numbers and (np.unique(labels).size > 1 or math.prod(shape) == 1):
                found = self._numbers[name][indices[home]]
                low, high = reduction.domains[name]  # nothing lies beyond the end of the domain
                on_edge |= (found == self._low[name]) & (found > low)
                on_edge |= (found == self._high[name]) & (found < high)
        for name, found in self._riders.items():
            columns.setdefault(reduction.column(name, variable), np.where(known, found, np.nan))
        columns[variable] = np.where(
            known, self._value if reduction.extreme == "max" else -self._value, np.nan
        )
        columns[f"{variable}_on_edge"] = pd.arrays.BooleanArray(on_edge, ~known)
        return columns


def _nullable(labels: np.ndarray) -> str:
    return {"b": "boolean", "i": "Int64", "u": "Int64", "f": "float64"}.get(labels.dtype.kind, "string")
