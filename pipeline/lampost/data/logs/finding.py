"""From files, folders and patterns to the logs that they hold."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd

from lampost.data.frames import naming, read_frame
from lampost.data.logs import hydra, mlflow, tensorboard, trainer, wandb
from lampost.data.logs.jobs import TABLES, read_job
from lampost.data.logs.log import (
    MAPPINGS,
    SETTINGS_NAMES,
    Log,
    flat,
    gather,
    in_order,
    load,
    settings_in,
    typed,
)
from lampost.data.logs.records import guess_settings, is_curve, log_of_record
from lampost.data.options import ReadOptions, counted
from lampost.data.totals import refuse_totals
from lampost.errors import InputError

_FIELD = re.compile(r"\{([^{}/]+)\}")
_LOOSE = (*TABLES, ".json", ".pq", ".xlsx")


def find_logs(sources: Sequence[str], wanted: Sequence[str], options: ReadOptions) -> list[Log]:
    """Every run's log, oldest first. `wanted` names some of the columns, which helps to find a table's header."""
    places = {path.resolve(): (path, fields) for source in sources for path, fields in _matches(source)}
    if len(places) > 1:
        places = {_owner(key): (_owner(path), fields) for key, (path, fields) in places.items()}
    logs: list[Log] = []
    for path, fields in places.values():
        found = (
            _in_folder(path, wanted, options, bool(fields))
            if path.is_dir()
            else _in_file(path, wanted, options, len(places) > 1)
        )
        for log in found:
            log.settings |= fields
            log.is_partial &= not fields
            gather(logs, [log])
    if not logs:
        raise InputError(
            f"{', '.join(sources):.200} holds no runs: no table, Hydra job, TensorBoard events, Lightning log, "
            f"{trainer.STATE} or MLflow run that is not deleted."
        )
    if unsorted := [log for log in logs if log.numbers and log.is_partial and not log.settings]:
        guess_settings(unsorted)
    return logs


def _owner(path: Path) -> Path:
    """The folder of the run of which this is only a part."""
    path = path.parent if path.name == trainer.STATE or tensorboard.is_event_file(path.name) else path
    return path.parent if path.name.startswith("checkpoint-") and (path / trainer.STATE).is_file() else path


def _matches(source: str) -> list[tuple[Path, dict[str, Any]]]:
    """The paths that a source names, each with what stands there for the fields of `width={width}/seed{seed}.csv`."""
    pattern = os.path.expanduser(source.removeprefix("sqlite:///"))
    if os.path.exists(pattern):
        return [(Path(pattern), {})]
    if not re.search(r"[*?\[{]", pattern):
        raise InputError(f"{source}: there is no such file or folder. Check its path.")
    pattern, names, expression = os.path.normpath(pattern), [], ""
    for part in re.findall(r"\{[^{}/]+\}|\*\*/?|\[[^/]+?\]|.", pattern):
        if field := _FIELD.fullmatch(part):
            is_known = field[1] in names
            names += [] if is_known else [field[1]]
            expression += rf"(?:\{names.index(field[1]) + 1})" if is_known else "([^/]+?)"
        else:
            wildcard = ".*" if part.startswith("**") else "[^/]*" if part == "*" else "[^/]"
            expression += wildcard if part[0] in "*?" or part[1:] else re.escape(part)
    paths = sorted(glob.glob(_FIELD.sub("?*", pattern), recursive=True), key=in_order)
    found = [(Path(path), match.groups()) for path in paths if (match := re.fullmatch(expression, path))]
    if not found:
        raise InputError(f"no file or folder matches {source}. Check the pattern, and put it in quotes.")
    return [(path, dict(zip(names, map(typed, texts), strict=True))) for path, texts in found]


def _in_folder(top: Path, wanted: Sequence[str], options: ReadOptions, is_one_run: bool) -> list[Log]:
    logs: list[Log] = []
    loose: list[Path] = []
    seen = set()
    for parent, folders, files in os.walk(top, followlinks=True):
        place = Path(parent)
        folders[:] = sorted(
            (name for name in folders if not name.startswith(".")),
            key=lambda name: ((place / name).is_symlink(), in_order(name)),
        )
        files = sorted((name for name in files if not name.startswith((".", "~$"))), key=in_order)
        if (real := place.resolve()) in seen:  # a link such as `latest`
            folders.clear()
        elif (found := _run_in(place, folders, files, options)) is not None:
            gather(logs, found)
            folders.clear()
        else:
            gather(logs, mlflow.read_database(place / "mlflow.db") if "mlflow.db" in files else ())
            loose += [place / name for name in _results(files, _LOOSE)]
        seen.add(real)
    if any(log.curves or log.numbers for log in logs) or (logs and not loose):
        usual = {Path(file).name for log in logs for file in log.curves}
        # Runs with no file of settings.
        alike = [path for path in loose if path.name in usual and path.parent != top]
        logs += [read_job(path.parent, options, [path]) for path in alike]
        if others := [path for path in loose if path not in alike]:
            logs[0].notes.append(
                f"left out {counted(len(others), 'file')} that no run owns, such as {others[0]}"
            )
        return logs
    logs = []
    if is_one_run:
        return [read_job(top, options)]
    for path in loose:
        # As Parquet is partitioned.
        pairs = (part.split("=", 1) for part in path.parent.relative_to(top).parts if "=" in part)
        fields = {key: None if "HIVE_DEFAULT" in text else typed(unquote(text)) for key, text in pairs}
        for log in _in_file(path, wanted, options, len(loose) > 1):
            log.settings |= fields
            log.is_partial &= not (fields and path.suffix == ".parquet")  # whose name means nothing
            gather(logs, [log])
    return logs


def _results(files: list[str], suffixes: tuple[str, ...]) -> list[str]:
    return [
        name for name in files if name.lower().endswith(suffixes) and Path(name).stem not in SETTINGS_NAMES
    ]


def _run_in(place: Path, folders: list[str], files: list[str], options: ReadOptions) -> Iterable[Log] | None:
    """None unless some tool made this very folder."""
    if (place / hydra.CONFIG).is_file():
        return [hydra.read_hydra_job(place, options)]
    if mlflow.META in files and mlflow.is_store(place):
        return mlflow.read_files(place)
    if states := trainer.state_files(place):
        return [trainer.read_trainer(place, states)]
    results = _results(files, (*TABLES, ".json"))
    has_events = tensorboard.is_run(files, folders, place)
    if not (has_events or results or not folders):
        return None
    settings = settings_in(place, files)
    if settings is None or not results:
        logs = (
            tensorboard.read_events(place) if has_events else None if settings is None else [Log(str(place))]
        )
    elif any(next(place.glob(f"*/{name}.*"), None) for name in SETTINGS_NAMES):
        return None  # the folder of a whole sweep, with its own config and summary
    else:
        logs = [read_job(place, options, [place / name for name in files])]
    if logs and len(logs) == 1 and settings:
        logs[0].settings = settings  # the file has their types, and TensorBoard's copy does not
    return logs


def _in_file(path: Path, wanted: Sequence[str], options: ReadOptions, is_one_of_many: bool) -> Iterator[Log]:
    suffix, name = path.suffix.lower(), str(path.with_suffix(""))
    if tensorboard.is_event_file(path.name):
        yield from tensorboard.read_events(path)
    elif path.name == trainer.STATE:
        yield trainer.read_trainer(_owner(path), [path])
    elif suffix in mlflow.DATABASES:
        yield from mlflow.read_database(path)
    else:
        table = (
            _mapping_table(path) if suffix in MAPPINGS else read_frame(path, wanted, options, is_one_of_many)
        )
        notes = [f"{path.name}: " * is_one_of_many + note for note in table.attrs.pop("notes", [])]
        if is_numeric := all(kind.kind in "biuf" for kind in table.dtypes):
            table.attrs = {}  # they are about its text, and pandas copies them at every step
        else:
            with naming(path):
                refuse_totals(table)
        logs = wandb.read_export(table) or ([] if is_numeric else _with_lists(table, name))
        logs = logs or [
            Log(name, curves={str(path): table} if len(table) else {}, is_partial=True, is_loose=True)
        ]
        logs[0].notes += notes
        yield from logs


def _mapping_table(path: Path) -> pd.DataFrame:
    """A row for each record: the file's only one, those in its list, or those under its keys."""
    saved = load(path)
    held = list(saved.values()) if isinstance(saved, Mapping) else []
    if len(held) == 1 and isinstance(held[0], list) and all(isinstance(each, Mapping) for each in held[0]):
        saved = held[0]
    if len(held) > 1 and all(isinstance(each, Mapping) for each in held):
        keys = [list(each) for each in saved.values()]
        if all(str(key).isdigit() for key in keys[0]):  # as pandas writes a table
            return pd.DataFrame(saved)
        if keys.count(keys[0]) == len(keys) and not {*saved} <= tensorboard.PHASES:
            return pd.DataFrame(map(flat, saved.values()), index=pd.Index(list(saved), name="record"))
    records = dict(enumerate(saved if isinstance(saved, list) else [saved], start=1))
    if not records or not all(isinstance(each, Mapping) for each in records.values()):
        raise InputError(f"{path}: it holds neither an object nor a list of objects.")
    return pd.DataFrame(map(flat, records.values()), index=pd.Index(list(records), name="record"))


def _with_lists(table: pd.DataFrame, name: str) -> list[Log]:
    """A run for each row, if some column holds curves. A list that all rows share is a setting."""
    columns = [(key, table[key]) for key, kind in table.dtypes.items() if kind.kind == "O" and kind != "str"]
    if not any(
        any(is_curve(key, each) for each in column) and (len(column) == 1 or column.map(str).nunique() > 1)
        for key, column in columns
    ):
        return []
    rows = table.to_dict("index")
    logs = [log_of_record(row, f"{name}/{at}" if len(rows) > 1 else name) for at, row in rows.items()]
    for log in logs:
        log.is_partial = True
    return logs
