"""What sections yield on a cube, without writing a report."""

import importlib

from matplotlib.figure import Figure as Canvas

from lampost_analysis.memory import remembering
from lampost_analysis.runs import as_cube, section_references
from lampost_analysis.sections import Check, Figure, Needs, Table


def own_sections(cube):
    return [each for name in section_references(cube) for each in importlib.import_module(name).SECTIONS]


def parts_of(cube, sections=None, draw=False):
    """The parts of these sections, or of the model's own."""
    cube, found = as_cube(cube), []  # or each figure would make a cube of its own, and share no work
    with remembering():
        for section in own_sections(cube) if sections is None else sections:
            parts = list(section.parts(cube))
            assert set(section.checks) <= {part.name for part in parts if isinstance(part, Check)}
            found += parts
        for part in found:
            if isinstance(part, Table):
                assert set(part.prose) <= set(part.data)
            if isinstance(part, Figure) and draw:
                try:
                    assert len(part.draw(cube, ax=Canvas(layout="constrained").subplots(), **part.options))
                except Needs:
                    continue
    return found


def decided(parts):
    return {part.name: part for part in parts if isinstance(part, Check) and part.verdict != "undecided"}


def checks_of(cube, sections=None, draw=False):
    """The decided checks, by name."""
    return decided(parts_of(cube, sections, draw))
