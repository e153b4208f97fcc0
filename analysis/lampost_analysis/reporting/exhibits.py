"""Figures and tables: their files, and what the page shows of them."""

import base64
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib.figure
import xarray as xr

from lampost_analysis import figures
from lampost_analysis.markup import to_text
from lampost_analysis.plotting.lettering import fit_text
from lampost_analysis.reporting.printer import Printer
from lampost_analysis.sections.parts import Figure, Table
from lampost_analysis.tables import latex, write_table


@dataclass(frozen=True)
class SavedFigure:
    """A figure whose files are written. `call` draws it again, if it is one of `lampost_analysis.figures`."""

    number: int
    stem: str
    caption: str
    call: str
    path: Path  # without a suffix

    @property
    def png(self) -> str:
        return base64.b64encode(self.path.with_suffix(".png").read_bytes()).decode()


@dataclass(frozen=True)
class SavedTable:
    """A table whose files are written."""

    number: int
    stem: str
    table: Table


class Exhibits:
    """Numbers, names and saves a report's figures and tables."""

    def __init__(self, cube: xr.Dataset, folder: Path, printer: Printer) -> None:
        self._cube, self._folder, self._printer = cube, folder, printer
        self._stems: dict[str, list[str]] = {"figures": [], "tables": []}

    def _claim(self, kind: str, name: str) -> tuple[int, str]:
        """The next number, and a file name that is unused even where letter case is ignored."""
        taken = self._stems[kind]
        stem = re.sub(r"[^\w-]+", "_", name)[:80]
        while stem.lower() in taken:
            stem += f"-{len(taken) + 1}"
        taken.append(stem.lower())
        (self._folder / kind).mkdir(exist_ok=True)
        return len(taken), f"{kind}/{stem}"

    def save_figure(self, figure: Figure) -> SavedFigure:
        canvas = matplotlib.figure.Figure(layout="constrained")
        data = figure.draw(self._cube, ax=(ax := canvas.add_subplot()), **figure.options)
        fit_text(ax)  # a user's own function has had no such care
        number, stem = self._claim("figures", figure.name or figure.draw.__name__)
        path = self._folder / stem
        self._printer.submit(canvas, str(path))
        write_table(data, f"{path}.csv")
        is_public = getattr(figures, figure.draw.__name__, None) is figure.draw
        call = _call(figure.draw.__name__, dict(figure.options)) if is_public else ""
        return SavedFigure(number, stem, figure.caption, call, path)

    def save_table(self, table: Table) -> SavedTable:
        number, stem = self._claim("tables", table.name)
        path = self._folder / stem
        data = table.data.copy()
        data.attrs = {"headers": {name: str(name) for name in data.columns}}
        Path(f"{path}.tex").write_text(
            table.latex or latex(data, table.digits, table.prose), encoding="utf-8"
        )
        for name in table.prose:
            data[name] = data[name].map(lambda cell: to_text(cell) if isinstance(cell, str) else cell)
        write_table(data.rename(columns=lambda name: to_text(str(name))), f"{path}.csv")
        return SavedTable(number, stem, table)


def _call(name: str, options: dict[str, Any]) -> str:
    arguments = ["cube", "ax", *(f"{key}={value!r}" for key, value in options.items())]
    return f"figures.{name}({', '.join(arguments)})"
