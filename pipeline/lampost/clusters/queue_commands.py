"""A batch queue's own commands. dask-jobqueue would run them all at once, and discards the reasons of LSF."""

import contextlib
import getpass
import os
import re
import shlex
import subprocess
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from lampost.errors import SweepError

_ANSWER_SECONDS = 60
_LISTINGS = {
    "slurm": ["squeue", "-h", "-a", "-t", "all", "-o", "%i|%t|%r"],
    "lsf": ["bjobs"],
    "pbs": ["qstat"],
    "sge": ["qstat"],
}
_ENDED = ("BF", "CA", "CD", "DL", "F", "NF", "OOM", "PR", "TO")  # Slurm lists these for some minutes
_WAITING = ("PD", "RD", "RH", "SE")  # pending, or held. JobHoldMaxRequeue comes with RH
# Slurm's reasons for holding a job back that waiting does not cure.
_LASTING = re.compile(
    r"PerJob|QOSMin|MaxMemPer|Grp\w*(?<!Run)(Minutes|Wall)|Partition(Time|Node|Config|Inactive)|BadConstraints|"
    r"Invalid|NotAllowed|[Hh][eo]ld"
)
_FAILED_START = re.compile(r"failed[ _]requeued[ _]held")  # it waits for ever, though a new job may run
_ON_CLUSTER = " on cluster "  # each Slurm cluster numbers its own jobs, so a job's number includes this
_LOG_NAMES = r".*-{0}\.(err|out)|.*\.[eo]{0}|{0}\.(.*\.)?(ER|OU)"  # Slurm and LSF; Grid Engine; PBS
# A limit on the number of jobs, or a queue that is busy or down.
_PASSING = re.compile(
    r"(Max|Grp)(Submit|Jobs)|would exceed .*(per-user|jobs)|maximum number of jobs|jobs are allowed|"
    r"job threshold|temporar|timed out|try again|unable to contact|cannot connect|not responding|LSF is down",
    re.IGNORECASE,
)


class Refusal(Exception):
    """The queue did not take a job. The message is in its own words."""

    @property
    def may_pass(self) -> bool:
        return _PASSING.search(str(self)) is not None

    @property
    def is_unanswered(self) -> bool:
        """The queue may have taken the job all the same."""
        return "timed out" in str(self).lower()


class Listed(NamedTuple):
    """What the queue says of a job."""

    has_ended: bool = False
    obstacle: str = ""  # why it may never start, or why it could not


