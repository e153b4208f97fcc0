"""Which rows are one run. Rows with the same labels may be its restart, a repeat, or another setting altogether."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lampost.data.numbers import is_written
from lampost.data.options import counted, listing
from lampost.errors import InputError
from lampost.importing.columns import Axis, Measured, axis_of, combined, occurrence, where


@dataclass(frozen=True)
class Rows:
    """A table's rows by their labels."""

    table: pd.DataFrame
    setting: Axis  # the combination of the axes other than the steps
    step: Axis | None
    mark: Axis | None  # such as the seed
    logs: np.ndarray | None  # the log that each is from, if a log is known to be of one run
    values: Mapping[str, Measured]  # those that are measured in each row
    is_surely_step: bool = True


class RunFinder:
    """Cuts the rows into stretches, within which the step only rises, and joins those into runs."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.count = rows, len(rows.table)
        self.groups = combined([rows.setting, rows.mark], self.count) if rows.mark else rows.setting
        self.cells = combined([self.groups, rows.step], self.count) if rows.step else self.groups
        self.is_changed, self.is_again = self._written_again()
        self.is_ordered = True
        self.stretches = self._stretches()

    def _written_again(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that change a number of their cell, and those too that copy a row.

        Loggers give one step several rows, each with its own variables. What those share, such as the time, is no news.
        """
        is_changed, is_copy = np.zeros((2, self.count), dtype=bool)
        if len(self.cells.labels) == self.count or not self.rows.values:
            return is_changed, is_copy
        cells = self.cells.codes
        rows = np.flatnonzero((np.bincount(cells) > 1)[cells])
        rows = rows[np.argsort(cells[rows], kind="stable")]
        has = np.column_stack([is_written(each.at(rows)) for each in self.rows.values.values()])
        kinds = np.packbits(has, axis=1)
        for column, values in zip(has.T, self.rows.values.values(), strict=True):
            own = np.flatnonzero(column)
            is_same_cell = cells[rows[own[1:]]] == cells[rows[own[:-1]]]
            earlier, later = own[:-1][is_same_cell], own[1:][is_same_cell]
            gains, lacks = (
                (kinds[a] & ~kinds[b]).any(axis=1) for a, b in ((later, earlier), (earlier, later))
            )
            differs = values.at(rows[later]).view(np.int64) != values.at(rows[earlier]).view(np.int64)
            is_changed[rows[later]] |= differs & ~(gains & lacks & (self.rows.step is not None))
            is_copy[rows[later]] |= ~gains & ~lacks
        return is_changed, is_changed | is_copy

    def _stretches(self) -> Axis:
        step, logs = self.rows.step, self.rows.logs
        parts = self.groups
        if logs is not None:
            parts = combined([parts, Axis(np.arange(int(logs[-1]) + 1), logs)], self.count)
        if step is not None and (logs is None or self.is_again.any()):
            order = np.argsort(parts.codes, kind="stable")
            steps, is_new = step.codes[order], np.diff(parts.codes[order]) != 0
            goes_back = ~is_new & (
                (steps[1:] < steps[:-1]) | (self.is_again[order[1:]] & (steps[1:] == steps[:-1]))
            )
            if 3 * np.count_nonzero(goes_back) <= np.count_nonzero(~is_new):
                codes = np.zeros(self.count, dtype=np.int32)
                codes[order[1:]] = np.cumsum(is_new | goes_back, dtype=np.int32)
                return combined([Axis(np.arange(codes.max() + 1), codes)], self.count)
            self.is_ordered = False  # such as by step, with the repeats side by side
        if not self.is_again.any() or (step is None and logs is not None):
            return parts
        cells = combined([parts, step], self.count) if step else parts
        return combined([parts, occurrence(cells.codes)], self.count)

    def runs(self, duplicates: str | None, ignored: Sequence[str]) -> tuple[np.ndarray, InputError | None]:
        """The number of each stretch's run, and the refusal for the first that could be a restart or a repeat."""
        rows, examples = self.rows, self.stretches.labels
        is_new = np.diff(self.groups.codes[examples], prepend=-1) != 0
        if is_new.all() or duplicates == "restart":
            return np.cumsum(is_new) - 1, None
        changes, copies = (
            np.bincount(self.stretches.codes[each], minlength=len(examples)) > 0
            for each in (self.is_changed, self.is_again)
        )
        if rows.step is None and (rows.mark is None or duplicates):
            return np.arange(len(examples)), None
        first, second, last = self._extents()
        kinds = combined([axis_of(rows.table[name].iloc[examples]) for name in ignored], len(examples)).codes
        doubt, begins, reach = None, 0, 0
        for at in range(len(examples)):
            is_one_log = (
                at > 0 and rows.logs is not None and rows.logs[examples[at]] == rows.logs[examples[at - 1]]
            )
            if is_new[at]:
                begins = at
            elif not is_one_log and (copies[at] or first[begins] < first[at] < second[begins]):
                is_resumed = self.is_ordered and first[at] >= second[begins]
                was_cut_short = reach < last[at] and self.is_ordered
                if duplicates == "repeat":
                    is_new[at] = True
                elif is_resumed:
                    is_sure = rows.is_surely_step or rows.mark is not None or first[at] < reach
                    doubt = doubt if is_sure else doubt or at
                elif rows.mark is None:
                    is_new[at] = True
                    doubt = doubt or (at if was_cut_short and kinds[at] == kinds[at - 1] else None)
                elif changes[at] and not was_cut_short:
                    is_new[at] = kinds[at] != kinds[at - 1]
                    doubt = doubt if is_new[at] else doubt or at
            reach = last[at] if is_new[at] else max(reach, last[at])
        return np.cumsum(is_new) - 1, self._refusal(doubt) if doubt else None

    def _extents(self) -> np.ndarray:
        """The first, second and last step of each stretch, by their positions on the axis."""
        extents = np.zeros((3, len(self.stretches.labels)), dtype=np.int64)
        if self.rows.step is not None:
            steps = pd.Series(self.rows.step.codes)
            extents[[0, 2]] = steps.groupby(self.stretches.codes).agg(["min", "max"]).to_numpy().T
            seconds = (
                steps.where(steps > extents[0][self.stretches.codes]).groupby(self.stretches.codes).min()
            )
            extents[1] = seconds.fillna(0)
        extents[1] = np.maximum(extents[1], extents[0] + 1)
        return extents

    def _places(self, *stretches: int) -> str:
        starts = (int((self.stretches.codes == each).argmax()) for each in stretches)
        return " and ".join(dict.fromkeys(where(self.rows.table, start) for start in starts))

    def _refusal(self, stretch: int) -> InputError:
        table, same = self.rows.table, "the same axes" + " and seed" * (self.rows.mark is not None)
        differing = ""
        if self.rows.step is None:
            pair = table.iloc[self.stretches.labels[stretch - 1 : stretch + 1]].astype(str)
            differing = f" They differ in {listing(list(table.columns[pair.nunique() > 1]))}."
        return InputError(
            f"the runs that begin at {self._places(stretch - 1, stretch)} have {same}, and nothing shows whether the "
            f"second is a restart or a repeat.{differing} If a parameter tells them apart, add it to --axes. "
            "If not, give --duplicates restart to let the later numbers stand, or --duplicates repeat to keep both."
        )

    def note_restarts(self, runs: np.ndarray, notes: list[str]) -> None:
        """Counts the rows that replace a number of their own run."""
        is_restart = np.diff(runs, prepend=-1) == 0
        if is_restart.any() and (count := int((self.is_changed & is_restart[self.stretches.codes]).sum())):
            notes.append(f"{counted(count, 'row')} logged again by the same run: the later numbers stand")

    def refuse_forgotten(self, runs: np.ndarray, columns: Sequence[str], settings: Collection[str]) -> None:
        """Raises `InputError` for a column that shows that rows with the same axes are of different settings."""
        examples = self.stretches.labels
        setting = self.rows.setting.codes[examples]
        if len(examples) == len(self.rows.setting.labels):
            return
        for name in columns:
            column = self.rows.table[name]
            is_steady = self._one_label_each(column.head(1000)) is not None  # which rules most out at once
            if not is_steady or (labels := self._one_label_each(column)) is None:
                continue
            is_other = labels[1:] != labels[:-1]
            pairs = is_other & (setting[1:] == setting[:-1])
            # With no seed to say that they are repeats, runs must agree in all that is not known to be measured.
            is_stray = column.dtype.kind in "iuf" and "seed" not in name.lower()
            if self.rows.step is None:
                is_stray &= self.rows.mark is None and name not in self.rows.values
            else:
                is_stray &= not self._are_numbered()
            if name not in settings and (
                self.rows.logs is not None
                or not (is_stray or self._is_like_a_setting(column, labels, setting))
            ):
                # Within one curve, anything that holds for a whole stretch and then changes is a sign.
                pairs &= (
                    (runs[1:] == runs[:-1])
                    & (labels[1:] >= 0)
                    & (labels[:-1] >= 0)
                    & (self.rows.step is not None)
                )
            if pairs.any():
                at = int(pairs.argmax())
                shown = " and ".join(f"{each!r:.40}" for each in column.iloc[examples[at : at + 2]].tolist())
                is_number = name not in settings and column.dtype.kind in "biuf"
                measured = ", in --values if it was measured," * is_number
                raise InputError(
                    f"{self._places(at, at + 1)}: rows with the same axes differ in {name} ({shown}), so they would "
                    f"be taken for one setting. Put {name} in --axes{measured} or in --ignore if it does not matter."
                )

    def _are_numbered(self) -> bool:
        """Whether the marks say that runs are repeats. One that no two settings share is only a run's name."""
        mark, settings = self.rows.mark, self.rows.setting.labels
        return mark is not None and (len(mark.labels) < len(self.groups.labels) or len(settings) == 1)

    def _one_label_each(self, column: pd.Series) -> np.ndarray | None:
        """For each stretch the code of its label, with -1 for a blank. None if the column changes within one."""
        codes = pd.factorize(column.map(str, na_action="ignore") if column.dtype == object else column)[0]
        stretches = self.stretches.codes[: len(codes)]
        labels = np.empty(len(self.stretches.labels), dtype=codes.dtype)
        labels[stretches] = codes
        return labels if (labels[stretches] == codes).all() else None

    def _is_like_a_setting(self, column: pd.Series, labels: np.ndarray, setting: np.ndarray) -> bool:
        """A parameter has few values, which recur. A measurement, a name or a date has another in nearly every run."""
        counts = np.bincount(labels[labels >= 0], minlength=1)
        is_text = column.dtype.kind not in "biuf" and column.name not in self.rows.values
        if "seed" in str(column.name).lower():
            return False
        known = column.iloc[self.stretches.labels] if column.dtype.kind in "iuf" else pd.Series(0, setting)
        may_be_set = column.name != [None, *self.rows.values][-1] and known.min() > 0
        if 2 * counts[counts > 1].sum() <= counts.sum():  # with one setting, nothing has the chance to recur
            is_wide = may_be_set and (known >= 10 * known.groupby(setting).transform("min")).any()
            return not self._are_numbered() and (is_wide or (is_text and not setting.any()))
        if may_be_set and 10 * known.min() <= known.max():
            return True  # measurements that span a decade do not recur
        strays = np.count_nonzero(counts == 1)
        if column.name in self.rows.values and strays > (1 if setting.any() or self.rows.mark is None else 0):
            return False  # such as an accuracy that is mostly 1
        if (mark := self.rows.mark) and not is_text and 2 * len(mark.labels) <= len(labels):
            # The settings share their seeds, so another setting would have seeds of its own, or be the odd one out.
            pairs = np.unique([mark.codes[self.stretches.labels], labels], axis=1)
            return pairs.shape[1] == len(mark.labels) or 4 * counts.max() >= 3 * counts.sum()
        return is_text or len(counts) <= 2 * np.bincount(setting).max() or 2 * counts.max() > counts.sum()
