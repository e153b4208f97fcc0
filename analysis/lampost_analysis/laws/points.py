"""The points that a law is fitted to, from the runs of a cube or a table."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from lampost.errors import InputError
from lampost.expression import UserExpression
from lampost.status import Status
from lampost_analysis import runs
from lampost_analysis.laws.definitions import run_end
from lampost_analysis.laws.formula.syntax import NAMED_NUMBERS
from lampost_analysis.laws.statement import StatedLaw
from lampost_analysis.runs import Runs, codes, numbers_in

Data: TypeAlias = xr.Dataset | pd.DataFrame

MOST_GROUPS = 200


@dataclass(frozen=True)
class LeftOut:
    """A row, a setting or a whole group that was not fitted. A table's `row` is counted from 1, below the header."""

    reason: str
    at: dict[str, Any]
    row: int | None = None

    def without(self, *names: str) -> "LeftOut":
        return replace(self, at={key: value for key, value in self.at.items() if key not in names})


@dataclass(frozen=True)
class Points:
    """A row for each point, with the law's `value` at it, its `error` if known, and the number of its `run`.

    `inputs` are the other columns on which the value may depend, and `parameters` those known to have been set.
    `noise` is None if only the values can tell. A table's rows keep their numbers in the column `.row`, and runs
    that differ only by chance have one `.setting`. `lost` are the rows of settings that diverged.
    """

    table: pd.DataFrame
    value: np.ndarray
    run: np.ndarray
    error: np.ndarray | None = None
    inputs: list[str] = field(default_factory=list)
    repeats: list[str] = field(default_factory=list)
    noise: bool | None = None
    is_cube: bool = False
    parameters: list[str] = field(default_factory=list)
    along: list[str] = field(default_factory=list)  # the parameters that change along a run
    draws: np.ndarray | None = None  # (draw, point): other values that the points could as well have had
    lost: pd.DataFrame | None = None
    left_out: tuple[LeftOut, ...] = ()
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, rows: np.ndarray) -> "Points":
        return replace(
            self,
            table=self.table.iloc[rows],
            value=self.value[rows],
            run=pd.factorize(self.run[rows])[0],
            error=None if self.error is None else self.error[rows],
            draws=None if self.draws is None else self.draws[:, rows],
        )

    @property
    def setting(self) -> np.ndarray:
        """A number for each point, which the repeats of its run share."""
        return self.table[".setting"].to_numpy() if ".setting" in self.table else self.run

    @property
    def pooled_value(self) -> np.ndarray:
        """The value with each first(x) and last(x) averaged over the repeats of its setting."""
        return self.column(".pooled") if ".pooled" in self.table else self.value

    def column(self, name: str) -> np.ndarray:
        return numbers_in(self.table[name])

    def without(self, flags: np.ndarray, reason: str, shown: Iterable[str]) -> "Points":
        """The other points. These are listed as left out, with their values of the `shown` columns."""
        if not flags.any():
            return self
        rows = self.table[flags]
        places = rows[[name for name in dict.fromkeys([*shown, *self.repeats]) if name in rows]].to_dict(
            "index"
        )
        numbers = rows[".row"].tolist() if ".row" in rows else [None] * len(rows)
        entries = (LeftOut(reason, at, row) for at, row in zip(places.values(), numbers, strict=True))
        return replace(self, left_out=(*self.left_out, *entries))[np.flatnonzero(~flags)]


def evaluated(expression: UserExpression, table: pd.DataFrame) -> np.ndarray:
    """The expression at each row."""
    used = {name: table[name] for name in expression.names if name in table}
    columns = {
        name: numbers_in(each)
        if pd.api.types.is_numeric_dtype(each) and each.dtype != bool
        else each.to_numpy()
        for name, each in used.items()
    }
    return np.broadcast_to(expression(NAMED_NUMBERS | columns), len(table))


