"""One task: compute what is left of some chunks of one method, and write each straight to the cube."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

import numpy as np

from lampost.cube.blocks import Index
from lampost.cube.chunks import Chunk, Cube, Writes, is_unfinished
from lampost.cube.writer import Writer
from lampost.engine.compute import Computation, Outcome, explain
from lampost.engine.points import Points
from lampost.status import Status
from lampost.study.request import Request

BATCH_SECONDS = 1.0  # between looks at the clock and at the writer token
# A slow chunk is saved this often, so that a stop costs little. A large one is dearer to write, and waits longer.
CHECKPOINT_SECONDS = 5.0
_SMALL_CHUNK_CELLS, _LONGEST_WAIT = 2**16, 6
_PROBES = 16

Attempt = Callable[[Computation, Points, np.ndarray], Outcome | str]


@dataclass
class Job:
    """What all of a run's tasks share. Each worker receives it once."""

    request: Request
    computations: dict[str, Computation]
    cube: Cube
    writer: Writer
    overwrite: bool
    batch_sizes: dict[str, int] = field(default_factory=dict)  # learnt by each worker as it goes


@dataclass
class Receipt:
    done: int = 0
    failed: int = 0
    seconds: float = 0
    example: str = ""  # of a failure
    unadded: str = ""  # a finished cell at which a newly asked variable fails
    abandoned: bool = False  # every cell tried failed, so the rest were left
    crashed: bool = False  # a cell killed its process


def attempt_here(computation: Computation, points: Points, index: np.ndarray) -> Outcome | str:
    """The outcome of a batch, or why the whole batch failed."""
    try:
        return computation(points.cells(index), flagged=(Exception, SystemExit))
    except (Exception, SystemExit) as error:
        return explain(error)


def fill_chunks(
    job: Job, method: str, indices: list[Index], may_abandon: bool, attempt: Attempt = attempt_here
) -> list[Receipt]:
    with _Saver(job) as save:
        return [_Filler(job, method, index, attempt, save).run(may_abandon) for index in indices]


@lru_cache(maxsize=1)
def _all_positions(size: int) -> np.ndarray:
    """Nearly every chunk needs these, and making them costs as much as a cheap formula's operation."""
    positions = np.arange(size)
    positions.flags.writeable = False
    return positions


class _Saver:
    """Writes one chunk while the next is computed: syncing to a disk or to S3 is mostly waiting."""

    def __init__(self, job: Job) -> None:
        self._job, self._pool = job, ThreadPoolExecutor(1)
        self._last: Future[None] | None = None

    def __call__(self, writes: Writes) -> None:
        self._wait()
        self._last = self._pool.submit(self._write, writes)

    def _write(self, writes: Writes) -> None:
        self._job.writer.check()
        self._job.cube.apply(writes)

    def _wait(self) -> None:
        if self._last is not None:
            self._last.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._pool:
            self._wait()


