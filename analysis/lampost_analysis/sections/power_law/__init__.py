"""The report of `power_law`."""

from lampost_analysis.sections.power_law.curves import learning_curves
from lampost_analysis.sections.power_law.frontier import frontier
from lampost_analysis.sections.power_law.matrices import real_matrices

SECTIONS = [learning_curves, frontier, real_matrices]
REPLACES = {"slices", "heat_maps", "differences"}
