"""Whether a table's rows form curves. The numbers decide, and no name does but that of a column such as `seed`."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lampost.data.numbers import is_written
from lampost.names import fold, plain_name

_REPEAT_NAMES = ("repeat", "seed", "trial", "runid", "run")  # in order of preference
_ROWS = 20_000  # that are looked at
# A sweep seldom gives one parameter this many values, and a training log seldom has fewer.
EVEN_STEPS, _UNEVEN_STEPS, _SURELY_STEPS = 10, 20, 100


def repeat_column(names: Iterable[str]) -> str | None:
    """The column that numbers repeats, if any. It may be the last part of a name such as `train.seed`."""
    last = {name: fold(plain_name(re.split(r"[./]", name)[-1])) for name in names}
    return next((name for wanted in _REPEAT_NAMES for name in last if last[name] == wanted), None)


def step_column(table: pd.DataFrame, axes: Sequence[str], repeat: str = "") -> str | None:
    """The axis that seems to count along each run, if any. Its points are then taken to share their noise.

    It has ten or more whole numbers in equal strides, or counts up row by row through twenty or more numbers in
    each of several runs, or counts up in equal strides and then goes back part of the way, as after a restart.
    It may be of any length if each curve has a name or a seed of its own, which no other setting shares.
    """
    scores = _scores(table, axes, repeat)
    return max(scores, key=scores.__getitem__, default=None)


def diverges_whole(
    table: pd.DataFrame, axes: Sequence[str], step: str, repeat: str, results: Iterable[np.ndarray]
) -> bool:
    """Whether a NaN among the `results` may be read as along a curve: a gap, or the end of all its points.

    A sweep of depths looks just like steps. So that takes proof: a hundred points, a restart, a name for each curve,
    or a log that stops at its NaN. Without any, each NaN is the divergence of its own row alone.
    """
    lost = [flags for each in results if (flags := ~np.isfinite(each) & is_written(each)).any()]
    if not lost or _scores(table, axes, repeat).get(step, [False])[-1]:
        return True
    steps, others = table[step], [name for name in (*axes, repeat) if name not in (step, "")]
    ends = steps.groupby(codes(table[others].astype(str), others)).transform("max")
    stops = np.any(lost, axis=0) & (steps == ends) & (ends < steps.max())
    if stops.any() and has_equal_strides(np.unique(steps)):
        return True
    # Steps at which no run has a number, as between validations, are only gaps.
    shares = pd.DataFrame(np.column_stack(lost)).groupby(steps.to_numpy()).mean().to_numpy()
    return not (
        (shares % 1).any() or any(lost_ends(np.zeros(len(each)), each > 0).any() for each in shares.T)
    )


def lost_ends(run: np.ndarray, is_lost: np.ndarray) -> np.ndarray:
    """Of points in the order of their steps, a mask of those at the end of a run that diverged.

    An end that is no longer than the mean gap between the run's numbers is a gap too, as after a last validation.
    """
    numbers = pd.Series(~is_lost).groupby(run)
    so_far, count = numbers.cumsum(), numbers.transform("sum")
    is_end = is_lost & (so_far == count)
    end, gaps = (each.groupby(run).transform("sum") for each in (is_end, is_lost & ~is_end & (so_far > 0)))
    return np.asarray(is_end & (end * np.maximum(count - 1, 1) > gaps))


def _scores(table: pd.DataFrame, axes: Sequence[str], repeat: str) -> dict[str, tuple[bool, float, bool]]:
    """For each axis that may count steps: whether it rises, the points of a curve, and whether it is proved to."""
    head = table[list(dict.fromkeys(filter(None, [*axes, repeat])))].head(_ROWS)
    candidates = {name: steps for name in axes if (steps := _counts(head[name])) is not None}
    labels = {
        name: codes(head[[name]].map(str) if pd.api.types.is_object_dtype(kind) else head, [name])
        for name, kind in head.dtypes.items()
    }
    scores = {}
    for name, steps in candidates.items():
        run = _combination([each for key, each in labels.items() if key != name], len(head))
        if 2 * (runs := run.max() + 1) > len(head):
            continue
        setting = _combination([each for key, each in labels.items() if key not in (name, repeat)], len(head))
        length = (_combination([run, labels[name]], len(head)).max() + 1) / runs
        moves = np.where(run[1:] == run[:-1], np.diff(steps), np.nan)
        rises = 2 * np.count_nonzero(moves > 0) > np.count_nonzero(moves != 0)
        if has_equal_strides(np.unique(steps)):
            stays = np.diff(steps) == 0
            is_outer_loop = np.count_nonzero(stays & (np.diff(setting) != 0)) > np.count_nonzero(~stays)
            replays = np.count_nonzero((moves <= 0) & (steps[1:] > steps.min()))
            is_shown = length >= _SURELY_STEPS or (rises and length > 2 and 0 < 3 * replays <= len(moves))
            is_likely = length > EVEN_STEPS - 1 and not is_outer_loop
        else:
            is_shown = rises and length >= _SURELY_STEPS
            is_likely = rises and length >= _UNEVEN_STEPS and runs > 1
        is_shown = is_shown or bool(repeat and setting.any() and labels[repeat].max() + 1 == runs)
        if is_shown or is_likely:
            scores[name] = (bool(rises), length, bool(is_shown))
    return scores


def codes(table: pd.DataFrame, names: Iterable[Any]) -> np.ndarray:
    """For each row, the number of its combination of these columns."""
    return _combination((pd.factorize(table[name], use_na_sentinel=False)[0] for name in names), len(table))


def _combination(columns: Iterable[np.ndarray], rows: int) -> np.ndarray:
    found = np.zeros(rows, dtype=int)
    for column in columns:
        found = pd.factorize(found * rows + column)[0]
    return found


def counting_column(log: pd.DataFrame) -> str | None:
    """The column that counts the rows of one run's log: whole numbers that mostly rise."""
    scores = {}
    for name, column in log.head(_ROWS // 20).items():
        if (
            (steps := _counts(column)) is not None
            and len(labels := np.unique(steps)) > 1
            and not (labels % 1).any()
        ):
            moves = np.diff(steps)
            if np.count_nonzero(moves > 0) >= np.count_nonzero(moves < 0):
                scores[str(name)] = (has_equal_strides(labels), len(labels))
    return max(scores, key=scores.__getitem__, default=None)


def has_equal_strides(labels: np.ndarray) -> bool:
    """Whether sorted labels are whole numbers that mostly rise by the same amount, as 1, 10, 20, 30, 35 do."""
    strides = np.diff(labels)
    most = np.unique(strides, return_counts=True)[1].max(initial=0)
    return bool(not (labels % 1).any() and 2 * most >= len(strides) + (len(strides) < 4) and strides.all())


def _counts(column: pd.Series) -> np.ndarray | None:
    """A column's numbers, if they are all there and none is negative."""
    if column.dtype.kind not in "iuf":
        return None
    numbers = column.to_numpy(dtype=float, na_value=np.nan)
    return numbers if ((numbers >= 0) & np.isfinite(numbers)).all() else None
