"""Report sections: `generic` ones for any cube, and each bundled model's.

`__all__` is the public interface for writing one. The other names here serve the bundled sections.
"""

from lampost_analysis.labels import label, plain
from lampost_analysis.memory import cached as cached
from lampost_analysis.plotting.style import series
from lampost_analysis.runs import Needs, axes, finished, require, variable
from lampost_analysis.runs.blocks import spread as spread
from lampost_analysis.sections.parts import Figure, Result, Section, Table, section
from lampost_analysis.sections.parts import Part as Part
from lampost_analysis.sections.parts import Summary as Summary
from lampost_analysis.sections.parts import claiming as claiming
from lampost_analysis.verdicts import Check

__all__ = [
    "Check",
    "Figure",
    "Needs",
    "Result",
    "Section",
    "Table",
    "axes",
    "finished",
    "label",
    "plain",
    "require",
    "section",
    "series",
    "variable",
]
