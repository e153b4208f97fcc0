"""A study that adds just the suggested runs to a cube."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import yaml

from lampost.cube.workdirs import root_of
from lampost.errors import InputError
from lampost.plugins.command import is_command, own_command
from lampost.plugins.places import locator_of, workdirs_of
from lampost_analysis import runs

_HEADING = "# The runs that `lampost suggest` chose. `lampost run` on this file adds them to the cube.\n"


def write_study(cube: xr.Dataset, chosen: pd.DataFrame, out: Path) -> None:
    """`chosen` has a row for each run, so a setting that is to be repeated has several."""
    study, store, names = runs.study_of(cube), cube.encoding.get("source"), list(chosen)
    if not (store and study.get("grid")) or store.endswith(".zip"):
        raise InputError("--out needs a cube that a study filled, and not an import or a pack.")
    if out.exists() and not (out.is_file() and out.read_bytes().startswith(_HEADING.encode())):
        raise InputError(f"--out would overwrite {out}, which lampost did not write. Choose another name.")
    grid = dict(study["grid"]) | {name: sorted(set(chosen[name].tolist()), key=_order) for name in names}
    for members in (study.get("zip") or {}).values():
        grid |= chosen[[each for each in members if each in chosen]].drop_duplicates().to_dict("list")
    conditions, repeats = [], set()
    for labels, rows in chosen.groupby(names, sort=False):
        setting = dict(zip(names, (np.asarray(each).item() for each in labels), strict=True))
        parts = [f"{name} == {label!r}" for name, label in setting.items()]
        if "seed" in study:  # the model is random
            first = _repeats_made(cube, " and ".join(parts))
            parts.append(f"{runs.REPEAT} in {[*range(first, first + len(rows))]}")
            repeats |= {*range(first, first + len(rows))}
        conditions.append(f"({' and '.join(parts)})")
    grid |= {runs.REPEAT: sorted(repeats)} if repeats else {}
    study |= {"grid": grid, "where": " or ".join(conditions), "refine": None}
    study["monte_carlo"] = (study.get("monte_carlo") or {}) | {"points": "all"}
    study["store"] = store if "://" in store else os.path.relpath(store)
    file, _, function = str(study["model"]).rpartition(":")
    if file.endswith(".py"):
        study["model"] = f"{os.path.relpath(locator_of(store)(file), out.parent)}:{function}"
    if is_command(study["model"]):
        command = own_command(store).code.value
        if out.parent.resolve() != Path(command.folder).resolve():
            raise InputError(f"a command runs in its study's folder, so --out must lie in {command.folder}.")
        study["model"] = command.block
    if (workdirs := workdirs_of(store)) != root_of(store) and workdirs:
        study["workdirs"] = str(workdirs.parent)
    kept = {key: value for key, value in study.items() if value not in (None, "", {})}
    out.parent.mkdir(parents=True, exist_ok=True)
    text = yaml.safe_dump(kept, default_flow_style=None, sort_keys=False, allow_unicode=True, width=110)
    out.write_text(_HEADING + text.replace("${", r"\${"), encoding="utf-8")


def _order(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label


def _repeats_made(cube: xr.Dataset, condition: str) -> int:
    """The first number past all the repeats that were asked for at a setting."""
    table = runs.cube_runs(cube, runs.results(cube)[:1], condition).table
    return int(np.max(table.get(runs.REPEAT, 0))) + 1 if len(table) else 0
