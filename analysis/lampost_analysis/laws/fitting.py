"""From a source and a stated law to what it finds."""

import base64
import contextlib
import html
import io
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from lampost.errors import InputError
from lampost.importing.sources import TableSource, is_cube, read_runs
from lampost_analysis.labels import plain
from lampost_analysis.laws.estimate import Estimate
from lampost_analysis.laws.expectations import judge
from lampost_analysis.laws.finding import Finding, LeftOut, strict
from lampost_analysis.laws.forecast import add_predictions, predictions
from lampost_analysis.laws.formula.budget import add_splits
from lampost_analysis.laws.formula.fit import fit_formulas
from lampost_analysis.laws.groups import add_differences, fit_together, over_groups
from lampost_analysis.laws.optimum import optima_of
from lampost_analysis.laws.points import Data, Points, groups_of, names_of
from lampost_analysis.laws.sentence import in_brief
from lampost_analysis.laws.statement import StatedLaw, state_law
from lampost_analysis.laws.summary import group_text, summary, summary_of_groups
from lampost_analysis.markup import to_html
from lampost_analysis.runs import reading
from lampost_analysis.verdicts import FAILS, UNDECIDED, Check, Verdict, worst

if TYPE_CHECKING:
    from matplotlib.axes import Axes

T = TypeVar("T")
Source: TypeAlias = xr.Dataset | TableSource


@dataclass(frozen=True, repr=False)
class FittedLaw:
    """The result of `fit_law`. `groups` holds a finding for each value of `by`, or just one."""

    groups: list[Finding]
    _law: StatedLaw = field(repr=False)
    _symbols: Mapping[str, str] = field(repr=False)

    @property
    def verdict(self) -> Verdict | None:
        """The worst of the groups' verdicts. None without `expect`, unless the form does not fit."""
        verdicts = [each.verdict for each in self.groups if each.verdict]
        return worst(verdicts) if verdicts else None

    @property
    def passed(self) -> bool:
        """False only if the law does not hold."""
        return self.verdict != FAILS

    def _only(self) -> Finding:
        if len(self.groups) > 1:
            raise InputError(
                f"the law was fitted to {len(self.groups)} groups. Take one of `groups`, or `table()`."
            )
        return self.groups[0]

    @property
    def constants(self) -> dict[str, Estimate]:
        """Each constant's `value`, `lower` and `upper`, for a law without groups."""
        return self._only().constants

    def predict(self, **variables: ArrayLike) -> pd.DataFrame:
        """A forecast at these values of the variables, for a law without groups.

        `lower` and `upper` bound a new run there, and `law_lower` and `law_upper` the law's own value.
        """
        given = {name: np.asarray(each) for name, each in variables.items()}
        return predictions(
            self._law, self._only(), self._law.definitions.completed(given, self._law.variables)
        )

    def table(self) -> pd.DataFrame:
        """A row for each group and constant."""
        return pd.DataFrame(
            {
                **each.group,
                "constant": name,
                **interval.to_dict(),
                "identified": name not in each.unidentified,
            }
            for each in self.groups
            for name, interval in each.constants.items()
        )

    def to_dict(self) -> dict[str, Any]:
        """What `lampost law --format json` prints."""
        summaries = {"law_summaries": [strict(over_groups(self.groups))]} if self.groups[1:] else {}
        return {"laws": [each.to_dict() for each in self.groups], **summaries}

    def plot(self, what: str = "fit", ax: "Axes | None" = None, **options: Any) -> pd.DataFrame:
        """Draw `fit`, `residuals`, `holdout`, `isoflop`, `valleys`, `envelope`, `backtest`, `forecast` or
        `constant`, and return the data."""
        from lampost_analysis.laws.figures import chart_of
        from lampost_analysis.plotting.figure import draw

        drawn = draw(chart_of(self._law, self.groups, self._symbols, what, **options), ax)
        return drawn.rename(columns=lambda name: str(name).removeprefix("."))

    def _repr_html_(self) -> str:
        """The sentences of the front page, the fit's figure, and the printed summary."""
        from matplotlib.figure import Figure

        from lampost_analysis.plotting.style import styled

        with styled(None), io.BytesIO() as file:
            self.plot("fit", (figure := Figure(layout="constrained")).add_subplot())
            figure.savefig(file, format="png", dpi=192)
            image = base64.b64encode(file.getvalue()).decode()
        return (
            f"<p>{to_html(in_brief(self._law, self.groups))}</p>"
            f'<img src="data:image/png;base64,{image}" width="{96 * figure.get_figwidth():.0f}" alt="The fitted law">'
            f"<pre>{html.escape(str(self))}</pre>"
        )

    def __str__(self) -> str:
        parts = [summary(self._law, each) for each in self.groups]
        return "\n\n".join([*parts, summary_of_groups(self.groups)] if parts[1:] else parts)

    def __repr__(self) -> str:
        return str(self)


