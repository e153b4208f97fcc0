"""Making an order's calls on a worker, until they are done or its time is up."""

import math
import re
import signal
import time
from collections.abc import Callable

import numpy as np

from lampost.cube.logs import Entry
from lampost.engine.compute import attempt
from lampost.engine.outcome import Outcome
from lampost.engine.points import Points
from lampost.execution.capture import Take
from lampost.execution.isolation import Child, compute_calls
from lampost.execution.orders import Job, Order, Receipt, Results
from lampost.execution.progress import duration

BATCH_SECONDS = 1.0  # of one call of a vectorised method
PROBES = 16
_GROWTH = 16  # of a batch, from one to the next
_QUICK_SECONDS = 0.05  # a cell, as stated by a model whose slow first batch is put down to compiling
_MOST_SAMPLES = 128
_MOST_PRINTED = 2**24  # characters, of one order
# A queue ends a job with these, and the kernel's out-of-memory killer picks any process.
_FROM_OUTSIDE = tuple(
    f"signal {each.value}," for each in (signal.SIGTERM, signal.SIGKILL, signal.SIGHUP, signal.SIGINT)
)
_NEEDS_A_CHILD = "daemonic processes are not allowed to have children"
_STACK = re.compile(r"(?=Fatal Python error: |Stack \(most recent call first)")

Numbering = Callable[[np.ndarray], np.ndarray]  # positions among the points -> the calls' numbers in the grid


