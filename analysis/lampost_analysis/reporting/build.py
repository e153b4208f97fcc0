"""From a cube to a report."""

import dataclasses
import importlib
import importlib.util
import itertools
import json
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib.style
import pandas as pd
import xarray as xr

from lampost.errors import DamagedCube, InputError
from lampost.plugins.registry import BUNDLED
from lampost_analysis.blocks import CubeLike, as_cube, dimensions, load
from lampost_analysis.labels import plain
from lampost_analysis.markup import to_text
from lampost_analysis.reporting.exhibits import Exhibits, SavedFigure
from lampost_analysis.reporting.folder import check_folder, publish
from lampost_analysis.reporting.page import check_digits, render
from lampost_analysis.reporting.parts import Check, Figure, Needs, Section, Table, remembering
from lampost_analysis.reporting.plotting import STYLE
from lampost_analysis.reporting.printer import Printer
from lampost_analysis.reporting.provenance import Provenance, default_folder, grid_rows
from lampost_analysis.sections import generic
from lampost_analysis.tables import cell_text, json_value

_LOADED_BYTES = 200_000_000  # a smaller cube is read once, and not again by every section


@dataclass(frozen=True)
class Report:
    """A written report. `pending` counts the cells that the sweep has yet to compute."""

    path: Path
    checks: tuple[Check, ...]
    pending: int

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def summary(self) -> str:
        """The verdict in a line, and a line for each check that failed."""
        failed = [check for check in self.checks if not check.passed]
        count = len(self.checks)
        lines = [
            f"Checks: {len(failed)} of {count} FAILED" if failed else f"Checks: {count} of {count} passed"
        ]
        for check in failed:
            predicted, measured = (
                cell_text(value, check_digits(check)) for value in (check.predicted, check.measured)
            )
            lines.append(
                to_text(f"  {check.name}: predicted {predicted}, measured {measured} ({check.rule})")
            )
        if self.pending:
            lines.append(f"The cube is unfinished: {self.pending:,} cells are pending.")
        return "\n".join(lines)


@dataclass
class _Chapter:
    """A section, once it has run."""

    title: str
    parts: list[Any] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)

    @property
    def is_blank(self) -> bool:
        return not self.checks and all(isinstance(part, Needs) for part in self.parts)

    @property
    def runs(self) -> list[tuple[str, list[Any]]]:
        """Consecutive parts of one kind, so that figures can sit side by side."""
        return [(kind.__name__, list(parts)) for kind, parts in itertools.groupby(self.parts, type)]


def report(
    cube: CubeLike, out: str | os.PathLike[str] | None = None, *, style: str | os.PathLike[str] | None = None
) -> Report:
    """Write index.html, results.json, figures/ and tables/ for a cube, given as a path, URL or dataset.

    `out` defaults to NAME-report beside NAME.zarr. `style` is a matplotlib style, laid over `STYLE`.
    """
    dataset = as_cube(cube)
    source = str(cube.encoding.get("source", "")) if isinstance(cube, xr.Dataset) else os.fspath(cube)
    if out is None and not source:
        raise InputError("this dataset was not opened from a cube, so the report needs a folder. Give `out`.")
    if out is not None and "://" in os.fspath(out):
        raise InputError(
            "a report is written to a local folder. Give one as --out, and upload it afterwards."
        )
    folder = default_folder(source) if out is None else Path(out).expanduser()
    check_folder(folder, {"index.html", "results.json"})
    with _styled(style), remembering(), tempfile.TemporaryDirectory(prefix="lampost-") as scratch:
        draft = Path(scratch)
        dataset = load(dataset) if dataset.nbytes < _LOADED_BYTES else dataset
        counts = generic.states.count_states(dataset)
        with closing(Printer()) as printer:
            exhibits = Exhibits(dataset, draft, printer)
            chapters = [_run(section, dataset, exhibits) for section in _sections(dataset)]
            figures = _print(chapters, printer)
        checks = tuple(check for chapter in chapters for check in chapter.checks)
        written = Report(folder / "index.html", checks, int(counts["pending"].sum()))
        provenance = Provenance.of(dataset, source)
        page = render(
            "report.html",
            report=written,
            claims=exhibits.save_table(_claims(checks)),
            figures=figures,
            provenance=provenance,
            points=math.prod(dimensions(dataset).values()),
            methods=list(counts.index),
            grid=grid_rows(dataset),
            chapters=[chapter for chapter in chapters if not chapter.is_blank],
            lacking=[chapter for chapter in chapters if chapter.is_blank and chapter.parts],
        )
        (draft / "index.html").write_text(page, encoding="utf-8")
        (draft / "results.json").write_text(_results(written, provenance, counts, figures), encoding="utf-8")
        publish(draft, folder)
    return written


