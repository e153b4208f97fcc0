"""What runs inside a Dask worker: the job's delivery, and the tasks' entry points."""

import contextlib
import os
import pickle
import threading
import time
from typing import Any

from distributed import WorkerPlugin, get_worker
from threadpoolctl import threadpool_limits

from lampost import __version__
from lampost.errors import SweepError
from lampost.execution import capture
from lampost.execution.calling import Runner
from lampost.execution.clusters.connection import JOB_ENDS
from lampost.execution.isolation import Child
from lampost.execution.orders import Job, Order
from lampost.execution.own_process import settle_in
from lampost.execution.task import carry_out
from lampost.plugins.loading import mpmath_precision, set_mpmath_precision

_OPENING = threading.Lock()
_DELIVERY_SECONDS = 300


class Delivery(WorkerPlugin):
    """Dask hands a plugin to every worker, also to those that join later. It is opened by the first task."""

    def __init__(self, name: str, job: Job, is_ours: bool) -> None:
        self.name, self.token, self.version = name, job.writer.token, __version__
        self.is_ours = is_ours  # the workers were started for this run, so their processes are ours to tune
        self.pickled = pickle.dumps(job)
        self._job: Job | None = None
        self._children: dict[int, Child] = {}  # by thread
        self._undo: list[Any] = []

    def job(self) -> Job:
        with _OPENING:
            if self.version != __version__:
                raise SweepError(
                    f"a worker has lampost {__version__}, not {self.version}. Install the same everywhere."
                )
            if self._job is None:
                if self.is_ours:
                    settle_in()
                precision = mpmath_precision()
                with capture.of_thread():  # the driver has shown what the model prints on import
                    self._job = job = pickle.loads(self.pickled)
                # The last bits of a BLAS result depend on its thread count, which must not vary by machine.
                limits = threadpool_limits(job.threads)
                self._undo = [limits.restore_original_limits, lambda: set_mpmath_precision(precision)]
            return self._job

    def child(self) -> Child:
        if (thread := threading.get_ident()) not in self._children:
            self._children[thread] = Child(self.pickled, self.job().threads)
        return self._children[thread]

    def teardown(self, worker: Any) -> None:
        for undo in (*self._undo, *(child.close for child in self._children.values())):
            undo()


def _delivery(name: str, token: str) -> Delivery | None:
    found = get_worker().plugins.get(name)
    return found if isinstance(found, Delivery) and found.token == token else None


def greet(name: str, token: str) -> bytes:
    """A worker's first task: it loads the model, and answers with the seconds until its job ends."""
    deadline = time.monotonic() + _DELIVERY_SECONDS
    while (
        delivery := _delivery(name, token)
    ) is None:  # the driver does not wait for a frozen worker's delivery
        if time.monotonic() > deadline:
            raise SweepError("the job did not reach a worker.")
        time.sleep(0.005)
    delivery.job()
    return pickle.dumps(
        float(os.environ.get(JOB_ENDS, "inf")) - time.time() if delivery.is_ours else float("inf")
    )


def run_order(name: str, token: str, serial: int, pickled: bytes) -> bytes:
    """Orders and receipts travel as bytes, which Dask passes on without looking into them."""
    if (delivery := _delivery(name, token)) is None:
        raise SweepError("this task's run has ended.")
    job: Job = delivery.job()
    order: Order = pickle.loads(pickled)
    catching = capture.of_process if delivery.is_ours else capture.of_thread
    is_silent = job.design.request.problem.loaded.is_bundled
    with contextlib.nullcontext(str) if is_silent else catching() as take_output:
        return pickle.dumps(carry_out(Runner(job, order, take_output, delivery.child), serial), protocol=5)
