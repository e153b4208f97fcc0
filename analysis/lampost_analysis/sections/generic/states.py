"""How many runs are in each state, and which settings diverged or failed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lampost.cube.census import Example, census
from lampost.cube.chunks import load_cube
from lampost.errors import LampostError
from lampost.status import LISTED, Status, status_variable
from lampost_analysis.labels import describe
from lampost_analysis.runs import REPEAT, axes, methods, results, run_states
from lampost_analysis.runs.blocks import block_shape, blocks, read
from lampost_analysis.sections import Check, Part, Table, cached, plain, section

_MOST_SETTINGS = 40  # of each method and state
_MOST_REASONS = 2000
_LONGEST_REASON = 160


@cached
def count_states(cube: xr.Dataset) -> pd.DataFrame:
    """Cells by method (rows) and state (columns)."""
    counts = np.zeros((len(methods(cube)), len(LISTED)), dtype=np.int64)
    for row, status in enumerate(map(status_variable, methods(cube))):
        for block in blocks(cube, [status]):
            states = read(cube, block, [status])[status]
            counts[row] += [np.count_nonzero(states == np.uint8(state)) for state in LISTED]
    return pd.DataFrame(counts, index=methods(cube), columns=[state.name.lower() for state in LISTED])


@cached
def count_runs(cube: xr.Dataset) -> pd.DataFrame:
    """The same for runs, each of which may fill a curve of cells."""
    return count_states(run_states(cube))


@dataclass(frozen=True)
class Trouble:
    """A setting in which `count` of the runs `asked` for diverged, or failed. `reason` is that of one of them."""

    method: str
    state: Status
    setting: dict[str, Any]
    count: int
    asked: int
    reason: str

    @property
    def share(self) -> str:
        return f" ({self.count:,} of {self.asked:,})" * (self.asked > 1)


@cached
def troubles(cube: xr.Dataset) -> list[Trouble]:
    """The first settings that diverged or failed."""
    counts, runs, found = count_runs(cube), run_states(cube), []
    examples = _examples(cube) if counts[["diverged", "failed"]].any(axis=None) else {}
    for method in counts.index:
        for state in (each for each in (Status.DIVERGED, Status.FAILED) if counts[each.name.lower()][method]):
            for place in _places(runs, status_variable(method), state):
                states = runs[status_variable(method)].isel(place).values
                setting = {
                    name: runs[name].values.item(place[dim])
                    for name, dim in axes(runs).items()
                    if dim in place
                }
                reasons = (
                    each.reason
                    for each in examples.get(method, ())
                    if each.status == state
                    and all(_same(each.parameters.get(key), setting[key]) for key in setting)
                )
                asked = np.count_nonzero(~np.isin(states, (Status.SKIPPED, Status.INVALID)))
                count = np.count_nonzero(states == state.value)
                found.append(
                    Trouble(method, state, setting, int(count), int(asked), _public(next(reasons, "")))
                )
    return found


def _places(runs: xr.Dataset, status: str, state: Status) -> list[dict[str, int]]:
    found: dict[tuple, None] = {}
    for block in blocks(runs, [status]):
        mask = np.broadcast_to(read(runs, block, [status])[status] == state.value, block_shape(block))
        dims = [name for name in block if name != REPEAT]
        mask = np.asarray(mask.any(axis=tuple(at for at, name in enumerate(block) if name == REPEAT)))
        for offsets in np.argwhere(mask)[:_MOST_SETTINGS].tolist():
            place = tuple((name, block[name].start + at) for name, at in zip(dims, offsets, strict=True))
            found[place] = None
        if len(found) >= _MOST_SETTINGS:
            break
    return [dict(each) for each in found][:_MOST_SETTINGS]


def _examples(cube: xr.Dataset) -> dict[str, list[Example]]:
    """The reasons are in the store, which a dataset made in memory lacks."""
    try:
        tallies = census(load_cube(cube.encoding["source"]), _MOST_REASONS)
    except (KeyError, LampostError):
        return {}
    return {method: tally.examples for method, tally in tallies.items()}


def _same(stored: Any, label: Any) -> bool:
    return bool(stored == label or str(stored) == str(label) or (stored != stored and label != label))


def _public(reason: str) -> str:
    """A report is passed around, so it shows the first line alone."""
    line = reason.partition("\n")[0].rstrip(". ")
    return line if len(line) <= _LONGEST_REASON else line[:_LONGEST_REASON] + "…"


@section("Runs")
def states(cube: xr.Dataset) -> Iterator[Part]:
    """The section that counts runs by state. It reads every chunk, and so finds any damage."""
    counts = count_runs(cube)
    if counts.empty:
        return
    for name in results(cube):  # reading a chunk tests its checksum, so no damaged cube gets a report
        for block in blocks(cube, [name]) if cube[name].chunks else ():
            read(cube, block, [name])
    done, failed = (int(counts[state].sum()) for state in ("done", "failed"))
    yield (
        "A run is one call of the model, or one job that was imported. One that diverged is a result, and counts as "
        "the worst. One that failed raised an error, died or ran out of time. An invalid run lies outside the "
        "model's domain, and a skipped one was left out by `where` or not sampled."
    )
    rule = f"failed runs, beside {done:,} done"
    yield Check(
        "The cube holds results, and no run failed", 0, failed, 0, done > 0 and not failed, rule, "integrity"
    )
    yield Table("runs", "Runs by method and state.", counts.rename_axis("method").reset_index())
    if found := troubles(cube):
        table = pd.DataFrame(
            {
                "method": each.method,
                "setting": describe(cube, each.setting),
                "state": each.state.name.lower() + each.share,
                "why": plain(each.reason),
            }
            for each in found
        )
        caption = "The settings that diverged or failed."
        if sum(each.count for each in found) < failed + counts["diverged"].sum():
            caption += " These are the first; `lampost status` and `lampost query` give the rest."
        yield Table("trouble", caption, table.iloc[:, int(len(counts) == 1) :], ["setting", "why"])