def chosen(condition: UserExpression, table: pd.DataFrame) -> np.ndarray:
    """The rows in which a condition holds. Raises `InputError` if it is no condition."""
    flags = evaluated(condition, table)
    if flags.dtype != bool:
        raise InputError(f"{condition.key} must be a condition, such as N > 1e9, and not {condition.text!r}.")
    return flags


def names_of(data: Data) -> set[str]:
    """The names that a law may use: a table's columns, or a cube's variables and dimensions."""
    return set(map(str, data.columns if isinstance(data, pd.DataFrame) else {*data.variables, *data.dims}))


def groups_of(law: StatedLaw, data: Data) -> list[tuple[dict[str, Any], Points]]:
    """The selected points for each value of `by`. A group may have none that can be used."""
    found, errors, noise = _from_table(law, data) if isinstance(data, pd.DataFrame) else _from_cube(law, data)
    where = law.where if law.where and law.definitions.sources(law.where.names) <= set(found.table) else None
    table = _defined(law, found, found.table, law.names | (where.names if where else set()))
    if law.definitions.uses_ends(law.measured.names):
        pooled = _defined(law, found, found.table, law.measured.names, is_pooled=True)
        table[".pooled"] = evaluated(law.measured, pooled)
    if errors and not law.error:
        table[".error"] = _carried_errors(law, found, errors)
    found = replace(found, table=table)
    found = found[np.flatnonzero(_selected(where, found))] if where else found
    if not len(found):
        what = "row" if isinstance(data, pd.DataFrame) else "cell"
        raise InputError(
            f"{law.where.key}: {law.where.text!r} selects no {what}. Widen it."
            if law.where
            else f"there is no {what} to fit {law.name} to."
        )
    _refuse_unusable_columns(law, found)
    grouped = found.table.groupby(law.by or np.zeros(len(found)), dropna=False)
    if grouped.ngroups > MOST_GROUPS:
        raise InputError(
            f"by: {', '.join(law.by)} makes {grouped.ngroups:,} groups, and {MOST_GROUPS} is the most. "
            "Keep some with `where`."
        )
    return [
        (
            rows[law.by].head(1).to_dict("records")[0] if law.by else {},
            _points(law, found[rows.index.to_numpy()], data, noise),
        )
        for _, rows in grouped
    ]


def _selected(where: UserExpression, found: Runs) -> np.ndarray:
    """A log that diverged may end before the steps that are selected. It must still count against its setting."""
    table, flags = found.table, chosen(where, found.table)
    if not (found.along and flags.any()):
        return flags
    later = table.assign(**{name: numbers_in(table[name])[flags].max() for name in found.along})
    return np.asarray(flags | ((found.state == Status.DIVERGED.value) & chosen(where, later)))


def _from_table(law: StatedLaw, table: pd.DataFrame) -> tuple[Runs, dict[str, str], bool | None]:
    sources = law.definitions.sources
    settings = [
        name for each in (*law.variables, *law.over, *law.by, *law.curves) for name in sorted(sources([each]))
    ]
    results = sorted(sources(law.measured.names) - set(settings))
    marks, repeats = sorted(sources(law.run)), sorted(sources(law.repeats))
    found = runs.table_runs(table, results, [*dict.fromkeys(settings)], marks, repeats)
    return (
        replace(found, table=found.table.assign(**{".row": found.table.index + 1}).reset_index(drop=True)),
        {},
        None,
    )


