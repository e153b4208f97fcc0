"""The controls beside the plot. They show a view, and turn each change into another view."""

import html
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import xarray as xr
from bokeh import models
from markupsafe import Markup

from lampost_analysis.labels import describe, shortened
from lampost_analysis.markup import to_html
from lampost_analysis.plotting.cut import members, pin
from lampost_analysis.plotting.picture import Picture
from lampost_analysis.plotting.view import SCALES, View
from lampost_analysis.querying.reduction import reductions_of
from lampost_analysis.runs import REPEAT, axes, parameters, variables
from lampost_analysis.tables import cell_text
from lampost_analysis.viewer.canvas import text_block

_WIDE: dict[str, Any] = {"sizing_mode": "stretch_width"}
_NONE = ""
_UNZOOMED: dict[str, Any] = {"xlim": (None, None), "ylim": (None, None)}

Change = Callable[[View], View]


class Controls:
    """`on_change(change, is_reshaping)` is called at each choice. One that reshapes may change the axes drawn."""

    def __init__(self, on_change: Callable[[Change, bool], None]) -> None:
        self._on_change, self._is_showing = on_change, False
        self._cube = xr.Dataset()
        self._sliders: dict[str, tuple[Any, Any]] = {}
        self._y = self._wired(models.Select(title="Variable", **_WIDE), "y", self._set_y)
        self._x = self._wired(models.Select(title="Against", **_WIDE), "x", self._set_x)
        self._formula = self._wired(
            models.TextInput(placeholder="or an expression", **_WIDE), "formula", self._set_x
        )
        self._along = self._wired(models.Select(title="Varying", **_WIDE), "along", self._set_along)
        self._second = self._wired(models.Select(title="Second axis", **_WIDE), "second", self._set_second)
        self._kind = self._wired(
            models.RadioButtonGroup(labels=["Lines", "Heat map"], **_WIDE), "kind", self._set_kind
        )
        self._values = self._wired(
            models.TextInput(placeholder="its values, as in 1,2,4 or 10:100", **_WIDE),
            "values",
            self._set_values,
        )
        self._xscale, self._yscale = (
            self._wired(
                models.Select(title=title, options=list(SCALES), **_WIDE),
                key,
                _setter(key, **_UNZOOMED),
                False,
            )
            for key, title in (("xscale", "x scale"), ("yscale", "Value scale"))
        )
        self._where = self._wired(
            models.TextInput(title="Where", placeholder="a condition", **_WIDE), "where", _setter("where")
        )
        self._reduce = self._wired(
            models.TextInput(title="Reduce", placeholder="argmax:AXIS", **_WIDE), "reduce", self._set_reduce
        )
        self._peers = self._wired(
            models.Checkbox(label="Overlay the other methods"),
            "peers",
            lambda view, on: replace(view, alone=not on),
            False,
        )
        self._held = models.Column(children=[models.Spacer()], **_WIDE)
        rows = [(self._xscale, self._yscale), (self._where, self._reduce)]
        choices = [self._y, self._x, self._formula, self._along, self._second, self._kind, self._values]
        pairs = [models.Row(children=list(row), **_WIDE) for row in rows]
        self.root = models.Column(children=[*choices, self._held, *pairs, self._peers], **_WIDE)

    def _wired(
        self, widget: Any, name: str, setter: Callable[[View, Any], View], is_reshaping: bool = True
    ) -> Any:
        def changed(attr: str, old: Any, new: Any) -> None:
            if not self._is_showing:
                self._on_change(lambda view: setter(view, new), is_reshaping)

        widget.update(name=name, css_classes=[name])
        widget.on_change("active" if hasattr(widget, "active") else "value", changed)
        return widget

    def _dims(self, *names: str) -> set[Any]:
        return {
            dimension for name in names if name in self._cube.coords for dimension in self._cube[name].dims
        }

    def _names(self, text: str) -> list[str]:
        return [text] if text in self._cube.variables else re.findall(r"\w+", text)

    def _freed(self, view: View, *names: str) -> View:
        """Without the selections along these axes, which are about to be drawn or have just been."""
        homes = self._dims(*names)
        kept = {name: value for name, value in view.sel.items() if not {*self._cube[name].dims} & homes}
        return replace(view, sel=kept)

    def _set_y(self, view: View, text: str) -> View:
        return replace(view, y=text, ylim=view.ylim if view.map else (None, None))

    def _set_x(self, view: View, text: str) -> View:
        """Choosing the second axis as x, or an expression in it alone, swaps the two."""
        if not text.strip():
            return view
        before = self._followed
        homes = self._dims(*self._names(text))
        if homes and homes <= self._dims(*view.by, view.map) - self._dims(before):
            view = self._set_second(view, before)
        freed = self._names(text) if len(homes) == 1 else []
        return replace(self._freed(view, before, *freed), x=text, along="", **_UNZOOMED)

    def _set_along(self, view: View, name: str) -> View:
        if name in (*view.by, view.map):
            view = self._set_second(view, self._followed)
        return replace(self._freed(view, self._followed, name), along=name, **_UNZOOMED)

    def _set_second(self, view: View, name: str) -> View:
        view = self._freed(view, *view.by, view.map, name)
        return replace(view, map=name, **_UNZOOMED) if view.map else replace(view, by=(name,) * bool(name))

    def _set_kind(self, view: View, is_map: int) -> View:
        name = view.map or next(iter([*view.by, *self._seconds]), "")
        view = self._freed(view, *view.by, name)
        return replace(
            view, by=() if is_map or not name else (name,), map=name if is_map else "", **_UNZOOMED
        )

    def _set_values(self, view: View, text: str) -> View:
        name = view.map or view.by[0]
        view = self._freed(view, name)
        return replace(view, sel={**view.sel, name: text}) if text.strip() else view

    def _set_reduce(self, view: View, text: str) -> View:
        """What the steps take away leaves the figure's axes, and another axis takes its place."""
        steps = tuple(filter(None, (step.strip() for step in text.split(";"))))
        left = reductions_of(self._cube, steps)[-1].rest if steps else self._cube
        names = [str(name) for name in self._cube.coords if name not in left.coords]
        view = self._freed(view, *(name for name in names if self._cube[name].ndim == 1))
        by, map = tuple(name for name in view.by if name not in names), view.map * (view.map not in names)
        y = view.y if view.y in self._cube.variables else view.y.rpartition("_at_")[2][4:] or view.y
        x = "" if {*self._names(view.x)} & {*names} else view.x
        along = view.along * bool(x and view.along not in names)
        return replace(view, reduce=steps, y=y, x=x, along=along, by=by, map=map, **_UNZOOMED)

    def _slide(self, dimension: str, view: View, position: int) -> View:
        kept = {name: value for name, value in view.sel.items() if self._cube[name].dims != (dimension,)}
        return replace(view, sel=kept | pin(self._cube, dimension, int(position)))

    def show(self, cube: xr.Dataset, picture: Picture) -> None:
        """Make the controls say what the picture shows."""
        is_new, self._cube, self._is_showing = cube is not self._cube, cube, True
        try:
            self._show_choices(cube, picture)
            self._show_sliders(cube, picture.cut.pinned, is_new)
        finally:
            self._is_showing = False

    def _show_choices(self, cube: xr.Dataset, picture: Picture) -> None:
        cut, view, given = picture.cut, picture.cut.view, axes(cube)
        meanings = variables(cube).values()
        results = [
            each.name for each in meanings if each.name not in {other.standard_error for other in meanings}
        ]
        derived = [each.name for each in parameters(cube).values() if each.dims and not each.is_given]
        numbers = [name for name in (*given, *derived) if cube[name].dtype.kind in "iuf"]
        steps = [step for step in reductions_of(cube, view.reduce) if step.operation.startswith("arg")]
        best = [
            step.column(name, cut.y.stored[0]) for step in steps for name in step.members if name in numbers
        ]
        self._y.update(
            options=_menu(view.y, Extremes=best, Results=results, Parameters=numbers), value=view.y
        )
        self._x.update(
            options=_menu(view.x, Axes=list(given), Derived=derived, Results=results), value=view.x
        )
        self._formula.value = "" if cut.x.is_name else view.x
        self._followed = view.along or (
            view.x if view.x in given else next(iter(members(cube, cut.along)), "")
        )
        varied = {dimension for name in cut.x.stored for dimension in cube[name].dims} - {*cut.reduced}
        followable = [name for name in given if given[name] in varied]
        self._along.update(options=followable, value=view.along, visible=bool(view.along))

        names = [name for name in given if name != self._followed and name not in cut.lost]
        self._seconds = sorted(
            names, key=lambda name: (given[name] == cut.along, name == REPEAT, -cube[name].size)
        )
        second = view.map or ", ".join(view.by)
        options = [(_NONE, "none"), *((name, name) for name in dict.fromkeys([*names, second]) if name)]
        self._second.update(options=options, value=second, visible=len(options) > 1)
        self._kind.update(active=int(bool(view.map)), visible=len(options) > 1)
        self._values.update(value=str(view.sel.get(second, "")), visible=second in given)
        self._xscale.value, self._yscale.value = view.xscale, view.yscale
        self._where.value, self._reduce.value = view.where, "; ".join(view.reduce)
        self._peers.update(active=not view.alone, visible=view.alone or len(picture.cells.methods) > 1)

    def _show_sliders(self, cube: xr.Dataset, pinned: dict[str, int], is_new: bool) -> None:
        children = self._held.children[:1]  # Bokeh warns of an empty column
        for dimension, position in pinned.items():
            if cube.sizes[dimension] < 2:
                continue
            if dimension not in self._sliders:
                slider = models.Slider(
                    start=0, end=1, value=0, step=1, show_value=False, margin=(0, 12, 4, 12), **_WIDE
                )
                setter = lambda view, at, dimension=dimension: self._slide(dimension, view, at)  # noqa: E731
                self._sliders[dimension] = (
                    text_block("held"),
                    self._wired(slider, f"slider-{len(self._sliders)}", setter, False),
                )
                slider.name = f"slider:{dimension}"
            label, slider = self._sliders[dimension]
            if is_new or label not in self._held.children:
                slider.format = _bubble(cube, dimension)
            slider.update(end=cube.sizes[dimension] - 1, value=position)
            point = {name: cube[name].values.item(position) for name in members(cube, dimension)}
            text = to_html(describe(cube, point or {dimension: position}))
            label.text = Markup("<code>{}</code>{}").format(
                dimension if "<math" in text.partition("=")[0] else "", text
            )
            children += [label, slider]
        if children != self._held.children:
            self._held.children = children


def _bubble(cube: xr.Dataset, dimension: str) -> Any:
    """The text above a dragged slider: the values at its position. The page takes it for HTML."""
    columns = [cube[name].values.tolist() for name in members(cube, dimension)] or [
        range(cube.sizes[dimension])
    ]
    texts = [
        html.escape(", ".join(shortened(cell_text(each, 6)) for each in row))
        for row in zip(*columns, strict=True)
    ]
    return models.CustomJSTickFormatter(args={"texts": texts}, code="return texts[Math.round(tick)] ?? ''")


def _setter(key: str, **more: Any) -> Callable[[View, Any], View]:
    return lambda view, value: replace(view, **{key: value.strip()}, **more)


def _menu(chosen: str, **groups: list[str]) -> dict[str, list[str]]:
    """Groups of names, and the expression that is chosen, if it is none of them."""
    is_listed = any(chosen in names for names in groups.values())
    return {
        title: names
        for title, names in (groups | {"Expression": [chosen] * (not is_listed)}).items()
        if names
    }
