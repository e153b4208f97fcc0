"""Ending the processes that a model started.

Run as a script, this waits for its standard input to close, as it does however the worker dies. So it imports
nothing of lampost.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable

import psutil

SAVING_SECONDS = 25.0  # for a call that handles SIGTERM. Slurm gives a pre-empted job 30


def groups_under(leader: int) -> set[int]:
    """Its process group, and those that its descendants have made for themselves, as torchrun's workers do."""
    groups = {leader}
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(leader).children(recursive=True):
            with contextlib.suppress(ProcessLookupError):
                groups.add(os.getpgid(process.pid))
    return groups


def end_groups(groups: Iterable[int], seconds: float, reap: Callable[[], object] = lambda: None) -> None:
    """SIGTERM comes first, so that a call can save its work and a pool's tracker can free its shared memory."""
    deadline, left = time.monotonic() + seconds, _signalled(groups, signal.SIGTERM)
    while left and time.monotonic() < deadline:
        time.sleep(0.02)
        reap()
        left = _signalled(left, 0)
    _signalled(left, signal.SIGKILL)


def _signalled(groups: Iterable[int], number: int) -> list[int]:
    """Returns those that still have a process."""
    left = []
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
            left.append(group)
    return left


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a queue sends it to every process of a job
    sys.stdin.read()
    end_groups(groups_under(int(sys.argv[1])), SAVING_SECONDS)
