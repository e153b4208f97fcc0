"""A view of a cube as a chart, with its numbers and what a reader should be told."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from lampost.errors import InputError
from lampost.status import Status, status_variable
from lampost_analysis.labels import describe, label, method_name, plain, shortened
from lampost_analysis.plotting.cells import Cells, Readings, read_cells
from lampost_analysis.plotting.chart import GAPS, OFF_SCALE, Chart, Dots, Gaps, Layer, Line, Tiles
from lampost_analysis.plotting.cut import MOST_LINES, Cut, cut
from lampost_analysis.plotting.layout import ChartLayout
from lampost_analysis.plotting.places import Side, Strand, side, strands, tiled_side
from lampost_analysis.plotting.reader import Reader
from lampost_analysis.plotting.scales import LARGEST, ceiling, settled, showable
from lampost_analysis.plotting.view import View
from lampost_analysis.runs import axes
from lampost_analysis.runs.states import STATES

_DASHES = ("-", "--", "-.", ":")
_SAMPLED_MARKERS = "os^"
_LACKS = {Status.FAILED: "a repeat failed", Status.PENDING: "a repeat is pending"}


@dataclass(frozen=True)
class Picture:
    """`points` has a table for each method, indexed by cell. Its `height` is the value, where that is healthy."""

    cut: Cut
    cells: Cells
    chart: Chart
    points: list[pd.DataFrame]
    notes: list[str]

    @property
    def is_empty(self) -> bool:
        return not any((each.x + each.height.fillna(each.wild)).notna().any() for each in self.points)

    def named(self, name: str) -> Chart:
        """The chart, told apart from others on the same axes."""
        if not name:
            return self.chart
        names = [", ".join(filter(None, [plain(name), each])) for each in self.chart.names]
        return replace(
            self.chart, names=names, title=self.chart.title and f"{plain(name)}: {self.chart.title}"
        )

    def table(self) -> pd.DataFrame:
        """The numbers behind the figure: a row for each point that the study did not skip, or each tile in view."""
        cells, view = self.cells, self.cut.view
        columns = {name: rows for name, rows in cells.places.items() if name not in cells.columns}
        columns |= cells.columns | {self.cut.x.text: cells.x}
        for each in cells.methods:
            columns[each.name] = each.values
            if each.errors is not None:
                columns[each.error_name] = each.errors
            if each.repeats is not None:
                columns[f"{each.name}_count"] = each.repeats
            columns[status_variable(each.method) if each.method else "status"] = each.state_words()
        if cells.on_edge.any():
            columns["on_edge"] = cells.on_edge
        rows = self.chart.table.index.to_numpy()
        if view.map and self.cut.across and (*view.xlim, *view.ylim) != (None,) * 4:
            rows = rows[ChartLayout(self.chart).tiles_in_view()]
        table = pd.DataFrame(columns).iloc[rows[cells.is_wanted[rows]]].reset_index(drop=True)
        table.attrs["notes"] = self.notes
        return table


def picture(reader: Reader, view: View, most_lines: int = MOST_LINES, with_derived: bool = True) -> Picture:
    """Read the slice that a view shows."""
    cube = reader.cube
    part = cut(cube, view, most_lines)
    view, cells = part.view, read_cells(reader, part, with_derived)
    cells = replace(cells, methods=cells.methods[:1]) if view.map else cells
    notes = [*part.notes, *(note[0].upper() + note[1:] for note in cells.notes)]
    x, up = _sides(cube, part, cells)
    lines = [Strand("", np.arange(len(cells.x)), False)] if up else strands(cube, part, cells, x, notes)
    rows = np.concatenate([line.rows for line in lines])

    healthy = [np.where(each.states == Status.DONE.value, each.values, np.nan) for each in cells.methods]
    has_healthy = not all(np.isnan(each[rows]).all() for each in healthy)
    framing = healthy if has_healthy else [each.values for each in cells.methods]
    top = (
        ceiling([each[line.rows] for each in framing for line in lines]) if view.yscale == "auto" else np.inf
    )
    values = np.concatenate([each[rows] for each in framing])
    value_scale = settled(view.yscale, values[~(np.abs(values) > top)], () if up else view.ylim)
    is_run = not up and part.along in cube.coords and bool(cube[part.along].attrs.get("whole"))
    is_cut_off = bool(up) or view.ylim == (None, None)

    places = pd.DataFrame({"x": x.places[rows], "up": (up or x).places[rows]}, index=rows)
    places["line"] = np.repeat(np.arange(len(lines)), [len(line.rows) for line in lines])
    points = [
        _points(places, each, value_scale, top if is_cut_off and not is_run else np.inf, is_run)
        for each in cells.methods
    ]
    notes += _omissions(part, cells, points, x)
    if is_cut_off and (count := np.count_nonzero((np.abs(values) > top) & (np.abs(values) < LARGEST))):
        notes.append(f"{count:,} values blow up past {top:.3g}, and are cut off. --yscale log shows them.")

    value_label = part.y.label(cube)
    for step in view.reduce if part.y.text in cube.variables else ():
        value_label = f"{plain(step.partition(':')[0].removeprefix('arg'))} {value_label}"
    chart = Chart(places, "x", [], title=_title(cube, part, cells, rows), xlabel=x.label, xticks=x.ticks)
    chart = replace(chart, xlim=view.xlim, ylim=view.ylim, xscale=view.xscale)
    if up:
        layers = _map_layers(points[0], bool(part.across))
        chart = replace(
            chart, layers=layers, xscale=x.scale, ylabel=up.label, yscale=up.scale, yticks=up.ticks
        )
        chart = replace(chart, shade="height", shade_label=value_label, shade_scale=value_scale)
    else:
        layers = list(_line_layers(cells, points, lines, has_healthy))
        is_graded = len(view.by) == 1 and cells.columns[view.by[0]].dtype.kind in "iuf"
        names = [_name(line, cells.methods[0]) for line in lines]
        chart = replace(chart, layers=layers, named="line", names=names, is_graded=is_graded)
        chart = replace(chart, ylabel=value_label, yscale=view.yscale, ceiling=top)
    return Picture(part, cells, chart, points, notes)


def require_something(picture: Picture) -> None:
    """Refuse, by cause, a figure that would be blank."""
    if picture.is_empty:
        causes = " ".join(picture.notes) or "The study skipped every cell of it, or --where leaves none."
        raise InputError(f"there is nothing to draw of {picture.cut.y.text} in this slice. {causes}")


def _sides(cube: xr.Dataset, part: Cut, cells: Cells) -> tuple[Side, Side | None]:
    """The horizontal side, and a heat map's vertical one."""
    view, is_wanted, name = part.view, cells.is_wanted, part.x.text
    is_tiled = bool(view.map and part.across)
    if is_tiled and name in cube.coords and cube[name].ndim == 1:
        x = tiled_side(cube, cells, name, view.xscale, "\n")
    else:
        is_numeric = cells.x.dtype.kind in "iuf"
        wanted = (
            settled(view.xscale, cells.x[is_wanted], view.xlim, name in cube.coords) if is_numeric else ""
        )
        x = side(part.x.label(cube), cells.x, wanted, is_wanted)
    if is_tiled:
        return x, tiled_side(cube, cells, view.map, "auto", ", ")
    return x, side(label(cube, view.map), cells.columns[view.map], "auto", is_wanted) if view.map else None


