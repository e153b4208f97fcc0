"""A table's columns as the labels of an axis, or as measured numbers."""

import json
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from lampost.contract.parameter import LARGEST_INTEGER, canonical
from lampost.cube.grid import GridDimension
from lampost.data.numbers import NUMBER, WRITTEN_NAN, is_written, parse
from lampost.data.options import counted, listing
from lampost.data.spilling import LEAST_SPILLED, release
from lampost.errors import InputError
from lampost.names import fold

NULL = "null"
_SAMPLED = 1000  # distinct texts, after which a column with no number is not read further
_ROUNDING = 4 * np.finfo(float).eps
_DIVERGED = re.compile(r"(?i)-?nan|diverge\w*")
_BLANKS = {"", "-", "--", "–", "—", "na", "n/a", "#n/a", "null", "none"}


@dataclass(frozen=True)
class Axis:
    """A column's distinct labels, sorted, and each row's position among them."""

    labels: np.ndarray
    codes: np.ndarray


@dataclass(frozen=True)
class Measured:
    """A column's numbers, and by position the words such as "OOM" that stand in place of some."""

    numbers: np.ndarray
    failures: dict[int, str] = field(default_factory=dict)
    codes: np.ndarray | None = None  # each row's place in `numbers`, if those are only the distinct ones

    def at(self, rows: np.ndarray | slice) -> np.ndarray:
        if len(self.numbers) >= LEAST_SPILLED:
            release()  # the column that was read before
        return self.numbers[rows if self.codes is None else self.codes[rows]]


def combined(axes: Iterable[Axis], rows: int) -> Axis:
    """The combinations that occur, in order. Its labels are a row of each."""
    codes, count = np.zeros(rows, dtype=np.int32), 1
    for axis in axes:
        if count > 16 * rows or count == rows:
            codes, count = _ranks(codes)
            if count == rows:  # no further axis can change their order
                break
        count *= len(axis.labels)
        codes = codes.astype(np.int32 if count < 2**31 else np.int64, copy=False)
        codes *= len(axis.labels)
        codes += axis.codes
    if count > 16 * rows:
        codes, count = _ranks(codes)
    examples = np.full(count, -1, dtype=np.int32)  # a table of all the combinations is quicker than a sort
    is_end = np.append(codes[1:] != codes[:-1], True)
    if 16 * np.count_nonzero(is_end) < rows:  # as along curves
        examples[codes[is_end]] = np.flatnonzero(is_end)
    else:
        examples[codes] = np.arange(rows, dtype=np.int32)
    if (is_used := examples >= 0).all():
        return Axis(examples, _small(codes, count))
    return Axis(examples[is_used], _small(np.cumsum(is_used, dtype=np.int32) - 1, count)[codes])


def _ranks(codes: np.ndarray) -> tuple[np.ndarray, int]:
    if (count := int(codes.max()) + 1) <= len(codes) and np.bincount(codes).all():
        return codes, count
    axis = _sorted(codes)
    return axis.codes, len(axis.labels)


def _sorted(values: np.ndarray) -> Axis:
    """Numbers as an axis. 0.1 * 3 and 0.3 are one label."""
    # A sort that carries each position in the low bits is several times as quick as argsort.
    low, keys = 2 ** len(values).bit_length() - 1, values.astype(float).view(np.int64)
    keys ^= (keys >> 63) & (2**63 - 1)  # so that negative floats sort as these integers do
    keys &= ~low
    keys |= np.arange(len(values))
    keys.sort()
    ordered = values.take(order := keys & low)
    if (ordered[1:] < ordered[:-1]).any():  # some differ only in those bits
        ordered, order = ordered.take(exact := np.argsort(ordered, kind="stable")), order.take(exact)
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            is_new[1:] &= ~(np.diff(ordered) < _ROUNDING * np.abs(ordered[1:]))
    positions = np.empty(len(values), dtype=np.int32)
    positions[order] = np.cumsum(is_new, dtype=np.int32) - 1
    return Axis(ordered[is_new], _small(positions, len(values)))


def _small(codes: np.ndarray, count: int) -> np.ndarray:
    """Ten million rows have several arrays of codes."""
    return codes.astype(np.int16 if count < 2**15 else np.int32, copy=False)


