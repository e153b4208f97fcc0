"""Carrying out one batch on a worker."""

import pickle
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from lampost.cube.blocks import Index
from lampost.cube.writer import Withdrawn, Writer
from lampost.errors import LampostError, Paused, SweepError
from lampost.execution.batches import Job, Receipt, Results
from lampost.execution.calling import Runner
from lampost.execution.capture import Take, of_child
from lampost.execution.filling import Filling
from lampost.execution.isolation import Child, Unwanted
from lampost.plugins.tracebacks import describe_error

_WRITES_AT_ONCE = 4


def answer(
    job: Job,
    serial: int,
    batch: bytes,
    take_output: Take = of_child,
    child: Callable[[], Child] | None = None,
    has_crashed: bool = False,
) -> bytes:
    """From the pickle of a batch to that of its receipt or its error. `has_crashed` says that it killed a child."""
    try:
        runner = Runner(job, pickle.loads(batch), take_output, child)
        runner.is_isolated |= has_crashed
        return pickle.dumps(carry_out(runner, serial), protocol=5)
    except (ChildProcessError, Unwanted):
        raise
    except (OSError, LampostError, Paused) as error:
        return pickle.dumps(error)
    except Exception as error:
        return pickle.dumps(SweepError(f"a task could not run: {describe_error(error)}."))


def carry_out(runner: Runner, serial: int) -> Receipt:
    """Copies chunks, fills them or makes single calls, as the batch says, and returns its receipt."""
    job, batch, receipt = runner.job, runner.batch, runner.receipt
    writer = replace(job.writer, task=serial)
    try:
        writer.check()
        if batch.is_copy:
            receipt.copied = [job.grower.prepare(batch.method, index, writer) for index in batch.chunks]
            receipt.written = receipt.timed = len(batch.chunks)
        elif batch.chunks:
            _fill_chunks(runner, writer)
        else:
            points = runner.problem.points(*job.design.request.calls.at(batch.calls))
            found = runner.run(points, np.arange(len(batch.calls)), batch.calls.__getitem__)
            receipt.results = [replace(results, calls=batch.calls[results.calls]) for results in found]
    except Withdrawn:
        pass  # whatever results it has may still be the first
    return runner.close()


def _fill_chunks(runner: Runner, writer: Writer) -> None:
    """A worker writes only finished chunks. If time runs out within one, its results go to the driver.

    Chunks are written while the next are computed: syncing to a disk or to S3 is mostly waiting.
    """
    receipt = runner.receipt
    saving: deque[tuple[Future[None], Index, list[Results]]] = deque()
    unfinished: list[tuple[Index, list[Results]]] = []

    def await_saving(left: int) -> None:
        while len(saving) > left or (saving and saving[0][0].done()):
            saved, index, found = saving.popleft()
            try:
                saved.result()
            except Withdrawn:
                unfinished[:] = [(index, found)]
                raise
            receipt.written += 1

    try:
        with ThreadPoolExecutor(_WRITES_AT_ONCE) as pool:
            for count, index in enumerate(runner.batch.chunks):
                if count and runner.is_over:
                    break
                filling, found = _compute_chunk(runner, index)
                if filling is None:
                    unfinished.append((index, found))
                    break
                writes = filling.writes()
                await_saving(_WRITES_AT_ONCE - 1)
                saving.append((pool.submit(writer.save, writes), index, found))
            await_saving(0)
    finally:
        for index, found in unfinished:
            numbers = partial(runner.job.numbers, runner.batch.method, index)
            receipt.results += [replace(results, calls=numbers(results.calls)) for results in found]


def _compute_chunk(runner: Runner, index: Index) -> tuple[Filling | None, list[Results]]:
    job, method = runner.job, runner.batch.method
    filling = Filling(job, method, index)
    is_open = filling.open_calls()
    todo = _all_positions(len(is_open)) if is_open.all() else np.flatnonzero(is_open)
    points = runner.problem.points(*job.design.request.calls.block(job.call_block(method, index)))
    is_in_order = bool(runner.receipt.done) or not runner.batch.is_doubted
    found = runner.run(points, todo, partial(job.numbers, method, index))
    if sum(len(results.calls) for results in found) < len(todo):
        return None, found
    for results in found:
        filling.record(results, is_everything=is_in_order and len(results.calls) == len(is_open))
    runner.receipt.unadded = runner.receipt.unadded or filling.unadded
    return filling, found


@lru_cache(maxsize=1)
def _all_positions(size: int) -> np.ndarray:
    """Nearly every chunk needs these, and making them costs as much as a cheap formula's operation."""
    positions = np.arange(size)
    positions.flags.writeable = False
    return positions
