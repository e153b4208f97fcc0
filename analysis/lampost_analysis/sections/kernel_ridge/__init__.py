"""The report of `kernel_ridge`."""

from lampost_analysis.sections.kernel_ridge.centring import centring
from lampost_analysis.sections.kernel_ridge.double_descent import error_curves, threshold
from lampost_analysis.sections.kernel_ridge.triple_descent import triple_descent
from lampost_analysis.sections.kernel_shared.gap import approach

SECTIONS = [triple_descent, centring, error_curves, threshold, approach]
REPLACES = {"slices", "heat_maps"}
