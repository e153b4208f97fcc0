"""Keeping the number of batch jobs up. dask-jobqueue alone never replaces one that has ended."""

import contextlib
import getpass
import re
import subprocess
import time
from pathlib import Path
from typing import Any

from lampost.errors import SweepError
from lampost.execution.clusters.connection import Demand

_RESTART_SECONDS = 10.0  # a job's nanny needs less to replace a worker; after this, the job itself is gone
_POLL_SECONDS = (3.0, 60.0)  # between questions to the queue, at first and at most
_FALSE_STARTS = 3  # a job, with no worker alive, before the run stops
_LOG_NAMES = r".*-{0}\.(err|out)|.*\.[eo]{0}|{0}\.(.*\.)?(ER|OU)"  # Slurm and LSF; Grid Engine; PBS


class JobKeeper:
    def __init__(self, cluster: Any, kind: str, jobs: int, logs: Path) -> None:
        self._cluster, self._kind, self._jobs, self._logs = cluster, kind, jobs, logs
        self._last_seen: dict[str, float] = {}  # of jobs whose workers have connected
        self._listed: set[str] = set()
        self._false_starts = 0
        self._started = self._polled = time.monotonic()

    def submit(self) -> None:
        async def scale() -> None:
            while len(self._cluster.worker_spec) < self._jobs:
                self._cluster.worker_spec.update(self._cluster.new_worker_spec())
            await self._cluster

        self._cluster.sync(scale)

    def __call__(self, demand: Demand) -> set[str]:
        workers = demand.live
        now, jobs = time.monotonic(), list(self._cluster.worker_spec)
        live = {name.rpartition("-")[0] for name in workers} if "group" in self._cluster.new_spec else workers
        self._last_seen |= {job: now for job in jobs if job in live}
        gone = [job for job in jobs if now - self._last_seen.get(job, now) > _RESTART_SECONDS]
        if workers:
            self._false_starts = 0
        if now - self._polled > min(max(_POLL_SECONDS[0], (now - self._started) / 10), _POLL_SECONDS[1]):
            self._polled = now
            gone += self._never_started([job for job in jobs if job not in self._last_seen])
        if gone:
            # A queue that refuses now may accept later, and the other jobs work on meanwhile.
            with contextlib.suppress(RuntimeError, OSError):
                self._cluster.sync(self._cluster.scale_down, gone)
                self.submit()
        return set()

    def _never_started(self, jobs: list[str]) -> list[str]:
        """Those of these jobs that the queue refused, or that have left it."""
        queued = self._queued() if jobs else None
        if queued is None:
            return []
        self._listed |= queued
        gone = []
        for job in jobs:
            number = getattr(self._cluster.workers.get(job), "job_id", None)
            if number is None:
                gone.append(job)
            elif number not in queued:
                logs = self._logs_of(number)
                # A job that was never listed and left no log may be waiting where this listing does not look.
                if logs or number in self._listed:
                    gone.append(job)
                    self._count_false_start(logs)
        return gone

    def _logs_of(self, number: str) -> list[Path]:
        """The folder also holds other jobs' logs and the TLS keys, and the user may have emptied it."""
        name = re.compile(_LOG_NAMES.format(number))
        with contextlib.suppress(OSError):
            return sorted(path for path in self._logs.iterdir() if name.fullmatch(path.name))
        return []

    def _count_false_start(self, logs: list[Path]) -> None:
        self._false_starts += 1
        if self._false_starts >= _FALSE_STARTS * self._jobs:
            lines = []
            for path in logs:
                with contextlib.suppress(OSError):
                    lines += path.read_text(errors="replace").splitlines()[-5:]
            raise SweepError(
                f"{self._false_starts} jobs ended before their workers could connect. Check that the nodes can run "
                f"this Python and reach this machine (cluster.interface). The logs are in {self._logs}."
                + "".join(f"\n  {line}" for line in lines)
            )

    def _queued(self) -> set[str] | None:
        """The user's job numbers, or None if the queue does not answer."""
        listing = {"slurm": ["squeue", "-h", "-a", "-o", "%i"], "lsf": ["bjobs"]}.get(self._kind, ["qstat"])
        try:
            command = [*listing, "-u", getpass.getuser()]
            answer = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
        except (OSError, KeyError, subprocess.SubprocessError):
            return None
        return set(re.findall(r"^\s*(\d+)", answer.stdout, re.MULTILINE))
