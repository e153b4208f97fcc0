"""One run's curves as one table, however many files and restarts they are spread over."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lampost.data.curves import counting_column
from lampost.data.logs import mlflow
from lampost.data.logs.finding import find_logs
from lampost.data.logs.jobs import read_job
from lampost.data.logs.log import STEP, Log
from lampost.data.numbers import is_filled
from lampost.data.options import ReadOptions, listing
from lampost.errors import InputError
from lampost.names import plain_name


def read_run(path: Path) -> tuple[pd.DataFrame, list[str], dict[str, Any]]:
    """The curves in one run's file or folder with a row a step, the column of steps if any, and its single values.

    Names are plain. `is_written` tells a NaN that the run logged from a step at which it logged nothing.
    """
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder.")
    stores = (meta.parent for meta in path.rglob(mlflow.META) if mlflow.is_store(meta.parent))
    if path.suffix in mlflow.DATABASES or next(stores, None):
        log, *others = find_logs([str(path)], [], ReadOptions())
        if others:
            raise InputError(
                f"{path} holds {len(others) + 1} MLflow runs. Let a restart resume its run, by its id."
            )
    else:
        log = read_job(path, ReadOptions()) if path.is_dir() else read_job(path.parent, ReadOptions(), [path])
    curves = curves_of(log, steps := step_of([log]))
    table = pd.DataFrame() if curves is None else latest(curves, curves.groupby(steps).ngroup().to_numpy())
    numbers = {plain_name(name): value for name, value in log.numbers.items()}
    return table.rename(columns=plain_name), list(map(plain_name, steps)), numbers


def step_of(logs: Sequence[Log]) -> list[str]:
    """The column that counts along these runs' curves, if they have any."""
    tables = sorted((table for log in logs for table in log.curves.values()), key=len, reverse=True)
    if stated := [log.step for log in logs if log.step] or [STEP for table in tables if STEP in table]:
        return stated[:1]
    counters = (counting_column(table) for table in tables if len(table) > 1)
    return [counter] if (counter := next(filter(None, counters), None)) else []


def curves_of(log: Log, steps: list[str], duplicates: str | None = None) -> pd.DataFrame | None:
    """The rows of its files along `steps`, oldest first. A table of one row with no step joins its `numbers`."""
    kept = {}
    for file, table in log.curves.items():
        if steps and set(steps) <= set(table):
            counts = [table[name] for name in steps]
            _check_counts(counts[-1], f"{file} in {log.name}")
            has_blanks = any(pd.isna(each.to_numpy()).any() for each in counts)
            kept[file] = table.dropna(subset=steps) if has_blanks else table
        elif len(table) == 1:
            prefix = f"{Path(file).stem}."
            log.numbers |= {
                prefix * (key in log.numbers) + key: each for key, each in table.to_dict("records")[0].items()
            }
        elif steps and any(set(steps) <= set(each) for each in log.curves.values()):
            log.notes.append(f"left out {Path(file).name}, which has no column {listing(steps)}")
        else:
            fix = f"Call it {listing(steps)}" if steps else "Add it to --axes, or log one called step"
            raise InputError(f"no column is known to count the rows of {file} in {log.name}. {fix}.")
    if len(kept) < 2:
        return next(iter(kept.values()), None)
    if not any("version_" in file for file in kept):
        kept = dict(sorted(kept.items(), key=lambda each: each[1][steps[-1]].min()))
    for name in {name for table in kept.values() for name in table if duplicates != "restart"} - {*steps}:
        for earlier, later in pairwise(file for file in kept if name in kept[file]):
            _check_restart(log, name, {file: kept[file] for file in (earlier, later)}, steps[-1])
    return pd.concat(kept.values())


def _check_counts(steps: pd.Series, source: str) -> None:
    """A row of units would pass for a step."""
    if steps.dtype.kind == "O":
        words = steps[steps.notna() & pd.to_numeric(steps, errors="coerce").isna()]
        if 0 < 2 * len(words) < len(steps):
            raise InputError(
                f"row {words.index[0]} of {source} has {words.iloc[0]!r:.40} for its {steps.name}. Remove the row."
            )


def _check_restart(log: Log, name: str, tables: dict[str, pd.DataFrame], step: str) -> None:
    """train.csv and test.csv may each have a loss. A restart's file is named like the first, and goes on from it."""
    (first, earlier), (second, later) = tables.items()
    if re.sub(r"version_\d+", "", first) == re.sub(r"version_\d+", "", second):
        return
    stems = sorted(re.sub(r"[\W\d_]", "", file.rpartition(".")[0] or file) for file in tables)
    goes_on = later[step].min() > earlier[step].min() and later[step].max() >= earlier[step].max()
    if goes_on and (stems[0] == stems[1] or re.search("resum|restart|cont", stems[1].replace(stems[0], ""))):
        return
    old, new = (table.drop_duplicates(step, keep="last").set_index(step)[name] for table in (earlier, later))
    if len(shared := old.index.intersection(new.index)) and old[shared].equals(new[shared]):
        return  # such as the epoch
    if later[step].min() <= earlier[step].max() or not goes_on:
        raise InputError(
            f"{log.name} logged {name} in both {first} and {second}. If the second is a restart, give "
            "--duplicates restart. If they are different things, rename the column in one."
        )


def latest(table: pd.DataFrame, cells: np.ndarray) -> pd.DataFrame:
    """A row for each of the cells 0, 1, 2 and so on, with the last that was written in each of its columns."""
    columns = {}
    for name, column in table.items():
        is_there = is_filled(column)
        rows = np.empty(cells.max(initial=-1) + 1, dtype=np.int64)
        rows[cells] = np.arange(len(table))
        rows[cells[is_there]] = np.flatnonzero(is_there)
        columns[name] = column.array[rows]
    return pd.DataFrame(columns)
