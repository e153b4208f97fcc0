"""Progress on stderr: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections import Counter
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bars

_LINE_SECONDS = (5.0, 300.0)  # between plain lines, at first and at most


def announce(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.1f} s"


class Progress:
    def __init__(self, totals: Counter[str]) -> None:
        self._totals = totals
        self._done: Counter[str] = Counter()
        self._began: dict[str, float] = {}
        self._ended: dict[str, float] = {}
        self._start = self._printed = self._last_advance = time.monotonic()
        self._bars = None
        if sys.stderr.isatty():
            columns = (
                TextColumn("{task.description}"),
                BarColumn(bar_width=24),
                TextColumn("{task.fields[detail]}"),
            )
            self._bars = Bars(*columns, console=Console(stderr=True), redirect_stdout=False)
            self._rows = {
                name: self._bars.add_task(name, total=total, detail="") for name, total in totals.items()
            }

    def __enter__(self) -> Self:
        if self._bars:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars:
            self._bars.stop()

    def advance(self, method: str, cells: int) -> None:
        self._began.setdefault(method, self._last_advance)
        self._last_advance = self._ended[method] = time.monotonic()
        self._done[method] += cells
        if self._bars:
            self._bars.update(self._rows[method], completed=self._done[method], detail=self._detail(method))
        elif self._done[method] == self._totals[method]:
            announce(f"{method}: {self._detail(method)}")

    def show(self, waiting: bool) -> None:
        now = time.monotonic()
        if waiting and not self._began:
            self._last_advance = now  # time in the queue is not part of the rate
        method = next((name for name, total in self._totals.items() if self._done[name] < total), None)
        if method is None:
            return
        detail = self._detail(method) + (", waiting for workers" if waiting else "")
        if self._bars:
            self._bars.update(self._rows[method], detail=detail)
        elif now - self._printed >= min(max(_LINE_SECONDS[0], (now - self._start) / 10), _LINE_SECONDS[1]):
            self._printed = now
            announce(f"{method}: {detail}")

    def _detail(self, method: str) -> str:
        done, total = self._done[method], self._totals[method]
        text = f"{done:,} of {total:,} cells"
        if not done:
            return text
        rate = done / max(self._ended[method] - self._began[method], 1e-6)
        text += f", {rate:,.0f}/s" if rate >= 10 else f", {rate:.2g}/s"
        return text + (f", {duration((total - done) / rate)} left" if done < total else "")
