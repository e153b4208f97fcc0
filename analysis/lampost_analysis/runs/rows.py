"""The rows of a table or the cells of a cube, each with its run, its setting and its state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lampost.data.curves import codes, diverges_whole, lost_ends, repeat_column, step_column
from lampost.data.numbers import as_written, is_written
from lampost.importing.columns import measured
from lampost.importing.sources import without_replays
from lampost.status import Status
from lampost_analysis.runs.blocks import as_numbers
from lampost_analysis.runs.meaning import REPEAT, axes, parameters, status_of
from lampost_analysis.runs.states import OF_SETTINGS, UNFINISHED
from lampost_analysis.runs.tabulating import cells

_ASKED = (Status.DONE, Status.DIVERGED, *UNFINISHED)


def numbers_in(column: pd.Series) -> np.ndarray:
    """A column as floats, with NaN for its blanks and its words."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(dtype=float, na_value=np.nan)
    return as_numbers(column.astype(str).to_numpy(dtype=str))


@dataclass(frozen=True)
class Runs:
    """A row for each point that was asked for, done or not.

    Runs of one `setting` differ only by chance. `along` are those of the `parameters` that count along a run.
    """

    table: pd.DataFrame
    state: np.ndarray  # of the row's run
    run: np.ndarray
    setting: np.ndarray
    is_diverged_setting: np.ndarray  # the row's run, or another of its setting, diverged
    parameters: list[str]
    along: list[str]
    repeats: list[str]
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: np.ndarray) -> "Runs":
        """Leaving a diverged run out asks for the survivors, so its setting then counts as healthy."""
        state, setting = self.state[rows], self.setting[rows]
        return replace(
            self,
            table=self.table.iloc[rows].reset_index(drop=True),
            state=state,
            run=pd.factorize(self.run[rows])[0],
            setting=setting,
            is_diverged_setting=_with_divergence(setting, state),
        )

    @property
    def is_usable(self) -> np.ndarray:
        """The rows that a fit may take: done, in a setting where no repeat diverged."""
        return np.asarray((self.state == Status.DONE.value) & ~self.is_diverged_setting)

    def left_out(self) -> list[dict[str, Any]]:
        """Each setting that has rows which are not usable: its parameters, and the `reason`."""
        names, found = [name for name in self.parameters if name not in self.along], []
        troubled = np.flatnonzero(np.isin(self.setting, self.setting[~self.is_usable]))
        for places in pd.Series(troubled).groupby(self.setting[troubled], sort=False).indices.values():
            rows = troubled[places]
            state = max(map(Status, set(self.state[rows].tolist())), key=OF_SETTINGS.index)
            count, asked = len(set(self.run[rows][self.state[rows] == state])), len(set(self.run[rows]))
            reason = state.name.lower() + f" ({count:,} of {asked:,})" * (asked > 1)
            found.append(
                {name: self.table[name].iloc[rows[:1]].item() for name in names} | {"reason": reason}
            )
        return found


def _with_divergence(group: np.ndarray, state: np.ndarray) -> np.ndarray:
    return np.isin(group, group[state == Status.DIVERGED.value])


