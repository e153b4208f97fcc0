"""Batches as Dask tasks: submitting them, and hearing what becomes of them."""

import asyncio
import contextlib
import hashlib
import itertools
import pickle
import queue
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any, Self

from distributed import Future, KilledWorker
from distributed.comm import CommClosedError

from lampost.clusters.connection import Connection
from lampost.errors import SweepError
from lampost.execution import roster
from lampost.execution.backlog import Backlog, Copies, Ticket
from lampost.execution.batches import Job
from lampost.execution.roster import Roster, Seat
from lampost.execution.worker import Delivery, Lost, run_batch
from lampost.plugins.tracebacks import describe_error

_FAREWELL_SECONDS = 2
_UNHEARD_SECONDS = 1.0  # before the scheduler is asked where a batch waits
_FETCHED_AT_ONCE = 96  # so that, of many workers that end together, the first need not wait for the last
_NO_WORKER_HAS = {"lampost-needs-workers": 1}


@dataclass(eq=False)
class Task:
    """One batch that is with Dask."""

    serial: int
    future: Future
    backlog: Backlog | Copies
    ticket: Ticket
    is_steered: bool  # it may go only to the workers that were able when it was sent
    sent: float = field(default_factory=time.monotonic)
    seat: Seat | None = None  # where Dask has put it, once that is known
    attempt: str = ""
    began: float | None = None  # its calls, after any wait and any loading of the model
    had_fresh_job: bool = False
    is_doubled: bool = False  # its calls were offered to others too

    @property
    def is_needed(self) -> bool:
        return self.backlog.needs(self.ticket)

    @property
    def is_loading(self) -> bool:
        return bool(self.attempt) and self.began is None


