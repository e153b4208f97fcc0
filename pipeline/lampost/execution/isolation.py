"""Running a model that may kill its process."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from lampost.cube.blocks import Index
from lampost.engine.compute import Computation, Outcome
from lampost.engine.points import Points
from lampost.errors import LampostError, SweepError
from lampost.execution.task import Receipt, attempt_here, fill_chunks

Result = TypeVar("Result")


def in_fresh_process(function: Callable[..., Result], *arguments: object) -> Result:
    """Raises `ChildProcessError`, with the cause as its text, if the process dies."""
    finished = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((function, arguments)),
        stdout=subprocess.PIPE,
        env=os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
        check=False,
    )
    if finished.returncode:
        raise ChildProcessError(_cause(finished.returncode))
    result = pickle.loads(finished.stdout)
    if isinstance(result, Exception):
        raise result
    return result


def fill_with_forks(
    pickled_job: bytes, method: str, indices: list[Index], may_abandon: bool
) -> list[Receipt]:
    """Each batch runs in a forked child, where a crash costs milliseconds and not a worker.

    Call it in a fresh process, since forking a worker's threads could deadlock.
    """
    attempt = _Forked()
    receipts = fill_chunks(pickle.loads(pickled_job), method, indices, may_abandon, attempt)
    return [replace(each, crashed=attempt.has_crashed) for each in receipts]


def _cause(code: int) -> str:
    return f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"


class _Forked:
    def __init__(self) -> None:
        self.has_crashed = False
        self._worker = os.getppid()

    def __call__(self, computation: Computation, points: Points, index: np.ndarray) -> Outcome | str:
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            try:
                with os.fdopen(writing, "wb") as stream:
                    pickle.dump(attempt_here(computation, points, index), stream)
            finally:
                os._exit(0)
        os.close(writing)
        with os.fdopen(reading, "rb") as stream:
            answer = stream.read()
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if os.getppid() != self._worker:
            raise SweepError("the worker is gone, and its task has been given to another.")
        if answer and code == 0:
            return pickle.loads(answer)
        self.has_crashed = True
        return f"the cell killed its process ({_cause(code)})"


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the model prints must not mix with the answer
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with answers:
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(function(*arguments), answers)
        except (LampostError, OSError) as error:
            pickle.dump(error, answers)


if __name__ == "__main__":
    _serve()
