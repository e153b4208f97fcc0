"""What runs inside a Dask worker: the job's delivery, and the task's entry point."""

import contextlib
import ctypes
import pickle
import threading
from typing import Any

from distributed import WorkerPlugin, get_worker
from threadpoolctl import threadpool_limits

from lampost import __version__
from lampost.cube.blocks import Index
from lampost.errors import SweepError
from lampost.execution.isolation import fill_with_forks, in_fresh_process
from lampost.execution.task import Job, Receipt, fill_chunks
from lampost.plugins.loading import mpmath_precision, set_mpmath_precision

_OPENING = threading.Lock()


class Delivery(WorkerPlugin):
    """Dask hands a plugin to every worker, also to those that join later. It is opened by the first task."""

    def __init__(self, name: str, job: Job, is_ours: bool) -> None:
        self.is_ours = is_ours  # the workers were started for this run, so their processes are ours to tune
        self.name, self.token, self.version = name, job.writer.token, __version__
        self.pickled = pickle.dumps(job)
        self._job: Job | None = None
        self._limits: Any = None

    def job(self) -> Job:
        with _OPENING:
            if self.version != __version__:
                raise SweepError(
                    f"a worker has lampost {__version__}, not {self.version}. Install the same everywhere."
                )
            if self._job is None:
                self._precision = mpmath_precision()
                self._job = pickle.loads(self.pickled)
                # The last bits of a BLAS result depend on its thread count, which must not vary by cluster.
                self._limits = threadpool_limits(1)
                if self.is_ours:
                    _keep_freed_memory()
            return self._job

    def teardown(self, worker: Any) -> None:
        if self._limits is not None:
            self._limits.restore_original_limits()
            set_mpmath_precision(self._precision)


def _keep_freed_memory() -> None:
    """glibc would return each chunk-sized array to the kernel, and fault its pages in again for the next."""
    trim_threshold, top_pad, mmap_threshold = -1, -2, -3
    with contextlib.suppress(OSError, AttributeError):  # another C library
        for option, size in ((trim_threshold, 2**28), (top_pad, 2**26), (mmap_threshold, 2**25)):
            ctypes.CDLL("libc.so.6").mallopt(option, size)


def run_task(
    name: str, token: str, method: str, indices: list[Index], may_abandon: bool, isolated: bool
) -> list[Receipt]:
    delivery = get_worker().plugins.get(name)
    if not isinstance(delivery, Delivery) or delivery.token != token:
        raise SweepError("this task's run has ended.")
    if isolated:
        return in_fresh_process(fill_with_forks, delivery.pickled, method, indices, may_abandon)
    return fill_chunks(delivery.job(), method, indices, may_abandon)
