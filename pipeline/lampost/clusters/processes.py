"""Starting Dask's threads and processes without harm to the user's script, or from their Ctrl-C."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from multiprocessing import resource_tracker

import psutil

# Queues also send the last four, at or before a job's limit.
_ENDING = [signal.Signals[f"SIG{name}"] for name in ("TERM", "HUP", "QUIT", "XCPU", "USR1", "USR2", "ALRM")]


@contextlib.contextmanager
def ending_in_order() -> Iterator[None]:
    """A signal that would end the user's script on the spot first leaves this block, which cancels the jobs."""
    received: list[int] = []

    def leave(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second must not cut the cancelling short
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    unhandled = [number for number in _ENDING if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold stopping signals until the block ends. A half-built Dask client cannot be closed, and hangs the exit."""
    received: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, *_ENDING):
            if callable(signal.getsignal(number)):
                handlers[number] = signal.signal(number, lambda number, _: received.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


@contextlib.contextmanager
def deaf_to_ctrl_c() -> Iterator[None]:
    """Ctrl-C reaches the whole process group, but is the driver's to handle.

    Threads started here inherit the blocked signal, and so do the workers that those threads spawn.
    """
    # The tracker unblocks signals as it starts, so it goes first. It would warn of a killed worker's semaphores.
    with environment({"PYTHONWARNINGS": "ignore"}):
        resource_tracker.ensure_running()
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


@contextlib.contextmanager
def leaving_no_process() -> Iterator[None]:
    """Ends what a model started from this process and left running, as a worker does."""
    before = set(psutil.Process().children(recursive=True))
    try:
        yield
    finally:
        for process in set(psutil.Process().children(recursive=True)) - before:
            with contextlib.suppress(psutil.Error):
                process.terminate()  # a pool's tracker ignores this, and frees the pool's shared memory


@contextlib.contextmanager
def script_left_alone(variables: Iterable[str]) -> Iterator[None]:
    """Keep spawned workers from running the user's script again, and restore the `variables` that Dask sets."""
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        with _restoring(variables):
            yield
    finally:
        main.__spec__ = spec


@contextlib.contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """Sets environment variables for processes that start inside, and restores them afterwards."""
    with _restoring(variables):
        os.environ.update(variables)
        yield


@contextlib.contextmanager
def _restoring(variables: Iterable[str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