def occurrence(codes: np.ndarray) -> Axis:
    """For each row, how many earlier ones have its code."""
    earlier = pd.Series(codes).groupby(codes, sort=False).cumcount().to_numpy()
    return Axis(np.arange(earlier.max() + 1), _small(earlier, earlier.max()))


def where(column: pd.Series | pd.DataFrame, position: int) -> str:
    """A row, as its source names it."""
    return f"{column.index.name or 'row'} {column.index[position]}"


def axes_of(table: pd.DataFrame, names: Iterable[str], steps: list[str], notes: list[str]) -> dict[str, Axis]:
    """Once one axis tells most rows apart, the runs are scattered, and later axes need only break its ties."""
    axes, tied = {}, None
    for name in names:
        axis = axes[name] = axis_of(table[name], notes, None if name in steps else tied)
        if tied is None and name not in steps and len(axis.labels) > 0.9 * len(table):
            tied = np.append(0, np.flatnonzero((np.bincount(axis.codes) > 1).take(axis.codes)))
    return axes


def axis_of(column: pd.Series, notes: list[str] | None = None, tied: np.ndarray | None = None) -> Axis:
    """With `notes`, labels that look like mistakes are remarked on, or refused.

    If only the `tied` rows need an order, each other row of a scattered column has a label of its own, unsorted.
    """
    if (starts := _stretches(column)) is not None:
        axis = axis_of(column.iloc[starts])
        if axis.labels.dtype.kind in "bif":  # which need no remark
            return Axis(axis.labels, axis.codes.repeat(np.diff(starts, append=len(column))))
    if column.dtype == object:
        column = column.map(hashable, na_action="ignore")
    codes, distinct = (None, column) if _is_scattered(column) else pd.factorize(column)
    values, is_blank = np.asarray(distinct), np.False_ if codes is None else codes < 0
    if values.dtype == object:
        values = typed_labels(values)
    if values.dtype.kind == "f":  # 0.1 in single precision is 0.1, and not 0.10000000149
        values = (values if values.dtype.itemsize >= 8 else values.astype(str)).astype(float, copy=False)
    if values.dtype.kind in "uf" and ((values == np.rint(values)) & (np.abs(values) < LARGEST_INTEGER)).all():
        values = values.astype(np.int64)
    if is_blank.any() and notes is not None:
        first = where(column, int(is_blank.argmax()))
        notes.append(
            f"{column.name} has no value in {counted(int(is_blank.sum()), 'row')}, such as {first}: "
            f"the label there is {NULL}, and its other labels become text"
        )
    if codes is None and tied is not None:
        axis, codes = _sorted(values[tied]), np.arange(len(values), dtype=np.int32)
        codes[tied] = axis.codes + np.int32(len(values))
        return Axis(np.append(values, axis.labels), codes)
    if values.dtype.kind in "bif" and not is_blank.any():
        axis = _sorted(values)
        return axis if codes is None else Axis(axis.labels, axis.codes.take(codes))
    texts = [_text(each) for each in (values if values.dtype.kind in "mM" else values.tolist())]
    texts += [NULL] * bool(is_blank.any())  # the code of a blank is -1
    labels = GridDimension.of("", [""], ((text,) for text in texts)).columns[""]
    axis = Axis(labels, _small(pd.Index(labels).get_indexer(texts), len(texts))[codes])
    if notes is not None:
        _check_words(column, axis, notes)
    return axis


