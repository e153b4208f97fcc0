"""Many real Dask workers on one machine, with a model that sleeps: how busy they are kept.

python benchmarks/cluster.py [WORKERS [SECONDS [PATTERN ...]]]
"""

import asyncio
import contextlib
import gc
import logging
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil
from distributed import Client, Scheduler, SchedulerPlugin, Worker
from harness import Result, scratch, show

import lampost

SLEEPERS = """
import random, time

def _slept(seconds):
    time.sleep(seconds)
    return seconds

def even(a: int, b: int):
    return _slept(5)

def step(a: int, b: int):
    return _slept(1 if a >= 190 else 0.001)

def ramp(a: int, b: int):
    return _slept(0.005 * 1000 ** (a / 32))

def scattered(a: int, b: int):
    return _slept(0.002 * 1000 ** random.Random(f"{a} {b}").random())
"""
# name -> the values of a, and of b for 256 workers and a minute; and the costs in words
PATTERNS = {
    "even": (32, 96, "5 s each"),
    "step": (200, 1380, "1 ms, and 1 s for the last 5.5% of one axis"),
    "ramp": (32, 597, "5 ms to 5 s, growing along one axis"),
    "scattered": (100, 525, "2 ms to 2 s, log-uniform and unrelated to the parameters"),
}
_HOSTS = 4  # processes that hold the workers: one each would not fit in memory
_LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
# Dask's watch on itself would fill both cores, since so many workers share them.
_SETTINGS = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "60s",
    "distributed.admin.tick.cycle": "60s",
    "distributed.admin.system-monitor.interval": "60s",
    "distributed.worker.memory.monitor-interval": "60s",
    "distributed.scheduler.active-memory-manager.start": False,
}


async def _host(address: str, count: int) -> None:
    workers = [await Worker(address, nthreads=1, memory_limit=0, **_LOOPBACK) for _ in range(count)]
    # Real workers have a process each. They do not collect each other's objects, or wake to ask for each other's GIL.
    gc.freeze()
    sys.setswitchinterval(1)
    await workers[0].finished()


@contextlib.contextmanager
def many_workers(count: int) -> Iterator[Client]:
    """The scheduler is in this process, as it is for `cluster=local` and for a queue."""
    from distributed import SpecCluster

    scheduler = {"cls": Scheduler, "options": _LOOPBACK}
    with SpecCluster(scheduler=scheduler) as cluster, Client(cluster, set_as_default=False) as client:
        command = [sys.executable, __file__, cluster.scheduler_address, str(count // _HOSTS)]
        hosts = [subprocess.Popen(command) for _ in range(_HOSTS)]
        try:
            client.wait_for_workers(count)
            yield client
        finally:
            for host in hosts:
                host.kill()


class _Batches(SchedulerPlugin):
    count = 0

    def transition(self, key: object, start: str, finish: str, *_: object, **__: object) -> None:
        self.count += finish == "memory"


def _busy(client: Client, workers: int, length: int, pattern: str) -> list[Result]:
    count, others, costs = PATTERNS[pattern]
    grid = {"a": {"range": [1, count, 1]}, "b": {"range": [1, others * workers * length // (256 * 60), 1]}}
    study = {"model": f"sleepers.py:{pattern}", "grid": grid, "store": f"{pattern}-{length}-{workers}.zarr"}
    client.cluster.scheduler.add_plugin(batches := _Batches(), name="batches")
    began, driver, machine = time.perf_counter(), time.process_time(), psutil.cpu_percent()
    slept = lampost.sweep(study, client=client)[pattern]
    seconds, driver, machine = time.perf_counter() - began, time.process_time() - driver, psutil.cpu_percent()
    client.cluster.scheduler.remove_plugin("batches")
    ideal = float(np.sum(slept.values)) / workers
    method = (
        f"{slept.size:,} calls in {batches.count:,} batches: {costs}. The whole `lampost.sweep` takes {seconds:.1f} s, "
        f"for an ideal {ideal:.1f} s. The driver and scheduler use {driver / seconds:.0%} of a core, "
        f"and the machine is {machine:.0f}% loaded"
    )
    target = {256: 92, 1024: 85}[workers] - 10 * (length < 60) if workers in (256, 1024) else None
    name = f"{workers:,} workers busy for {length} s, {pattern} costs"
    busy = Result(name, 100 * ideal / seconds, "%", method, at_least=target)
    if pattern != "even" or length < 60:
        return [busy]
    each = driver / batches.count
    method = (
        "All the CPU time of the driver and the scheduler in that sweep, heartbeats included, over its batches. "
        f"At that cost one core feeds {20 / each:,.0f} workers with batches of 20 s, as on a long sweep"
    )
    return [busy, Result(f"Cost of a batch, with {workers:,} workers", 1000 * each, "ms", method)]


def _prepare() -> None:
    import resource

    import dask

    dask.config.set(_SETTINGS)
    logging.disable(logging.CRITICAL)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def measure(counts: Sequence[int] = (256, 1024), length: int | None = None, *patterns: str) -> list[Result]:
    _prepare()
    results = []
    with scratch():
        Path("sleepers.py").write_text(SLEEPERS + "\ndef warm(a): return a")
        for count in counts:
            with many_workers(count) as client:
                lampost.sweep({"model": "sleepers.py:warm", "grid": {"a": range(count)}}, client=client)
                cases = [(length or 60, pattern) for pattern in patterns or PATTERNS]
                for case in cases + [(20, "step")] * (length is None):
                    results += _busy(client, count, *case)
    return results


if __name__ == "__main__":
    if sys.argv[1:2] and "://" in sys.argv[1]:
        _prepare()
        asyncio.run(_host(sys.argv[1], int(sys.argv[2])))
    else:
        workers, length, *patterns = *sys.argv[1:], *("256", "60")[len(sys.argv) - 1 :]
        show(measure([int(workers)], int(length), *patterns))
