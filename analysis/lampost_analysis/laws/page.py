"""A report on one law alone, whatever it was fitted to."""

import json
import os
import shlex
from pathlib import Path
from typing import Any

import numpy as np

from lampost_analysis.laws.fitting import FittedLaw
from lampost_analysis.laws.points import Source
from lampost_analysis.laws.section import section_of
from lampost_analysis.reporting.build import report_alone


def write_report(fitted: FittedLaw, source: Source, out: str | os.PathLike[str]) -> None:
    # The last part of the path alone: a published page should not show the rest.
    name = Path(os.fspath(source).partition("?")[0]).name if isinstance(source, str | os.PathLike) else ""
    words = [
        f"{key}={shlex.quote(value if isinstance(value, str) else _flow(value))}"
        for key, value in fitted._law.stated.items()
    ]
    command = " \\\n    ".join([f"lampost law {shlex.quote(name or 'SOURCE')}", *words, "--out DIR"])
    report_alone(section_of(fitted), out, name or fitted._law.name, command)


def _flow(value: Any) -> str:
    return json.dumps(value, default=lambda each: np.asarray(each).tolist())
