"""What runs inside a Dask worker: the plugin that delivers the job, and the task that carries out one batch."""

import asyncio
import contextlib
import os
import pickle
import sys
import threading
import time
import uuid
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from distributed import Worker, WorkerPlugin, get_worker
from threadpoolctl import threadpool_limits

from lampost import __version__
from lampost.clusters.connection import Connection
from lampost.contract.workdir import JOB_ENDS
from lampost.errors import LampostError, SweepError
from lampost.execution import capture
from lampost.execution.isolation import Child, Unwanted
from lampost.execution.own_process import settle_in
from lampost.plugins import hosting

if TYPE_CHECKING:
    from lampost.execution.batches import Job

_OPENING = threading.Lock()
_OPENED: dict[str, "Job"] = {}  # by token: workers that share a process load a job once
_DELIVERY_SECONDS = 10.0
# A worker only passes pickles to its child and back, and so loads neither the model nor the engine.
_ANSWER = "lampost.execution.carrying_out:answer"


class Lost(Exception):
    """A batch came to nothing, by the fault of its worker."""


class Delivery(WorkerPlugin):
    """Dask hands a plugin to every worker, also to those that join later. The first batch opens it."""

    def __init__(self, name: str, job: "Job", connection: Connection) -> None:
        problem = job.design.request.problem
        self.name, self.token, self.version = name, job.writer.token, __version__
        self.is_ours, self.is_bundled = connection.is_ours, problem.loaded.is_bundled
        self._is_formula = all(each.is_vectorised for each in job.design.computations.values())
        self._pickled, self._threads, self._argv = pickle.dumps(job), job.threads, list(sys.argv)
        self._memory, self._folder = connection.memory, os.getcwd()
        self._children: dict[int, Child] = {}  # by thread
        self.busy: dict[int, Child] = {}  # by the serial number of a batch
        self._undo: list[Callable[[], Any]] = []
        self._has_ended = False

    def uses_child(self, worker: Worker) -> bool:
        """A user's function needs a main thread, and a worker keeps its own for Dask.

        Another's worker may share its process (it then has no nanny), or be warm for a formula that takes less time
        than a process does to start. There a call moves to a child only when it turns out to need one, unless the
        worker is in another folder or holds another sweep's model.
        """
        if self.is_bundled:
            return False
        if self.is_ours or (worker.nanny and not self._is_formula) or self._other_folder:
            return True
        return not self._is_admitted(is_forced=False)

    def _is_admitted(self, is_forced: bool) -> bool:
        is_admitted = hosting.admit(self, self.token, is_forced)
        if self._has_ended:  # a late batch would otherwise hold the process for ever
            hosting.dismiss(self)
            raise Unwanted
        return is_admitted

    @cached_property
    def _other_folder(self) -> str | None:
        """The driver's working folder, if the worker can see it and is not in it."""
        is_other = os.path.isdir(self._folder) and not os.path.samefile(self._folder, os.curdir)
        return self._folder if is_other else None

    @property
    def is_open(self) -> bool:
        return self.token in _OPENED

    def job(self) -> "Job":
        from lampost.plugins.loading import mpmath_precision, set_mpmath_precision

        if not self.is_bundled:
            self._is_admitted(is_forced=True)  # the model is needed here even if each call goes to a child
        with _OPENING:
            if not self.is_open:
                if self.is_ours:
                    settle_in()
                self._undo.append(partial(_OPENED.pop, self.token, None))
                if not self.is_bundled:
                    self._undo.append(partial(set_mpmath_precision, mpmath_precision()))
                    self._undo.append(partial(setattr, sys, "argv", sys.argv))
                    sys.argv = self._argv
                with capture.of_thread():  # the driver has shown what the model prints on import
                    job = pickle.loads(self._pickled)
                # The last bits of a BLAS result depend on its thread count, which must not vary by machine.
                self._undo.append(threadpool_limits(self._threads).restore_original_limits)
                _OPENED[self.token] = job
            return _OPENED[self.token]

    def child(self, serial: int) -> Child:
        """This thread's, which ends if Dask cancels that batch."""
        if (thread := threading.get_ident()) not in self._children:
            self._children[thread] = Child(
                self._pickled, self._threads, self._argv, self._memory, self._other_folder
            )
        if serial not in self.busy:
            self._children[thread].is_unwanted = False
        return self.busy.setdefault(serial, self._children[thread])

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        is_cancelled = finish == "cancelled" and isinstance(key, tuple) and self.token in key[0]
        if is_cancelled and (child := self.busy.get(key[1])):
            child.is_unwanted = True

    async def teardown(self, worker: Worker) -> None:
        for undo in reversed(self._undo):
            undo()
        self._has_ended = True
        closings = [asyncio.to_thread(child.close) for child in list(self._children.values())]
        await asyncio.gather(*closings, asyncio.to_thread(hosting.dismiss, self))


def run_batch(name: str, token: str, serial: int, batch: bytes, is_isolated: bool) -> bytes:
    """A Dask task. Returns the pickle of a receipt, or of the error that the driver must deal with."""
    worker = get_worker()
    notice = {"token": token, "serial": serial, "attempt": uuid.uuid4().hex, "name": str(worker.name)}
    try:
        delivery = _delivery(worker, name, token)
    except (Lost, SweepError) as error:
        return pickle.dumps(error)

    def notify(is_loading: bool) -> None:
        left = float(os.environ.get(JOB_ENDS, "inf") if delivery.is_ours else "inf") - time.time()
        worker.log_event(name, notice | {"address": worker.address, "is_loading": is_loading, "left": left})

    child = partial(delivery.child, serial)
    try:
        in_child = not is_isolated and delivery.uses_child(worker)
        if not (child().is_running if in_child else delivery.is_open):
            notify(is_loading=True)
            child().start() if in_child else delivery.job()
        notify(is_loading=False)
        if in_child:
            try:
                return child().call(_ANSWER, serial, batch)
            except ChildProcessError:  # the calls are made again one by one, to find which is to blame
                time.sleep(1)  # unless the job is ending, and this worker with it
                child().take_output()
        return _carry_out(delivery, serial, batch, child, has_crashed=in_child)
    except (ChildProcessError, Unwanted) as cause:
        time.sleep(isinstance(cause, ChildProcessError))
        return pickle.dumps(Lost(str(cause)))
    except LampostError as error:
        return pickle.dumps(error)
    finally:
        delivery.busy.pop(serial, None)


def _delivery(worker: Worker, name: str, token: str) -> Delivery:
    """The driver does not wait for the delivery, which a frozen worker would hold up."""
    began = time.monotonic()
    while not (isinstance(found := worker.plugins.get(name), Delivery) and found.token == token):
        if (waited := time.monotonic() - began) > _DELIVERY_SECONDS:
            raise Lost("the model did not arrive")
        time.sleep(0.001 + waited / 4)
    if found.version != __version__:
        raise SweepError(
            f"a worker has lampost {__version__}, not {found.version}. Install the same everywhere."
        )
    return found


def _carry_out(
    delivery: Delivery, serial: int, batch: bytes, child: Callable[[], Child], has_crashed: bool
) -> bytes:
    from lampost.execution.carrying_out import answer

    job = delivery.job()
    with contextlib.nullcontext(str) if delivery.is_bundled else capture.of_thread() as take_output:
        return answer(job, serial, batch, take_output, child, has_crashed)
