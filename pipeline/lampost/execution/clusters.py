"""Starting or reaching the Dask cluster that a study names."""

import contextlib
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from multiprocessing import resource_tracker
from typing import Any

import dask.config
from distributed import Client, LocalCluster, Security, Status

from lampost.errors import InputError, SweepError
from lampost.execution.cluster_settings import dashboard_options

DASK_SETTINGS = {
    "distributed.scheduler.allowed-failures": 1,  # then the chunk is run in isolation
    "distributed.scheduler.worker-ttl": "30 minutes",  # a cell may hold the GIL for long
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.pause": False,  # nothing can be spilled, so a paused worker would never resume
    "distributed.worker.daemon": False,  # a model may start processes of its own
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
_ANSWER_SECONDS = 60


@dataclass
class Connection:
    client: Client
    timeout: float
    advice: str  # on where to look when there are no workers
    is_ours: bool = False
    upkeep: Callable[[set[str]], None] | None = None  # called with the names of the live workers

    def count_threads(self) -> int:
        try:
            scheduler = self.client.scheduler
            if scheduler is None or self.client.status != "running":
                raise OSError
            threads = self.client.sync(scheduler.ncores, workers=None, callback_timeout=_ANSWER_SECONDS)
        except OSError:
            raise SweepError("the connection to the Dask scheduler was lost.") from None
        if self.upkeep is not None:
            self.upkeep(
                {str(each["name"]) for each in list(self.client.cluster.scheduler_info["workers"].values())}
            )
        return sum(threads.values())


@contextlib.contextmanager
def connect(settings: dict[str, Any], client: Client | None, tasks: int) -> Iterator[Connection]:
    if client is not None:
        yield Connection(client, settings["timeout"], "Scale it up.")
    elif settings["kind"] == "address":
        with _quiet(), _reach(settings) as reached:
            yield Connection(reached, settings["timeout"], "Start some with `dask worker`.")
    elif settings["kind"] == "local":
        with _quiet(), dask.config.set(DASK_SETTINGS), _local(settings, tasks) as started:
            yield Connection(started, settings["timeout"], "They may be running out of memory.", is_ours=True)
    else:
        from lampost.execution.queues import queue_connection

        with _quiet(), dask.config.set(DASK_SETTINGS), queue_connection(settings) as connection:
            yield connection


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Dask logs lost workers with tracebacks. lampost deals with those, and reports what remains in its own words."""
    previous = logging.root.manager.disable
    if not os.environ.get("LAMPOST_DEBUG"):
        logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(previous)


def _reach(settings: dict[str, Any]) -> Client:
    files = {name: settings[name] for name in ("scheduler_file", "tls_ca_file", "tls_cert", "tls_key")}
    for name, path in files.items():
        if path is not None and not os.path.isfile(path):
            raise InputError(f"cluster.{name}: there is no file {path!r}.")
    security = None
    if files["tls_ca_file"]:
        certificate = {"tls_client_cert": files["tls_cert"], "tls_client_key": files["tls_key"]}
        security = Security(tls_ca_file=files["tls_ca_file"], require_encryption=True, **certificate)
    try:
        return Client(
            settings["address"],
            scheduler_file=files["scheduler_file"],
            security=security,
            timeout=min(settings["timeout"], 10),
            set_as_default=False,
        )
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        place = settings["address"] or files["scheduler_file"]
        raise SweepError(
            f"no Dask scheduler answers at {place}: {error}. Check that it runs, and its TLS files."
        ) from None


@contextlib.contextmanager
def _local(settings: dict[str, Any], tasks: int) -> Iterator[Client]:
    dashboard = dashboard_options(settings)
    with _as_it_was():
        with _deaf_to_ctrl_c():
            cluster = LocalCluster(
                n_workers=0,
                threads_per_worker=1,
                memory_limit=settings["memory"] or 0,
                host="127.0.0.1",
                dashboard_address=dashboard["dashboard_address"],
                scheduler_kwargs=dashboard,
                silence_logs=False if os.environ.get("LAMPOST_DEBUG") else logging.CRITICAL + 1,
            )
        try:
            cluster.scale(min(settings["workers"], tasks))
            with Client(cluster, set_as_default=False) as client:
                yield client
        except BaseException:
            # Every write is atomic, so there is no reason to wait for running cells.
            for nanny in list(cluster.workers.values()):
                _kill(nanny)
            raise
        finally:
            with contextlib.suppress(Exception):
                cluster.close(timeout=10)


@contextlib.contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Ctrl-C reaches the whole process group, but is the driver's to handle. Threads started here inherit the
    blocked signal, and so do the workers that those threads spawn."""
    resource_tracker.ensure_running()  # it unblocks signals when it starts
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _kill(nanny: Any) -> None:
    nanny.status = Status.closing_gracefully  # or it would start the worker again
    with contextlib.suppress(OSError, TypeError):
        os.kill(nanny.pid, signal.SIGKILL)


@contextlib.contextmanager
def _as_it_was() -> Iterator[None]:
    """Keep spawned workers from running the user's script again, and Dask's variables out of their environment."""
    main, environment = sys.modules["__main__"], dict(os.environ)
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
        for name in dask.config.get("distributed.nanny.pre-spawn-environ"):
            if name in environment:
                os.environ[name] = environment[name]
            else:
                os.environ.pop(name, None)
