"""The runs that narrow a forecast or a constant most, for a budget."""

import contextlib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lampost.announcing import duration
from lampost.cube.call_seconds import CALL_SECONDS, with_call_seconds
from lampost.errors import InputError, unknown
from lampost.importing.sources import read_runs
from lampost.scalars import parse_duration
from lampost_analysis import runs
from lampost_analysis.laws.finding import Finding, Optimum, strict
from lampost_analysis.laws.fitting import Source, fit_stated, with_data
from lampost_analysis.laws.formula.linear import (
    spare_levels,
)
from lampost_analysis.laws.optimum import optima_of
from lampost_analysis.laws.points import Data, Points, groups_of, names_of
from lampost_analysis.laws.statement import StatedLaw, state_law
from lampost_analysis.laws.suggesting import candidates as possible
from lampost_analysis.laws.suggesting.curves import curve_ends
from lampost_analysis.laws.suggesting.next_study import write_study
from lampost_analysis.laws.suggesting.outlook import Outlook

_MOST_REPEATS = 8
_WORTHWHILE = 0.97  # runs that leave more than this share of the law's interval do not help


@dataclass(frozen=True, repr=False)
class Suggestion:
    """The result of `suggest`. `runs` has a row for each run to do, and `costs` what each would cost.

    A width is that of the target's 95% interval: for a forecast, the one for a new run, and on average if there are
    several. The `law_` widths leave out that run's own noise. The widths are NaN if the law cannot be fitted yet.
    """

    runs: pd.DataFrame
    costs: np.ndarray
    budget: float
    target: str
    width_now: float = math.nan
    width_after: float = math.nan
    law_width_now: float = math.nan
    law_width_after: float = math.nan
    notes: tuple[str, ...] = ()
    _is_timed: bool = field(default=False, repr=False)

    @property
    def cost(self) -> float:
        """Of all the runs together."""
        return float(self.costs.sum())

    def to_dict(self) -> dict[str, Any]:
        """What `lampost suggest --format json` prints."""
        found = {"runs": self.runs.to_dict("records"), "cost": self.cost, "costs": self.costs.tolist()}
        names = ("budget", "target", "width_now", "width_after", "law_width_now", "law_width_after")
        return strict(found | {name: getattr(self, name) for name in names} | {"notes": list(self.notes)})

    def __repr__(self) -> str:
        amount, lines = duration if self._is_timed else "{:.3g}".format, [*self.notes]
        if len(self.runs):
            shown = self.runs.map(_in_full).assign(**{"cost of each": [*map(amount, self.costs)]})
            table = shown.groupby([*shown], sort=False).size().reset_index(name="runs", allow_duplicates=True)
            lines.append(
                f"{len(self.runs):,} run{'s' * (len(self.runs) > 1)}, for {amount(self.cost)} of a budget of "
                f"{amount(self.budget)}:\n{table.to_string(index=False)}"
            )
        if len(self.runs) and not math.isnan(self.width_after):
            now = f"{self.width_now:.3g} wide" if math.isfinite(self.width_now) else "unbounded"
            verb = "narrow to" if self.width_after < self.width_now else "then be"
            lines.append(
                f"The interval of {self.target} is {now}, and should {verb} {self.width_after:.3g}."
                + f" For the law alone, that is from {self.law_width_now:.3g} to {self.law_width_after:.3g}."
                * (self.law_width_after != self.width_after)
            )
        return "\n".join(lines)


def _in_full(label: Any) -> str:
    """Users copy these labels, so no digit may be lost."""
    if isinstance(label, bool) or not isinstance(label, int | float):
        return str(label)
    return f"{label:g}" if float(f"{label:g}") == label else f"{label:.15g}"


def suggest(
    source: Source,
    *,
    budget: float | str,
    target: str | Mapping[str, Any] | list[Mapping[str, Any]] | None = None,
    cost: str | float | None = None,
    candidates: Source | None = None,
    out: str | os.PathLike[str] | None = None,
    **keys: Any,
) -> Suggestion:
    """The runs that would narrow a target most, for a law that `keys` state as they do for `fit_law`.

    Args:
        source: the runs so far: a cube or a table.
        budget: the most to spend, in the units of `cost`. Without `cost`, a time such as "8h".
        target: a constant's name, or the place of a forecast as `predict` takes it.
        cost: a run's cost as an expression. For a cube it defaults to a law fitted to its calls' times.
        candidates: a table of the runs to choose from, each at most once. By default they are the grid and a
            little more, with repeats.
        out: for a cube, the file of a study that computes just these runs.
    """
    try:
        most = float(str(budget))
    except ValueError:
        most = parse_duration(budget, "budget")
        if cost not in (None, CALL_SECONDS):
            raise InputError(
                f"budget: {cost} has no known unit, so give a plain number, not {budget}."
            ) from None
    if not 0 < most < math.inf:
        raise InputError(f"budget must be a positive number or a time such as 8h, and not {budget!r}.")
    if not (target := target or keys.get("predict")):
        raise InputError("suggest needs a target: a constant's name, or a place such as target='{N: 7e10}'.")
    stated = keys | {"predict": None if isinstance(target, str) else target, "optimal": None}

    def work(data: Data) -> Suggestion:
        is_cube = isinstance(data, xr.Dataset)
        if out is not None and not is_cube:
            raise InputError("--out writes a study, which needs a cube. For a table, use --format json.")
        if cost is None and not (is_cube and CALL_SECONDS in (data := with_call_seconds(data))):
            raise InputError("the runs were not timed, so give their cost as a formula: cost='6 * N * D'.")
        listed = None if candidates is None else read_runs(candidates).reset_index(drop=True)
        try:
            law = state_law("law", stated, names_of(data))
        except InputError as error:
            raise InputError(str(error).replace("predict", "target")) from None
        found = _Planner(law, data, target, str(CALL_SECONDS if cost is None else cost), listed).within(most)
        if out is not None and len(found.runs):
            write_study(data, found.runs, Path(out))
        return found

    return with_data(source, keys, work)


