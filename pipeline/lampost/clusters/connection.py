"""What a run needs from a cluster, whichever way it was started."""

from collections.abc import Callable
from dataclasses import dataclass

from distributed import Client

DASK_SETTINGS: dict[str, object] = {
    # A silent worker may be frozen, or in a call that holds the GIL for hours. Others take over its cells at the tail.
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.allowed-failures": 0,  # lampost retries, with a new fence and in a child process
    "distributed.worker.http.routes": [],  # for the moment before `ports` closes that server
    # Dask's watch on itself takes a tenth of a core, which the workers can use.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.cycle": "10s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.worker.memory.monitor-interval": "500ms",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.memory.pause": False,  # nothing can be spilled, so a paused worker would never resume
    "distributed.worker.daemon": False,  # a model may start processes of its own
}


@dataclass(frozen=True)
class Demand:
    """How the run is using its workers, by their Dask names."""

    live: frozenset[str]
    idle: frozenset[str]  # with no task, and none waiting for them
    spent: frozenset[str]  # frozen, or too near their walltime to start anything more
    wanted: int  # the most workers that the rest of the run can use, with spares for stragglers
    silent: frozenset[str] = frozenset()  # frozen, or in a call that holds the GIL


@dataclass
class Connection:
    """A client, and how to look after the workers behind it."""

    client: Client
    timeout: float  # without any worker, before the run stops
    advice: str  # on where to look when there are no workers
    is_ours: bool = False  # the workers were started for this run
    memory: int | None = None  # the bytes that a call may take, where no queue sees to that
    # Called about once a second, and must return promptly. Gives the workers that it is letting go.
    upkeep: Callable[[Demand], set[str]] | None = None
    # The addresses of workers that still ran a task when the run ended. Closing must not wait for those.
    abandoned: frozenset[str] = frozenset()
