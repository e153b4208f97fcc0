"""Means, spreads and quantiles over axes, accumulated block by block."""

import math
from collections.abc import Sequence

import numpy as np

from lampost.status import Status
from lampost_analysis.querying.reduction import Reduction, level
from lampost_analysis.runs.states import OF_REPEATS, OF_SETTINGS, StateCounts

MOST_HELD = 2**24  # numbers, for the quantiles of all of a query's variables
_SIGN, _DIGIT_BITS = np.uint64(1 << 63), 16


class Groups:
    """What one variable's cells add up to, from blocks shaped (groups, *reduced axes). This part keeps their states."""

    def __init__(self, groups: int) -> None:
        self._count = np.zeros(groups, dtype=np.int64)
        self.counts = StateCounts(groups)
        self.has_blanks = np.zeros(groups, dtype=bool)  # done cells that hold no number

    def _taking_part(
        self, values: np.ndarray, states: np.ndarray, mask: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the done cells that hold a number, and of the diverged ones."""
        if (states == Status.DONE.value).all():
            found = {Status.DONE: mask, Status.DIVERGED: np.zeros_like(mask)}
        else:
            found = {state: mask & (states == state.value) for state in OF_SETTINGS}
        for state, cells in found.items():
            self.counts.add(state, cells)
        is_blank = np.isnan(values)
        if is_blank.any():
            self.has_blanks |= (found[Status.DONE] & is_blank).reshape(len(mask), -1).any(axis=1)
        return found[Status.DONE] & ~is_blank, found[Status.DIVERGED]

    def end_pass(self) -> bool:
        """Whether it needs to be given all of the blocks again."""
        return False


class Statistics(Groups):
    """`room` is the most numbers that this may hold, and `lacking` the axes along which the variable does not run."""

    def __init__(self, reduction: Reduction, groups: int, room: int, lacking: Sequence[int] = ()) -> None:
        super().__init__(groups)
        self._reduction, self._operations, self._lacking = reduction, reduction.operations, tuple(lacking)
        self._sum, self._squares = np.zeros(groups), np.zeros(groups)
        self._ranked = np.zeros(groups, dtype=np.int64)  # a diverged run ranks above every number
        self._levels = [each for each in map(level, self._operations) if each is not None]
        size = math.prod(reduction.sizes.values())
        self._held = np.full((groups, size), np.nan) if self._levels and groups * size <= room else None
        self._search = _RankSearch() if self._levels and self._held is None else None
        self._filled, self._is_first_pass = 0, True

    def add(self, values: np.ndarray, states: np.ndarray, mask: np.ndarray) -> None:
        valid, diverged = self._taking_part(values, states, mask)
        if self._lacking:  # a number for a whole run counts once, and not at each of its steps
            values = np.fmax.reduce(np.where(valid, values, np.nan), axis=self._lacking)
            valid, diverged = (np.asarray(each.any(axis=self._lacking)) for each in (valid, diverged))
        values, valid, diverged = (each.reshape(len(each), -1) for each in (values, valid, diverged))
        values = values.astype(float, copy=False)
        if self._levels:
            self._rank(np.where(valid, values, np.where(diverged, np.inf, np.nan)), valid | diverged)
        if not self._is_first_pass:
            return
        count = valid.sum(axis=1)
        with np.errstate(invalid="ignore", over="ignore"):  # infinities
            total = np.where(valid, values, 0.0).sum(axis=1)
            if {"std", "se"} & {*self._operations}:
                # Centred sums, which keep a small spread beside a large mean.
                mean = total / np.maximum(count, 1)
                gap = mean - self._sum / np.maximum(self._count, 1)
                weight = count / np.maximum(count + self._count, 1) * self._count
                self._squares += np.square(np.where(valid, values - mean[:, None], 0.0)).sum(axis=1)
                self._squares += np.where(weight > 0, weight * gap**2, 0.0)
            self._sum += total
        self._count += count

    def _rank(self, values: np.ndarray, is_ranked: np.ndarray) -> None:
        if self._search is not None:
            self._search.add(values[is_ranked])
        elif self._held is not None:
            start, self._filled = self._filled, self._filled + values.shape[1]
            self._held[:, start : self._filled] = values
        self._ranked += is_ranked.sum(axis=1) * self._is_first_pass

    def end_pass(self) -> bool:
        self._is_first_pass = False
        if self._held is not None:
            self._held.sort(axis=1)
        if self._search is None or not self._ranked[0]:
            return False
        return self._search.narrow([int(rank[0]) for each in self._levels for rank in self._ranks(each)[:2]])

    def _ranks(self, probability: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The neighbours between which a quantile lies, and how far from the first: NumPy's default."""
        place = probability * np.maximum(self._ranked - 1, 0)
        return np.floor(place).astype(np.int64), np.ceil(place).astype(np.int64), place % 1

    def _quantile(self, probability: float) -> np.ndarray:
        *ranks, share = self._ranks(probability)
        if self._held is not None:
            low, high = (self._held[np.arange(len(rank)), rank] for rank in ranks)
        else:
            assert self._search is not None
            low, high = (self._search.value(int(rank[0])) for rank in ranks)
        return np.where(low == high, low, (1 - share) * low + share * high)

    def _value(self, operation: str) -> np.ndarray:
        if (probability := level(operation)) is not None:
            return self._quantile(probability)
        if operation == "mean":
            return self._sum / self._count
        variance = self._squares / np.where(self._count > 1, self._count - 1, np.nan)
        return np.sqrt(variance if operation == "std" else variance / self._count)

    def states(self) -> np.ndarray:
        states = self.counts.merged(OF_REPEATS if self._reduction.is_over_repeats else OF_SETTINGS)
        if self._operations == ("count",):  # of the done cells, so nothing is withheld
            states[states != Status.SKIPPED] = Status.DONE
        return states

    def columns(self, variable: str) -> dict[str, np.ndarray]:
        if self._operations == ("count",):
            return {variable: self._count}
        counts, states, found = self.counts, self.states(), {}
        known = (states == Status.DONE.value) & (self._count > 0)
        # A quantile outlasts a minority of diverged runs, unless it falls among them.
        is_whole = self._reduction.is_over_repeats | (
            counts.asked == counts[Status.DONE] + counts[Status.DIVERGED]
        )
        is_mostly_done = (
            (states == Status.DIVERGED.value) & is_whole & (2 * counts[Status.DONE] > counts.asked)
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            for each in (each for each in self._operations if each != "count"):
                values = self._value(each)
                exists = known if level(each) is None else known | (is_mostly_done & np.isfinite(values))
                found[self._reduction.result(variable, each)] = np.where(exists, values, np.nan)
        return found | {f"{variable}_count": self._count}


class _RankSearch:
    """The numbers of given ranks among more than memory holds. Each pass fixes 16 more of their 64 bits."""

    def __init__(self) -> None:
        self._known_bits = 0
        self._tallies = {0: self._tally()}  # of the next bits, by the bits before them
        # For each rank: its leading bits, and its rank among the numbers with those.
        self._found: dict[int, tuple[int, int]] = {}

    @staticmethod
    def _tally() -> np.ndarray:
        return np.zeros(2**_DIGIT_BITS, dtype=np.int64)

    def add(self, values: np.ndarray) -> None:
        bits = values.view(np.uint64)
        keys = np.where(bits & _SIGN, ~bits, bits | _SIGN)  # they sort as the numbers do
        heads = keys >> np.uint64(max(64 - self._known_bits - _DIGIT_BITS, 0))
        for leading, tally in self._tallies.items():
            digits = heads[heads >> np.uint64(_DIGIT_BITS) == leading] % np.uint64(len(tally))
            tally += np.bincount(digits.astype(np.intp), minlength=len(tally))

    def narrow(self, ranks: Sequence[int]) -> bool:
        if self._known_bits == 64:
            return False
        for rank in set(ranks):
            leading, within = self._found.get(rank, (0, rank))
            ends = np.cumsum(self._tallies[leading])
            digit = int(ends[:-1].searchsorted(within, side="right"))
            self._found[rank] = (
                leading << _DIGIT_BITS | digit,
                within - int(ends[digit - 1] if digit else 0),
            )
        self._known_bits += _DIGIT_BITS
        self._tallies = {
            leading: self._tally() for leading, _ in self._found.values() if self._known_bits < 64
        }
        return self._known_bits < 64

    def value(self, rank: int) -> np.ndarray:
        if rank not in self._found:
            return np.array([math.nan])
        key = np.array([self._found[rank][0]], dtype=np.uint64)
        return np.where(key & _SIGN, key ^ _SIGN, ~key).view(np.float64)
