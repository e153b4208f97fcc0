"""A folder of Hydra's jobs as one table: each job's settings beside the numbers that it saved."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from omegaconf import OmegaConf

from lampost.data.frames import naming, read_frame
from lampost.data.options import ReadOptions, counted, listing
from lampost.errors import InputError
from lampost.importing.naming import REPEAT_NAMES, STEP_NAMES, find, first_of, plain
from lampost.importing.storing import Runs
from lampost.importing.tables import runs_of_table

_SETTINGS = ".hydra"
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_MAPPINGS = (".json", ".yaml", ".yml")
_NOT_RESULTS = ("config", "hparams", "args", "params")
_JOB, _JOBS = "job", "the jobs"


@dataclass(frozen=True)
class _Job:
    name: str
    overrides: dict[str, Any]
    config: dict[str, Any]
    numbers: dict[str, Any]  # one each
    curves: dict[str, pd.DataFrame]  # by file


def runs_of_folder(
    folder: Path,
    axes: list[str],
    values: list[str],
    whole: list[str] | None,
    options: ReadOptions,
    notes: list[str],
) -> Runs:
    """The jobs below a folder as runs. `notes` gains what was assumed or left out."""
    places = sorted(_job_folders(folder), key=lambda each: [(len(part), part) for part in each.parts])
    if not places:
        raise InputError(
            f"it is a folder, but neither a Zarr dataset nor Hydra's: no {_SETTINGS}/config.yaml lies in it."
        )
    jobs = [_read_job(place, folder, options, notes) for place in places]
    if unfinished := [job.name for job in jobs if not job.numbers and not job.curves]:
        if len(unfinished) == len(jobs):
            raise InputError(
                "no job saved a result. Hydra does not keep what a function returns: have each job write "
                "JSON, YAML, CSV or JSON lines to its own output folder."
            )
        notes.append(f"{counted(len(unfinished), 'job')} saved no result: {listing(unfinished)}")
    settings = _settings(jobs)
    varying = [name for name in settings if settings[name].astype(str).nunique(dropna=False) > 1]
    swept = [name for name in varying if any(name in job.overrides for job in jobs)] or varying
    marks = first_of(REPEAT_NAMES, swept)
    logged = list(dict.fromkeys(name for job in jobs for each in job.curves.values() for name in each))
    single = list(dict.fromkeys(name for job in jobs for name in job.numbers if name not in logged))
    known = list(dict.fromkeys([*settings, *logged, *single]))
    axes = [_meant(name, known) for name in axes] or [name for name in swept if name not in marks] or swept
    values = [_meant(name, known) for name in values]
    for name in swept:
        if name not in (*axes, *marks):
            notes.append(f"the jobs differ in {name} too, which is not in --axes")

    wanted = [name for name in logged if name not in settings and (not values or name in (*values, *axes))]
    steps = [name for name in axes if name in wanted] or (first_of(STEP_NAMES, logged) if wanted else [])
    if wanted and not steps:
        raise InputError(
            f"the jobs logged several rows of {listing(wanted)}. Add the column that counts them to --axes."
        )
    axes = list(dict.fromkeys([*axes, *steps]))
    if not axes:
        raise InputError("its jobs all have the same settings. Name one of them in --axes.")
    frames = []
    for job, row in zip(jobs, settings.to_dict("records"), strict=True):
        frame = _curves(job, steps, wanted, notes)
        if frame is not None or not steps:
            kept = {name: row[name] for name in (*axes, *values, *marks) if name in row}
            kept |= {name: job.numbers.get(name) for name in single if name not in settings}
            frame = pd.DataFrame(index=[0]) if frame is None else frame
            for name, value in kept.items():
                frame[name] = pd.Series([value] * len(frame), frame.index, dtype=object)
            frames.append(frame.set_axis(pd.Index([job.name] * len(frame), name=_JOB)))
    if not frames:
        raise InputError(f"no job logged {listing(wanted)} against {listing(steps)}.")
    table = pd.concat(frames).infer_objects()
    mark = next((name for name in marks if name not in (*axes, *values)), "")
    if not mark or _has_reruns(settings, jobs, [*axes, mark]):
        table = table.drop(columns=[mark] if mark else [])
        table[mark := _JOBS] = [f"{number:09}" for number in pd.factorize(table.index)[0]]
    summaries = [name for name in table if name not in logged] if steps else []
    return runs_of_table(table, axes, values, steps if whole is None else whole, notes, summaries, mark)


def _has_reruns(settings: pd.DataFrame, jobs: list[_Job], names: list[str]) -> bool:
    finished = settings[[bool(job.numbers or job.curves) for job in jobs]]
    return bool(
        finished[[name for name in dict.fromkeys(names) if name in settings]].astype(str).duplicated().any()
    )


def _meant(name: str, known: list[str]) -> str:
    """`lr` will do for `optimizer.lr`, if no other key ends so."""
    endings = [each for each in known if each.endswith(f".{name}")]
    return endings[0] if len(endings) == 1 and name not in known else find(name, known, "setting or result")


def _job_folders(folder: Path) -> Iterator[Path]:
    for parent, children, _ in os.walk(folder):
        if Path(parent, _SETTINGS, "config.yaml").is_file():
            children.clear()
            yield Path(parent)


def _settings(jobs: list[_Job]) -> pd.DataFrame:
    """An override of a group, as in optimizer=adam, is not in the config. Any other has its true type there."""
    names = dict.fromkeys(name for job in jobs for name in (*job.overrides, *job.config))
    rows = [job.overrides | job.config for job in jobs]
    return pd.DataFrame({name: pd.Series([row.get(name) for row in rows], dtype=object) for name in names})


def _read_job(place: Path, top: Path, options: ReadOptions, notes: list[str]) -> _Job:
    listed = place / _SETTINGS / "overrides.yaml"
    words = (str(each).partition("=") for each in (_load(listed, top) or [] if listed.is_file() else []))
    overrides = {_plain_key(key): text for key, _, text in words if not key.startswith(("~", "hydra."))}
    numbers: dict[str, Any] = {}
    curves = {}
    for path in sorted(place.rglob("*")):
        name, suffix = path.relative_to(place), path.suffix.lower()
        is_ours = not any(part.startswith(".") or part in ("wandb", "checkpoints") for part in name.parts)
        if not is_ours or path.stem in _NOT_RESULTS or not path.is_file() or not path.stat().st_size:
            continue
        found: dict[str, Any] = {}
        table = None
        if suffix in _TABLES:
            table = read_frame(path, STEP_NAMES, options)
        elif suffix in _MAPPINGS:
            found, table = _results(_load(path, top), path.stem, notes)
        if table is not None and len(table) == 1 and not first_of(STEP_NAMES, list(table)):
            found |= table.to_dict("records")[0]
        elif table is not None:
            curves[str(name)] = table
        for key, value in found.items():
            numbers[f"{path.stem}.{key}" if key in numbers else key] = value
    config = dict(_flat(_load(place / _SETTINGS / "config.yaml", top) or {}))
    return _Job(str(place.relative_to(top)), overrides, config, numbers, curves)


def _plain_key(key: str) -> str:
    return key.lstrip("+").partition("@")[0].replace("/", ".")


def _load(path: Path, top: Path) -> Any:
    """Interpolations stay as text: resolving one could read the environment."""
    with naming(path.relative_to(top)):
        try:
            text = path.read_text(encoding="utf-8-sig")
            if path.suffix.lower() == ".json":
                return json.loads(text)
            return OmegaConf.to_container(OmegaConf.create(text), resolve=False)
        except Exception as error:  # of JSON, YAML, OmegaConf or the encoding
            cause = str(error).partition("\n")[0][:200] or type(error).__name__
            raise InputError(f"it cannot be read ({cause}). Correct or remove it.") from None


def _flat(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, Mapping) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _results(saved: Any, stem: str, notes: list[str]) -> tuple[dict[str, Any], pd.DataFrame | None]:
    """The single values in a file, and the table that its lists make."""
    if isinstance(saved, list) and saved and all(isinstance(each, Mapping) for each in saved):
        return {}, pd.json_normalize(saved)
    flat = dict(_flat(saved if isinstance(saved, Mapping) else {stem: saved}))
    lists = {name: each for name, each in flat.items() if isinstance(each, list)}
    steps = first_of(STEP_NAMES, lists) or [name for name in lists if plain(name)[:-1] in STEP_NAMES][:1]
    length = len(lists[steps[0]]) if steps else max(map(len, lists.values()), default=0)
    table = pd.DataFrame({name: each for name, each in lists.items() if len(each) == length})
    if others := [name for name in lists if name not in table]:
        _note_once(
            notes,
            f"left out the lists {listing(others)}, whose length is not that of the others in their file",
        )
    if steps:
        table = table.rename(columns={steps[0]: steps[0].removesuffix("s")})
    elif length:
        table[STEP_NAMES[0]] = range(length)
    return {name: each for name, each in flat.items() if name not in lists}, table if length else None


def _curves(job: _Job, steps: list[str], wanted: list[str], notes: list[str]) -> pd.DataFrame | None:
    """A row for each step. Where a job logged a step twice, as after a restart, its last number stands."""
    parts = {
        file: table[[name for name in table if name in (*steps, *wanted)]]
        for file, table in job.curves.items()
        if steps and set(steps) <= set(table)
    }
    seen: set[str] = set()
    for file, table in parts.items():  # train.csv and test.csv may each have a loss
        if again := sorted(seen & set(table) - set(steps)):
            raise InputError(
                f"{_JOB} {job.name} logged {again[0]} in {file} and in another file. Rename it in one, or remove one."
            )
        seen |= set(table)
        _check_twins(job, file, steps, [name for name in table if name not in steps], notes)
    return pd.concat(parts.values()).groupby(steps, as_index=False).last() if parts else None


def _check_twins(job: _Job, file: str, steps: list[str], values: list[str], notes: list[str]) -> None:
    """Rows that share a step are no restart if another counter or a label, such as the split, tells them apart."""
    table = job.curves[file]
    if not table.duplicated(steps).any():
        return
    texts = [
        name
        for name in table.select_dtypes(exclude="number")
        if 2 * table[name].astype(str).nunique() <= len(table)
    ]
    labels = [name for name in table if name not in steps and (name in texts or plain(name) in STEP_NAMES)]
    numbers = table[[name for name in values if name not in labels]].select_dtypes("number")

    def overwritten(keys: list[str]) -> int:
        return int(
            (numbers.groupby([table[key].astype(str) for key in keys], dropna=False).nunique() > 1).sum(
                axis=None
            )
        )

    if lost := overwritten(steps):
        for name in labels:
            if overwritten([*steps, name]) < lost:
                raise InputError(
                    f"{_JOB} {job.name} has rows in {file} with the same {listing(steps)} and another {name}. "
                    f"Add {name} to --axes, beside {listing(steps)} and the settings."
                )
        _note_once(notes, f"{file} has some steps twice, as after a restart: the last number stands")


def _note_once(notes: list[str], text: str) -> None:
    notes += [text] * (text not in notes)