class Runner:
    """Computes for one order, and keeps its receipt."""

    def __init__(self, job: Job, order: Order, take_output: Take, child: Callable[[], Child]) -> None:
        self.job, self.order, self.take_output, self.child = job, order, take_output, child
        self.computation = job.design.computations[order.method]
        self.problem, self.receipt = self.computation.problem, Receipt()
        self.is_isolated = order.is_isolated or job.timeout is not None
        self.began = time.perf_counter()
        self.is_warm = order.method in job.batch_sizes
        self._printed = 0

    @property
    def is_over(self) -> bool:
        is_hopeless = self.order.is_doubted and self.receipt.failed >= PROBES and not self.receipt.done
        return is_hopeless or time.perf_counter() - self.began > self.order.budget

    def close(self) -> Receipt:
        self.receipt.seconds += time.perf_counter() - self.began
        return self.receipt

    def run(self, points: Points, index: np.ndarray, numbering: Numbering) -> list[Results]:
        """Results for the invalid calls among these, and for as many of the others as time allows."""
        valid, reasons = self.problem.screen(points, index, self.order.method)
        found, outcomes, start = [], list[Outcome](), 0
        if len(valid) < len(index):
            invalid = np.setdiff1d(index, valid, assume_unique=True)
            rows = {int(np.searchsorted(invalid, at)): reason for at, reason in reasons.items()}
            found.append(Results(invalid, None, rows))
        first = len(valid)
        if self.order.is_doubted and not self.receipt.done and len(valid) > 2 * PROBES:
            is_probe = np.zeros(len(valid), dtype=bool)
            is_probe[np.linspace(0, len(valid) - 1, PROBES).astype(int)] = True
            valid, first = np.concatenate([valid[is_probe], valid[~is_probe]]), PROBES
        while start < len(valid) and not (outcomes and self.is_over):
            batch = valid[start : first if start < first else None][: self._batch_size()]
            outcomes.append(outcome := self._compute(points, batch, numbering))
            start += len(outcome) // self.problem.cells_a_call
        return [*found, Results(valid[:start], Outcome.joined(outcomes))] if outcomes else found

    def _batch_size(self) -> int | None:
        if self.computation.is_vectorised:
            return self.job.batch_sizes.get(self.order.method, 1)
        return 1 if self.is_isolated else None

    def _compute(self, points: Points, batch: np.ndarray, numbering: Numbering) -> Outcome:
        began, times, printed = time.perf_counter(), list[float](), dict[int, str]()
        if self.is_isolated:
            self.child().call(_nothing)
            self.began += time.perf_counter() - began  # starting a process is no part of the calls' cost
            began = time.perf_counter()
            outcome = self._in_child(numbering(batch), printed)
        elif self.computation.is_vectorised:
            outcome, printed[0] = attempt(self.computation, points, batch), self.take_output()
        else:
            lines = (
                self.job.design.request.lines(numbering(batch)) if self.problem.model.keep_together else None
            )
            outcome = attempt(self.computation, points, batch, self._watch(times, printed, lines))
            if any(
                _NEEDS_A_CHILD in reason for reason in outcome.errors.values()
            ):  # Dask's workers are by default
                self.is_isolated = self.receipt.has_crashed = True
                return self._compute(points, batch[:1], numbering)
        batch = batch[: len(outcome) // self.problem.cells_a_call]
        seconds = time.perf_counter() - began
        if self.computation.is_vectorised:
            self._learn_batch_size(points, batch, seconds, outcome)
        else:
            self._note_times(batch, times or [seconds], numbering)
        self._note_faults(points, batch, outcome, printed)
        return outcome

    def _watch(
        self, times: list[float], printed: dict[int, str], lines: np.ndarray | None
    ) -> Callable[[], bool]:
        clock, take, last = time.perf_counter, self.take_output, time.perf_counter()
        deadline, shared = self.began + self.order.budget, 0.0

        def after_call() -> bool:
            nonlocal last, shared
            now, call = clock(), len(times)
            times.append(now - last)
            last = now
            if (text := take()) and self._printed < _MOST_PRINTED:
                printed[call], self._printed = text, self._printed + len(text)
            if lines is None or call + 1 == len(lines) or lines[call + 1] != lines[call]:
                return now > deadline
            # The first call of a line pays for work that the rest share, so stopping there would waste it.
            shared = times[-1] if not call or lines[call - 1] != lines[call] else shared
            return now - shared > deadline + self.order.budget

        return after_call

    def _learn_batch_size(self, points: Points, batch: np.ndarray, seconds: float, outcome: Outcome) -> None:
        sizes, method = self.job.batch_sizes, self.order.method
        size, allowed = (
            sizes.get(method, 1),
            min(BATCH_SECONDS, self.order.budget, (self.job.timeout or math.inf) / 4),
        )
        if not self.is_warm and seconds > allowed:
            stated = self.computation.seconds(points, batch)
            if stated is not None and stated.max() < _QUICK_SECONDS:
                self.began, seconds, self.is_warm = self.began + seconds, 0.0, True
        fitting = int(len(batch) * allowed / max(seconds, 1e-9))
        if seconds > allowed:
            size = max(fitting, size // 4, 1)
        elif len(outcome.errors) < len(
            batch
        ):  # a short batch never shrinks the next: its time may be all overhead
            size = max(size, min(fitting, _GROWTH * len(batch)))
        sizes[method] = size
        self.receipt.timed += len(batch)

    def _note_times(self, batch: np.ndarray, times: list[float], numbering: Numbering) -> None:
        if not self.is_warm and len(times) > 1:  # a worker's first call also imports and compiles
            self.receipt.seconds -= times[0]
            batch, times = batch[1:], times[1:]
        self.is_warm, self.job.batch_sizes[self.order.method] = True, 1
        self.receipt.timed += len(times)
        if len(self.receipt.samples) < _MOST_SAMPLES:
            step = -(-len(times) // _MOST_SAMPLES)
            self.receipt.samples |= zip(numbering(batch[::step]).tolist(), times[::step], strict=True)

    def _note_faults(
        self, points: Points, batch: np.ndarray, outcome: Outcome, printed: dict[int, str]
    ) -> None:
        receipt, inner = self.receipt, self.problem.cells_a_call
        blank = 0 if outcome.failed is None else int(outcome.failed.reshape(-1, inner).all(axis=1).sum())
        receipt.done += len(batch) - blank
        receipt.failed += len(outcome.errors)
        for cell, reason in () if receipt.example else list(outcome.errors.items())[:1]:
            receipt.example = f"{self.problem.describe(points, batch[cell // inner])}: {reason}"
        tracebacks = {cell // inner: text for cell, text in outcome.tracebacks.items()}
        for call in sorted({call for call, text in printed.items() if text} | tracebacks.keys()):
            labels = self.problem.labels(points, batch[call])
            receipt.entries.append(Entry(labels, printed.get(call, ""), tracebacks.get(call, "")))
        outcome.tracebacks = {}

    def _in_child(
        self, numbers: np.ndarray, printed: dict[int, str], start: int = 0, tries: int = 2
    ) -> Outcome:
        child = self.child()
        try:
            outcome = child.call(compute_calls, self.order.method, numbers, timeout=self.job.timeout)
            printed[start] = child.take_output()
            return outcome
        except TimeoutError:
            reason = f"timeout: the call was ended after {duration(self.job.timeout or 0)}"
        except ChildProcessError as cause:
            if str(cause).startswith(_FROM_OUTSIDE) and tries > 1:
                time.sleep(1)  # if the job is ending, so does this worker, and the cell is not blamed
                return self._in_child(numbers, printed, start, tries - 1)
            self.receipt.has_crashed, reason = True, f"the cell killed its process ({cause})"
        output, *stack = _STACK.split(child.take_output(), maxsplit=1)
        if len(numbers) == 1:
            printed[start] = output
            traceback = _users_frames("".join(stack))
            return Outcome.failure(self.computation.variables, self.problem.cells_a_call, reason, traceback)
        parts = np.array_split(np.arange(len(numbers)), min(len(numbers), 4))
        return Outcome.joined(
            [self._in_child(numbers[part], printed, start + int(part[0])) for part in parts]
        )


def _nothing(_: Job) -> None:
    """Calling this starts a child."""


def _users_frames(stack: str) -> str:
    """Python's dump of a dying process, up to where lampost called the model, and without folders."""
    ours = re.search(r'^  File ".*/lampost/(contract|engine)/', stack, re.MULTILINE)
    return re.sub(r'File ".*/', 'File "', stack[: ours.start() if ours else None])
