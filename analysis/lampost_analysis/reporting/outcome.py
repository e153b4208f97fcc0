"""What a report found: as an object, as a table of claims, and as results.json."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from lampost_analysis.markup import to_text
from lampost_analysis.numerals import numeral
from lampost_analysis.reporting.chapters import Chapter
from lampost_analysis.reporting.exhibits import SavedFigure
from lampost_analysis.reporting.page import check_digits
from lampost_analysis.reporting.provenance import Provenance
from lampost_analysis.sections import Check, Table
from lampost_analysis.tables import cell_text, json_value


@dataclass(frozen=True)
class Report:
    """A written report.

    `checks` are those that were decided, of either kind, and `undecided` the others. `errors` name the
    sections that could not be built. `pending` counts the runs that the sweep has yet to make.
    """

    path: Path
    checks: tuple[Check, ...]
    pending: int
    undecided: tuple[Check, ...] = ()
    errors: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether no check failed and every section could be built."""
        return all(check.passed for check in self.checks) and not self.errors

    def summary(self) -> str:
        """The verdicts counted by kind, and a line for each check that failed and each section not built."""
        lines = []
        for kind, title in (("science", "Checks"), ("integrity", "Integrity checks")):
            checks = [check for check in self.checks if check.kind == kind]
            failed = [check for check in checks if not check.passed]
            undecided = sum(check.kind == kind and check.is_covered for check in self.undecided)
            count = (
                f"{len(failed)} of {len(checks)} FAILED"
                if failed
                else f"{len(checks)} of {len(checks)} passed"
            )
            if checks or undecided:
                lines.append(
                    f"{title}: {count if checks else 'none decided'}"
                    + f", {undecided} undecided" * bool(undecided)
                )
            for check in failed:
                predicted, measured = (
                    cell_text(value, check_digits(check)) for value in (check.predicted, check.measured)
                )
                lines.append(
                    to_text(f"  {check.name}: predicted {predicted}, measured {measured} ({check.rule})")
                )
        lines += [f"A section could not be built, which is no verdict. {error}" for error in self.errors]
        if self.pending:
            lines.append(f"The cube is unfinished: {self.pending:,} runs are pending.")
        return "\n".join(lines)


def gathered(path: Path, chapters: Sequence[Chapter], pending: int) -> Report:
    """What the chapters found."""
    return Report(
        path,
        tuple(check for chapter in chapters for check in chapter.checks),
        pending,
        tuple(check for chapter in chapters for check in chapter.undecided),
        tuple(f"{to_text(chapter.title)}: {error}" for chapter in chapters for error in chapter.errors),
    )


def claims_table(report: Report) -> Table:
    """The decided checks, for an article."""
    table = pd.DataFrame(
        map(vars, report.checks), columns=["name", "predicted", "measured", "uncertainty", "passed", "kind"]
    )
    table["uncertainty"] = [float(numeral(each, 2)) for each in table["uncertainty"]]
    table["passed"] = table["passed"].map({True: "pass", False: "FAIL"})
    table = table.rename(columns={"name": "claim", "passed": "verdict"})
    return Table("claims", "", table, ["claim"])


def _entry(check: Check) -> dict[str, Any]:
    fields = dataclasses.asdict(check) | {"verdict": check.verdict, "covered": check.is_covered}
    return fields | {key: to_text(getattr(check, key)) for key in ("name", "rule", "needs")}


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    return [_strict(item) for item in value] if isinstance(value, list | tuple) else json_value(value)


def results_json(
    report: Report,
    provenance: Provenance,
    counts: Mapping[str, pd.DataFrame],
    figures: Sequence[SavedFigure],
    chapters: Sequence[Chapter],
) -> str:
    """The text of results.json. A section's `Result` cannot replace one of the report's own keys."""
    own = {
        "title": provenance.title,
        "description": provenance.description,
        "model": provenance.model,
        "passed": report.passed,
        "complete": not report.pending,
        "checks": [_entry(check) for check in report.checks],
        "undecided": [_entry(check) for check in report.undecided],
        "errors": report.errors,
        **{key: table.to_dict("index") for key, table in counts.items()},
        "figures": [f"{figure.stem}.png" for figure in figures],
    }
    added: dict[str, list[Any]] = {}
    for result in (result for chapter in chapters for result in chapter.results if result.key not in own):
        added.setdefault(result.key, []).append(result.entry)
    return json.dumps(_strict(own | added), indent=2, allow_nan=False, default=str) + "\n"