def _title(cube: xr.Dataset, part: Cut, cells: Cells, rows: np.ndarray) -> str:
    held = [name for name, home in axes(cube).items() if home in part.pinned]
    title = describe(cube, {name: shortened(cells.columns[name].item(0)) for name in held}, most=4)
    counts = [
        each.repeats[rows][~np.isnan(each.values[rows])] for each in cells.methods if each.repeats is not None
    ]
    if not (found := np.unique(np.concatenate([np.zeros(0, int), *counts])).tolist()):
        return title
    extent = f"{found[0]} to {found[-1]}" if len(found) > 1 else found[0]
    spread = ", ± its standard error" * (cells.methods[0].errors is not None and not part.view.map)
    return f"{title}\nmean over {extent} repeat{'s' * (found[-1] > 1)}{spread}".strip()


def _name(line: Strand, readings: Readings) -> str:
    """A line that has diverged throughout says so in the legend."""
    if not line.label or (readings.states[line.rows] != Status.DIVERGED.value).any():
        return line.label
    words = set(readings.state_words()[line.rows])
    return f"{line.label}: {words.pop() if len(words) == 1 else 'diverged'}"


def _points(places: pd.DataFrame, readings: Readings, scale: str, top: float, is_run: bool) -> pd.DataFrame:
    """The finite start of a diverged curve is `wild`. Any other point that is not healthy has a `gap`."""
    rows = places.index.to_numpy()
    values, states = readings.values[rows], readings.states[rows]
    is_done = states == Status.DONE.value
    shown = showable(np.where(np.abs(values) > top, np.nan, values), scale)
    wild = np.where((states == Status.DIVERGED.value) & is_run, shown, np.nan)
    gap = np.where(is_done, np.where(np.isnan(shown), len(STATES), Status.DONE), states)
    gap = np.where(np.isnan(wild), gap, Status.DONE)
    for code, state in enumerate(_LACKS if readings.lacks is not None else (), len(STATES) + 1):
        gap[(gap == Status.DONE) & (readings.lacks[rows] == state)] = code  # type: ignore[index]
    return places.assign(
        value=values,
        height=np.where(is_done, shown, np.nan),
        wild=wild,
        error=np.nan if readings.errors is None else readings.errors[rows],
        gap=pd.Categorical.from_codes(gap, [*STATES, OFF_SCALE, *_LACKS.values()]),
    )


