"""A finding as text for a terminal."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from lampost_analysis.laws.estimate import Estimate
from lampost_analysis.laws.finding import Finding, Holdout, LeftOut, percent
from lampost_analysis.laws.groups import over_groups
from lampost_analysis.laws.statement import StatedLaw
from lampost_analysis.markup import to_text
from lampost_analysis.tables import cell_text


def group_text(group: Mapping[str, Any]) -> str:
    """A group's labels as `name = value`, with commas."""
    return ", ".join(
        f"{name} = {f'{value:.6g}' if isinstance(value, float) else cell_text(value, 6)}"
        for name, value in group.items()
    )


def holdout_text(test: Holdout) -> str:
    """How well the held-out points were predicted, in one clause."""
    return (
        f"{test.points:,} point{'s' * (test.points != 1)} with {test.condition}, predicted from the others with a "
        f"mean relative error of {percent(test.mean_relative_error)} (at worst {percent(test.max_relative_error)})"
        + f"; RMSLE {test.rmsle:.3g}"
        * math.isfinite(test.rmsle)
    )


def objective_text(finding: Finding) -> str:
    """The objective's name, and why it was chosen."""
    noise = "even" if finding.objective_name == "squares" else "in proportion to the values"
    is_weighted = finding.solution is not None and np.ptp(finding.solution.problem.scale) > 0
    return finding.objective_name + f", chosen since the noise seems {noise}" * (
        finding.is_objective_chosen and not is_weighted
    )


def remark(finding: Finding, name: str) -> str:
    """What must be said beside a constant's value."""
    return "at its bound" if name in finding.at_bound else "not identified" * (name in finding.unidentified)


def left_out_texts(entries: list[LeftOut], most: int = 5) -> list[str]:
    """For each reason, what was left out for it."""
    places: dict[str, list[str]] = {}
    for each in entries:
        at = group_text(each.at)
        places.setdefault(each.reason, []).append(f"row {each.row} ({at})" if each.row else at)
    return [
        ("; ".join(own[:most]) or "its runs")
        + f"; and {len(own) - most:,} more" * (len(own) > most)
        + f": {reason}"
        for reason, own in places.items()
    ]


def summary_of_groups(findings: list[Finding]) -> str:
    """Each constant's mean and range over the groups, and their mean held-out error."""
    found = over_groups(findings)
    rows = []
    for name, each in found["constants"].items():
        mean = Estimate.between(each["value"], each["lower"], each["upper"]).bracketed()
        rows.append((name, f"mean {mean}, from {each['least']:.4g} to {each['greatest']:.4g}"))
    if errors := found["holdout"]:
        error = percent(errors["mean_relative_error"])
        rmsle = f"; RMSLE {errors['rmsle']:.3g}" * math.isfinite(errors["rmsle"])
        rows.append(("held out", f"on average, a mean relative error of {error}{rmsle}"))
    if verdicts := Counter(each.verdict for each in findings if each.verdict):
        rows.append(("verdicts", ", ".join(f"{verdict}: {count}" for verdict, count in verdicts.items())))
    return _aligned(f"Over the {len(findings)} groups", rows)


def _aligned(title: str, rows: list[tuple[str, str]]) -> str:
    width = max((len(name) for name, _ in rows), default=0)
    return "\n".join([title, *(f"  {name:<{width}}  {text}".rstrip() for name, text in rows)])


def summary(law: StatedLaw, finding: Finding) -> str:
    """One group's constants, tests and verdict."""
    rows = [
        (name, f"{each.bracketed()}  {remark(finding, name)}") for name, each in finding.constants.items()
    ]
    rows += [("minus first", f"{name}: {each.bracketed()}") for name, each in finding.differences.items()]
    for each in finding.optima:
        places = ", ".join(f"{name} = {place.bracketed()}" for name, place in each.place.items())
        at = f"at {group_text(each.at)}: " * bool(each.at)
        rows.append(("optimum", f"{at}{places}, for {group_text(each.best)}{'; on the edge' * each.on_edge}"))
    if finding.formula:
        rows.append(("points", f"{len(finding.points):,}"))
        rows.append(("objective", f"{finding.objective:.8g} by {objective_text(finding)}"))
    if finding.intervals:
        rows.append(("intervals", f"95%, from {finding.intervals}"))
    if finding.holdout:
        rows.append(("held out", holdout_text(finding.holdout)))
    rows += [
        ("optimal", f"{name} grows as the budget to the power {each.bracketed()}")
        for name, each in finding.optimal.items()
    ]
    for split in finding.splits:
        shares = ", ".join(f"{name} = {each.texts()[0]}" for name, each in split.variables.items())
        rows.append(
            ("split", f"of {split.budget:.3g}: {shares}, for {law.response.text} = {split.value.bracketed()}")
        )
    rows += [("predict", f"at {group_text(at)}: {found.bracketed()}") for at, found in finding.predictions]
    for rank, rival in enumerate(finding.rivals, 1):
        score = (
            f"held-out error {percent(rival.holdout_error)}"
            if finding.holdout
            else f"objective {rival.objective:.4g}"
        )
        rows.append((f"rank {rank}", f"{rival.formula}: {score}{'' if rival.fits else '; does not fit'}"))
    rows += [("scatter", f"{scatter:.2g} with {formula}") for formula, scatter in finding.scatters.items()]
    rows += [("seeds", str(finding.seeds))] * bool(finding.seeds)
    rows += [("left out", text) for text in left_out_texts(finding.left_out)]
    rows += [("note", note) for note in finding.notes]
    if finding.verdict:
        needs = "; ".join(to_text(check.needs) for check in finding.checks if check.passed and check.needs)
        rows.append(("verdict", finding.verdict + (f". Deciding needs {needs}" if needs else "")))
    return _aligned(
        ", at ".join(filter(None, [finding.formula or law.name, group_text(finding.group)])), rows
    )
