"""Workers as jobs on Slurm, PBS, Grid Engine or LSF, through dask-jobqueue."""

import contextlib
import math
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client

from lampost.errors import InputError, SweepError, import_extra
from lampost.execution.clusters.connection import Connection
from lampost.execution.clusters.job_keeper import JobKeeper
from lampost.execution.clusters.settings import dashboard_options, walltime_seconds

_SUBMIT_COMMANDS = {"slurm": "sbatch", "pbs": "qsub", "sge": "qsub", "lsf": "bsub"}
_WORKER_SETTINGS = {
    "DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "False",
    "DASK_DISTRIBUTED__WORKER__DAEMON": "False",
}


def check_queue(settings: dict[str, Any]) -> None:
    kind = settings["kind"]
    import_extra("dask_jobqueue", "hpc", f"cluster={kind}")
    if settings["tls"]:
        import_extra("cryptography", "hpc", "cluster.tls")
    if shutil.which(command := _SUBMIT_COMMANDS[kind]) is None:
        raise InputError(f"cluster={kind} needs the command {command}. Run this on the cluster's login node.")


def _logs(settings: dict[str, Any]) -> Path:
    return Path(os.path.expanduser(settings["logs"] or "lampost-logs")).resolve()


def _keys_folder(logs: Path) -> "tempfile.TemporaryDirectory[str]":
    try:
        logs.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".keys-", dir=logs, ignore_cleanup_errors=True)
    except OSError as error:
        raise InputError(
            f"cluster.logs: cannot write to {logs}: {error.strerror}. Name a folder that the nodes share."
        ) from None


def _walltime(text: str, kind: str) -> str:
    minutes, seconds = divmod(walltime_seconds(text), 60)
    hours, minutes = divmod(minutes, 60)
    if kind == "lsf":  # it takes hours and minutes
        return "{:02}:{:02}".format(*divmod(60 * hours + minutes + (seconds > 0), 60))
    return f"{hours:02}:{minutes:02}:{seconds:02}"


def _job_class(base: Any) -> Any:
    """dask-jobqueue pastes paths into the script as they are. These may have spaces."""

    class QuotingJob(base):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            if security := kwargs.get("security"):
                for path in filter(None, security.get_tls_config_for_role("worker").values()):
                    self._command_template: str = self._command_template.replace(
                        f" {path}", f" {shlex.quote(path)}"
                    )
            if " " in self.log_directory:
                lines = [line.partition(self.log_directory) for line in self.job_header.splitlines()]  # type: ignore[has-type]
                self.job_header = "\n".join(
                    f'{start}"{logs}{end}"' if logs else start for start, logs, end in lines
                )

    return QuotingJob


@contextlib.contextmanager
def queue_cluster(settings: dict[str, Any]) -> Iterator[Any]:
    """The cluster, with no job submitted yet."""
    kind, cores = settings["kind"], settings["cores"]
    cluster_class = getattr(import_extra("dask_jobqueue", "hpc", f"cluster={kind}"), f"{kind.upper()}Cluster")
    logs = _logs(settings)

    def site(name: str) -> list[str]:
        return list(dask.config.get(f"jobqueue.{kind}.{name}", None) or [])

    options = {
        "cores": cores,
        "processes": cores,
        "memory": settings["memory"] * cores,
        "walltime": _walltime(settings["walltime"], kind),
        "queue": settings["queue"],
        "account" if kind in ("slurm", "pbs") else "project": settings["account"],
        "job_name": "lampost",
        "job_extra_directives": [*site("job-extra-directives"), *settings["directives"]],
        "job_script_prologue": [
            *site("job-script-prologue"),
            *(f"module load {name}" for name in settings["modules"]),
            *(f"export {name}={value}" for name, value in _WORKER_SETTINGS.items()),
        ],
        "python": dask.config.get(f"jobqueue.{kind}.python", None) or shlex.quote(sys.executable),
        "log_directory": str(logs),
        "interface": settings["interface"],
        "security": settings["tls"] or None,
        "scheduler_options": dask.config.get(f"jobqueue.{kind}.scheduler-options", {})
        | dashboard_options(settings),
        "worker_extra_args": [
            *site("worker-extra-args"),
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ],
    }
    with _keys_folder(logs) as keys:
        try:
            cluster = cluster_class(
                job_cls=_job_class(cluster_class.job_cls), shared_temp_directory=keys, **options
            )
        except (ValueError, RuntimeError) as error:
            raise InputError(f"cluster={kind} cannot be set up: {error}") from None
        try:
            yield cluster
        finally:
            with contextlib.suppress(Exception):
                cluster.close(timeout=30)
            # dask-jobqueue would delete its key files only when collected, after their folder has gone.
            for name in ("key", "cert", "ca_file"):
                if key_file := getattr(cluster, f"_job_{name}", None):
                    key_file.close()


@contextlib.contextmanager
def queue_connection(settings: dict[str, Any]) -> Iterator[Connection]:
    with queue_cluster(settings) as cluster:
        logs = _logs(settings)
        keeper = JobKeeper(
            cluster, settings["kind"], math.ceil(settings["workers"] / settings["cores"]), logs
        )
        try:
            keeper.submit()
        except (RuntimeError, OSError) as error:
            answer = " ".join(str(error).rpartition("stderr:")[2].split())
            raise SweepError(f"the queue refused the job: {answer}. Check the `cluster` settings.") from None
        with Client(cluster, set_as_default=False) as client:
            yield Connection(
                client, settings["timeout"], f"See the queue, and the job logs in {logs}.", True, keeper
            )