def table_runs(
    table: pd.DataFrame,
    variables: Sequence[str],
    parameters: Sequence[str],
    run: Sequence[str] = (),
    repeats: Sequence[str] = (),
) -> Runs:
    """The runs of a table, given its columns of results and those that were set. Select rows afterwards.

    `run` names columns that tell the runs apart, and `repeats` those that number repeats. Without them, the
    table's format or its data decide. Steps that a restart replaced are dropped; the index gives each row's place.
    """
    attrs, notes = table.attrs, list(table.attrs.get("notes", ()))
    table = table.reset_index(drop=True)
    if variables and {*variables} <= {*attrs.get("summaries", ())} and not {*parameters} & {*attrs["steps"]}:
        table = table.drop_duplicates(attrs["run"], keep="last")  # each of a run's rows holds the same number
    others = [name for name in table if name not in (*variables, *parameters)]
    repeats = list(repeats) or [*filter(None, [repeat_column([*others, *parameters])])]
    recorded = [name for name in (*attrs.get("axes", ()), *attrs.get("steps", ())) if name in table]
    names = [name for name in dict.fromkeys([*parameters, *recorded]) if name not in (*repeats, *variables)]
    is_whole = True
    if marks := [*run, *repeats] if run else [*filter(None, [attrs.get("run")])]:
        number = codes(table, marks)
        along = [name for name in names if (table[name].groupby(number).nunique() > 1).any()]
        # A mark that recurs from run to run, as a width does and a run's name does not, tells settings apart.
        recurring = (name for name in run if name not in (*names, *repeats) and repeats)
        names += [name for name in recurring if table[name].nunique() <= number.max()]
    else:
        others = [name for name in others if name not in (*repeats, *names)]
        names += _telling_apart(table, [*names, *repeats], others)
        step, marks = _curves(table, names, others, repeats)
        if step:
            results = [each.at(slice(None)) for name in variables if (each := measured(table[name]))]
            results = results if "run" in attrs else [*map(as_written, results)]  # a data frame has no blanks
            is_whole = diverges_whole(table, [*marks, step], step, "".join(repeats[:1]), results)
            table = without_replays(table, marks, step, notes)
        number, along = np.arange(len(table)), []
        if step:
            names += [name for name in marks if name not in names]
            along, marks = [step, *(name for name in names if name not in (*marks, step))], [*marks, *repeats]
            # Whole curves that have the same marks are repeats. A point logged twice is not.
            turn = table.groupby(codes(table, [*marks, step])).cumcount()
            turn = turn.where(2 * turn.map(turn.value_counts()) > len(table) / (turn.max() + 1), 0)
            number = codes(table[marks].assign(**{" turn": turn}), [*marks, " turn"])
            rows = f"Rows with the same {', '.join(marks)}" if marks else "All rows"
            notes.append(f"{rows} are taken as one run along {step}. If they are not, give `run`.")
            along *= is_whole  # else they only share their noise, and each diverges alone
    setting = codes(table, [name for name in names if name not in along])
    state = np.full(len(table), Status.DONE, dtype=np.uint8)
    state[table.index.isin(attrs.get("diverged", ()))] = Status.DIVERGED
    order = np.argsort(numbers_in(table[along[0]]), kind="stable") if along else np.arange(len(table))
    for name in variables:
        if (found := measured(table[name])) is None:
            continue
        values = table[name] = found.at(slice(None))
        # A file tells a NaN that a run wrote from a blank. In a data frame, a run without its one number diverged.
        is_measured = is_written(values) | ("run" not in attrs and not along)
        points = order[is_measured[order]]
        is_lost = ~np.isfinite(values[points])
        state[points[lost_ends(number[points], is_lost) if along else is_lost]] = Status.DIVERGED
        state[list(found.failures)] = Status.FAILED
    state[_with_divergence(number, state) & is_whole] = Status.DIVERGED
    return Runs(
        table, state, number, setting, _with_divergence(setting, state), names, along, repeats, tuple(notes)
    )


def _curves(
    table: pd.DataFrame, names: list[str], others: list[str], repeats: list[str]
) -> tuple[str | None, list[str]]:
    """The one of `names` that counts along curves, if any, and the columns that are fixed along each."""
    repeat = repeats[0] if repeats else ""
    if step := step_column(table, names, repeat):
        return step, [name for name in names if name != step]
    # Columns that rise together, as steps and compute do, hide each other. So hold only the steady ones fixed.
    changes = {
        name: np.count_nonzero(np.diff(codes(table, [name]))) for name in dict.fromkeys([*names, *others])
    }
    steady = [name for name, count in changes.items() if 0 < 4 * count < len(table)]
    moving = [name for name in names if name not in steady and changes[name]]
    if moving and all(step_column(table, [name, *steady], repeat) == name for name in moving):
        return moving[0], [*steady, *(name for name in names if not changes[name])]
    return None, []


def _telling_apart(table: pd.DataFrame, names: list[str], others: list[str]) -> list[str]:
    """Further columns that were set: their values recur, and they part rows that these names leave together."""
    found: list[str] = []
    for name in sorted(others, key=lambda name: table[name].nunique()):
        before = codes(table, [*names, *found]).max(initial=0)
        if 2 * table[name].nunique() <= len(table) and codes(table, [*names, *found, name]).max() > before:
            found.append(name)
    return found


def cube_runs(
    cube: xr.Dataset,
    variables: Sequence[str],
    where: str | None = None,
    keep: Sequence[str] = (),
    limit: int = 100_000,
) -> Runs:
    """The runs of a cube. Past `limit` rows its axes are thinned, those in `keep` last, and repeats last of all."""
    table = cells(cube, variables, where=where, keep=[*keep, REPEAT], limit=limit, states=_ASKED)
    state = np.full(len(table), Status.DONE, dtype=np.uint8)
    statuses = sorted({status for name in variables if (status := status_of(cube, name))})
    for each in OF_SETTINGS[2:]:
        state[(table[statuses] == each.value).any(axis=1).to_numpy()] = each
    meanings = parameters(cube)
    varied = [name for name in axes(cube) if name in table]
    repeats, names = [REPEAT] * (REPEAT in varied), [name for name in varied if name != REPEAT]
    along = [name for name in names if meanings[name].is_whole]
    if repeats and not along:  # a fit cannot take an infinite repeat, and must not take the others without it
        state[np.isinf(table[list(variables)].to_numpy(float)).any(axis=1)] = Status.DIVERGED
    outer = [name for name in names if name not in along]
    notes = []
    if len(table) < (total := table.attrs["total"]):
        notes.append(f"Only {len(table):,} of the {total:,} cells are used, evenly thinned.")
    apart = [name for name in outer if not cube[name].attrs.get("shares_noise")]
    run, setting = codes(table, [*apart, *repeats]), codes(table, outer)
    table = table.drop(columns=statuses)
    return Runs(
        table, state, run, setting, _with_divergence(setting, state), names, along, repeats, tuple(notes)
    )