def _from_cube(law: StatedLaw, cube: xr.Dataset) -> tuple[Runs, dict[str, str], bool | None]:
    sources, where = law.definitions.sources, law.where
    used = law.names | (where.names if where else set())
    needs_whole_runs = law.definitions.uses_ends(used)
    needed = sources(used if needs_whole_runs else law.names)
    stored = [name for name in runs.results(cube, on_request=True) if name in needed]
    meanings = [runs.variable(cube, name) for name in stored if name in sources(law.measured.names)]
    errors = {each.name: each.standard_error for each in meanings if each.standard_error}
    condition = law.definitions.in_terms_of(where, ()).text if where and not needs_whole_runs else None
    wanted, kept = [*dict.fromkeys([*stored, *errors.values()])], sorted(sources([*law.by, *law.over]))
    found = runs.cube_runs(cube, wanted, condition, kept)
    for name in sorted(needed - set(found.table)):
        raise InputError(f"{law.measured.text} does not vary along {name}, so its law cannot use {name}.")
    if law.repeats:
        found = replace(found, repeats=law.repeats, parameters=[*(set(found.parameters) - set(law.repeats))])
    if law.run:
        found = replace(found, run=codes(found.table, sorted(sources(law.run))))
    is_sampled = any(each.samples or each.standard_error for each in meanings)
    return found, errors, True if is_sampled else False if runs.is_packaged(cube) else None


def _defined(
    law: StatedLaw, found: Runs, table: pd.DataFrame, names: Iterable[str], is_pooled: bool = False
) -> pd.DataFrame:
    """The table, with a column for each of these names that is derived."""
    table = table.drop(columns=list(law.definitions.stated), errors="ignore")

    def add(name: str) -> None:
        if name not in table and (meaning := law.definitions.meaning(name)):
            for each in meaning.names:
                add(each)
            values = evaluated(meaning, table)
            table[name] = _at_end(name, values.astype(float), found, is_pooled) if run_end(name) else values

    for name in sorted(names):
        add(name)
    return table


def _at_end(name: str, values: np.ndarray, found: Runs, is_pooled: bool) -> np.ndarray:
    """Each run's first or last number."""
    if len(found) and found.run.max() + 1 == len(found):
        raise InputError(
            f"{name} needs curves, and each row is a run of its own. Give `run`: the columns that name one."
        )
    # Where the law names no step, that is the column which tells a run's rows apart with the fewest values.
    table, numeric = found.table, found.table.select_dtypes("number")
    counters = found.along or [
        name
        for name in sorted(numeric, key=lambda name: table[name].nunique())
        if table[name].nunique() < len(table)
        and not table[[name]].assign(**{".run": found.run}).duplicated().any()
    ]
    order = np.argsort(numbers_in(table[counters[0]]) if counters else found.run, kind="stable")
    values = np.where(found.state == Status.DIVERGED.value, np.inf, values)  # or a NaN would be passed over
    ends = pd.Series(values[order]).groupby(found.run[order]).agg(run_end(name))
    if is_pooled:
        ends = ends.groupby(pd.Series(found.setting).groupby(found.run).first()).transform("mean")
    return ends.loc[found.run].to_numpy()


def _carried_errors(law: StatedLaw, found: Runs, errors: Mapping[str, str]) -> np.ndarray:
    """The standard errors of what is measured, to first order in those of its variables."""
    variance = np.zeros(len(found))
    for name, error in errors.items():
        tables = (
            found.table.assign(**{name: found.table[name] + side * found.table[error]})
            for side in (-1e-3, 1e-3)
        )
        below, above = (
            evaluated(law.measured, _defined(law, found, each, law.measured.names)) for each in tables
        )
        is_bare = law.measured.canonical == name
        variance += (numbers_in(found.table[error]) if is_bare else (above - below) / 2e-3) ** 2
    return np.sqrt(variance)


def _refuse_unusable_columns(law: StatedLaw, found: Runs) -> None:
    for name in sorted(law.numeric_names) if found.is_usable.any() else ():
        if not np.isfinite(numbers_in(found.table[name])).any():
            raise InputError(
                f"{name} holds no finite number at the selected points. If it is text, use it in `by` or `where`, "
                f"or compare it with a word: ({name} == 'word')."
            )
    for name, flag in law.definitions.flags.items():
        for column in (
            each for each in flag.names & set(found.table) if found.table[each].dtype.kind in "OUT"
        ):
            law.definitions.words[column] = set(found.table[column].astype(str))
        asked = law.stated.get("predict", [])
        for point in [asked] if isinstance(asked, Mapping) else asked:
            law.definitions.completed(point, law.variables)  # which now refuses a word that no run has
        if found.table[name].nunique() == 1:
            raise InputError(
                f"{flag.key}: {flag.text} is the same at every point. Check the word's spelling."
            )