class Queue:
    """Each method blocks until the queue answers."""

    def __init__(self, kind: str, job_named: Callable[[str], Any], logs: Path) -> None:
        """`job_named` gives dask-jobqueue's description of a job."""
        self._kind, self._job_named, self.logs = kind, job_named, logs
        self._script_prefix = f"lampost-{uuid.uuid4().hex}-"
        self._clusters: set[str] = set()  # that have taken jobs; the default one is ""

    def submit(self, name: str) -> str:
        """Returns the job's number, or raises `Refusal`."""
        job = self._job_named(name)
        command, is_piped = shlex.split(job.submit_command), getattr(job, "use_stdin", False)
        try:
            with tempfile.NamedTemporaryFile(
                "w+", prefix=f"{self._script_prefix}{name}-", suffix=".sh"
            ) as script:
                script.write(job.job_script())
                script.seek(0)
                answer = _run(command, script) if is_piped else _run([*command, script.name])
        except subprocess.TimeoutExpired:
            raise Refusal(f"{command[0]} timed out") from None
        except OSError as error:
            raise Refusal(str(error)) from None
        words = " ".join(f"{answer.stderr} {answer.stdout}".split()).rstrip(".")
        if answer.returncode:
            raise Refusal(words or f"{command[0]} exited with {answer.returncode}")
        # A site's wrapper may print other numbers first, and those must never be cancelled.
        for pattern in (
            r"(?:batch job |Your job |Job <)(\d+)(?: on cluster (\S+))?",
            r"(?m)^(\d+)(?:;(\S+)|\.\S*)?$",
        ):
            if found := re.search(pattern, answer.stdout):
                self._clusters.add(cluster := found[2] or "")
                return _qualified(found[1], cluster)
        raise SweepError(f"{command[0]} gave no job number, so its job could not be cancelled: {words}.")

    def cancel(self, numbers: Iterable[str]) -> bool:
        """Whether the queue heard. It may also object to a job that has ended, which does no harm."""
        by_cluster, is_heard = defaultdict(list), True
        for number, _, cluster in (each.partition(_ON_CLUSTER) for each in numbers):
            by_cluster[cluster].append(number)
        command = shlex.split(self._job_named("any").cancel_command)
        for cluster, jobs in by_cluster.items():
            try:
                answer = _run([*command, *_to_cluster(cluster), *jobs])
                is_heard &= not (answer.returncode and _PASSING.search(answer.stderr))
            except (OSError, subprocess.SubprocessError):
                is_heard = False
        return is_heard

    def listed(self) -> dict[str, Listed] | None:
        """The user's jobs by number, or None if the queue does not answer."""
        jobs = {}
        for cluster in self._clusters:
            if (text := _listing([*_LISTINGS[self._kind], *_to_cluster(cluster)])) is None:
                return None
            for number, rest in re.findall(r"(?m)^\s*(\d+)(.*)", text):
                jobs[_qualified(number, cluster)] = self._state(rest)
        return jobs

    def _state(self, listing: str) -> Listed:
        if self._kind == "sge" and re.search(r" Eh?R?qw ", listing):
            return Listed(True, "Eqw")
        state, _, reason = listing.removeprefix("|").partition("|")
        if state in _WAITING and _LASTING.search(reason):
            return Listed(_FAILED_START.search(reason) is not None, reason)
        return Listed(state in _ENDED)

    def own_jobs(self) -> dict[str, str] | None:
        """The numbers of this run's jobs by name, or None if the queue cannot tell. Slurm lists each one's script."""
        if self._kind != "slurm" or "all" in (clusters := self._clusters | self._clusters_asked_for()):
            return None
        jobs = {}
        for cluster in clusters:
            if (text := _listing(["squeue", "-h", "-a", "-o", "%i|%o", *_to_cluster(cluster)])) is None:
                return None
            for number, name in re.findall(rf"(?m)^\s*(\d+)\|.*{self._script_prefix}(\w+)-", text):
                jobs[name] = _qualified(number, cluster)
                self._clusters.add(cluster)
        return jobs

    def _clusters_asked_for(self) -> set[str]:
        script = self._job_named("any").job_script()
        named = re.findall(r"(?m)^#SBATCH.* (?:--clusters?[= ]|-M) *['\"]?([^\s'\"]+)", script) or [""]
        return set((os.getenv("SBATCH_CLUSTERS") or os.getenv("SLURM_CLUSTERS") or named[-1]).split(","))

    def last_words(self, number: str) -> list[str] | None:
        """The ends of a job's logs, if it has any. The folder holds other files too, and may have been emptied."""
        name, paths, lines = re.compile(_LOG_NAMES.format(number.partition(_ON_CLUSTER)[0])), [], []
        if self._kind == "sge":  # it keeps the reason why a job could not start
            lines = re.findall(r"(?m)^error reason.*", _listing(["qstat", "-j", number]) or "")
        with contextlib.suppress(OSError):
            paths = sorted(path for path in self.logs.iterdir() if name.fullmatch(path.name))
        for path in paths:
            with contextlib.suppress(OSError):
                lines += path.read_text(errors="replace").splitlines()[-5:]
        return lines if paths or lines else None


def _qualified(number: str, cluster: str) -> str:
    return number + _ON_CLUSTER + cluster if cluster else number


def _to_cluster(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _listing(command: list[str]) -> str | None:
    """What a command prints of the user's jobs, or None if the queue does not answer."""
    try:
        answer = _run([*command, "-u", getpass.getuser()])
    except (OSError, KeyError, subprocess.SubprocessError):
        return None
    if answer.returncode and "No unfinished job" not in answer.stderr:  # LSF's empty list
        return None
    return answer.stdout


def _run(command: list[str], stdin: Any = subprocess.DEVNULL) -> "subprocess.CompletedProcess[str]":
    # In a session of its own: Ctrl-C must not come between a submission and its number.
    return subprocess.run(
        command,
        stdin=stdin,
        capture_output=True,
        errors="replace",
        timeout=_ANSWER_SECONDS,
        start_new_session=True,
    )