def _map_layers(points: pd.DataFrame, is_tiled: bool) -> list[Layer]:
    if is_tiled:
        return [
            Tiles("up", points, gap="gap"),
            Gaps("up", points[points.gap.isin(_LACKS.values())], gap="gap"),
        ]
    return [
        Dots("up", points[points.height.notna()], size=1.4),
        Gaps("up", points[points.gap.isin(GAPS)], gap="gap"),
    ]


def _line_layers(
    cells: Cells, points: list[pd.DataFrame], lines: list[Strand], has_healthy: bool
) -> Iterator[Layer]:
    joined, drawn = [at for at, line in enumerate(lines) if line.is_joined and len(line.rows) > 1], 0
    for readings, table in zip(cells.methods, points, strict=True):
        # A curve passes over cells that the study skipped, and breaks at any other without a result.
        table = table[table.gap != "skipped"]
        order = [each.name for each in cells.methods if each.is_sampled == readings.is_sampled].index(
            readings.name
        )
        key = method_name(readings.method or readings.name) * (len(cells.methods) > 1)
        error, is_joined = "error" * (readings.errors is not None), table.line.isin(joined)
        if readings.is_sampled:
            marker = _SAMPLED_MARKERS[order % len(_SAMPLED_MARKERS)]
            yield Dots("height", table, error=error, label=key, marker=marker, is_hollow=True, size=1.2)
        elif table.height.notna().any():
            # Markers tell lines apart, unless they are needed to tell methods apart.
            marker, dashes = "_" if drawn else "." * bool(key), _DASHES[order % len(_DASHES)]
            look = {
                "dashes": dashes,
                "width": 1,
                "is_marked": not drawn,
                "is_sorted": False,
                "marker": marker,
            }
            yield Line("height", table[is_joined], error=error, label=key, **look)  # type: ignore[arg-type]
            yield Dots("height", table[~is_joined], error=error, label=key, marker=marker)
            drawn += 1
        if table.wild.notna().any():
            yield Line(
                "wild",
                table,
                dashes=":",
                label="a run that diverges",
                is_sorted=False,
                is_framed=not has_healthy,
            )
        yield Gaps("", table[table.gap.isin(GAPS)], gap="gap")
    edge = points[0][cells.on_edge[points[0].index]]
    yield Dots("height", edge, marker="o", is_hollow=True, size=2.3, colour="k", label="on the grid's edge")


def _omissions(part: Cut, cells: Cells, points: list[pd.DataFrame], x: Side) -> Iterator[str]:
    """A sentence for each method with points that are not drawn."""
    for readings, table in zip(cells.methods, points, strict=True):
        is_off, sizes = table.gap == OFF_SCALE, table.value.abs()
        counts = {name: table.gap == name for name in ("pending", "failed", "diverged", "invalid")} | {
            "NaN": is_off & sizes.isna(),
            "infinite or huge": is_off & (sizes >= LARGEST),
            "not positive on a log scale": is_off & (sizes < LARGEST) & (table.value <= 0),
            f"where {part.x.text} is not {'positive' if x.scale == 'log' else 'finite'}": table.height.notna()
            & table.x.isna(),
        }
        if found := [f"{mask.sum():,} {cause}" for cause, mask in counts.items() if mask.any()]:
            yield f"Not drawn of {readings.name}: {', '.join(found)}."
        if lacking := table.gap.isin(_LACKS.values()).sum():
            yield f"{lacking:,} means of {readings.name} lack repeats that are pending or failed."
