"""The logs of many runs as one table, with each run's settings beside its numbers."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from lampost.data.curves import counting_column, has_equal_strides, repeat_column, step_column
from lampost.data.logs.log import Log, gather
from lampost.data.logs.one_run import curves_of, step_of
from lampost.data.logs.records import guess_settings
from lampost.data.numbers import is_filled, parse
from lampost.data.options import counted, listing
from lampost.data.spilling import release, room_for
from lampost.errors import InputError
from lampost.importing.columns import spelt
from lampost.importing.naming import Asked
from lampost.importing.recorded import drop_resumption, settings_of
from lampost.names import fold


@dataclass(frozen=True)
class RunTable:
    """A row for each measurement, and what its source says about the columns. A plain table says nothing."""

    table: pd.DataFrame
    asked: Asked  # with what the source can fill in
    settings: list[str] = field(default_factory=list)  # the recorded parameters
    summaries: list[str] = field(default_factory=list)  # one number a run, given again in each of its rows
    logs: np.ndarray | None = None  # each row's log, if each log is known to be of one run
    failures: Sequence[str] = ()  # for each of those logs, its tool's word if it did not reach its end
    counter: str = ""  # the column that seems to count the rows of each file


def join_logs(logs: list[Log], asked: Asked, notes: list[str]) -> RunTable:
    """Without `asked.axes`, the axes are the settings that differ between runs, and the step."""
    _shorten_names(logs)
    _spell_alike(logs)
    logged = _names(_tables(logs))
    recorded = _names(each for log in logs for each in (log.settings, log.numbers))
    name = "name" if "name" not in (*logged, *recorded) else "folder"
    asked = asked.among(_names([recorded, logged, [name]]), "setting or result")
    named = [each for each in asked.axes if each in logged and each not in recorded]
    logs = _finished(logs, notes)
    counter = _counter(logs)
    is_even = not asked.axes and any(has_equal_strides(np.unique(_longest(logs)[each])) for each in counter)
    # Loose files may each be a run, or be the parts of one table.
    if is_table := any(log.is_loose for log in logs) and not _as_runs(logs, named):
        steps = [] if asked.axes else counter
        name = name if not asked.axes or name in asked.axes else ""
    else:
        steps = _steps(logs, named, asked.ignore)
        logs = _finished(_with_one_table(logs, steps, asked), notes)
        steps = steps if _tables(logs) else []
    for log in logs:
        log.settings |= _taken(log.numbers, [*asked.axes, repeat_column(log.numbers)])
        log.numbers |= _taken(log.settings, [key for key in asked.values if key not in logged])
    if not steps:  # a run that failed and was made again has its result
        finished = {str(log.settings) for log in logs if not log.failure}
        logs = [log for log in logs if not log.failure or str(log.settings) not in finished]
    drop_resumption(logs, steps, asked.axes, notes)
    settings = settings_of(logs, asked.axes, name, notes)
    axes = [key for key in settings if key not in asked.ignore]
    if steps or len(axes) > 1:
        axes = [key for key in axes if key != repeat_column(axes)]
    table, codes, summaries = _table(logs, settings, asked.values, steps)
    notes += dict.fromkeys(note for log in logs for note in log.notes)
    axes = _names([asked.axes or axes * (bool(steps) or not is_table), steps])
    whole = steps if asked.whole is None and not is_table else asked.whole
    asked = replace(asked, axes=axes, whole=whole, ignore=[key for key in asked.ignore if key in table])
    summaries, failures = summaries * bool(steps), [log.failure for log in logs]
    likely = counter[0] if is_even else ""
    return RunTable(table, asked, list(settings), summaries, None if is_table else codes, failures, likely)


def _names(collections: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for each in collections for name in each))


def _tables(logs: Iterable[Log]) -> list[pd.DataFrame]:
    return [table for log in logs for table in log.curves.values()]


def _longest(logs: Iterable[Log]) -> pd.DataFrame:
    return max(_tables(logs), key=len, default=pd.DataFrame())


def _taken(values: dict[str, Any], keys: Iterable[str | None]) -> dict[str, Any]:
    return {key: values.pop(key) for key in keys if key and key in values}


def _shorten_names(logs: Sequence[Log]) -> None:
    """Without the folders that all share, or a file name that all do."""
    parts = [log.name.split(os.sep) for log in logs]
    for end in (0, -1):
        while all(len(each) > 1 and each[end] == parts[0][end] for each in parts):
            parts = [each[1:] if end == 0 else each[:-1] for each in parts]
    for log, each in zip(logs, parts, strict=True):
        log.name = "/".join(each)


def _spell_alike(logs: Sequence[Log]) -> None:
    """Step in one file is step in another."""
    tables, spellings = _tables(logs), dict[str, str]()
    for name in _names(tables):
        first = spellings.setdefault(fold(name), name)
        if first != name and not any(name in each and first in each for each in tables):
            for table in tables:
                table.rename(columns={name: first}, inplace=True)


def _as_runs(logs: Sequence[Log], named: list[str]) -> bool:
    """Whether each loose file is one run: a single row, or one pass along a step. Its constants then become its own."""
    tables, steps = _tables(log for log in logs if log.is_loose), _counter(logs)
    longest, has_fields = max(tables, key=len, default=pd.DataFrame()), any(log.settings for log in logs)
    if len(longest) > 1:
        if not steps or {*named} - {*steps} or not all(steps[0] in each for each in tables):
            return False
        at_starts = (counts == counts[0] for counts in (each[steps[0]].to_numpy() for each in tables))
        if any((each[1:] > each[:-1]).any() for each in at_starts):  # it begins again
            return False
        # A file of widths 64, 128 and 256 is no curve.
        is_curve = (has_fields and has_equal_strides(np.unique(longest[steps[0]]))) or step_column(
            longest, steps
        )
        if not is_curve or (named and not has_fields):
            return False
    constants = [name for name in longest if name not in steps]
    for table in tables:
        constants = [name for name in constants if name in table and _is_constant(table[name].to_numpy())]
    if repeat_column(name for name in longest if name not in constants):
        return False
    for log in (log for log in logs if log.is_loose and log.curves):
        file, table = log.curves.popitem()
        log.numbers, log.step = {name: table.pop(name).iloc[:1].item() for name in constants}, "".join(steps)
        log.curves = {file: table} if table.shape[1] else {}
    guess_settings([log for log in logs if log.is_loose and log.is_partial])
    return True


def _counter(logs: Sequence[Log]) -> list[str]:
    table = _longest(logs)
    return [*filter(None, [counting_column(table.drop(columns=repeat_column(table) or []))])]


def _is_constant(values: np.ndarray) -> bool:
    return len(values) == 1 or bool(values[0] == values[-1] and (values == values[0]).all())


def _steps(logs: Sequence[Log], named: list[str], ignore: list[str]) -> list[str]:
    """The logged columns that were named as axes, or else the one that counts."""
    found, longest = step_of(logs), _longest(logs)
    if named and {*named, *found} <= {*longest} and not {*found} <= {*ignore}:
        rows = [len(longest.drop_duplicates(list({*each}))) for each in (named, named + found)]
        if rows[0] < rows[1]:
            raise InputError(
                f"a run has rows with the same {listing(named)} and another {found[0]}. Add {found[0]} to --axes, or "
                f"keep the last of those rows with --ignore {found[0]}."
            )
    return named or found


def _finished(logs: list[Log], notes: list[str]) -> list[Log]:
    if unfinished := [log.name for log in logs if not log.numbers and not log.curves and not log.failure]:
        if len(unfinished) == len(logs):
            raise InputError(
                "no run saved a result. Hydra does not keep what a function returns: have each job write JSON, "
                "YAML, CSV or JSON lines to its own output folder."
            )
        notes.append(f"{counted(len(unfinished), 'run')} saved no result: {listing(unfinished)}")
    return [log for log in logs if log.numbers or log.curves or (log.failure and log.settings)]


def _with_one_table(logs: list[Log], steps: list[str], asked: Asked) -> list[Log]:
    """Each with its curves in one table. What no run logged more than once, such as a test loss, is no curve."""
    most, joined, kept = Counter[str](), list[Log](), list[Log]()
    for log in logs:
        if asked.values and not {*steps} & {*asked.axes}:
            log.curves = {file: table for file, table in log.curves.items() if {*asked.values} & {*table}}
        log.is_spilled &= len(log.curves) < 2
        log.curves = {} if (curves := curves_of(log, steps, asked.duplicates)) is None else {"": curves}
        for name in (name for table in log.curves.values() for name in table if most[name] < 2):
            most[name] = max(most[name], is_filled(log.curves[""][name]).sum())
        gather(joined, [log])
    once = [name for name in most if most[name] < 2 and name not in steps]
    if {*once, *steps} == {*most} and {*steps} & {*asked.axes}:
        return logs
    for log in (log for log in logs if once and log.curves):
        table, log.is_spilled = log.curves.pop(""), False
        own = [name for name in once if name in table]
        log.numbers |= {name: value for name in own for value in table[name][is_filled(table[name])]}
        others = [is_filled(table[name]) for name in table if name not in (*own, *steps)]
        if np.any(others):
            log.curves[""] = table.drop(columns=own)[np.any(others, axis=0)]
        gather(kept, [log])
    if asked.values and not {*asked.values, *asked.axes} & {*_names(_tables(logs))}:
        return [replace(log, curves={}) for log in logs]
    return logs


def _table(
    logs: Sequence[Log], settings: pd.DataFrame, values: list[str], steps: list[str]
) -> tuple[pd.DataFrame, np.ndarray, list[str]]:
    """The rows, the log of each, and the columns of single numbers."""
    bare = _tables(logs)[0][steps].head(1) if steps else pd.DataFrame(index=[0])  # for a run with no curve
    tables = [log.curves.popitem()[1] if log.curves else bare for log in logs]
    lengths = list(map(len, tables))
    for each in tables:  # its words and decimal commas will stand beside other files' floats
        for name in each.select_dtypes("str") if each.attrs.get("decimal") == "comma" else ():
            each[name] = each[name].map(
                lambda text: text if np.isnan(x := parse(text, "comma")[0]) else str(x), na_action="ignore"
            )
    table = _stacked(tables, any(log.is_spilled for log in logs))
    own, summaries = {name: _spread(column, lengths) for name, column in settings.items()}, []
    for name in {*settings} & {*table}:  # such as a learning rate that is both set and logged
        logged = table.pop(name)
        if (logged.notna() & (logged != np.asarray(own[name]))).any():
            table[f"logged.{name}"] = logged
    for name in _names(log.numbers for log in logs):
        column = [log.failure if log.failure and not steps else log.numbers.get(name) for log in logs]
        if name in (values or [name]) and not (name in settings and settings[name].tolist() == column):
            summaries.append(f"final.{name}" if name in table or name in own else name)
            own[summaries[-1]] = _spread(pd.Series(map(spelt, column), dtype=object), lengths)
    table = pd.concat([pd.DataFrame(own, index=table.index), table], axis="columns")
    table.index = pd.CategoricalIndex(_spread(pd.Series([log.name for log in logs]), lengths), name="run")
    return table, np.arange(len(logs), dtype=np.min_scalar_type(-len(logs))).repeat(lengths), summaries


def _stacked(tables: list[pd.DataFrame], is_spilled: bool) -> pd.DataFrame:
    """As `concat`, but it takes the floats out of each table as it goes, and so never holds them twice."""
    names, lengths = _names(tables), list(map(len, tables))
    rows, start = sum(lengths), 0
    parts = [dict(table.items()) for table in tables]
    tables.clear()
    floats = [name for name in names if all(part[name].dtype == np.float64 for part in parts if name in part)]
    room = (room_for if is_spilled else np.empty)(len(floats) * rows)
    columns, others = dict(zip(floats, room.reshape(-1, rows), strict=True)), defaultdict(list)
    for at, (part, length) in enumerate(zip(parts, lengths, strict=True)):
        for name in names:
            if name in columns:
                columns[name][start : start + length] = part.pop(name, np.nan)
            else:
                others[name].append(part.pop(name) if name in part else pd.Series(np.nan, range(length)))
        start += length
        if at % 32 == 0:
            release()
    columns |= {name: pd.concat(each, ignore_index=True) for name, each in others.items()}
    return pd.DataFrame({name: columns[name] for name in names}, range(rows), copy=False)


def _spread(column: pd.Series, lengths: list[int]) -> pd.Categorical:
    """What a run has one of is held as categories, which take a byte or two a row."""
    places, labels = pd.factorize(column)
    return pd.Categorical.from_codes(places, pd.Index(labels).infer_objects()).repeat(lengths)