class Tasks:
    """Dask places them. Each logs an event as it starts, which tells the driver where and when."""

    def __init__(self, connection: Connection, job: Job) -> None:
        self.connection, self._client, self._job = connection, connection.client, job
        self.roster = Roster(self._client)
        self.out: dict[int, Task] = {}
        self._name = "lampost-" + hashlib.sha256(job.writer.storage.location.encode()).hexdigest()[:12]
        self._serials = itertools.count()
        self._placeholders: list[Future] = []
        self._lost: list[tuple[Task, Any]] = []
        # These two are filled by the client's threads.
        self._notices: deque[tuple[float, dict[str, Any]]] = deque()
        self._done: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._client.subscribe_topic(
            self._name, lambda event: self._notices.append((time.monotonic(), event[1]))
        )
        self._delivery = self._unawaited(self._client.register_plugin, Delivery(self._name, job, connection))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Exception) and (
            isinstance(error, CommClosedError) or self._client.status != "running"
        ):
            raise SweepError("the connection to the Dask scheduler was lost.") from error
        self.connection.abandoned |= {task.seat.address for task in self.out.values() if task.seat}
        self._delivery.cancel()
        with contextlib.suppress(Exception):  # a frozen worker, or an error that matters more
            for future in (*self._placeholders, *(task.future for task in self.out.values())):
                future.release()
            self._client.unsubscribe_topic(self._name)
            farewell = self._unawaited(self._client.unregister_worker_plugin, self._name)
            futures.wait([farewell], _FAREWELL_SECONDS)
            farewell.cancel()

    def _unawaited(self, request: Callable[..., Any], *arguments: Any) -> "futures.Future[Any]":
        """For a request that goes to every worker, and that a frozen one would never answer."""

        async def make() -> Any:
            return await request(*arguments)

        return asyncio.run_coroutine_threadsafe(make(), self._client.loop.asyncio_loop)  # type: ignore[union-attr]

    def _keys(self, backlog: Backlog | Copies, count: int) -> list[tuple[str, int]]:
        """The dashboard shows what comes before the dash."""
        model = "copy" if isinstance(backlog, Copies) else self._job.design.request.problem.model.name
        group = f"{model}.{backlog.method}-{self._job.writer.token}"
        return [(group, serial) for serial in itertools.islice(self._serials, count)]

    def submit(self, backlog: Backlog | Copies, tickets: Sequence[Ticket]) -> None:
        """In one graph, since each costs milliseconds."""
        keys, seats = self._keys(backlog, len(tickets)), self.roster.seats.values()
        able = [seat.address for seat in seats if seat.is_able and seat.threads]
        is_steered = not all(seat.is_able for seat in seats)
        submitted = self._client.map(
            run_batch,
            [self._name] * len(keys),
            [self._job.writer.token] * len(keys),
            [serial for _, serial in keys],
            [pickle.dumps(ticket.batch) for ticket in tickets],
            [ticket.batch.is_isolated or self._job.timeout is not None for ticket in tickets],
            key=keys,
            pure=False,
            workers=able if is_steered else None,
        )
        for (_, serial), future, ticket in zip(keys, submitted, tickets, strict=True):
            self.out[serial] = Task(serial, future, backlog, ticket, is_steered)
            future.add_done_callback(lambda _, serial=serial: self._done.put(serial))

    def show_waiting(self, backlog: Backlog | Copies, batches: int) -> None:
        """An adaptive cluster grows by the tasks that wait on its scheduler, but a batch is cut only when a worker
        is free for it. So tasks that no worker can take stand for the batches to come.
        """
        while len(self._placeholders) > batches:
            self._placeholders.pop().release()
        if keys := self._keys(backlog, batches - len(self._placeholders)):
            self._placeholders += self._client.map(
                int, [0] * len(keys), key=keys, pure=False, resources=_NO_WORKER_HAS
            )

    def refresh(self) -> bool:
        """Catches up with the scheduler. Returns whether any worker has come or gone."""
        if self._delivery.done() and not isinstance(error := self._delivery.exception(), OSError | None):
            raise _not_accepted(error) from error  # an OSError is only a worker that has gone
        self._read_notices()
        has_changed, seats = self.roster.refresh(), self.roster.seats
        unheard, now = {}, time.monotonic()
        for task in list(self.out.values()):
            if task.future.done():
                continue
            if task.seat and task.seat.address not in seats:
                self._lose(task)
            elif not task.attempt and now - task.sent > _UNHEARD_SECONDS:
                unheard[task.future.key] = task
        for address, keys in self._client.processing().items() if unheard else ():
            for key in unheard.keys() & keys:
                unheard[key].seat = seats.get(address)
        for task in unheard.values():
            if (
                task.is_steered and task.seat is None and not task.future.done()
            ):  # those workers may all have gone
                self._lose(task, is_blameless=True)
        return has_changed

    def _read_notices(self) -> None:
        while self._notices:
            heard, notice = self._notices.popleft()
            if notice["token"] != self._job.writer.token:
                continue
            seat, task = self.roster.seat(notice["address"], notice["name"]), self.out.get(notice["serial"])
            if task and task.attempt not in ("", notice["attempt"]):
                self._lose(
                    task
                )  # Dask is trying it again under the same key, which the fence must not let by
            elif task:
                task.had_fresh_job |= self.roster.is_fresh(seat, task.sent)
                task.seat, task.attempt = seat, notice["attempt"]
                task.began = None if notice["is_loading"] else heard
            seat.has_model, seat.silence, seat.is_silent = not notice["is_loading"], 0.0, False
            self.roster.note_end(seat, heard + notice["left"])

    def _lose(self, task: Task, is_blameless: bool = False) -> None:
        self.out.pop(task.serial).future.release()
        self._lost.append((task, None if is_blameless else Lost()))

    def results(self, timeout: float) -> list[tuple[Task, Any]]:
        """Each batch that has ended, with its receipt, its error, or None if no worker took it. Waits for the first."""
        serials = []
        with contextlib.suppress(queue.Empty):
            serials.append(self._done.get(timeout=0 if self._lost else timeout))
        serials += [self._done.get() for _ in range(min(self._done.qsize(), _FETCHED_AT_ONCE))]
        self._read_notices()
        ended = [self.out.pop(serial) for serial in serials if serial in self.out]
        fetched = self._fetch([task.future for task in ended if task.future.status == "finished"])
        found, self._lost = self._lost, []
        for task in ended:
            error = task.future.exception() if task.future.status == "error" else None
            if error is not None and not isinstance(error, KilledWorker):
                raise _not_accepted(error)
            pickled = fetched.get(task.future.key)
            found.append((task, Lost() if pickled is None else pickle.loads(pickled)))
            task.future.release()
        return found

    def _fetch(self, finished: list[Future]) -> dict[Any, bytes]:
        """A worker may die or freeze with a result. That one is left out, and its batch is made again."""
        if not finished:
            return {}
        try:
            wanted = {future.key: future for future in finished}
            return self._client.sync(self._client.gather, wanted, callback_timeout=roster.SILENT_SECONDS)
        except (OSError, KilledWorker, futures.CancelledError):
            half = len(finished) // 2
            return self._fetch(finished[:half]) | self._fetch(finished[half:]) if half else {}


def _not_accepted(error: BaseException) -> SweepError:
    return SweepError(
        f"the cluster did not accept the job ({describe_error(error)}). "
        "Its scheduler and workers need the same lampost and Python as this machine."
    )
