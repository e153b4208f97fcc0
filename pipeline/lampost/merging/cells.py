"""One chunk of a merged cube, from the same cells in each of its parts."""

from collections.abc import Sequence

import numpy as np

from lampost.cube.blocks import Index
from lampost.cube.chunks import Chunk, Cube
from lampost.errors import InputError
from lampost.merging.parts import Part, refusal
from lampost.status import Status, has_result
from lampost.study.moving import Mover

# Where the parts differ on a cell's state, the later of these wins.
_PRECEDENCE = np.argsort(
    [Status.SKIPPED, Status.PENDING, Status.FAILED, Status.INVALID, Status.DONE, Status.DIVERGED]
).astype(np.uint8)
# Two kinds of processor round differently, also in a number that cancels to nearly zero.
_RELATIVE, _ABSOLUTE = 1e-9, 1e-14
_CHUNKS_HELD = 8


class Joiner:
    """A finished cell wins over any other. Two finished ones must agree, and the first is kept."""

    def __init__(self, parts: Sequence[Part], merged: Cube) -> None:
        self.parts, self.layout = parts, merged.layout
        self.movers = [Mover(each.cube, merged, _CHUNKS_HELD // len(parts)) for each in parts]
        self.is_imported = parts[0].is_imported

    def chunk(self, method: str, index: Index) -> Chunk | None:
        names = self.layout.methods[method].variables
        size = int(np.prod(self.layout.status_array(method).extent(index)))
        joined = Chunk(
            np.full(size, Status.SKIPPED, dtype=np.uint8), {name: np.full(size, np.nan) for name in names}
        )
        # The part that each number is from.
        owners = {name: np.full(size, -1, dtype=np.int16) for name in names}
        for number, (part, mover) in enumerate(zip(self.parts, self.movers, strict=True)):
            if method not in part.layout.methods or not mover.reaches(method, index):
                continue
            found = mover.gather(method, index, part.layout.methods[method].variables, unstored=True)
            wins = _PRECEDENCE[found.status] > _PRECEDENCE[joined.status]
            joined.status[wins] = found.status[wins]
            joined.reasons = {at: why for at, why in joined.reasons.items() if not wins[at]}
            joined.reasons |= {at: why for at, why in found.reasons.items() if wins[at]}
            for name, values in found.values.items():
                # A run made elsewhere may not have measured everything. A model's NaN is a result.
                has = ~np.isnan(values) if self.is_imported else has_result(found.status)
                kept, owner = joined.values[name], owners[name]
                both = np.flatnonzero(has & (owner >= 0))
                for at in both[~self._agree(kept[both], values[both])][:1]:
                    raise self._conflict(method, index, at, name, (owner[at], kept[at]), (number, values[at]))
                is_new = has & (owner < 0)
                kept[is_new], owner[is_new] = values[is_new], number
        for name in names:
            self._check_complete(method, index, name, joined, owners)
            self._check_one_a_call(method, index, name, joined.values[name], owners[name])
        return None if self.is_imported and (joined.status == Status.SKIPPED.value).all() else joined

    def _agree(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        slack = 0 if self.is_imported else _ABSOLUTE
        return np.isclose(first, second, rtol=_RELATIVE, atol=slack, equal_nan=True)

    def _check_complete(
        self, method: str, index: Index, name: str, joined: Chunk, owners: dict[str, np.ndarray]
    ) -> None:
        """A method's variables share one state, so a cell cannot be finished in just some."""
        lacking = np.flatnonzero(has_result(joined.status) & (owners[name] < 0))
        for at in () if self.is_imported else lacking[:1]:
            part = self.parts[max(each[at] for each in owners.values())]
            holder = next(each for each in self.parts if name in each.layout.arrays)
            advice = (
                f"{name} is in {holder.name}, but not in {part.name}. Run that study with the same `outputs`"
            )
            raise refusal(holder, part, [advice])

    def _check_one_a_call(
        self, method: str, index: Index, name: str, values: np.ndarray, owner: np.ndarray
    ) -> None:
        """Parts that hold different steps of one run must agree on a number that has no steps."""
        status, dims = self.layout.status_array(method), self.layout.arrays[name].dims
        if lacking := [axis for axis, dim in enumerate(status.dims) if dim not in dims]:
            places = np.arange(len(values)).reshape(status.extent(index))
            places = np.moveaxis(places, lacking, range(-len(lacking), 0))
            places = places.reshape(-1, int(np.prod(places.shape[-len(lacking) :])))
            low, high = np.fmin.reduce(values[places], axis=1), np.fmax.reduce(values[places], axis=1)
            for call in places[~self._agree(low, high)][:1]:
                first, second = call[np.nanargmin(values[call])], call[np.nanargmax(values[call])]
                numbers = ((owner[at], values[at]) for at in (first, second))
                raise self._conflict(method, index, first, name, *numbers)

    def _conflict(
        self, method: str, index: Index, at: int, name: str, *numbers: tuple[int, float]
    ) -> InputError:
        grid, array = self.layout.grid, self.layout.arrays[name]
        given, shape = grid.block(self.layout.status_array(method).block(index))
        shown = [member for each in grid.dimensions if each.name in array.dims for member in each.columns]
        cell = ", ".join(f"{each}={np.broadcast_to(given[each], shape).item(at)}" for each in shown)
        first, second = (self.parts[owner] for owner, _ in numbers)
        values = " and ".join(f"{float(value)!r} in {self.parts[owner].name}" for owner, value in numbers)
        advice = ["If they are repeats, import them with different labels in `seed`"] * self.is_imported
        return refusal(first, second, [f"at {cell or 'their one point'}, {name} is {values}", *advice])