class _Filler:
    def __init__(self, job: Job, method: str, index: Index, attempt: Attempt, saver: _Saver) -> None:
        self.job, self.method, self.index, self.attempt, self.saver = job, method, index, attempt, saver
        self.began = time.monotonic()
        self.computation = job.computations[method]
        self.problem = self.computation.problem
        self.block = job.cube.layout.status_array(method).block(index)
        self.points = self.problem.points(*job.request.grid.block(self.block))
        job.writer.check()
        self.chunk: Chunk = job.cube.read_chunk(method, index)
        self.names = job.cube.layout.methods[method].written
        self.receipt = Receipt()

    def run(self, may_abandon: bool) -> Receipt:
        chunk = self.chunk
        is_todo = self.job.request.asked(self.method, self.block) & is_unfinished(chunk.status)
        todo = _all_positions(len(is_todo)) if is_todo.all() else np.flatnonzero(is_todo)
        if chunk.lost:
            self._restore()
        valid, reasons = self.problem.screen(self.points, todo, self.method)
        if len(valid) < len(todo):
            chunk.status[np.setdiff1d(todo, valid, assume_unique=True)] = Status.INVALID
            chunk.reasons |= reasons
        if may_abandon and len(valid) > 2 * _PROBES and not self.job.batch_sizes.get(self.method):
            probes = valid[np.linspace(0, len(valid) - 1, _PROBES).astype(int)]
            self._compute(probes, self.names)
            self.receipt.abandoned = not self.receipt.done
            valid = valid[:0] if self.receipt.abandoned else valid[~np.isin(valid, probes)]
        saved = time.monotonic()
        interval = CHECKPOINT_SECONDS * min(max(self.points.size / _SMALL_CHUNK_CELLS, 1), _LONGEST_WAIT)
        for batch in self._batches(valid):
            if time.monotonic() - saved > interval:
                self._save()
                saved = time.monotonic()
            self._compute(batch, self.names)
        self._save()
        self.receipt.seconds = time.monotonic() - self.began
        return self.receipt

    def _restore(self) -> None:
        """Compute the damaged or newly asked variables of done cells. No checkpoint: the stored status promises all."""
        chunk, incoming = self.chunk, self.job.cube.layout.methods[self.method].incoming
        status = chunk.status.copy()
        for batch in self._batches(np.flatnonzero(status == Status.DONE)):
            self._compute(batch, chunk.lost)
        if self.receipt.failed and set(chunk.lost) <= set(incoming) and not self.job.overwrite:
            # Failing the cell would discard what it has. The new variables stay out of this chunk, and so hidden.
            chunk.status, self.receipt = status, Receipt(unadded=self.receipt.example)
            chunk.values = {name: values for name, values in chunk.values.items() if name not in chunk.lost}
            self.names = [name for name in self.names if name not in chunk.lost]

    def _batches(self, index: np.ndarray) -> Iterator[np.ndarray]:
        first = _PROBES if self.computation.is_vectorised else 1
        start, size = 0, self.job.batch_sizes.get(self.method, first)
        while start < len(index):
            batch, began = index[start : start + size], time.monotonic()
            yield batch
            start += len(batch)
            seconds = time.monotonic() - began
            # A batch under the time allowed never shrinks the next: its time may be all overhead.
            fitting = int(len(batch) * BATCH_SECONDS / max(seconds, 1e-9))
            size = (
                max(size, min(fitting, 16 * len(batch)))
                if seconds < BATCH_SECONDS
                else max(fitting, size // 4, 1)
            )
            if self.receipt.done:
                self.job.batch_sizes[self.method] = size
            if start < len(index):
                self.job.writer.check()

    def _compute(self, index: np.ndarray, names: list[str]) -> None:
        """A batch that raises is split until the cells at fault stand alone."""
        outcome = self.attempt(self.computation, self.points, index)
        if not isinstance(outcome, str):
            self._record(index, outcome, names)
        elif len(index) == 1:
            self._record(index, Outcome({name: np.full(1, np.nan) for name in names}, {0: outcome}), names)
        else:
            for part in np.array_split(index, min(len(index), 4)):
                self._compute(part, names)

    def _record(self, index: np.ndarray, outcome: Outcome, names: list[str]) -> None:
        chunk, size = self.chunk, self.points.size
        is_run = index[-1] - index[0] + 1 == len(index)
        cells = slice(index[0], index[-1] + 1) if is_run else index
        for name in names:
            if len(index) == size:
                chunk.values[name] = outcome.values[name]
                continue
            if name not in chunk.values:
                chunk.values[name] = np.full(size, np.nan)
            chunk.values[name][cells] = outcome.values[name]
        chunk.status[cells] = Status.DONE
        for position, reason in outcome.errors.items():
            cell = int(index[position])
            chunk.status[cell], chunk.reasons[cell] = Status.FAILED, reason
            self.receipt.example = (
                self.receipt.example or f"{self.problem.describe(self.points, cell)}: {reason}"
            )
        self.receipt.done += len(index) - len(outcome.errors)
        self.receipt.failed += len(outcome.errors)

    def _save(self) -> None:
        self.saver(self.job.cube.writes_for(self.method, self.index, self.chunk))
