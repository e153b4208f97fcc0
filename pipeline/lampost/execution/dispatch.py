"""Feeding chunks to Dask a few at a time, and deciding what to do about each that comes back."""

import contextlib
import hashlib
import itertools
import math
import queue
import time
from collections import Counter, deque
from dataclasses import dataclass, replace

from distributed import Future, KilledWorker

from lampost.cube.storage import is_disk_full
from lampost.errors import LampostError, SweepError
from lampost.execution.clusters.connect import Connection
from lampost.execution.progress import Progress
from lampost.execution.task import Job, Receipt
from lampost.execution.worker import Delivery, run_task
from lampost.plugins.sources import describe_error
from lampost.study.growth import Work

_TASKS_A_THREAD = 2
_BUNDLE_SECONDS, _BUNDLE_CHUNKS = 2.0, 32  # quick chunks share one Dask task, which costs milliseconds
_LOOK_SECONDS = 1.0
_MAX_LOSSES = 5  # of one chunk's workers, even in isolation
_MAX_RETRIES = 2  # of one chunk after a failed read or write: a network file system has passing faults
# A method that has produced nothing is given up after this many failed chunks and cells, spread over the grid.
_HOPELESS_CHUNKS, _HOPELESS_CELLS = 16, 48


@dataclass(frozen=True)
class _Task:
    work: Work
    losses: int = 0
    retries: int = 0