@contextmanager
def _styled(style: str | os.PathLike[str] | None) -> Iterator[None]:
    with matplotlib.style.context(["default", str(STYLE)]):
        try:
            if style is not None:
                if "://" in os.fspath(style):
                    raise OSError("a style is never downloaded")
                matplotlib.style.use(os.path.expanduser(style))
        except (OSError, ValueError):
            known = ", ".join(
                name for name in matplotlib.style.available if not name.startswith(("_", "seaborn"))
            )
            raise InputError(
                f"style: {style} is neither a style file nor one of matplotlib's: {known}."
            ) from None
        yield


def _sections(cube: xr.Dataset) -> list[Section]:
    """The model's own sections, then the generic ones that they do not replace."""
    model = cube.attrs.get("model")
    name = f"lampost_analysis.sections.{model}"
    own = importlib.import_module(name) if model in BUNDLED and importlib.util.find_spec(name) else None
    replaced = getattr(own, "REPLACES", ())
    return [
        *getattr(own, "SECTIONS", ()),
        *(each for key, each in generic.SECTIONS.items() if key not in replaced),
    ]


def _run(section: Section, cube: xr.Dataset, exhibits: Exhibits) -> _Chapter:
    chapter = _Chapter(section.title)
    with _contained(chapter):
        for part in section.build(cube):
            if isinstance(part, Check):
                chapter.checks.append(part)
            elif isinstance(part, Figure):
                with _contained(chapter):
                    chapter.parts.append(exhibits.save_figure(part))
            else:
                chapter.parts.append(exhibits.save_table(part) if isinstance(part, Table) else part)
    return chapter


def _print(chapters: Sequence[_Chapter], printer: Printer) -> list[SavedFigure]:
    """Render the figures, and drop from its chapter any that cannot be."""
    printed: list[SavedFigure] = []
    for chapter in reversed(chapters):
        for figure in [part for part in reversed(chapter.parts) if isinstance(part, SavedFigure)]:
            with _contained(chapter):
                printer.finish(str(figure.path))
                printed.insert(0, figure)
        chapter.parts = [
            part for part in chapter.parts if not isinstance(part, SavedFigure) or part in printed
        ]
    return printed


@contextmanager
def _contained(chapter: _Chapter) -> Iterator[None]:
    """One section's trouble does not cost the whole report, but is never silent."""
    try:
        yield
    except Needs as needs:
        chapter.parts.append(needs)
    except (DamagedCube, OSError, MemoryError):
        raise
    except Exception as error:
        name = f"The section “{chapter.title}” can be built"
        chapter.checks.append(Check(name, 0, 1, 0, False, plain(f"{type(error).__name__}: {error}"[:300])))


def _claims(checks: Sequence[Check]) -> Table:
    rows = [
        (
            check.name,
            check.predicted,
            check.measured,
            float(f"{check.uncertainty:.2g}"),
            "pass" if check.passed else "FAIL",
        )
        for check in checks
    ]
    table = pd.DataFrame(rows, columns=["claim", "predicted", "measured", "uncertainty", "verdict"])
    return Table("claims", "", table, ["claim"])


def _results(
    written: Report, provenance: Provenance, counts: pd.DataFrame, figures: Sequence[SavedFigure]
) -> str:
    checks = [
        {key: json_value(value) for key, value in dataclasses.asdict(check).items()}
        | {"name": to_text(check.name), "rule": to_text(check.rule)}
        for check in written.checks
    ]
    results = {
        "title": provenance.title,
        "description": provenance.description,
        "model": provenance.model,
        "passed": written.passed,
        "complete": not written.pending,
        "checks": checks,
        "cells": counts.to_dict("index"),
        "figures": [f"{figure.stem}.png" for figure in figures],
    }
    return json.dumps(results, indent=2, allow_nan=False) + "\n"
