"""Overlapping the driver's own reads and writes, which mostly wait for a disk or a server."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_THREADS = 4
Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map`, with few calls waiting at a time, so that an error or Ctrl-C stops it promptly."""
    results = []
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * _THREADS:
                results.append(running.popleft().result())
        return results + [future.result() for future in running]
