"""Running a study from its config to a finished cube."""

import contextlib
import json
import pickle
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from lampost.config.checking import load_study
from lampost.config.compose import DEFAULT_STUDY, StudySource
from lampost.cube.census import Tally, census
from lampost.cube.chunks import find_layout
from lampost.cube.storage import Storage, is_disk_full, open_storage
from lampost.cube.writer import Writer, writing
from lampost.errors import InputError, SweepError
from lampost.execution.clusters.settings import QUEUES, check_cluster
from lampost.execution.planning import check_disk
from lampost.execution.progress import Progress, announce
from lampost.execution.task import Job
from lampost.plugins.registry import BUNDLED
from lampost.status import Status
from lampost.study.design import Design, design
from lampost.study.growth import Work, grow
from lampost.study.study import Study

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client

RESUME = "Saved cells are kept: the same command resumes."


@dataclass(frozen=True)
class Summary:
    location: str
    tallies: dict[str, Tally]
    computed: int
    has_failed: bool  # in cells that this study asks for
    seconds: float

    def count(self, status: Status) -> int:
        return sum(tally.counts[status] for tally in self.tallies.values())


def sweep(
    study: StudySource = DEFAULT_STUDY, overrides: Sequence[str] = (), client: "Client | None" = None
) -> "xr.Dataset":
    """Run a study (a bundled name, a YAML file or a dict) and return its cube, opened lazily.

    Only cells that the store lacks are computed. `overrides` are `key=value` strings, as on the command line.
    `client` is a Dask client to use in place of the study's `cluster`. No report is written.

    Failed cells are flagged in `status_<method>` and give a warning. Bad input raises `InputError`, and a
    sweep that cannot go on raises `SweepError`.
    """
    from lampost.cube.reading import open_cube

    summary = run_study(load_study(study, overrides), client)
    if summary.has_failed:
        failed = summary.count(Status.FAILED)
        examples = [
            each
            for tally in summary.tallies.values()
            for each in tally.examples
            if each.status == Status.FAILED
        ]
        warnings.warn(
            f"{failed:,} cells failed. {examples[0] if examples else ''}", RuntimeWarning, stacklevel=2
        )
    return open_cube(summary.location)


def run_study(study: Study, client: "Client | None" = None) -> Summary:
    started = time.monotonic()
    settings = check_cluster(study.cluster)
    if client is None and settings["kind"] in QUEUES:
        from lampost.execution.clusters.queues import check_queue

        check_queue(settings)
    storage = open_storage(study.store)
    with _resumable(storage), _locked(study, storage) as (writer, plan):
        _announce_text_labels(plan)
        cube, works, begun = grow(writer, plan, announce)
        layout, cells, failed = cube.layout, sum(work.cells for work in works), 0
        if works:
            laid_out = time.monotonic() - started
            job = Job(plan.request, plan.computations, cube, writer, study.overwrite)
            doubted = set(layout.methods) - begun if study.stop_early else set()
            seconds, failed = _compute(job, works, doubted, settings, client)
            timings = Counter(json.loads(layout.attrs["timings"]))
            timings.update({"runs": 1, "cells": cells, "seconds": laid_out + seconds})
            totals = {name: round(total, 3) for name, total in timings.items()}
            layout = replace(layout, attrs=layout.attrs | {"timings": json.dumps(totals)})
        cube = replace(cube, layout=layout.with_incoming_shown())
        writer.commit(cube.layout)
        return Summary(storage.location, census(cube), cells, failed > 0, time.monotonic() - started)


def _announce_text_labels(plan: Design) -> None:
    old = plan.previous_grid.labels if plan.previous_grid else {}
    for name, labels in plan.layout.grid.labels.items():
        if name in old and labels.dtype.kind == "U" and old[name].dtype.kind != "U":
            example = f".sel({name}={str(old[name].flat[0])!r})"
            announce(f"{name} now holds a word, so its labels become text: in xarray, {example}")


@contextlib.contextmanager
def _locked(study: Study, storage: Storage) -> Iterator[tuple[Writer, Design]]:
    """The lock, and a design that holds under it. Bad input is found first, so that it leaves no trace."""
    previous = find_layout(storage)
    plan = design(study, previous)
    check_disk(plan, storage)
    if study.problem.loaded.reference not in BUNDLED:
        pickle.dumps(study.problem.loaded)  # raises if the workers could not receive the model
    with writing(storage) as writer:
        current = find_layout(storage)
        if (current and current.root_metadata()) != (previous and previous.root_metadata()):
            plan = design(study, current)
        yield writer, plan


@contextlib.contextmanager
def _resumable(storage: Storage) -> Iterator[None]:
    try:
        yield
    except SweepError as error:
        raise SweepError(f"{error}\n{RESUME}") from error
    except OSError as error:
        if is_disk_full(error):
            raise SweepError(
                f"the disk that holds {storage.location} is full. Free some space.\n{RESUME}"
            ) from error
        raise SweepError(f"the cube could not be read or written: {error}.\n{RESUME}") from error


def _compute(
    job: Job, works: list[Work], doubted: set[str], settings: dict[str, Any], client: "Client | None"
) -> tuple[float, int]:
    """Returns the seconds from the first task to the last, and the number of cells that failed."""
    # Dask is imported only now: a run with nothing left to do never needs it.
    from distributed import Client

    from lampost.execution.clusters.connect import connect
    from lampost.execution.dispatch import Dispatcher

    if client is not None and not isinstance(client, Client):
        raise InputError(f"client must be a distributed.Client, but is {client!r:.80}.")
    totals: Counter[str] = Counter()
    for work in works:
        totals[work.method] += work.cells
    place = "the given client" if client is not None else f"cluster={settings['kind']}"
    announce(f"Computing {totals.total():,} cells in {len(works):,} chunks on {place}")
    with connect(settings, client, len(works)) as connection, Progress(totals) as progress:
        if settings.get("dashboard") and client is None:
            announce(f"Dashboard: {connection.client.dashboard_link}")
        dispatcher = Dispatcher(connection, job, progress, doubted)
        dispatcher.run(works)
        return time.monotonic() - dispatcher.first_submitted, dispatcher.failed
