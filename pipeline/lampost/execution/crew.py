"""A run's Dask workers, and the tasks that are with them. Nothing here waits for any one worker."""

import asyncio
import contextlib
import hashlib
import itertools
import math
import pickle
import queue
import time
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dask
from distributed import Future, KilledWorker

from lampost.errors import LampostError, SweepError
from lampost.execution.clusters.connection import Connection
from lampost.execution.orders import Job, Order
from lampost.execution.worker import Delivery, greet, run_order
from lampost.plugins.tracebacks import describe_error

_ANSWER_SECONDS = 60
_FAREWELL_SECONDS = 2
_LOST_WHILE_LOADING = 8  # workers in a row, before the run stops


class Lost(Exception):
    """A task's worker has gone."""


@dataclass(eq=False)
class Member:
    """One Dask worker."""

    address: str
    name: str
    threads: int
    heard: float  # when it last showed life, on the driver's clock
    beat: float = 0.0  # its last heartbeat, on the scheduler's
    ready: float | None = None  # since when it has had the model
    ends: float = math.inf  # at its walltime
    orders: int = 0
    is_leaving: bool = False
    is_spent: bool = False
    flights: set["Flight"] = field(default_factory=set)


@dataclass(eq=False)
class Flight:
    """One task. `purpose` is the sender's, and None for a greeting."""

    member: Member
    serial: int
    purpose: Any
    began: float = field(default_factory=time.monotonic)
    future: Future | None = None
    doubled: float | None = None  # when its calls were offered to others too