def _points(law: StatedLaw, found: Runs, data: Data, noise: bool | None) -> Points:
    is_cube = isinstance(data, xr.Dataset)
    table = found.table.assign(**{".setting": found.setting})
    spoken_for = law.definitions.sources([*law.measured.names, *(law.error.names if law.error else ())])
    inputs = (
        found.parameters
        if is_cube
        else [name for name in map(str, data) if name not in (*spoken_for, *found.repeats)]
    )
    repeats = [name for name in found.repeats if table[name].nunique() > 1]
    run, notes = found.run, found.notes
    if not is_cube and not (law.run or data.attrs.get("run")) and not run.any():
        run, notes = np.arange(len(run)), tuple(data.attrs.get("notes", ()))  # its residuals will tell
    error = evaluated(law.error, table).astype(float) if law.error else table.get(".error")
    points = Points(
        table,
        evaluated(law.measured, table).astype(float),
        run,
        None if error is None else np.asarray(error),
        [name for name in inputs if name in table],
        repeats,
        is_cube=is_cube,
        parameters=[name for name in found.parameters if name in table],
        along=found.along,
        lost=table[found.is_diverged_setting & (found.state != Status.PENDING.value)],
        left_out=tuple(LeftOut(each.pop("reason"), each).without(*law.by) for each in found.left_out()),
        notes=notes,
    )[np.flatnonzero(found.is_usable)]
    points = _complete(law, points)
    if points.error is not None and not (points.error > 0).all():
        if law.error:
            raise InputError(
                f"{law.error.key}: standard errors must be positive. Leave the others out with `where`."
            )
        note = "Some standard errors are zero or missing, so the points have equal weights."
        points = replace(points, error=None, notes=(*points.notes, note))
    is_noisy = True if points.error is not None or (repeats and (is_cube or law.repeats)) else noise
    return replace(points, noise=is_noisy if law.noise is None else law.noise)


def _complete(law: StatedLaw, points: Points) -> Points:
    """The points at which everything that the law needs is known, each once."""
    shown = [*law.variables, *law.over]
    if law.goal:  # an infinite loss is the worst, and not unknown
        is_worst = points.value == (-np.inf if law.is_maximised else np.inf)
        points = replace(points, lost=pd.concat([points.lost, points.table[is_worst]]))
    for name in sorted(law.measured.names) if points.along else ():
        is_known = ~np.isnan(points.column(name))  # a step at which a run logged something else is no point
        points = points[np.flatnonzero(is_known | ~np.isin(points.run, points.run[is_known]))]
    for name in sorted(law.numeric_names):
        points = points.without(~np.isfinite(points.column(name)), f"{name} has no finite value", shown)
    for name in sorted(law.holdout.names & set(points.table)) if law.holdout else ():
        blank = points.table[name].isna() | (points.table[name] == "")
        points = points.without(blank.to_numpy(), f"{name} is blank, which leaves `holdout` undecided", shown)
    if count := np.count_nonzero(~np.isfinite(points.value)):
        raise InputError(
            f"{law.measured.key}: {law.measured.text} is undefined at {count:,} of the points, as is the log of a "
            "value that is not positive. Leave them out with `where`."
        )
    if law.definitions.uses_ends(law.numeric_names):  # a number for each run, such as last(loss), counts once
        rows = points.table[shown].assign(**{".run": points.run, ".value": points.value})
        points = points[np.flatnonzero(~rows.duplicated())]
    return points
