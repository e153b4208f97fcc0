"""Laws of an optimum: the lowest point of each valley, between the points of its grid."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from lampost.errors import InputError
from lampost_analysis.laws.estimate import Estimate
from lampost_analysis.laws.finding import Finding, Optimum
from lampost_analysis.laws.points import LeftOut, Points, evaluated
from lampost_analysis.laws.statement import StatedLaw
from lampost_analysis.laws.valleys import Doubts, is_log_spaced, lowest, open_sides, profile, roughness
from lampost_analysis.runs import codes, numbers_in

_EDGE = "the best value lies on the edge of the grid, so the optimum may lie beyond it"
_SAME = 0.02  # budgets that differ by less than this share are one, since sizes are rounded
_FEWEST_DRAWS = 1000
_OWN_FREEDOM = 6  # that a setting's variance needs, to count as much as that of all settings


@dataclass(frozen=True)
class Optima:
    """The optima inside the grid as `points`, every optimum as `found`, and the mean at each grid point."""

    points: Points
    found: list[Optimum]
    valleys: pd.DataFrame
    curves: pd.DataFrame | None

    def add_to(self, finding: Finding) -> None:
        finding.optima, finding.valleys, finding.curves = self.found, self.valleys, self.curves
        if finding.formula and self.points.draws is not None:
            finding.points[".lower"], finding.points[".upper"] = np.quantile(
                self.points.draws, [0.025, 0.975], axis=0
            )


def optima_of(law: StatedLaw, points: Points) -> Optima:
    """An optimum for each value of the formula's variables, from the means over repeats."""
    rows = pd.concat(
        [points.table.assign(**{".y": points.value * (-1 if law.is_maximised else 1)}), points.lost]
    )
    rows = rows.reset_index(drop=True).fillna({".y": np.inf})
    rows[".se"] = pd.Series(np.nan if points.error is None else points.error, index=range(len(points)))
    carried = [name for name in sorted(law.names | {*law.variables, *law.over}) if name in rows]
    rows = rows.assign(**{name: numbers_in(rows[name]) for name in (*law.over, *law.variables)})
    rows = rows.dropna(subset=[*law.over, *law.variables])
    along, rows = _in_valleys(law, points, rows)
    cells = _means(law, rows, carried)
    curves, cells = (cells, _on_common_values(law, cells, along)) if along else (None, cells)
    is_curves = bool(along) or points.run.max() + 1 < len(points)
    valleys = [
        each
        for _, each in cells.groupby(law.variables or np.zeros(len(cells)))
        if np.isfinite(each[".y"]).any()
    ]
    logged = {name: is_log_spaced(cells[name].to_numpy()) for name in law.over}
    grids = [
        np.transpose([np.log(each[name]) if logged[name] else each[name] for name in law.over])
        for each in valleys
    ]
    noise = roughness(
        [profile(grid, each[".y"].to_numpy()[None], 0)[:2] for grid, each in zip(grids, valleys, strict=True)]
    )
    doubts = Doubts(max(law.bootstrap, _FEWEST_DRAWS), seed=int(points.table.index[0]))
    # The points of a curve share much of their noise, and how much is unknown. So each gets both kinds in full.
    chances = doubts.normal(len(cells)) + (
        doubts.normal(cells[".unit"].max() + 1)[:, cells[".unit"]] if is_curves else 0
    )
    found, tables = [], []
    for grid, valley in zip(grids, valleys, strict=True):
        errors = valley[".se"].fillna(noise).to_numpy()
        optimum, draws = _located(
            law, valley, grid, valley[".y"].to_numpy() + errors * chances[:, valley.index], doubts, logged
        )
        found.append(optimum)
        tables += [] if optimum.on_edge else [draws]
    edges = [LeftOut(_EDGE, each.at) for each in found if each.on_edge]
    if not tables:
        raise InputError(
            f"{law.measured.key}: the best {law.measured.text} is at an end of {' or '.join(law.over)} everywhere, "
            "so no optimum lies inside the grid. Extend the grid past that end."
        )
    table = pd.concat([each.head(1) for each in tables], ignore_index=True)
    values = np.transpose([evaluated(law.response, each).astype(float) for each in tables])
    notes = [f"The values of {along} do not recur, so each curve is interpolated first."] * bool(along)
    if not np.isfinite(values).all():
        raise InputError(f"{law.response.key}: {law.response.text} is undefined at some of the optima.")
    inside = Points(
        table,
        values[0],
        np.arange(len(table)),
        _errors(values),
        noise=True,
        draws=values[1:],
        left_out=(*map(_as_the_worst, points.left_out), *edges),
        notes=(*points.notes, *notes),
    )

    def shown(means: pd.DataFrame) -> pd.DataFrame:
        return means[[*law.variables, *law.over]].assign(
            **{".value": means[".y"] * (-1 if law.is_maximised else 1)}
        )

    return Optima(inside, found, shown(cells), None if curves is None else shown(curves))


