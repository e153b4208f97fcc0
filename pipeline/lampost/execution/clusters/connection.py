"""What a run needs from a cluster, whichever way it was started."""

from collections.abc import Callable
from dataclasses import dataclass

from distributed import Client

# A job script sets this to the time at which the queue ends the job, in seconds since 1970 on the node's clock.
JOB_ENDS = "LAMPOST_JOB_ENDS"


@dataclass(frozen=True)
class Demand:
    """How the run is using its workers, by their Dask names."""

    live: frozenset[str]
    idle: frozenset[str]  # with no task, and none waiting for them
    spent: frozenset[str]  # too near their walltime to start anything more; they get no further task
    wanted: int  # the most workers that the rest of the run can use, with spares for stragglers


@dataclass
class Connection:
    """A client, and how to look after the workers behind it."""

    client: Client
    timeout: float  # without any worker, before the run stops
    advice: str  # on where to look when there are no workers
    is_ours: bool = False  # the workers were started for this run
    # Called about once a second, and must return promptly. Gives the workers that it is letting go.
    upkeep: Callable[[Demand], set[str]] | None = None
    # The addresses of workers that still ran a task when the run ended. Closing must not wait for those.
    abandoned: frozenset[str] = frozenset()
