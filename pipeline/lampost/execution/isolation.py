"""Running a model in a process of its own, which may crash or be ended without harm to the worker.

The process is started afresh and never forked, since PyTorch and JAX are not safe across a fork.
"""

import contextlib
import ctypes
import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from lampost.engine.compute import attempt
from lampost.engine.outcome import Outcome
from lampost.errors import LampostError
from lampost.execution import capture
from lampost.execution.own_process import settle_in

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_LAST_WORDS_SECONDS = 0.2
_PR_SET_PDEATHSIG = 1


class Child:
    """A process that holds one object, and calls functions on it."""

    def __init__(self, pickled: bytes, threads: int = 1) -> None:
        self._pickled, self._threads = pickled, threads
        self._process: subprocess.Popen[bytes] | None = None
        self._output = tempfile.TemporaryFile()  # noqa: SIM115

    def call(self, function: Callable[..., Any], *arguments: Any, timeout: float | None = None) -> Any:
        """Raises `ChildProcessError`, with the cause as its text, or `TimeoutError`. The next call starts afresh."""
        try:
            if self._process is None:
                self._start()
            self._pipe.send((function, arguments))
            if not self._answers_within(timeout):
                self._stop(signal.SIGUSR1)  # it says where it hangs
                raise TimeoutError
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise ChildProcessError(self._stop()) from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def take_output(self) -> str:
        return capture.take_from(self._output.fileno())

    def close(self) -> None:
        self._stop()
        self._output.close()

    def _start(self) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), str(self._threads)],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                env=os.environ | dict.fromkeys(_THREAD_VARIABLES, str(self._threads)),
                start_new_session=True,  # so that its own children can be ended with it
            )
        self._pipe.send_bytes(self._pickled)
        self._answers_within(None)  # loading the model is no part of a call's time
        if isinstance(answer := self._pipe.recv(), Exception):
            self._stop()
            raise answer
        self.take_output()

    def _answers_within(self, timeout: float | None) -> bool:
        assert self._process is not None
        left = np.inf if timeout is None else timeout
        while not self._pipe.poll(min(left, 1.0)):
            if self._process.poll() is not None:  # its own children may still hold the pipe open
                raise EOFError
            if (left := left - 1.0) <= 0:
                return False
        return True

    def _stop(self, first: int = 0) -> str:
        process, self._process = self._process, None
        if process is None:
            return ""
        if first:
            process.send_signal(first)
        self._pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_LAST_WORDS_SECONDS if first else 5 * _LAST_WORDS_SECONDS)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        code = process.wait()
        return f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"


def compute_calls(job: Any, method: str, numbers: np.ndarray) -> Outcome:
    """Makes the calls with these numbers, in this process."""
    computation = job.design.computations[method]
    points = computation.problem.points(*job.design.request.calls.at(numbers))
    return attempt(computation, points, np.arange(len(numbers)))


def _serve(pipe: Connection, threads: int) -> None:
    if sys.platform == "linux":  # even a call that holds the GIL then ends with its worker
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    settle_in()
    try:
        held = pickle.loads(pipe.recv_bytes())
    except LampostError as error:
        return pipe.send(error)
    threadpool_limits(threads)
    answer = None
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            capture.flush()
            pipe.send(answer)
            function, arguments = pipe.recv()
            try:
                answer = function(held, *arguments)
            except (LampostError, OSError) as error:
                answer = error


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
