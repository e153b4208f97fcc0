"""The workers that Dask lists, with what it does not know of them: their walltime, and who has fallen silent."""

import math
import time
from dataclasses import dataclass
from typing import Any

import dask
from distributed import Client
from distributed.comm import CommClosedError

SILENT_SECONDS = 10.0  # without a heartbeat: the worker is frozen, or a call in its own process holds the GIL


@dataclass(eq=False)
class Seat:
    """One Dask worker."""

    address: str
    name: str
    joined: float
    ends: float  # at its walltime
    threads: int = 0  # that this run may use
    beat: float = 0.0  # its last heartbeat, on the scheduler's clock
    silence: float = 0.0  # seconds since
    has_model: bool = False
    is_silent: bool = False
    is_spent: bool = False  # too near its walltime for the next call
    is_leaving: bool = False

    @property
    def is_able(self) -> bool:
        return not (self.is_silent or self.is_spent or self.is_leaving)


class Roster:
    def __init__(self, client: Client) -> None:
        self._client, self._refreshed = client, time.monotonic()
        self.seats: dict[str, Seat] = {}
        self.life = 0.0  # the most seconds that a job has had
        self._ends: dict[str, float] = {}  # of those that have had a batch. A restarted worker keeps its name

    def refresh(self) -> bool:
        """Returns whether any worker has come or gone."""
        listed = self._client.scheduler_info(n_workers=-1).get("workers", {})
        if self._client.status != "running":
            raise CommClosedError
        # A long gap is no silence of theirs: it may be this process that was stopped.
        patience = SILENT_SECONDS + len(listed) / 50  # more workers beat less often
        gap, self._refreshed = min(time.monotonic() - self._refreshed, patience / 2), time.monotonic()
        has_changed, asked = listed.keys() != self.seats.keys(), dask.get_annotations()
        self.seats = {address: self.seat(address, str(each["name"])) for address, each in listed.items()}
        for address, seat in self.seats.items():
            found = listed[address]
            seat.threads = _usable_threads(address, found, asked)
            seat.beat, seat.silence = (
                found["last_seen"],
                (seat.silence + gap) * (seat.beat == found["last_seen"]),
            )
            seat.is_silent = seat.silence > patience
        return has_changed

    def seat(self, address: str, name: str) -> Seat:
        """Until its first batch tells, a job is taken to last as long as the others."""
        if address not in self.seats:
            now = time.monotonic()
            self.seats[address] = Seat(
                address, name, now, self._ends.get(name, now + (self.life or math.inf))
            )
        return self.seats[address]

    def note_end(self, seat: Seat, ends: float) -> None:
        seat.is_spent &= seat.name in self._ends
        seat.ends = self._ends[seat.name] = ends
        self.life = max(self.life, ends - seat.joined)

    def is_fresh(self, seat: Seat, now: float) -> bool:
        """No job has more time than this one, so it is tried even on a call that seems too long."""
        return seat.name not in self._ends and now - seat.joined < max(2, (seat.ends - now) / 20)


def _usable_threads(address: str, worker: dict[str, Any], asked: dict[str, Any]) -> int:
    """How many batches Dask will run on a worker at once, under the annotations around the sweep."""
    if asked.get("allow_other_workers"):
        return worker["nthreads"]
    named = [named] if isinstance(named := asked.get("workers"), str) else named
    if named and not {address, worker["name"], worker["host"]} & set(named):
        return 0
    needs = asked.get("resources", {}).items()
    return min([worker["nthreads"], *(int(worker["resources"].get(name, 0) / need) for name, need in needs)])
