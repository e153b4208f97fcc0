"""Which of the settings that logs record tell their runs apart."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from lampost.data.curves import repeat_column
from lampost.data.logs.log import Log
from lampost.data.options import listing
from lampost.importing.columns import hashable, typed_labels

_RESUMES = re.compile(r"(?i)resum|restart|restor|continu|ckpt|checkpoint|(start|initial)_(step|epoch|iter)")


def drop_resumption(logs: Sequence[Log], steps: list[str], axes: list[str], notes: list[str]) -> None:
    """Removes a setting such as `resume: last.ckpt`, which would part a restart from the log that it goes on from.

    Only logs that begin late may set it: runs that each start afresh from some checkpoint differ in earnest.
    """
    keys = [key for key in dict.fromkeys(key for log in logs for key in log.settings) if _RESUMES.search(key)]
    if not (keys and steps):
        return
    starts = [(log, table[steps[-1]].min()) for log in logs for table in log.curves.values()]
    first = min(start for _, start in starts)
    for key in (key for key in keys if key not in axes):
        resumed = [start for log, start in starts if hashable(log.settings.get(key))]
        if resumed and min(resumed) > first:
            notes.append(f"left out {key}, which only says that a run was resumed")
            for log in logs:
                log.settings.pop(key, None)


def settings_of(logs: Sequence[Log], axes: list[str], name: str, notes: list[str]) -> pd.DataFrame:
    """A row for each log, with the settings that differ, those in `axes`, and the seed.

    The logs' own names stand under `name` if that is asked for, or if the settings cannot tell the runs apart.
    """
    groups = {key for log in logs for key in log.groups}
    chosen = {key for log in logs for key in log.chosen}
    columns = {}
    for key in sorted(
        dict.fromkeys(key for log in logs for key in log.settings), key=lambda key: key not in chosen
    ):
        values = [hashable(log.settings.get(key, "default" if key in groups else None)) for log in logs]
        columns[key] = typed_labels(np.array(values, dtype=object))
    settings = pd.DataFrame(columns, range(len(logs)), dtype=object)

    def kinds(keys: Collection[str]) -> int:
        return len(settings[list({*keys})].drop_duplicates()) if keys else 1

    counts = {key: len(pd.factorize(values, use_na_sentinel=False)[1]) for key, values in columns.items()}
    kept, choices = [key for key in columns if counts[key] > 1 or key in axes], kinds(groups)
    free = [key for key in kept if key not in (*chosen, *axes)]
    implied = [key for key in free if counts[key] <= choices and kinds([*groups, key]) == choices]
    kept = [key for key in kept if key not in implied]
    # Such as the path of its output.
    unique = [
        key
        for key in free
        if key in kept and 3 < counts[key] == len(logs) and settings[key].map(type).eq(str).all()
    ]
    if unique and kinds([key for key in kept if key not in unique]) == len(logs):
        notes.append(f"left out {listing(unique)}, which is other text in each run, like a name")
        kept = [key for key in kept if key not in unique]
    is_complete = not any(log.is_partial for log in logs) or kinds(kept) == len(logs)
    if name and (name in axes or (len(logs) > 1 and not (is_complete and all(log.settings for log in logs)))):
        settings[name] = pd.Series([log.name for log in logs], dtype=object)
        kept.append(name)
    # One seed for all says that a second log of a setting is no independent repeat.
    seed = repeat_column(key for key in columns if key.endswith("seed") and settings[key].notna().all())
    return settings[kept + [seed] * bool(seed and not repeat_column(kept))]