def _as_the_worst(entry: LeftOut) -> LeftOut:
    return replace(
        entry, reason=entry.reason + ", so it counts as the worst" * entry.reason.startswith("diverged")
    )


def _errors(values: np.ndarray) -> np.ndarray:
    """Each optimum's standard error, drawn halfway to the typical one, since it is itself a rough estimate."""
    size = values[0] if values.min() > 0 else np.ones(values.shape[1])
    variances = (np.log(values) if values.min() > 0 else values).var(axis=0) + 1e-24
    return size * np.sqrt((variances + np.median(variances)) / 2)


def _in_valleys(law: StatedLaw, points: Points, rows: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """The variable that changes along curves without recurring, if any; and the rows, with near values made one."""
    near = rows.assign(**{name: _rounded(rows[name].to_numpy()) for name in law.variables})
    places = pd.Series(codes(near, law.over)).groupby(codes(near, law.variables)).transform("nunique")
    along = ""
    merges_none = (
        codes(near, [*law.variables, *law.over]).max() == codes(rows, [*law.variables, *law.over]).max()
    )
    if np.mean(places >= 3) > 0.8:
        rows = near if merges_none else rows
    elif law.variables and (points.run.max() + 1 < len(points) or np.mean(places >= 3) < 0.5):
        along = max(law.variables, key=lambda name: rows[name].nunique())
        if rows.groupby(law.over)[along].nunique().median() < 3:
            raise InputError(
                f"over: too few values of {', '.join(law.over)} were run at each {' and '.join(law.variables)}, and "
                "the runs form no curves. An optimum needs three, or curves that overlap."
            )
    # A seed that is new for every run tells all rows apart, and would hide any axis.
    repeats = [name for name in points.repeats if rows[name].nunique() < len(np.unique(points.run)) / 2]
    done = rows[: len(points)]
    cell = codes(done, [*law.variables, *law.over, *repeats])
    few = [name for name in points.inputs if 4 * rows[name].nunique() <= len(rows)]
    for name in dict.fromkeys([*points.parameters, *sorted(few, key=lambda name: rows[name].nunique())]):
        if (
            name not in (*points.repeats, *points.along * bool(along))
            and (done[name].groupby(cell).nunique() > 1).any()
        ):
            raise InputError(
                f"over: {name} varies too, and the law does not account for it. Add it to `over` or `by`, or fix "
                f"it with `where`, as in where: {name} == {done[name].tolist()[-1]!r}."
            )
    return along, rows


def _rounded(values: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(values, return_inverse=True)
    cluster = np.cumsum(np.diff(distinct, prepend=-np.inf) > _SAME * np.abs(distinct))
    clusters = pd.Series(distinct).groupby(cluster)
    is_tight = (clusters.transform("max") - clusters.transform("min") <= 2 * _SAME * np.abs(distinct)).all()
    return clusters.transform("median").to_numpy()[places] if is_tight else values


def _means(law: StatedLaw, rows: pd.DataFrame, carried: list[str]) -> pd.DataFrame:
    """A row for each grid point, with the mean `.y` and its standard error. A `.unit` is a setting."""
    grouped = rows.groupby([*law.variables, *law.over])
    others = [name for name in carried if name not in (*law.variables, *law.over)]
    cells = grouped.agg(
        {name: "mean" if rows[name].dtype.kind == "f" and name not in law.by else "first" for name in others}
        | {".setting": "first"}
    )
    with np.errstate(all="ignore"):
        count, variance = grouped.size(), grouped[".y"].var()
    cells[".y"] = grouped[".y"].mean().where(grouped[".y"].max() < np.inf, np.inf)
    # A variance from a few repeats is rough, so it is drawn towards that of the better settings.
    is_good = (count > 1) & (
        cells[".y"] <= cells[".y"].groupby(law.variables or np.zeros(len(cells))).transform("median")
    )
    size = cells[".y"] ** 2 if rows[".y"].min() > 0 else pd.Series(1.0, cells.index)
    typical = (variance / size)[is_good & np.isfinite(cells[".y"])].mean() * size
    variance = (variance.fillna(0) * (count - 1) + typical * _OWN_FREEDOM) / (count - 1 + _OWN_FREEDOM)
    known = grouped[".se"].mean() ** 2
    cells[".se"] = np.sqrt(known.fillna(variance) / count).where(np.isfinite(cells[".y"]), 0.0)
    cells[".unit"] = pd.factorize(cells[".setting"])[0]
    return cells.reset_index()


def _on_common_values(law: StatedLaw, cells: pd.DataFrame, along: str) -> pd.DataFrame:
    """Each curve at the same values of `along`: two for each curve that is ever the best and has rivals both ways."""
    from scipy.interpolate import PchipInterpolator

    logged, others = is_log_spaced(cells[along].to_numpy()), [name for name in law.variables if name != along]
    curves = [each.sort_values(along) for _, each in cells.groupby([*others, *law.over])]
    x = np.log(cells[along]) if logged else cells[along]

    def at(places: np.ndarray) -> pd.DataFrame:
        tables = []
        for unit, curve in enumerate(curves):
            done = curve[np.isfinite(curve[".y"])]
            own = x[done.index].to_numpy()
            if len(done) > 1:
                inside = places[(own[0] <= places) & (places <= own[-1])]
                columns = _between(done, own, inside) | {".y": PchipInterpolator(own, done[".y"])(inside)}
            else:
                inside = places if done.empty else places[:0]
                columns = {**curve.iloc[0].to_dict(), ".y": np.inf}
            tables.append(
                pd.DataFrame(columns | {along: np.exp(inside) if logged else inside, ".unit": unit})
            )
        return pd.concat(tables, ignore_index=True)

    fine = at(np.linspace(x.min(), x.max(), 200))
    grouped = fine.groupby(law.variables)
    is_inner = (fine[law.over] > grouped[law.over].transform("min")) & (
        fine[law.over] < grouped[law.over].transform("max")
    )
    best = fine[is_inner.all(axis=1) & (fine[".y"] == grouped[".y"].transform("min"))]
    if best.empty:
        return fine
    inner = np.log(best[along]) if logged else best[along]
    return at(np.linspace(inner.min(), inner.max(), min(max(2 * codes(best, law.over).max() + 3, 5), 41)))


def _between(rows: pd.DataFrame, x: np.ndarray, at: np.ndarray) -> dict[str, Any]:
    """Each column at the places `at`, along straight lines, on logs if it is positive."""
    found: dict[str, Any] = {}
    for name, column in rows.items():
        if column.dtype.kind not in "fiu" or column.nunique() < 2:
            found[str(name)] = column.iloc[0]
        elif column.min() > 0:
            found[str(name)] = np.exp(np.interp(at, x, np.log(column.to_numpy(dtype=float))))
        else:
            found[str(name)] = np.interp(at, x, column.to_numpy(dtype=float))
    return found


def _located(
    law: StatedLaw,
    valley: pd.DataFrame,
    grid: np.ndarray,
    draws: np.ndarray,
    doubts: Doubts,
    logged: dict[str, bool],
) -> tuple[Optimum, pd.DataFrame]:
    """One valley's optimum, and a table of every name's value there: first as measured, and then for each draw."""
    best = grid[draws[0] == draws[0].min()]
    is_open = np.any([open_sides(grid, each) for each in best], axis=0)
    on_edge = bool(is_open.any())
    columns: dict[str, Any] = {}
    for axis, name in reversed([*enumerate(law.over)]):
        x, y, rows = profile(grid, draws, axis)
        place, value = lowest(x, y, doubts)
        if on_edge:
            place[0], value[0] = best[0, axis], draws[0].min()
        if not axis:
            is_done = np.isfinite(y[0])
            columns = _between(valley.iloc[rows[is_done]], x[is_done], place) | columns
        columns[name] = np.exp(place) if logged[name] else place
    value = value * (-1 if law.is_maximised else 1)
    table = pd.DataFrame(
        columns | ({law.measured.canonical: value} if law.measured.canonical in valley else {})
    )
    places = {}
    for axis, name in enumerate(law.over):
        own, (lower, upper) = table[name].iloc[0], table[name].quantile([0.025, 0.975])
        lower = -np.inf if is_open[axis, 0] else min(lower, own)
        upper = np.inf if is_open[axis, 1] else max(upper, own)
        places[name] = Estimate.between(own, lower, upper)
    at = {name: float(valley[name].iloc[0]) for name in law.variables}
    return Optimum(at, places, {law.measured.text: float(value[0])}, on_edge), table
