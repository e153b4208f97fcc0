"""Running a model in a process of its own: on its main thread, and free to crash or be ended.

The process is started afresh and never forked, since PyTorch and JAX are not safe across a fork.
"""

import contextlib
import faulthandler
import json
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe
from pkgutil import resolve_name
from typing import Any

import psutil
from threadpoolctl import threadpool_limits

from lampost.clusters.shares import EARLY_THREADS
from lampost.errors import LampostError, Paused, SweepError
from lampost.execution import capture, guard
from lampost.execution.own_process import settle_in
from lampost.plugins.sources import path_without_models

_POLL_SECONDS = 0.2
_EXIT_SECONDS = 1.0
_START = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); from {__name__} import serve; serve()"


class Unwanted(Exception):
    """The call was ended, since nobody waits for it any more."""


class Child:
    """A process that holds one object, and calls functions on it. What it starts ends with it."""

    def __init__(
        self,
        pickled: bytes,
        threads: int = 1,
        argv: Sequence[str] = (),
        memory: int | None = None,
        folder: str | None = None,
    ) -> None:
        self._folder = folder
        self._pickled, self._threads, self._argv, self._memory = pickled, threads, argv or sys.argv, memory
        self._process: subprocess.Popen[bytes] | None = None
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._in_use, self._is_closed = threading.Lock(), False
        self.is_unwanted = False  # another thread sets this to end the call

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def call(self, function: Callable[..., Any] | str, *arguments: Any, timeout: float | None = None) -> Any:
        """Raises `ChildProcessError`, with the cause as its text, or `TimeoutError`. The next call starts afresh.

        A function given as `module:name` is imported by the child alone.
        """
        with self._in_use:
            if self.is_unwanted or self._is_closed:
                raise Unwanted
            try:
                if self._process is None:
                    self._start()
                self._pipe.send((function, arguments))
                answer = self._answer(timeout or math.inf)
            except (EOFError, ConnectionError):
                raise ChildProcessError(self._stop(patience=_EXIT_SECONDS)) from None
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def start(self) -> None:
        self.call(id)

    def take_output(self) -> str:
        return capture.take_from(self._output.fileno())

    def close(self) -> None:
        self._is_closed = True
        with self._in_use:
            self._stop(patience=_EXIT_SECONDS)
            self._output.close()

    def _start(self) -> None:
        self._pipe, theirs = Pipe()
        paths = json.dumps([*map(str, path_without_models())])
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, paths, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                cwd=self._folder,
                pass_fds=[theirs.fileno()],
                env=os.environ | dict.fromkeys(EARLY_THREADS, str(self._threads)),
                start_new_session=True,  # so that its own children can be ended with it
            )
        self._guard = subprocess.Popen(
            [sys.executable, "-P", guard.__file__, str(self._process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._pipe.send((self._pickled, self._threads, self._argv))
        if isinstance(answer := self._answer(math.inf), Exception):  # loading is no part of a call's time
            self._stop()
            raise answer

    def _answer(self, timeout: float) -> Any:
        assert self._process is not None
        # Time is counted by the poll, so that a job which was suspended does not time out as it wakes.
        while not self._pipe.poll(min(timeout, _POLL_SECONDS)):
            if self._process.poll() is not None:  # its own children may still hold the pipe open
                raise EOFError
            if self.is_unwanted or self._is_closed:
                self._stop(grace=guard.SAVING_SECONDS)
                raise Unwanted
            if self._memory and psutil.Process(self._process.pid).memory_info().rss > self._memory:
                self._stop(grace=0)
                raise ChildProcessError("it took more than cluster.memory")
            if (timeout := timeout - _POLL_SECONDS) <= 0:
                self._process.send_signal(signal.SIGUSR1)  # it says where it hangs
                time.sleep(_POLL_SECONDS)
                self._stop()
                raise TimeoutError
        return self._pipe.recv()

    def _stop(self, patience: float = 0.0, grace: float = _EXIT_SECONDS) -> str:
        """It has `patience` seconds to exit by itself, and `grace` after SIGTERM. Returns how it ended."""
        process, self._process = self._process, None
        if process is None:
            return ""
        groups = guard.groups_under(process.pid)  # while it is there to be asked
        self._pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(patience)
        guard.end_groups(groups, grace, process.poll)
        with self._guard:
            self._guard.kill()
        code = process.wait()
        return f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"


def serve() -> None:
    """The child's whole life."""
    pipe = Connection(int(sys.argv[2]))
    os.set_inheritable(pipe.fileno(), False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    settle_in()
    pickled, threads, sys.argv[:] = pipe.recv()
    try:
        held = pickle.loads(pickled)
    except LampostError as error:
        return pipe.send(error)
    except Exception as error:
        return pipe.send(SweepError(f"a worker could not load the model: {type(error).__name__}: {error}."))
    threadpool_limits(threads)
    capture.of_child()  # the driver has shown what the model prints on import
    answer = None
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            capture.flush()
            pipe.send(answer)
            function, arguments = pipe.recv()
            try:
                answer = (resolve_name(function) if isinstance(function, str) else function)(held, *arguments)
            except (LampostError, OSError, Paused) as error:
                answer = error