def fit_source(source: Source, name: str = "law", **keys: Any) -> FittedLaw:
    """States a law from its keys, and fits it to a cube, a table or a file."""
    return with_data(source, keys, lambda data: fit_stated(state_law(name, keys, names_of(data)), data))


def with_data(source: Source, keys: Mapping[str, Any], work: Callable[[Data], T]) -> T:
    """Does the work on the cube or the table that the source holds."""
    if isinstance(source, xr.Dataset) or is_cube(source):
        return reading(source, work)  # type: ignore[arg-type]
    if not isinstance(source, pd.DataFrame | str | os.PathLike | list | tuple):
        raise InputError(f"a law takes a path, a Dataset or a DataFrame, and not a {type(source).__name__}.")
    stated = next(
        (keys[key] for key in ("minimise", "maximise", "fit", "series", "collapse") if keys.get(key)), ""
    )
    target = re.match(r"\W*(\w+)\s*(~|$)", str(stated))  # which helps to find a file's header
    return work(read_runs(source, [target[1]] if target else []))


def fit_stated(law: StatedLaw, data: Data) -> FittedLaw:
    """A group that cannot be fitted is undecided, with the reason. If none can, that reason is the error."""
    groups = groups_of(law, data)
    findings = [Finding(law.name, law.kind, group, each.table[law.variables]) for group, each in groups]
    errors = {}

    @contextlib.contextmanager
    def attempt(at: int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            errors[at] = error

    ready: dict[int, Points] = {}
    optima = {}
    for at, (_, points) in enumerate(groups):
        with attempt(at):
            if not len(points):
                reasons = "; ".join(dict.fromkeys(each.reason.partition(" (")[0] for each in points.left_out))
                raise InputError(f"no point can be used ({reasons}).")
            if law.goal:
                optima[at] = optima_of(law, points)
            ready[at] = optima[at].points if law.goal else points
    joint = {}
    if law.shared and ready:
        joint = dict(
            zip(ready, fit_together(law, [(groups[at][0], each) for at, each in ready.items()]), strict=True)
        )
    for at, points in ready.items():
        with attempt(at):
            finding = joint.get(at) or _fit(law, points, groups[at][0])
            add_splits(law, points, finding)
            add_predictions(law, finding)
            judge(law, points, finding)
            findings[at] = finding
    for at, found in optima.items():
        found.add_to(findings[at])
    for at, error in errors.items():
        if len(errors) == len(groups):
            raise InputError(f"at {group_text(groups[at][0])}: {error}") if law.by else error
        finding, reason = findings[at], str(error).rstrip(".")
        finding.left_out = [
            LeftOut(f"the group is not fitted: {reason}", finding.group),
            *groups[at][1].left_out,
        ]
        finding.verdict = UNDECIDED if law.expect else None
        finding.checks.append(Check.undecided("it can be fitted", plain(f"other points ({reason})")))
    for finding in findings if not law.bootstrap else ():
        finding.constants = {name: Estimate(each.value) for name, each in finding.constants.items()}
    if not law.shared:
        add_differences([each for each in findings if each.formula])
    variables = data.variables if isinstance(data, xr.Dataset) else {}
    symbols = {
        str(name): each.attrs["symbol"] for name, each in variables.items() if each.attrs.get("symbol")
    }
    return FittedLaw(findings, law, symbols)


def _fit(law: StatedLaw, points: Points, group: dict[str, Any]) -> Finding:
    if law.kind == "fit":
        return fit_formulas(law, points, group)
    # These two import much of SciPy, which a formula does without.
    from lampost_analysis.laws.collapse.fit import fit_scaling_variable
    from lampost_analysis.laws.series.fit import fit_series

    return (fit_series if law.kind == "series" else fit_scaling_variable)(law, points, group)