class Dispatcher:
    def __init__(self, connection: Connection, job: Job, progress: Progress, doubted: set[str]) -> None:
        """`doubted` methods have no result yet, and are stopped early if they only fail."""
        self.connection, self.client, self.job, self.progress = connection, connection.client, job, progress
        self.doubted = set(doubted)
        self.name = "lampost-" + hashlib.sha256(job.cube.storage.location.encode()).hexdigest()[:12]
        self.waiting: deque[_Task] = deque()
        self.running: dict[Future, list[_Task]] = {}
        self.finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self.set_aside: list[_Task] = []  # abandoned while their method was in doubt
        self.failed_cells: Counter[str] = Counter()
        self.failed_chunks: Counter[str] = Counter()
        self.crashes = 0  # chunks with a crash less those without: above zero, crashing is the rule
        self.given_up: dict[str, str] = {}  # method -> an example of its failures
        self.lost: list[Work] = []
        self.chunk_seconds: dict[str, float] = {}  # a running mean, by method
        self.unadded = ""
        self.failed = 0
        self.threads, self._looked, self._last_seen = 0, -math.inf, time.monotonic()
        self._serial = itertools.count()
        self.first_submitted = math.inf

    def run(self, works: list[Work]) -> None:
        self.waiting.extend(map(_Task, _scattered(works)))
        delivery = Delivery(self.name, self.job, self.connection.is_ours)
        try:
            self.client.register_plugin(delivery)
        except Exception as error:
            raise SweepError(
                f"the cluster did not accept the job ({describe_error(error)}). "
                "Its scheduler and workers need the same lampost and Python as this machine."
            ) from error
        try:
            while self.waiting or self.running or self.set_aside:
                self._look_at_workers()
                self._submit()
                self._collect()
        finally:
            if not self.connection.is_ours and self.client.status == "running":
                with contextlib.suppress(Exception):  # the error that brought us here matters more
                    self.client.cancel(list(self.running))
                    self.client.unregister_worker_plugin(self.name)
        self._raise_leftovers()

    def _look_at_workers(self) -> None:
        now = time.monotonic()
        if now - self._looked < (_LOOK_SECONDS if self.threads else 0.05):
            return
        self._looked, self.threads = now, self.connection.count_threads()
        self.progress.show(waiting=not self.threads)
        if self.threads:
            self._last_seen = now
        elif now - self._last_seen > self.connection.timeout:
            raise SweepError(
                f"the cluster has had no workers for {self.connection.timeout:g} s. "
                f"{self.connection.advice} To wait longer, raise cluster.timeout."
            )

    def _submit(self) -> None:
        if not self.waiting and not self.running:
            # Too few failures to give up on: finish these after all.
            self.doubted.clear()
            self._take_up_set_aside()
        while self.waiting and len(self.running) < _TASKS_A_THREAD * self.threads:
            first = self.waiting.popleft()
            method, token = first.work.method, self.job.writer.token
            isolated = first.losses > 0 or self.crashes > 1
            bundle = [first] if isolated or method in self.doubted else self._bundle(first)
            arguments = (method, [task.work.index for task in bundle], method in self.doubted, isolated)
            key = f"{method}-{token}-{next(self._serial)}"
            future = self.client.submit(run_task, self.name, token, *arguments, key=key)
            self.running[future] = bundle
            self.first_submitted = min(self.first_submitted, time.monotonic())
            future.add_done_callback(self.finished.put)

    def _bundle(self, first: _Task) -> list[_Task]:
        """Bundles shrink towards the end, so that the workers finish together."""
        bundle, method = [first], first.work.method
        fitting = _BUNDLE_SECONDS / self.chunk_seconds.get(method, math.inf)
        size = min(fitting, _BUNDLE_CHUNKS, len(self.waiting) / (_TASKS_A_THREAD * self.threads))
        while (
            len(bundle) + 1 <= size and self.waiting[0].work.method == method and not self.waiting[0].losses
        ):
            bundle.append(self.waiting.popleft())
        return bundle

    def _take_up_set_aside(self) -> None:
        self.waiting.extend(task for task in self.set_aside if task.work.method not in self.doubted)
        self.set_aside = [task for task in self.set_aside if task.work.method in self.doubted]

    def _collect(self) -> None:
        try:
            future = self.finished.get(timeout=0.2 if self.threads else 0.05)
        except queue.Empty:
            return
        try:
            receipts = future.result(timeout=_LOOK_SECONDS)
        except Exception as error:
            if future.status in ("pending", "lost", "finished"):
                # Its worker died holding the receipt, or is slow to hand it over. Dask sees to either.
                future.add_done_callback(self.finished.put)
            else:
                for task in self.running.pop(future):
                    self._on_error(task, error)
            return
        for task, receipt in zip(self.running.pop(future), receipts, strict=True):
            self._on_receipt(task, receipt)

    def _on_error(self, task: _Task, error: Exception) -> None:
        if isinstance(error, KilledWorker | ChildProcessError):
            if task.losses < _MAX_LOSSES:
                self.waiting.appendleft(replace(task, losses=task.losses + 1))
            else:
                self.lost.append(task.work)
        elif isinstance(error, LampostError):
            raise SweepError(str(error)) from error
        elif isinstance(error, OSError):
            if is_disk_full(error) or task.retries == _MAX_RETRIES:
                raise error
            self.waiting.appendleft(replace(task, retries=task.retries + 1))
        else:
            self.connection.count_threads()  # raises if the scheduler is gone, which is the clearer message
            raise SweepError(f"a task could not run: {describe_error(error)}.") from error

    def _on_receipt(self, task: _Task, receipt: Receipt) -> None:
        method = task.work.method
        self.crashes += 1 if receipt.crashed else -1
        self.unadded = self.unadded or receipt.unadded
        self.failed += receipt.failed
        self.chunk_seconds[method] = (self.chunk_seconds.get(method, receipt.seconds) + receipt.seconds) / 2
        if method in self.given_up:
            return
        if receipt.abandoned:
            self.set_aside.append(task)
        else:
            self.progress.advance(method, task.work.cells)
        if receipt.done:
            self.doubted.discard(method)
        if method in self.doubted and receipt.failed:
            self.failed_chunks[method] += 1
            self.failed_cells[method] += receipt.failed
            if self._is_hopeless(method):
                self.given_up[method] = receipt.example
                self.waiting = deque(each for each in self.waiting if each.work.method != method)
                self.set_aside = [each for each in self.set_aside if each.work.method != method]
        self._take_up_set_aside()

    def _is_hopeless(self, method: str) -> bool:
        tasks = itertools.chain(*self.running.values(), self.waiting)
        left = any(task.work.method == method for task in tasks)
        has_more = left or any(task.work.method == method for task in self.set_aside)
        is_enough = (
            self.failed_chunks[method] >= _HOPELESS_CHUNKS and self.failed_cells[method] >= _HOPELESS_CELLS
        )
        return has_more and (is_enough or not left)

    def _raise_leftovers(self) -> None:
        for method, example in self.given_up.items():
            raise SweepError(
                f"{method} stopped early: all {self.failed_cells[method]} cells that it tried, spread over the grid, "
                f"failed.\n  {example}\nFix the cause, or add stop_early=false to try every cell."
            )
        if self.unadded:
            raise SweepError(
                f"the new outputs were not added, since they fail at a cell that is finished.\n  {self.unadded}\n"
                "Leave them out of `outputs`, or add overwrite=true to flag such cells as failed."
            )
        if self.lost:
            raise SweepError(
                f"{len(self.lost)} chunks lost their worker {_MAX_LOSSES} times each, and were left pending. "
                "If workers run out of memory, raise cluster.memory or lower chunk_size."
            )


def _scattered(works: list[Work]) -> list[Work]:
    """Each method's chunks in an order that samples the whole grid early: for the time left, and for stopping early."""
    rank = {method: number for number, method in enumerate(dict.fromkeys(work.method for work in works))}
    golden = (math.sqrt(5) - 1) / 2
    order = sorted(range(len(works)), key=lambda number: (rank[works[number].method], number * golden % 1))
    return [works[number] for number in order]
