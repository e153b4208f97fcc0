"""Orders and receipts travel on the streams that Dask keeps open between its scheduler and each worker.

A task for each order would cost a graph, a transition and a fetch: too much for hundreds of workers with short orders.
The handlers are never removed, because Dask closes a stream on a message that it does not know.
"""

import asyncio
import contextlib
from collections.abc import Sequence

from distributed import Scheduler

ORDER, RECEIPT = "lampost-order", "lampost-receipt"
_POLL_SECONDS = 5
Letter = tuple[
    str, int, bytes
]  # a worker's address, a serial number, and a pickle that Dask does not look into


class _Relay:
    """On the scheduler. It holds the receipts of the latest run on each cube, until its driver collects them."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.inboxes: dict[str, tuple[str, asyncio.Queue[Letter]]] = {}
        scheduler.handlers |= {"lampost_send": self.send, "lampost_collect": self.collect}
        scheduler.stream_handlers[RECEIPT] = self.receive

    def _inbox(self, name: str, token: str) -> asyncio.Queue[Letter]:
        latest, inbox = self.inboxes.get(name, (None, None))
        return inbox if inbox and latest == token else asyncio.Queue()

    def send(self, name: str, token: str, letters: Sequence[Letter]) -> None:
        for address, serial, body in letters:
            if address in self._scheduler.stream_comms:
                message = {"op": ORDER, "name": name, "token": token, "serial": serial, "body": body}
                self._scheduler.worker_send(address, message)

    def receive(self, name: str, token: str, serial: int, body: bytes, worker: str) -> None:
        self._inbox(name, token).put_nowait((worker, serial, body))

    async def collect(self, name: str, token: str) -> list[Letter]:
        inbox, letters = self._inbox(name, token), []
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                letters.append(await inbox.get())
        return letters + [inbox.get_nowait() for _ in range(inbox.qsize())]


def open_relay(name: str, token: str, dask_scheduler: Scheduler) -> None:
    """Runs on the scheduler: installs the relay once, and gives this run an empty inbox."""
    if "lampost" not in dask_scheduler.extensions:
        dask_scheduler.extensions["lampost"] = _Relay(dask_scheduler)
    dask_scheduler.extensions["lampost"].inboxes[name] = token, asyncio.Queue()