def _stretches(column: pd.Series) -> np.ndarray | None:
    """Where its value changes, if it is a setting of logs, which holds for many rows on end."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return None
    starts = np.append(0, np.flatnonzero(np.diff(column.array.codes)) + 1)
    return starts if len(starts) < len(column) else None


def _is_scattered(column: pd.Series) -> bool:
    """Whether so few of its numbers recur that to find them first would not shorten the sort."""
    if len(column) < 100 * _SAMPLED or column.dtype not in (np.int64, np.float64):
        return False
    sample = column.iloc[np.random.default_rng(0).integers(len(column), size=10 * _SAMPLED)]
    return sample.nunique() > 0.95 * len(sample) and not column.hasnans


def typed_labels(values: np.ndarray) -> np.ndarray:
    """Numbers in quotes are numbers, unless that would lose something, as in the names 007 or 1.10."""
    values = pd.Series([each.strip() if isinstance(each, str) else each for each in values]).to_numpy()
    texts = {each for each in values if isinstance(each, str)}
    if texts and all(NUMBER.fullmatch(str(each)) and not re.match(r"0\d", str(each)) for each in values):
        is_faithful = len({float(each) for each in texts}) == len(texts)
        return values.astype(float) if is_faithful else values
    return values


def _check_words(column: pd.Series, axis: Axis, notes: list[str]) -> None:
    """A row of units, a total or a slip of the hand would pass for a run."""
    labels, counts = axis.labels.tolist(), np.bincount(axis.codes, minlength=len(axis.labels))
    spellings: dict[str, str] = {}
    for label in labels:
        if (other := spellings.setdefault(fold(label).rstrip("."), label)) != label:
            notes.append(f"{column.name} has both {other!r:.40} and {label!r:.40}, which stay apart")
            break
    words = [at for at, label in enumerate(labels) if not NUMBER.fullmatch(label) and label[:1] not in "[{"]
    if 2 * counts[words].sum() >= len(column):
        return
    for at in words:
        position, word = int((axis.codes == at).argmax()), labels[at]
        is_at_an_end = column.index.name is None and position in (0, len(column) - 1)
        is_slip = any(map(str.isdigit, word)) or word.startswith("#")
        if counts[at] == 1 and (is_at_an_end or is_slip) and len(column) > 2:
            held = "nothing" if word == NULL else repr(word)
            fix = "Correct it" if is_slip else "Remove the row or, if it is a run, move it among the others"
            row = where(column, position)
            raise InputError(
                f"{row} has {held:.60} under {column.name}, where the other rows have numbers. {fix}."
            )
    if named := [labels[at] for at in words if labels[at] != NULL]:
        notes.append(f"{column.name} has {listing(named)} among its numbers, so its labels become text")


def hashable(value: Any) -> Any:
    """A list or a mapping as its JSON text, as a sweep labels it."""
    if isinstance(value, list | tuple | dict | np.ndarray):
        return json.dumps(value, sort_keys=True, ensure_ascii=False, default=_listed)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _listed(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _text(label: Any) -> str:
    text = json.dumps(label) if isinstance(label, bool) else str(canonical(label))
    return unicodedata.normalize("NFC", text)


def measured(column: pd.Series) -> Measured | None:
    """None for a column of text. Among numbers, a word is a NaN that the run wrote."""
    if pd.api.types.is_complex_dtype(column):
        return None
    if pd.api.types.is_numeric_dtype(column):
        is_plain = isinstance(column.dtype, np.dtype)  # else a missing value is no NaN
        return Measured(column.to_numpy(float) if is_plain else column.to_numpy(float, na_value=np.nan))
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, cells = column.cat.codes.to_numpy(), column.cat.categories
    else:
        codes, cells = pd.factorize(column.map(spelt) if column.dtype == object else column.astype(str))
    texts, decimal = [str(cell).strip() for cell in cells], column.attrs.get("decimal")
    if len(texts) > _SAMPLED and all(np.isnan(parse(text, decimal)[0]) for text in texts[:_SAMPLED]):
        return None
    numbers = np.array([*(parse(text, decimal)[0] for text in texts), np.nan])
    is_word = np.isnan(numbers) & np.array([*(text.lower() not in _BLANKS for text in texts), False])
    is_failure = is_word & np.array([*(not _DIVERGED.fullmatch(text) for text in texts), False])
    if np.count_nonzero(~np.isnan(numbers)) < np.count_nonzero(is_failure):
        return None
    failures = {int(position): texts[codes[position]] for position in np.flatnonzero(is_failure[codes])}
    for position, word in failures.items():
        if any(map(str.isdigit, word)) and not word.startswith("#"):  # #DIV/0! is Excel's word for a failure
            raise InputError(
                f"{where(column, position)} holds {word!r:.60} under {column.name}, which is not a plain number. "
                "Correct it, or leave the column out with --ignore."
            )
    return Measured(np.where(is_word, WRITTEN_NAN, numbers), failures, codes)


def spelt(cell: Any) -> Any:
    """A cell among objects, in a form that pandas does not take for a blank unless it is one."""
    return "nan" if isinstance(cell, float) and np.isnan(cell) and is_written(cell) else hashable(cell)
