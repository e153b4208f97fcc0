"""The single calls that wait for a worker or are with one. The dearest go first, so that the run ends evenly."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lampost.execution.batches import NO_CALLS
from lampost.execution.costs import Costs

_CALL = np.dtype(
    [("weight", "f4"), ("holders", "u1"), ("strikes", "u1"), ("is_queued", "?"), ("is_settled", "?")]
)
_GOLDEN = (math.sqrt(5) - 1) / 2
_EXTRAS = 0.04  # of a batch's weight
_SUSPECT = 3  # strikes, from which a call goes out alone


def scattered(numbers: Any) -> Any:
    """A key between 0 and 1 that sorts neighbours far apart, so that the whole grid is sampled early."""
    return numbers * _GOLDEN % 1


class Pool:
    """Calls by their numbers in the grid. A call is settled by its first result."""

    def __init__(self, costs: Costs, lines: Callable[[np.ndarray], np.ndarray]) -> None:
        """`lines` gives calls that share work the same number."""
        self._costs, self._lines = costs, lines
        self._numbers, self._calls = NO_CALLS, np.empty(0, _CALL)
        # The rows that wait lie between two marks, so that a few can go back in front without moving the rest.
        self._rows, self._front, self._back = NO_CALLS, 0, 0
        self.unsettled, self.queued_weight = 0, 0.0

    @property
    def _queue(self) -> np.ndarray:
        return self._rows[self._front : self._back]

    def _set_queue(self, rows: np.ndarray) -> None:
        self._rows, self._front, self._back = np.concatenate([rows, rows]), len(rows), 2 * len(rows)
        self.queued_weight = float(self._calls["weight"][rows].sum(dtype=float))

    @property
    def queued(self) -> int:
        return len(self._queue)

    @property
    def next_weight(self) -> float:
        return float(self._calls["weight"][self._queue[0]])

    @property
    def queued_numbers(self) -> np.ndarray:
        return np.asarray(self._numbers[self._queue])

    def add(self, numbers: np.ndarray, strikes: int = 0) -> None:
        """Adds calls, forgets the settled ones, and puts all in order by the present costs."""
        new = np.zeros(len(numbers), _CALL)
        new["strikes"], new["is_queued"] = strikes, True
        kept = ~self._calls["is_settled"]
        numbers, calls = (
            np.concatenate([self._numbers[kept], numbers]),
            np.concatenate([self._calls[kept], new]),
        )
        order = np.argsort(numbers, kind="stable")
        self._numbers, self._calls, self.unsettled = numbers[order], calls[order], len(order)
        self._calls["weight"] = self._costs.weights(self._numbers)
        rows = np.flatnonzero(self._calls["is_queued"])
        rank = np.floor(-4 * np.log2(self._calls["weight"][rows], dtype=float))
        self._set_queue(rows[np.argsort(rank + scattered(self._lines(self._numbers[rows])), kind="stable")])

    def take(self, weight: float, most: int, line_most: int) -> tuple[np.ndarray, float, bool]:
        """At least one call, with their weight, and whether any has been with a worker that was lost.

        A line is finished, if it ends within `line_most` calls.
        """
        most = max(most, 1)
        head = self._calls[self._queue[:most]]
        strikes = head["strikes"]
        count = int(np.searchsorted(np.cumsum(head["weight"], dtype=float), weight, side="right"))
        unlike = np.flatnonzero(
            (strikes > 0) != (strikes[0] > 0) if strikes.max() < _SUSPECT else strikes != 0
        )
        count = max(1, min(count, unlike[0] if len(unlike) else count))
        if line_most > count and not strikes[0]:
            lines = self._lines(self._numbers[self._queue[count - 1 : line_most + 1]])
            count += int(np.argmax(np.append(lines[1:] != lines[0], len(self._queue) <= line_most)))
        rows = self._queue[:count].copy()
        self._front += len(rows)
        if not line_most and not strikes[0]:
            rows = np.concatenate(
                [self._cheap_extras(float(head["weight"][:count].sum()), most - count), rows]
            )
        self._calls["is_queued"][rows] = False
        self._calls["holders"][rows] += 1
        taken = float(self._calls["weight"][rows].sum(dtype=float))
        self.queued_weight = max(self.queued_weight - taken, 0.0)
        return self._numbers[rows], taken, bool(strikes[0])

    def _cheap_extras(self, weight: float, most: int) -> np.ndarray:
        """The cheapest calls go along with dear ones, at little cost. Left to the end they would swamp the driver."""
        share = math.ceil(self.queued * weight / max(self.queued_weight, weight))
        tail = self._calls[self._queue[: -min(share, most) - 1 : -1]]
        is_fitting = (np.cumsum(tail["weight"]) <= _EXTRAS * weight) & (np.cumsum(tail["strikes"]) == 0)
        self._back -= (count := int(np.count_nonzero(is_fitting)))
        return self._rows[self._back : self._back + count]

    def settle(self, numbers: np.ndarray) -> np.ndarray:
        """Returns which of these results are the first for their calls."""
        which, rows = self._open(numbers)
        self._calls["is_settled"][rows] = True
        self.unsettled -= len(rows)
        if self._calls["is_queued"][rows].any():
            self._set_queue(self._queue[~self._calls["is_settled"][self._queue]])
        return which

    def release(self, numbers: np.ndarray, strikes: int = 0, limit: int = 255) -> int:
        """A worker no longer has these calls. Returns how many of them have had too many strikes, and are given up."""
        _, rows = self._open(numbers)
        self._calls["holders"][rows] = np.maximum(self._calls["holders"][rows], 1) - 1
        self._calls["strikes"][rows] += strikes
        lost = self.settle(self._numbers[rows[self._calls["strikes"][rows] >= limit]])
        if len(rows):
            self._requeue(rows[self._calls["holders"][rows] == 0])
        return len(lost)

    def forgive(self, numbers: np.ndarray) -> None:
        self._calls["strikes"][self._open(numbers)[1]] = 0

    def double(self, numbers: np.ndarray, most: int) -> None:
        """Offers calls that a worker has to another too, unless `most` have them already."""
        _, rows = self._open(numbers)
        self._requeue(rows[self._calls["holders"][rows] < most])

    def still_open(self, numbers: np.ndarray) -> np.ndarray:
        return np.asarray(numbers[self._open(numbers)[0]])

    def _open(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these calls are unsettled, and their rows."""
        if not len(self._numbers):
            return NO_CALLS, NO_CALLS
        rows = self._numbers[:-1].searchsorted(numbers)
        which = np.flatnonzero((self._numbers[rows] == numbers) & ~self._calls["is_settled"][rows])
        return which, rows[which]

    def _requeue(self, rows: np.ndarray) -> None:
        rows = rows[~self._calls["is_queued"][rows] & ~self._calls["is_settled"][rows]]
        self._calls["is_queued"][rows] = True
        if len(rows) > self._front:
            return self._set_queue(np.concatenate([rows, self._queue]))
        self._front -= len(rows)
        self._queue[: len(rows)] = rows
        self.queued_weight += float(self._calls["weight"][rows].sum(dtype=float))
