"""The `cluster` block of a config, checked before anything starts."""

import os
import re
from typing import Any

from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from lampost.clusters.shares import VISIBLE, visible_gpus
from lampost.contract.parameter import Parameter
from lampost.engine.settings import check_block
from lampost.errors import InputError, import_extra

QUEUES = ("slurm", "pbs", "sge", "lsf")


def _text(name: str, pattern: str, example: str) -> Parameter:
    """Text that goes into a job script or an address, and so may hold nothing that a shell would act on."""

    def parse(value: Any) -> str:
        if isinstance(value, bool) or not re.fullmatch(pattern, str(value)):
            shown = "" if "@" in str(value) else f", but is {value!r:.80}"  # an address may hold a password
            raise InputError(f"cluster.{name} must look like {example}{shown}.")
        return str(value)

    return Parameter(name, kind="text", parse=parse)


_WORD = r"\w[\w.,:@/+=-]*"
_COMMON = (
    Parameter("kind", kind="text", choices=("local", "address", *QUEUES), default="local"),
    Parameter("timeout", positive=True, default=600.0),
)
_OURS = (
    Parameter("workers", kind="integer", low=1, high=100_000),
    Parameter("threads", kind="integer", low=1, high=4096, default=1),
    Parameter("gpus", kind="integer", low=0, high=1024),
    _text("memory", r"(?=[0.]*[1-9])\d+(\.\d+)? ?(?i:[MGT]i?B?)", "4GB"),
    _text("dashboard", r"([\w.-]+:)?\d{1,5}", "8787 or host:8787"),
)
_ADDRESS = (
    _text("address", r"((tcp|tls|ws|wss|ucx)://)?[\w.\[\]:-]+:\d{1,5}", "tcp://host:8786"),
    *(Parameter(name, kind="text") for name in ("scheduler_file", "tls_ca_file", "tls_cert", "tls_key")),
)
_QUEUE = (
    Parameter("cores", kind="integer", low=1, high=4096, default=1),
    _text("walltime", r"(\d+-)?\d+:[0-5]\d:[0-5]\d", "01:30:00 (hours, minutes, seconds)"),
    _text("queue", _WORD, "a name without spaces"),
    _text("account", _WORD, "a name without spaces"),
    _text("interface", _WORD, "ib0"),
    _text("driver_interface", _WORD, "eth0"),
    _text("logs", r"[^\n\r\"'`$\\%]+", "a folder's path, without quotes, $ or %"),
    Parameter("tls", kind="boolean", default=True),
)
_QUEUE_LISTS = (
    _text("directives", r"-[ -~]*[^\\\s]", "[--qos=long], one line each"),
    _text("modules", _WORD, "[gcc/12]"),
)


def check_cluster(block: dict[str, Any]) -> dict[str, Any]:
    """The settings for the block's kind of cluster, with defaults filled in."""
    kind = _COMMON[0].check(block.get("kind") or "local")
    if kind == "address":
        settings = check_block("cluster", block, *_COMMON, *_ADDRESS)
        if (settings["address"] is None) == (settings["scheduler_file"] is None):
            raise InputError(
                "cluster=address needs either cluster.address=tcp://host:8786 or cluster.scheduler_file."
            )
        return settings
    if kind == "local":
        settings = check_block("cluster", block, *_COMMON, *_OURS)
        settings["workers"] = _local_workers(settings)
    else:
        lists = {
            field.name: field.check_array(block.get(field.name) or []).ravel().tolist()
            for field in _QUEUE_LISTS
        }
        settings = (
            check_block("cluster", block | dict.fromkeys(lists), *_COMMON, *_OURS, *_QUEUE, *_QUEUE_LISTS)
            | lists
        )
        for name in ("workers", "walltime"):
            if settings[name] is None:
                raise InputError(f"cluster={kind} needs cluster.{name}.")
        if not walltime_seconds(settings["walltime"]):
            raise InputError("cluster.walltime must be longer than 00:00:00.")
    if settings["memory"] is not None:
        settings["memory"] = parse_bytes(settings["memory"])
    if settings["dashboard"] is not None:
        import_extra("bokeh", "dashboard", "cluster.dashboard")
    return settings


def _local_workers(settings: dict[str, Any]) -> int:
    workers, each = settings["workers"], settings["gpus"]
    by_cores = max(CPU_COUNT // settings["threads"], 1)
    if not each:
        return workers or by_cores
    visible = len(visible_gpus())
    if visible < (needed := each * (workers or 1)):
        asked = f"cluster.gpus={each}" + (f" with cluster.workers={workers}" if workers else "")
        source = VISIBLE if VISIBLE in os.environ else "nvidia-smi"
        raise InputError(
            f"{asked} needs {needed} GPU{'s' * (needed > 1)}, but {source} shows {visible or 'none'}. "
            "Ask for fewer, or leave cluster.gpus out to let all workers see the same ones."
        )
    return workers or min(by_cores, visible // each)


def walltime_seconds(text: str) -> int:
    """The length of `[days-]hours:minutes:seconds`."""
    days, _, clock = text.rpartition("-")
    hours, minutes, seconds = map(int, clock.split(":"))
    return ((24 * int(days or 0) + hours) * 60 + minutes) * 60 + seconds


def dashboard_options(settings: dict[str, Any]) -> dict[str, Any]:
    """Dask serves HTTP even without a dashboard, by default on every interface."""
    address = settings["dashboard"] or "0"
    return {
        "dashboard": settings["dashboard"] is not None,
        "dashboard_address": address if ":" in address else f"127.0.0.1:{address}",
    }