class Crew:
    """Each task names its worker, and a worker has no more tasks than threads, so none waits behind a slow one."""

    def __init__(self, connection: Connection, job: Job) -> None:
        self.connection, self.client, self._token = connection, connection.client, job.writer.token
        self._name = "lampost-" + hashlib.sha256(job.writer.storage.location.encode()).hexdigest()[:12]
        self.members: dict[str, Member] = {}
        self._serial, self._lost_while_loading = itertools.count(), 0
        self._landed: queue.SimpleQueue[tuple[Flight | None, Any]] = queue.SimpleQueue()
        self._watchers: dict[Flight | None, asyncio.Task[None]] = {}
        self._in_loop(
            self._watch, None, partial(self._deliver, Delivery(self._name, job, connection.is_ours))
        )

    def close(self) -> None:
        flights = list(self.flights())
        self.connection.abandoned = frozenset(flight.member.address for flight in flights)
        for flight in flights:
            self._forget(flight)
        if not self.connection.is_ours and self.client.status == "running":
            with contextlib.suppress(Exception):  # a frozen worker, or an error that matters more
                farewell = self.client.scheduler.unregister_worker_plugin  # type: ignore[union-attr]
                self.client.sync(farewell, name=self._name, callback_timeout=_FAREWELL_SECONDS)

    def flights(self) -> Iterator[Flight]:
        return (flight for member in self.members.values() for flight in member.flights)

    def look(self) -> bool:
        """Greets new workers, and lands the tasks of those that have gone. Returns whether any has come or gone."""
        try:
            if self.client.scheduler is None or self.client.status != "running":
                raise OSError
            identity = self.client.scheduler.identity
            listed = self.client.sync(identity, n_workers=-1, callback_timeout=_ANSWER_SECONDS)["workers"]
        except OSError:
            raise SweepError("the connection to the Dask scheduler was lost.") from None
        now, gone, new = (
            time.monotonic(),
            self.members.keys() - listed.keys(),
            listed.keys() - self.members.keys(),
        )
        for address in gone:
            for flight in self.members.pop(address).flights:
                self._landed.put((flight, Lost()))
        for address, found in listed.items():
            if address in new:
                self.members[address] = Member(address, str(found["name"]), found["nthreads"], now)
            if (member := self.members[address]).beat != found["last_seen"]:
                member.beat, member.heard = found["last_seen"], now
        greetings = [Flight(self.members[address], next(self._serial), None) for address in new]
        self._submit(greet, greetings)
        return bool(gone or new)

    def send(self, orders: list[tuple[Member, Order, Any]]) -> None:
        flights = [Flight(member, next(self._serial), purpose) for member, _, purpose in orders]
        pickled = [pickle.dumps(order) for _, order, _ in orders]
        self._submit(run_order, flights, [flight.serial for flight in flights], pickled)

    def _submit(self, function: Callable[..., bytes], flights: list[Flight], *arguments: list[Any]) -> None:
        """In one graph: each costs the scheduler milliseconds."""
        if not flights:
            return
        places = {f"lampost-{self._token}-{flight.serial}": [flight.member.address] for flight in flights}
        common = [self._name] * len(flights), [self._token] * len(flights)
        with dask.annotate(workers=places.get):
            futures = self.client.map(function, *common, *arguments, key=list(places))
        for flight, future in zip(flights, futures, strict=True):
            flight.future = future
            flight.member.flights.add(flight)
            self._in_loop(self._watch, flight, partial(self._fetch, future))

    def arrivals(self, timeout: float) -> Iterator[tuple[Flight, Any]]:
        """Each order that has ended, with its receipt or its exception. Waits for the first."""
        with contextlib.suppress(queue.Empty):
            landed = [self._landed.get(timeout=timeout)]
            landed += [self._landed.get_nowait() for _ in range(self._landed.qsize())]
            for flight, answer in landed:
                if flight is None:
                    if isinstance(answer, Exception) and not isinstance(answer, OSError):
                        raise _not_accepted(answer)
                elif flight in flight.member.flights:
                    self._forget(flight)
                    if not isinstance(answer, BaseException):
                        flight.member.heard, answer = time.monotonic(), pickle.loads(answer)
                    if flight.purpose is None:
                        self._on_greeting(flight.member, answer)
                    else:
                        yield flight, answer

    def _on_greeting(self, member: Member, answer: Any) -> None:
        if isinstance(answer, Lost):
            self.members.pop(member.address, None)  # if it is still there, it is greeted again
            self._lost_while_loading += not member.is_leaving
            if self._lost_while_loading >= max(_LOST_WHILE_LOADING, 2 * len(self.members)):
                raise SweepError(f"workers keep dying while they load the model. {self.connection.advice}")
        elif isinstance(answer, BaseException):
            raise SweepError(str(answer)) if isinstance(answer, LampostError) else _not_accepted(answer)
        else:
            member.ready, member.ends, self._lost_while_loading = (
                time.monotonic(),
                time.monotonic() + answer,
                0,
            )

    def _forget(self, flight: Flight) -> None:
        flight.member.flights.discard(flight)
        self._in_loop(self._unwatch, flight)
        flight.future = None  # Dask then drops the task

    # The rest runs in the client's event loop.

    def _in_loop(self, function: Callable[..., None], *arguments: Any) -> None:
        self.client.loop.add_callback(function, *arguments)  # type: ignore[union-attr]

    def _watch(self, flight: Flight | None, awaited: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        async def land() -> None:
            try:
                self._landed.put((flight, await awaited()))
            except Exception as error:
                self._landed.put((flight, error))

        self._watchers[flight] = asyncio.create_task(land())

    def _unwatch(self, flight: Flight) -> None:
        self._watchers.pop(flight).cancel()

    async def _deliver(self, delivery: Delivery) -> None:
        await self.client.register_plugin(delivery)

    async def _fetch(self, future: Future) -> Any:
        error = await future.exception()
        if future.status == "error" and not isinstance(error, KilledWorker):
            return error
        if future.status == "finished":
            # `Client.gather` pools requests, so that one frozen worker would hold up the results of others.
            with contextlib.suppress(OSError):
                answer = await self.client.scheduler.gather(keys=[future.key])  # type: ignore[union-attr]
                if answer["status"] == "OK":
                    return answer["data"][future.key]
        return Lost()


def _not_accepted(error: BaseException) -> SweepError:
    return SweepError(
        f"the cluster did not accept the job ({describe_error(error)}). "
        "Its scheduler and workers need the same lampost and Python as this machine."
    )
