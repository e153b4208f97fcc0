"""What every benchmark shares: a result, timing, and running a command."""

import contextlib
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Result:
    name: str
    value: float
    unit: str  # "×", "s", "GB", "/s"
    method: str  # what was run, with the absolute figures behind a ratio
    at_least: float | None = None
    at_most: float | None = None

    @property
    def target(self) -> str:
        if self.at_least is not None:
            return f"≥ {self.at_least:,g}"
        return "" if self.at_most is None else f"≤ {self.at_most:,g}"

    @property
    def verdict(self) -> str:
        if self.at_least is not None:
            return "met" if self.value >= self.at_least else "missed"
        if self.at_most is not None:
            return "met" if self.value <= self.at_most else "missed"
        return ""

    @property
    def measured(self) -> str:
        number = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        return number + (self.unit if self.unit in ("×", "/s", "%") else f" {self.unit}")


@contextlib.contextmanager
def scratch() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield


def best_of(
    function: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The shortest of several runs, in seconds."""
    times = []
    for _ in range(repeats):
        start = clock()
        function()
        times.append(clock() - start)
    return min(times)


def middle_round(rounds: Iterable[Sequence[float]]) -> Sequence[float]:
    """Of pairs timed in turn, the one with the median ratio. A shared host's speed drifts between rounds."""
    ranked = sorted(rounds, key=lambda pair: pair[0] / pair[1])
    return ranked[len(ranked) // 2]


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_gb: float
    output: str


def lampost_command(*arguments: object, watch_memory: bool = False) -> Run:
    """Memory is the sum of the resident sets of the command and all its children."""
    peak, start = 0, time.perf_counter()
    command = [sys.executable, "-m", "lampost", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = psutil.Popen(command, stdout=output, stderr=errors)
        while watch_memory and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(
                    peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
                )
            time.sleep(0.05 + (time.perf_counter() - start) / 1000)  # looking takes time from the command
        process.wait()
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{' '.join(command)} failed:\n{output.read()}{errors.read()}")
        return Run(seconds, peak / 1e9, output.read())


def show(results: Iterable[Result]) -> None:
    for result in results:
        print(f"{result.name}: {result.measured} {result.target} {result.verdict}\n    {result.method}")