class _Planner:
    """The candidates, in `options`: each is one run, or for a law of an optimum all the runs across one valley."""

    def __init__(
        self, law: StatedLaw, data: Data, target: Any, cost: str, listed: pd.DataFrame | None
    ) -> None:
        if law.kind != "fit" or not law.variables or not law.bootstrap:
            raise InputError("suggest needs a formula under `fit`, with a variable, and with intervals on.")
        (_, points), *others = groups_of(law, data)
        if others:
            raise InputError(f"suggest plans for one group. Choose a value of {law.by[0]} with `where`.")
        self.constant = target if isinstance(target, str) else ""
        if not (rivals := [each for each in law.formulas if self.constant in ("", *each.constants)]):
            raise unknown("constant in target:", target, [n for each in law.formulas for n in each.constants])
        self.law = law = replace(law, formulas=rivals)
        self.finding, self.obstacle = _fitted(law, data)
        self.optima: list[Optimum] = self.finding.optima if self.finding else []
        if law.goal and len(points) and not self.finding:
            with contextlib.suppress(InputError):
                self.optima = optima_of(law, points).found
        self.names = possible.settings_of(law, data, points)
        table = self._grid(data, points) if listed is None else self._listed(data, points, listed)
        table = possible.completed(law, data, table)
        if law.goal:
            table = possible.around_optima(law, table, self.optima, law.over)
            repeats = round(len(np.unique(points.run)) / max(len(np.unique(points.setting)), 1)) or 1
            table = table.loc[table.index.repeat(repeats if listed is None else 1)].reset_index(drop=True)
        if table.empty:
            raise InputError("no candidate is left once `where` has chosen. List some with candidates=FILE.")
        expression = law.definitions.in_terms_of(law.definitions.expression(cost, "cost", [*table]), table)
        self.is_timed = cost == CALL_SECONDS
        done = _with_columns(data, points, expression.names - set(table))
        self.costs, self.notes = possible.costs_of(expression, table, done, self.names)
        self.table = table
        self.option = table[".valley"].factorize()[0] if law.goal else np.arange(len(table))
        self.options = table[law.variables].astype(float).groupby(self.option).mean()
        self.stock = self._stock(data, points, is_listed=listed is not None)

    def _grid(self, data: Data, points: Points) -> pd.DataFrame:
        table, free = points.table, self.law.variables
        if table.empty and (self.law.goal or isinstance(data, pd.DataFrame)):
            raise InputError(
                f"{self.obstacle} For a first design, list runs to choose from with candidates=FILE."
            )
        if self.law.goal:
            return possible.valleys_of(self.law, table, self.names, self.optima)
        if self.finding and (solution := self.finding.solution):  # a new curve ends where an old one does
            is_end = curve_ends(solution) == pd.DataFrame(solution.problem.variables)
            free = [name for name in free if name not in is_end or is_end[name].all()]
            if (rows := is_end.all(axis=1).to_numpy()).any():
                table = table.loc[self.finding.points.index[rows]]
        # A first design needs cheap runs.
        return possible.grid_of(self.law, data, table, self.names, free, before=3 * bool(self.obstacle))

    def _listed(self, data: Data, points: Points, table: pd.DataFrame) -> pd.DataFrame:
        """The user's candidates. They may leave out what all runs share, and their other columns stay with them."""
        missing = [name for name in self.names if name not in table]
        used = self.law.definitions.sources([*self.law.variables, *self.law.over])
        for name in (name for name in missing if name in used or points.table[name].nunique() != 1):
            raise InputError(f"candidates: the table needs a column {name}. It has {', '.join(table)}.")
        if isinstance(data, pd.DataFrame):
            known = {*table} - self.law.definitions.sources(self.law.measured.names)
        else:
            known = {
                name for name, each in runs.parameters(data).items() if each.is_given and not each.is_whole
            }
        self.names = [name for name in table if name in known - {runs.REPEAT} or name in self.names] + missing
        return table.assign(**{name: points.table[name].iloc[0] for name in missing})

    def _stock(self, data: Data, points: Points, is_listed: bool) -> np.ndarray:
        """How often each option may be taken."""
        if self.law.goal:
            seen = pd.DataFrame([each.at for each in self.optima], columns=self.law.variables)
            new, old = (each.map("{:.1e}".format) for each in (self.options, seen))
            return (possible.times_done(new, old, self.law.variables) == 0).astype(int)
        names = [name for name in self.names if name in points.table]
        is_new = possible.times_done(self.table, points.table, names) == 0
        is_safe = possible.times_done(self.table, points.lost, names) == 0  # it has not diverged before
        study = runs.study_of(data) if isinstance(data, xr.Dataset) else {}
        solution = None if self.obstacle or not self.finding else self.finding.solution
        is_noisy = solution.refits.stretch is not None if solution else points.noise is not False
        is_random = "seed" in study if study.get("grid") else is_noisy
        if is_listed:  # a list that holds new runs may well hold the old ones too
            return (is_safe & (is_new | (is_random and not is_new.any()))).astype(int)
        return is_safe * np.where(is_random, _MOST_REPEATS, is_new)

    def within(self, budget: float) -> Suggestion:
        prices = np.bincount(self.option, self.costs)
        if (cheapest := prices[self.stock > 0].min(initial=math.inf)) > budget * (1 + 1e-12):
            amount = duration if self.is_timed else "{:.3g}".format
            what = "set of runs that gives a new optimum" if self.law.goal else "run"
            raise InputError(
                f"budget: {amount(budget)} is less than the cheapest {what}, which costs {amount(cheapest)}."
                if cheapest < math.inf
                else "every candidate has been run already. List new ones with candidates=FILE."
            )
        target = self.constant or "the forecast" + "s" * (len(self.law.predict) > 1)
        if self.finding and not self.obstacle:
            where = self.law.where and self.law.definitions.in_terms_of(self.law.where, self.law.variables)
            outlook = Outlook(self.finding, self.constant, self.options, where)
            counts, widths = outlook.plan(prices, self.stock, budget)
            if not widths["law_width_after"] < _WORTHWHILE * widths["law_width_now"]:
                counts, widths = 0 * counts, outlook.widths(0 * counts)
                self.notes.append(f"No run within the budget would narrow the interval of {target} much.")
            elif budget - counts @ prices > max(prices.max(), budget / 2):
                self.notes.append(
                    "More of these runs would add little. List larger ones with candidates=FILE."
                )
        else:
            counts, widths = self._first_design(prices, budget), {}
            self.notes.append(
                f"The law cannot be fitted yet: {self.obstacle}\nHere is a first design to start from. Ask again "
                "once these runs are done."
            )
        rows = np.repeat(np.arange(len(self.table)), counts[self.option])
        rows = rows[np.lexsort([self.option[rows], prices[self.option[rows]]])]
        chosen = self.table[self.names].iloc[rows].reset_index(drop=True)
        return Suggestion(
            chosen, self.costs[rows], budget, target, **widths, notes=(*self.notes,), _is_timed=self.is_timed
        )

    def _first_design(self, prices: np.ndarray, budget: float) -> np.ndarray:
        """Twice as many options as constants, as far apart as half the budget allows, since more will follow."""
        count = 2 * max(len(each.constants) for each in self.law.formulas) + 1
        rows = np.flatnonzero(self.stock)
        rows = rows[np.argsort(prices[rows], kind="stable")]
        rows = rows[: max(np.count_nonzero(prices[rows] <= budget / count / 2), count)]
        places = self.options.iloc[rows].rank(method="dense", pct=True).to_numpy()
        counts, gaps = np.zeros(len(prices), dtype=int), np.full(len(rows), np.inf)
        for _ in range(count):
            gaps[prices[rows] > budget * (1 + 1e-12) - counts @ prices] = 0
            if gaps.max() > 0:
                counts[rows[best := gaps.argmax()]] = 1
                gaps = np.minimum(gaps, np.linalg.norm(places - places[best], axis=1))
        return counts


def _fitted(law: StatedLaw, data: Data) -> tuple[Finding | None, str]:
    """The law on the runs so far; and why it cannot guide the choice, if it cannot."""
    try:
        (finding,) = fit_stated(law, data).groups
    except InputError as error:
        return None, str(error)
    solution = finding.solution
    assert solution
    places = pd.DataFrame(solution.problem.variables)
    if fixed := [name for name in places if places[name].nunique() < 2]:
        return finding, f"all the runs have the same {fixed[0]}."
    if solution.has_noisy_curves and spare_levels(solution.slopes, solution.run) < 0.5:
        return finding, "the curves are too few to show how much one run differs from the next."
    is_enough = len(places.drop_duplicates()) >= (count := len(finding.constants)) < len(places)
    return finding, "" if is_enough else f"its {count} constants need more runs."


def _with_columns(data: Data, points: Points, names: frozenset[str] | set[str]) -> pd.DataFrame:
    """The runs so far, with these columns too."""
    if isinstance(data, pd.DataFrame) or not (wanted := sorted(names & set(data.data_vars))):
        return points.table
    return runs.cells(data, wanted)
