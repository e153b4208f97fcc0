"""What a report is made of."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import xarray as xr

from lampost_analysis.plotting.chart import Chart
from lampost_analysis.plotting.figure import draw
from lampost_analysis.runs import Needs
from lampost_analysis.verdicts import Check, Kind


@dataclass(frozen=True)
class Figure:
    """`draw(cube, ax=ax, **options)` draws on the axes, and returns the data drawn as a data frame."""

    draw: Callable[..., pd.DataFrame]
    caption: str
    options: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""  # of its files; default: the function's

    @classmethod
    def of(cls, chart: Chart, caption: str, name: str) -> "Figure":
        """The figure of a chart that is already described."""
        return cls(lambda _, ax: draw(chart, ax), caption, name=name)


@dataclass(frozen=True)
class Table:
    """Shown in the page and saved as LaTeX and CSV. Headers are prose; cells are text or numbers."""

    name: str
    caption: str
    data: pd.DataFrame
    prose: Sequence[str] = ()  # columns whose cells are prose too, and so may hold formulas
    digits: int = 6
    latex: str = ""  # saved in place of the tabular, as an equation is


@dataclass(frozen=True)
class Result:
    """An entry for the list under `key` in results.json. It is made of dicts, lists, text and numbers."""

    key: str
    entry: Any


@dataclass(frozen=True)
class Summary:
    """What a section found, in a plain sentence or two for the front page. It follows the section's claim."""

    text: str


Part = str | Check | Figure | Table | Result | Summary | Needs
Build = Callable[[xr.Dataset], Iterable[Part]]


@dataclass(frozen=True)
class Section:
    """A part of a report. `build(cube)` yields paragraphs, checks, figures and tables in order.

    `checks` names the claims that it is there to judge. If `build` stops by raising `Needs`, those that it
    has not yet yielded are listed as undecided checks of this `kind`. `claim` says in one plain sentence
    what its checks test, and stands on the front page beside their verdict.
    """

    title: str
    build: Build
    checks: Sequence[str] = ()
    kind: Kind = "science"
    claim: str = ""
    source: str = ""  # the publication that the claim is from
    study: str = ""  # the bundled study that decides all of its checks
    is_aside: bool = False  # the cube is of another bundled study, and lists only the checks that it covers

    def parts(self, cube: xr.Dataset) -> Iterator[Part]:
        """What `build` yields; and if it stops for want of data, what it needs and the checks left undecided."""
        judged = set()
        try:
            for part in self.build(cube):
                if isinstance(part, Check):
                    judged.add(part.name)
                yield part
        except Needs as needs:
            yield needs
            yield from (
                Check.undecided(name, needs.what, self.kind) for name in self.checks if name not in judged
            )


def section(
    title: str, checks: Sequence[str] = (), kind: Kind = "science", *, claim: str = ""
) -> Callable[[Build], Section]:
    """Make a `Section` of a generator."""
    return functools.partial(Section, title, checks=checks, kind=kind, claim=claim)


def claiming(title: str, checks: Iterable[str]) -> Callable[[Build], Section]:
    """Make a `Section` of a generator whose docstring is its claim."""
    return lambda build: Section(title, build, list(checks), claim=" ".join((build.__doc__ or "").split()))
